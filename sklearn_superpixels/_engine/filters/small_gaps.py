"""Estimates of the missing values that have an observed neighbor, in one pass over the pixels."""

import numpy as np

from ..._utils.arrays import FloatArray, IndexArray, MaskArray
from ..jit import disable_unrolling, kernel


@kernel
def _list_indices(flags: MaskArray, out: IndexArray) -> None:
    count = np.uintp(0)
    for i in range(len(flags)):
        out[count] = i
        count += np.uintp(flags[i])


def find_gaps(missing: MaskArray) -> IndexArray:
    """Return ``np.flatnonzero(missing)``, whose branches are slow for frequent, scattered gaps."""
    if (count := np.count_nonzero(missing)) < missing.size // 100:
        return np.flatnonzero(missing)
    _list_indices(missing.reshape(-1), gaps := np.empty(count + 1, np.intp))
    return gaps[:-1]


@kernel
def fill_small_gaps(
    values: FloatArray,
    missing: MaskArray,
    valid: MaskArray,
    gaps: IndexArray,
    predictors: IndexArray,
    slopes: FloatArray,
) -> None:
    """Estimate `values` (depth, height, width, bands) at the sorted flat indices `gaps`.

    Each face neighbor that has the band gives an estimate: its value, plus `slopes` times the step
    in the first of the band's `predictors` that the pixel has. The extremes of three or more
    estimates are left out of their mean. Filled `gaps` become -1.
    """
    disable_unrolling()
    depth, height, width, n_bands = values.shape
    z = y = first = 0  # The current row, and the flat index of its first value.
    for i in range(len(gaps)):
        while gaps[i] >= first + width * n_bands:
            first, y = first + width * n_bands, y + 1
            z, y = z + (y == height), 0 if y == height else y
        x = np.int64(np.uint32(gaps[i] - first) // np.uint32(n_bands))
        band = np.uintp(gaps[i] - first - x * n_bands)
        predictor, slope = band, 0.0
        for rank in range(predictors.shape[1]):
            if not missing[z, y, x, predictors[band, rank]]:
                predictor, slope = np.uintp(predictors[band, rank]), slopes[band, rank]
                break
        own = values[z, y, x, predictor] if slope else 0.0
        total, low, high, count = 0.0, np.inf, -np.inf, 0
        for dz, dy, dx in ((0, 0, -1), (0, 0, 1), (0, -1, 0), (0, 1, 0), (-1, 0, 0), (1, 0, 0)):
            k, row, column = np.uintp(z + dz), np.uintp(y + dy), np.uintp(x + dx)
            is_inside = k < np.uintp(depth) and row < np.uintp(height) and column < np.uintp(width)
            if is_inside and valid[k, row, column]:
                lacks_band = missing[k, row, column, band] | missing[k, row, column, predictor]
                if not lacks_band:
                    step = own - values[k, row, column, predictor]
                    estimate = values[k, row, column, band] + slope * step
                    total, count = total + estimate, count + 1
                    low, high = (
                        estimate if estimate < low else low,
                        estimate if estimate > high else high,
                    )
        if count:
            mean = (total - low - high) / (count - 2) if count > 2 else total / count
            values[z, y, x, band], gaps[i] = mean, -1
