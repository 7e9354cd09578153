"""Recovery of a black and white mask from lossy compression."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from scipy import ndimage

from .._utils.arrays import ClassArray

_BLOCK_SIZE = 8  # JPEG artifacts stay within the block that contains an edge.
_FLAT_TOLERANCE = 8  # The error of a uniform block at low JPEG quality.


def _find_flat_values(values: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return the distinct values of the blocks that have no black and white edge nearby."""
    padding = [(0, 0)] * (values.ndim - 2) + [
        (0, -size % _BLOCK_SIZE) for size in values.shape[-2:]
    ]
    padded = np.pad(values, padding, mode="edge")
    strips = padded.reshape(-1, _BLOCK_SIZE, padded.shape[-1])
    block_shape = (len(strips), -1, _BLOCK_SIZE)
    lows = strips.min(axis=1).reshape(block_shape).min(axis=2)
    highs = strips.max(axis=1).reshape(block_shape).max(axis=2)
    is_flat = (ndimage.maximum_filter(highs, 3) < 128) | (ndimage.minimum_filter(lows, 3) > 127)
    return np.union1d(lows[is_flat], highs[is_flat])


def _is_gray_only_at_edges(values: NDArray[np.uint8]) -> bool:
    """Return whether every mid-gray pixel has black and white within two pixels."""
    *pages, rows, columns = np.nonzero((values >= 96) & (values < 160))
    if 4 * len(rows) > values.size:
        return False
    padded = np.pad(values, [(0, 0)] * len(pages) + [(2, 2)] * 2, mode="edge")
    nearby = np.array([padded[*pages, rows + y, columns + x] for y, x in np.ndindex(5, 5)])
    return bool(((nearby.min(axis=0) < 64) & (nearby.max(axis=0) > 191)).all())


def restore_binary_mask(values: NDArray[np.uint8], name: Any) -> ClassArray:
    """Undo the lossy compression of a black and white mask. Other masks cannot be recovered."""
    flat_values = _find_flat_values(values)
    if (
        np.count_nonzero(flat_values < 128) > 1
        or np.count_nonzero(flat_values > 127) > 1
        or (np.minimum(flat_values, 255 - flat_values) > _FLAT_TOLERANCE).any()
        or not _is_gray_only_at_edges(values)
    ):
        raise ValueError(
            f"The mask {name} has lossy (JPEG) compression and is not plain black and white, so "
            "its classes cannot be recovered. Save the original mask as PNG or lossless TIFF."
        )
    return (values > 127) * np.uint8(255)
