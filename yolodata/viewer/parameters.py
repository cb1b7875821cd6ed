"""Validates the query parameters of a request."""

import math
from collections.abc import Sequence

from starlette.datastructures import QueryParams

from yolodata.core.errors import UsageError

_MAX_PAGE_SIZE = 500
_DEFAULT_PAGE_SIZE = 60


def parse_number(parameters: QueryParams, name: str, default: float) -> float:
    text = parameters.get(name)
    if not text:
        return default
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise UsageError(f"`{name}` must be a number; got '{text}'.")
    return number


def parse_integer(parameters: QueryParams, name: str, default: int, minimum: int, maximum: float = math.inf) -> int:
    number = parse_number(parameters, name, default)
    if not (number.is_integer() and minimum <= number <= maximum):
        raise UsageError(f"`{name}` must be an integer from {minimum} to {maximum}; got {number:g}.")
    return int(number)


def parse_choices(parameters: QueryParams, name: str, choices: Sequence[str]) -> tuple[str, ...]:
    """Return the non-empty values of the repeatable parameter `name`, each of which must be one of `choices`."""
    values = tuple(filter(None, parameters.getlist(name)))
    for value in values:
        if value not in choices:
            raise UsageError(f"`{name}` must be one of {', '.join(choices)}; got '{value}'.")
    return values


def parse_choice(parameters: QueryParams, name: str, choices: Sequence[str]) -> str | None:
    return next(iter(parse_choices(parameters, name, choices)), None)


def parse_page(parameters: QueryParams) -> slice:
    """Return the range of results that `offset` and `limit` select."""
    offset = parse_integer(parameters, "offset", 0, 0)
    return slice(offset, offset + parse_integer(parameters, "limit", _DEFAULT_PAGE_SIZE, 0, _MAX_PAGE_SIZE))
