"""The estimates of scattered missing values, against their oracle."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_superpixels._engine.filters.small_gaps import fill_small_gaps, find_gaps

FACE_OFFSETS = np.concatenate([np.eye(3, dtype=int), -np.eye(3, dtype=int)])


def estimate_gap(values, missing, valid, index, predictors, slopes):
    pixel, band = index[:3], index[3]
    pairs = zip(predictors[band], slopes[band], strict=True)
    predictor, slope = next((pair for pair in pairs if not missing[*pixel, pair[0]]), (band, 0))
    estimates = sorted(
        values[*other, band] + slope * (values[*pixel, predictor] - values[*other, predictor])
        for other in pixel + FACE_OFFSETS
        if (other >= 0).all() and (other < valid.shape).all() and valid[*other]
        if not missing[*other, [band, predictor]].any()
    )
    return np.mean(estimates[1:-1] or estimates) if estimates else np.nan


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 1, 9), (1, 9, 1), (1, 8, 7), (4, 5, 3)])
@pytest.mark.parametrize("fraction", [0.1, 0.7])
def test_fill_small_gaps_equals_oracle(shape, fraction):
    rng = np.random.default_rng(0)
    values, valid = rng.random((*shape, 4)), rng.random(shape) < 0.9
    missing = (rng.random(values.shape) < fraction) & valid[..., None]
    predictors, slopes = (np.arange(4)[:, None] + [1, 2]) % 4, rng.normal(size=(4, 2))
    estimates = np.array(
        [estimate_gap(values, missing, valid, i, predictors, slopes) for i in np.argwhere(missing)]
    )
    expected, gaps = values.copy(), np.flatnonzero(missing)
    expected[missing] = np.where(np.isnan(estimates), values[missing], estimates)
    fill_small_gaps(values, missing, valid, gaps, predictors, slopes)
    assert_allclose(values, expected)
    assert_array_equal(gaps >= 0, np.isnan(estimates))


@pytest.mark.parametrize("fraction", [0, 0.005, 0.3, 1])
def test_gaps_are_the_flat_indices(rng, fraction):
    missing = rng.random((2, 9, 11, 5)) < fraction
    assert_array_equal(find_gaps(missing), np.flatnonzero(missing))
