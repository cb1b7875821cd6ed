"""Escapes user text for display."""

import re

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    """Escape control characters, bidirectional overrides and surrogates."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
