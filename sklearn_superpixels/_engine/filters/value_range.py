"""Robust estimation of value ranges.

An image's range runs from the minimum to the maximum of a uniform sample of its pixels. It
excludes outliers, which lie more than three widths outside the central 96%, and a fill value,
which is a single value three widths from all others.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from ..._io.metadata import Pixels
from ..._utils.arrays import FloatArray, ImageArray, IndexArray, MaskArray
from ..._utils.validation import InvalidParameter, check_numbers
from .color import FENCE, compute_robust_ranges

N_SAMPLES = 1024


def make_low_discrepancy_indices(size: int, count: int) -> IndexArray:
    """Return `count` indices that cover ``range(size)`` evenly, without a periodic pattern."""
    if count >= size:
        return np.arange(size)
    return np.sort((np.arange(count) * (math.sqrt(5) - 1) / 2 % 1 * size).astype(np.intp))


get_sample_indices = lru_cache(maxsize=64)(
    lambda size: make_low_discrepancy_indices(size, N_SAMPLES)
)


def take_pixels(values: ImageArray, indices: IndexArray, dtype: Any = np.float64) -> FloatArray:
    """Return the channels, which are last, at the flat `indices` of the other axes."""
    if values.flags.c_contiguous:
        return values.reshape(-1, values.shape[-1]).take(indices, axis=0).astype(dtype)
    return values[np.unravel_index(indices, values.shape[:-1])].astype(dtype, order="C")


def sample_pixels(pixels: Pixels, dtype: Any = np.float64) -> FloatArray:
    """Return about `N_SAMPLES` valid pixels, (count, channels)."""
    indices = get_sample_indices(math.prod(pixels.shape))
    if pixels.valid is not None:
        valid = pixels.valid.reshape(-1)
        indices = indices[valid[indices]]
        if len(indices) < N_SAMPLES // 2:
            indices = np.flatnonzero(valid)
            indices = indices[get_sample_indices(len(indices))]
    return take_pixels(pixels.values, indices, dtype)


def _compute_sparse_range(
    values: ImageArray, valid: MaskArray | None, background: float
) -> tuple[float, float]:
    """Return the range of an image that is nearly all `background`, from the other values."""
    differs = values != background
    others = values[differs if valid is None else differs & valid[..., None]].astype(np.float64)
    if len(others) == 0:
        return background, background
    distances = np.abs(others - background)
    others = others[distances <= (1 + FENCE) * np.median(distances)]
    return min(others.min(), background), max(others.max(), background)


def compute_value_range(pixels: Pixels, joint: bool) -> FloatArray:
    """Return (low, high) for each channel, or one pair for all if `joint`."""
    samples = sample_pixels(pixels)
    if len(samples) == 0:
        return np.zeros((1, 2))
    ranges: FloatArray = compute_robust_ranges(
        samples.reshape(1, -1) if joint else np.ascontiguousarray(samples.T)
    )
    for row, (low, high) in enumerate(ranges.tolist()):
        if low == high:
            values = pixels.values if joint else pixels.values[..., row : row + 1]
            ranges[row] = _compute_sparse_range(values, pixels.valid, low)
    return ranges


def compute_batch_value_ranges(values: ImageArray, joint: bool) -> FloatArray:
    """`compute_value_range` for each 2-D image without no-data; zero width if nearly constant."""
    count, height, width, n_channels = values.shape
    samples = values.reshape(count, -1, n_channels)
    if height * width > N_SAMPLES:
        samples = samples.take(get_sample_indices(height * width), axis=1)
    rows = samples.reshape(count, 1, -1) if joint else samples.swapaxes(1, 2)
    ranges: FloatArray = compute_robust_ranges(
        rows.astype(np.float64, order="C").reshape(-1, rows.shape[2])
    )
    return ranges.reshape(count, -1, 2)


def check_value_range(value_range: Any, n_channels: int, joint: bool) -> FloatArray:
    expected = "(low, high) with low < high" + ("" if joint else ", or such a pair for each band")
    ranges = np.atleast_2d(check_numbers(value_range, "value_range", expected))
    shapes = [(1, 2)] if joint else [(1, 2), (n_channels, 2)]
    if ranges.shape not in shapes or (ranges[:, 0] >= ranges[:, 1]).any():
        raise InvalidParameter(f"value_range must be {expected}; got {value_range!r}.")
    return ranges
