"""The smoothing of sparse counts, in which only the density of events is a signal."""

import math
from functools import lru_cache

import numpy as np

from ..._utils.arrays import FloatArray, IndexArray, MaskArray
from ..jit import disable_unrolling, kernel
from .value_range import make_low_discrepancy_indices

N_SAMPLED_VALUES, MIN_SAMPLES = 1024, 128  # Over all channels, and of each.
MIN_NOISE_SHARE = 0.62  # Of the variance. Lines one pixel wide reach 0.5.
MIN_EFFECTIVE_STEPS = 60  # If fewer steps make up the noise, they are edges or hot pixels.
MIN_TIED_FRACTION = 0.25  # Of the neighbors that are equal: about one count a pixel at most.
MAX_PEAK = 4.0  # In value ranges. A brighter object has a sharp outline to lose.
MIN_SIGMA, MAX_SIGMA = 0.9, 2.5
MAX_SIGMA_PER_SIDE = 1 / 10  # Of a segment.


def _add_neighbors(indices: IndexArray, height: int, width: int) -> IndexArray:
    """Return the flat `indices`, a neighbor of each in its row, and one in its column."""
    columns, rows = indices % width, indices // width % height
    across = np.where(columns + 1 < width, 1, -int(width > 1))
    down = np.where(rows + 1 < height, 1, -int(height > 1))
    return np.array([indices, indices + across, indices + down * width])


@lru_cache(maxsize=64)
def _get_unmasked_indices(shape: tuple[int, ...], count: int) -> IndexArray:
    return _add_neighbors(make_low_discrepancy_indices(math.prod(shape), count), *shape[-2:])


def select_neighborhoods(
    shape: tuple[int, ...], n_channels: int, valid: MaskArray | None = None
) -> IndexArray:
    """Return the flat indices (3, count) of a sample of valid pixels and their valid neighbors."""
    count = max(MIN_SAMPLES, min(N_SAMPLED_VALUES // n_channels, math.prod(shape) // 8))
    indices = _get_unmasked_indices(shape, count)
    if valid is None:
        return indices
    if 2 * np.count_nonzero(valid.take(indices[0])) < count:
        candidates = np.flatnonzero(valid)
        indices = candidates[make_low_discrepancy_indices(len(candidates), count)]
        indices = _add_neighbors(indices, *shape[-2:])
    return indices.compress(valid.take(indices).all(axis=0), axis=1)


@kernel
def measure_noise_share(samples: FloatArray, ranges: FloatArray) -> float:
    """Return the share of the variance that is uncorrelated between neighbors.

    It is 0 if uncertain, or if the values are not sparse counts. `samples` (3, count, channels) are
    those of `select_neighborhoods`. They are clipped and scaled to their `ranges`, of which there
    is one, or one for each channel.
    """
    disable_unrolling()
    _, count, n_channels = samples.shape
    variance = squares = fourth_powers = n_tied = 0.0
    for c in range(n_channels):
        low, high = ranges[c % len(ranges), 0], ranges[c % len(ranges), 1]
        gain, total, own = 1 / (high - low) if high > low else 0.0, 0.0, 0.0
        for i in range(count):
            for neighbor in range(3):
                value = min(max((samples[neighbor, i, c] - low) * gain, 0.0), 1.0)
                own = own if neighbor else value
                step = (value - own) * (value - own)
                total, variance = total + value, variance + value * value
                squares, fourth_powers = squares + step, fourth_powers + step * step
                n_tied += neighbor > 0 and step == 0
        variance -= total * total / (3 * count)
    is_certain = squares * squares > MIN_EFFECTIVE_STEPS * fourth_powers
    is_sparse = n_tied > MIN_TIED_FRACTION * 2 * count * n_channels
    return (squares / 4) / (variance / 3) if is_certain and is_sparse else 0.0


def can_smooth_noise(segment_side: float) -> bool:
    return segment_side * MAX_SIGMA_PER_SIDE >= MIN_SIGMA


def estimate_sigma(samples: FloatArray, ranges: FloatArray, segment_side: float) -> float:
    """Return the sigma that brings the noise of `samples` well below their signal, or 0."""
    if (share := measure_noise_share(samples, ranges)) < MIN_NOISE_SHARE:
        return 0.0
    # Many channels average their noise in the distance.
    sigma = math.sqrt(share / max(1 - share, 0.02)) / samples.shape[2] ** 0.25
    sigma = min(sigma, MAX_SIGMA, segment_side * MAX_SIGMA_PER_SIDE)
    return round(sigma, 1) if sigma >= MIN_SIGMA else 0.0
