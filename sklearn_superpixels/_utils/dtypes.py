"""Selection of dtypes, and tables whose dtype holds a no-data row."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .arrays import ClassArray


def find_common_dtype(table: ClassArray, fill: ClassArray) -> np.dtype[Any]:
    """Return the dtype of `table` if it holds `fill` exactly, else the narrowest one that does."""
    candidates = (np.int8, np.int16, np.int32, np.int64, np.float32)
    for dtype in (table.dtype, *(np.promote_types(table.dtype, each) for each in candidates)):
        if table.dtype == np.uint64 and dtype.kind == "f" and table.max(initial=0).item() < 2**63:
            dtype = np.dtype(np.int64 if fill.dtype.kind != "f" else dtype)
        with np.errstate(invalid="ignore", over="ignore"):
            if np.array_equal(fill.astype(dtype), fill, equal_nan=True):
                return dtype
    return np.result_type(table, fill)


def append_fill_row(values: ArrayLike, n_segments: int, fill: Any) -> ClassArray:
    """Append a no-data row, which label -1 indexes, to a table with a row for each segment."""
    table = np.asarray(values)
    if table.shape[:1] != (n_segments,):
        raise ValueError(
            f"Expected a value for each of {n_segments} segments; got shape {table.shape}."
        )
    if fill is None:
        fill = {"f": np.nan, "i": -1}.get(table.dtype.kind, np.zeros((), table.dtype))
    fill = np.asarray(fill)
    if fill.dtype.kind in "biuf" and table.dtype.kind in "biuf":
        dtype = find_common_dtype(table, fill)
        table, fill = table.astype(dtype, copy=False), fill.astype(dtype)
    return np.concatenate([table, np.broadcast_to(fill, (1, *table.shape[1:]))])
