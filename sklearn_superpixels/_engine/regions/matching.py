"""Block matching between two frames, with regions as the blocks."""

import numpy as np

from ..._utils.arrays import FloatArray, IndexArray
from ..jit import kernel
from ..jit.vector import LANES, is_number, load, splat, store, where

WINDOW_WIDTH = 16  # The columns that are evaluated at once; a multiple of LANES.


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
    """Set ``costs[k, row, column]`` to the variance of the residual of region k at a displacement.

    Region k has the samples ``sample_bounds[k, 0]:sample_bounds[k, 1]``. A sample is compared with
    ``padded_frame[sample_index + row_offsets[row] + column]``, unless that is NaN. The cost is NaN
    if fewer than half of the samples can be compared.
    """
    for k in range(start, stop):
        first, last = sample_bounds[k, 0], sample_bounds[k, 1]
        for row in range(len(row_offsets)):
            for column in range(0, WINDOW_WIDTH, LANES):
                counts = sums = squares = splat(0.0)
                for i in range(first, last):
                    index = sample_indices[i] + row_offsets[row] + column
                    residuals = load(padded_frame, (index,)) - sample_values[i]
                    counts += where(is_number(residuals), 1.0, 0.0)
                    residuals = where(is_number(residuals), residuals, 0.0)
                    sums, squares = sums + residuals, squares + residuals * residuals
                variances = (squares - sums * sums / counts) / (counts - 1.0)
                is_reliable = counts >= np.float32(max(0.5 * (last - first), 4))
                store(costs, (k, row, column), where(is_reliable, variances, np.nan))
