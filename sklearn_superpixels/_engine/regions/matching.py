"""Block matching between two frames, with regions as the blocks."""

import numpy as np

from ..._utils.arrays import FloatArray, IndexArray, LabelArray
from ..jit import disable_unrolling, kernel
from ..jit.vector import LANES, is_number, load, maximum, splat, store, where

WINDOW_WIDTH = 16  # The columns that are evaluated at once; a multiple of LANES.
GOLDEN_FRACTION = 0x9E3779B9  # Of 2**32. Its multiples cover a range evenly.


@kernel
def sample_regions(
    labels: LabelArray,
    count: int,
    values: FloatArray,
    n_samples: int,
    padded_shape: tuple[int, int],
) -> tuple[IndexArray, IndexArray, FloatArray]:
    """Sample the pixels evenly; return each region's range of samples, their indices and values.

    `values` is flat. The indices are into slices of `padded_shape`.
    """
    disable_unrolling()
    (_, height, width), flat_labels = labels.shape, labels.reshape(-1)
    n_samples = min(n_samples, labels.size)
    positions, bounds = np.empty(n_samples, np.int64), np.zeros((count, 2), np.int64)
    stride = labels.size / n_samples
    for i in range(n_samples):  # One pixel from each of equal intervals, in raster order.
        jitter = (i * GOLDEN_FRACTION & 0xFFFFFFFF) * 2.0**-32
        positions[i] = position = min(int((i + jitter) * stride), labels.size - 1)
        if flat_labels[position] >= 0:
            bounds[flat_labels[position], 1] += 1
    total = 0
    for k in range(count):
        bounds[k, 0], bounds[k, 1], total = total, total, total + bounds[k, 1]
    indices, sampled = np.empty(total, np.int64), np.empty(total, np.float32)
    row = row_start = padding = 0
    for position in positions:
        while position >= row_start + width:
            row, row_start = row + 1, row_start + width
            padding = (row // height * padded_shape[0] + row % height) * padded_shape[1] - row_start
        k = flat_labels[position]
        if k >= 0:
            indices[bounds[k, 1]] = position + padding
            sampled[bounds[k, 1]] = values[position]
            bounds[k, 1] += 1
    return bounds, indices, sampled


@kernel
def compute_matching_costs(
    start: int,
    stop: int,
    sample_bounds: IndexArray,
    sample_indices: IndexArray,
    sample_values: FloatArray,
    padded_frame: FloatArray,
    row_offsets: IndexArray,
    costs: FloatArray,
) -> None:
    """Set `costs` (regions, rows * columns) to the variance of the residual at each displacement.

    Region k has the samples ``sample_bounds[k, 0]:sample_bounds[k, 1]``. A sample is compared with
    ``padded_frame[sample_index + row_offsets[row] + column]``, unless that is NaN. A displacement
    at which fewer than half can be compared is no evidence: it gets the region's mean cost.
    """
    disable_unrolling()
    width, row_costs = costs.shape[1] // len(row_offsets), np.empty(WINDOW_WIDTH, np.float32)
    for k in range(start, stop):
        first, last = sample_bounds[k, 0], sample_bounds[k, 1]
        total, n_known = 0.0, 0
        for row in range(len(row_offsets)):
            for column in range(0, WINDOW_WIDTH, LANES):
                counts = sums = squares = splat(0.0)
                offset = row_offsets[row] + column
                for i in range(np.uintp(first), np.uintp(last)):
                    index = sample_indices[i] + offset
                    residuals = load(padded_frame, (index,)) - sample_values[i]
                    counts += where(is_number(residuals), 1.0, 0.0)
                    residuals = where(is_number(residuals), residuals, 0.0)
                    sums, squares = sums + residuals, squares + residuals * residuals
                variances = (squares - sums * sums / counts) / (counts - 1.0)
                is_reliable = counts >= np.float32(max(0.5 * (last - first), 4))
                store(row_costs, (column,), where(is_reliable, maximum(variances, 0.0), -1.0))
            for column in range(width):
                costs[k, row * width + column] = row_costs[column]
                total += max(row_costs[column], 0.0)
                n_known += row_costs[column] >= 0
        for i in range(costs.shape[1] if n_known < costs.shape[1] else 0):
            costs[k, i] = costs[k, i] if costs[k, i] >= 0 else total / max(n_known, 1)


@kernel
def sum_bounded_losses(
    costs: FloatArray, minima: FloatArray, sample_bounds: IndexArray, noise: float, max_ratio: float
) -> FloatArray:
    """Average over all samples how far their region's cost exceeds its minimum, as a fraction."""
    losses, n_samples = np.zeros(costs.shape[1], np.float32), 0
    for k in range(len(costs)):
        n_samples += sample_bounds[k, 1] - sample_bounds[k, 0]
    for k in range(len(costs)):
        weight = np.float32((sample_bounds[k, 1] - sample_bounds[k, 0]) / max(n_samples, 1))
        gain, limit = np.float32(1 / (minima[k] + noise)), np.float32(max_ratio - 1)
        minimum = minima[k]
        for i in range(len(losses)):
            losses[i] += weight * min((costs[k, i] - minimum) * gain, limit)
    return losses
