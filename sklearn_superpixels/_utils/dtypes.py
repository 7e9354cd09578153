"""Selection of dtypes, and tables with a no-data row for painting labels."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .arrays import ClassArray, IndexArray

PAINTED_PIXELS = 2**15  # At a time: `take` converts their labels to intp, within the cache.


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


def paint_labels(table: np.ndarray, labels: IndexArray) -> np.ndarray:
    """Return ``table[labels]``."""
    out = np.empty((*labels.shape, *table.shape[1:]), table.dtype)
    table, step = np.ascontiguousarray(table), PAINTED_PIXELS // math.prod(labels.shape[1:]) + 1
    for start in range(0, len(labels), step):
        rows = labels[start : start + step]
        # "raise" buffers its output, so it is used only where it raises.
        is_valid = rows.min() >= -len(table) and rows.max() < len(table)
        table.take(rows, 0, out[start : start + step], "wrap" if is_valid else "raise")
    return out
