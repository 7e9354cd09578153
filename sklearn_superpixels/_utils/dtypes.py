"""Selection of dtypes."""

from typing import Any

import numpy as np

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
