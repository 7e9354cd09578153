"""EXIF and TIFF orientation."""

import numpy as np
from numpy.typing import NDArray


def apply_orientation[T: np.generic](
    values: NDArray[T], orientation: int | None, y_axis: int = 0, x_axis: int = 1
) -> NDArray[T]:
    """Return an upright view of `values`, which are stored with `orientation` (1 to 8)."""
    if orientation in (2, 3, 7, 8):
        values = np.flip(values, x_axis)
    if orientation in (3, 4, 6, 7):
        values = np.flip(values, y_axis)
    return np.swapaxes(values, y_axis, x_axis) if is_transposing(orientation) else values


def is_transposing(orientation: int | None) -> bool:
    return orientation in (5, 6, 7, 8)
