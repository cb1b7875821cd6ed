"""Arrow arrays to and from numpy, through buffers.

`pyarrow.array` and `Array.to_numpy` import pandas, which takes longer than most commands' own work. Array methods
such as `take` import `pyarrow.compute`, which spends 50 ms generating docstrings, so kernels are called directly.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow._compute import CastOptions, DictionaryEncodeOptions, call_function


def from_numpy(values: NDArray[Any], valid_mask: NDArray[np.bool_] | None = None) -> pa.Array:
    """Convert `values` (n,). Elements where `valid_mask` (n,) is False become null."""
    validity = None if valid_mask is None else pa.py_buffer(np.packbits(valid_mask, bitorder="little"))
    data = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, pa.py_buffer(data)])


def from_strings(texts: Sequence[str | None]) -> pa.Array:
    encoded = [(text or "").encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    valid = np.packbits(np.array([text is not None for text in texts], bool), bitorder="little")
    buffers = [pa.py_buffer(valid), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(texts), buffers)


def to_numpy(values: pa.Array | pa.ChunkedArray, dtype: type[np.generic]) -> NDArray[Any]:
    """Cast to `dtype`. Nulls become zero."""
    if len(values) == 0:
        return np.zeros(0, dtype)
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    storage = np.uint8 if dtype is np.bool_ else dtype
    if values.type != pa.from_numpy_dtype(storage):
        values = call_function("cast", [values], CastOptions.unsafe(pa.from_numpy_dtype(storage)))
    flat = np.frombuffer(values.buffers()[1], storage, values.offset + len(values))[values.offset :]
    if values.null_count:
        flat = np.where(get_valid_mask(values), flat, 0)
    return flat.astype(dtype, copy=False)


def get_valid_mask(values: pa.Array | pa.ChunkedArray) -> NDArray[np.bool_]:
    """Return a mask (n,) of the elements that are not null."""
    return to_numpy(call_function("is_valid", [values]), np.bool_)


def flatten_lists(lists: pa.Array) -> tuple[NDArray[np.int32], pa.Array]:
    """Return the length of each list, 0 for a null, and all their elements."""
    return to_numpy(call_function("list_value_length", [lists]), np.int32), call_function("list_flatten", [lists])


def count_distinct(values: pa.Array | pa.ChunkedArray) -> int:
    return len(call_function("unique", [values]))


def to_codes(values: pa.Array | pa.ChunkedArray) -> tuple[NDArray[np.int32], list[str | None]]:
    """Return each string's index among the distinct strings, and those."""
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks() if len(values) else from_strings([])
    strings = call_function("cast", [values], CastOptions.safe(pa.string()))
    encoded = call_function("dictionary_encode", [strings], DictionaryEncodeOptions("encode"))
    return to_numpy(encoded.indices, np.int32), encoded.dictionary.to_pylist()


def from_codes(codes: NDArray[np.integer], names: Sequence[str | None]) -> pa.Array:
    return call_function("take", [from_strings(names), from_numpy(codes)])
