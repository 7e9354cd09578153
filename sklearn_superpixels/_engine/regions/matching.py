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
    for i in range(n_samples):
        position = (i * GOLDEN_FRACTION & 0xFFFFFFFF) * labels.size >> 32
        positions[i] = position if n_samples < labels.size else i
        if flat_labels[positions[i]] >= 0:
            bounds[flat_labels[positions[i]], 1] += 1
    total = 0
    for k in range(count):
        bounds[k, 0], bounds[k, 1], total = total, total, total + bounds[k, 1]
    indices, sampled = np.empty(total, np.int64), np.empty(total, np.float32)
    for position in positions:
        k = flat_labels[position]
        if k >= 0:
            row, x = divmod(np.uint32(position), np.uint32(width))
            z, y = divmod(row, np.uint32(height))
            indices[bounds[k, 1]] = (np.int64(z) * padded_shape[0] + y) * padded_shape[1] + x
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
