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
from ..jit import disable_unrolling, inline, kernel

N_SAMPLES = 1024
TAIL_FRACTION = 0.02  # The fraction of values at each end that may be outliers.
FENCE = 3.0  # An outlier is this many widths of the central values away from them.
MIN_DATA_FRACTION = 0.25  # At least this fraction of the values must differ from a fill value.


@inline
def _insert_sorted(lowest: FloatArray, value: float) -> None:
    index = len(lowest) - 1
    while index > 0 and lowest[index - 1] > value:
        lowest[index] = lowest[index - 1]
        index -= 1
    lowest[index] = value


@inline
def _has_no_outliers(values: FloatArray, last: int, extremes: FloatArray) -> bool:
    """Set `extremes`, and test a sufficient condition: both tails end close to them."""
    low = high = values[0]
    for i in range(len(values)):
        low, high = values[i] if values[i] < low else low, values[i] if values[i] > high else high
    extremes[0], extremes[1] = low, high
    near, n_low, n_high = (high - low) * (FENCE / (2 * FENCE + 1.01)), 0, 0
    for i in range(len(values)):
        n_low += values[i] <= low + near
        n_high += values[i] >= high - near
    return min(n_low, n_high) > last


@inline
def _exclude_outliers(
    values: FloatArray, lowest: FloatArray, negated_highest: FloatArray, extremes: FloatArray
) -> None:
    """Set `extremes` from the two tails of `values`; the middle arguments are scratch buffers."""
    disable_unrolling()
    last = len(lowest) - 1
    for i in range(last + 1):
        lowest[i] = negated_highest[i] = np.inf
    for i in range(len(values)):
        if values[i] < lowest[last]:
            _insert_sorted(lowest, values[i])
        if -values[i] < negated_highest[last]:
            _insert_sorted(negated_highest, -values[i])
    margin = FENCE * (-negated_highest[last] - lowest[last])
    for i in range(last, -1, -1):
        if lowest[i] >= lowest[last] - margin:
            extremes[0] = lowest[i]
        if negated_highest[i] >= negated_highest[last] - margin:
            extremes[1] = -negated_highest[i]


@inline
def _exclude_fill_value(values: FloatArray, extremes: FloatArray) -> None:
    """Exclude from `extremes` a single value far from all others, such as a border of -9999."""
    gap = (extremes[1] - extremes[0]) * (FENCE / (FENCE + 1))
    for end in range(2):
        fill, far, sign = extremes[end], extremes[1 - end], 1 - 2 * end
        n_near = n_rest = 0
        for i in range(len(values)):
            n_near += ((values[i] - fill) * sign > 0) & ((values[i] - fill) * sign <= gap)
            n_rest += (values[i] - fill) * sign > gap
        nearest = far
        for i in range(
            len(values) if n_near == 0 and n_rest >= MIN_DATA_FRACTION * len(values) else 0
        ):
            if fill * sign < values[i] * sign < nearest * sign:
                nearest = values[i]
        if nearest != far:
            extremes[end] = nearest
            return


@kernel
def compute_robust_ranges(samples: FloatArray) -> FloatArray:
    """Return the extremes of each row of `samples`, excluding outliers and a fill value."""
    n_rows, n_values = samples.shape
    last = int(TAIL_FRACTION * n_values)
    ranges = np.empty((n_rows, 2))
    tails = np.empty((2, last + 1))
    for row in range(n_rows):
        if not _has_no_outliers(samples[row], last, ranges[row]):
            _exclude_outliers(samples[row], tails[0], tails[1], ranges[row])
        _exclude_fill_value(samples[row], ranges[row])
    return ranges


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
