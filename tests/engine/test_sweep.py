"""Boundary refinement and the isolation of outliers, against their oracles."""

import naive
import numpy as np
import pytest
from engine_arrays import from_padded, make_metric, make_noise, make_regions, to_table
from helpers import assert_valid_labels, make_random_labels, to_planes
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_superpixels._engine.jit.vector import LANES
from sklearn_superpixels._engine.layout import get_interior, pad_labels
from sklearn_superpixels._engine.regions import sweep


def run_sweep(values, labels, means, metric, penalties, keep_connected=None, is_final=False):
    padded_labels, width = pad_labels(labels), labels.shape[2]
    residuals = np.empty(padded_labels.shape, np.float32)
    planes, table = to_planes(values), to_table(means)
    sweep.sweep_borders(
        planes, table, metric, penalties, keep_connected, is_final, padded_labels, residuals
    )
    assert (get_interior(padded_labels)[..., width:] == -1).all()
    return from_padded(padded_labels, width), from_padded(residuals, width)


@pytest.mark.parametrize("n_channels", [1, 4, 9])
@pytest.mark.parametrize("is_final", [False, True])
def test_sweep(rng, shape, n_channels, is_final):
    values, labels, count = make_regions(rng, shape, n_channels)
    # About half of the vectors then have a residual that causes a retry.
    values *= np.sqrt(sweep.RETRY_RESIDUAL / 150 / n_channels)
    means, (factors, metric) = (
        naive.compute_means(values, labels, count),
        make_metric(rng, n_channels),
    )
    penalties, retry_residual = (0.7, 1.9), sweep.RETRY_RESIDUAL if is_final else np.inf
    actual, residuals = run_sweep(values, labels, means, metric, penalties, None, is_final)
    expected, expected_residuals = naive.run_sweep(
        values, labels, means, factors, penalties, retry_residual, LANES
    )
    assert_array_equal(actual, expected)
    if is_final:
        assert_allclose(residuals, expected_residuals, atol=1e-3)


@pytest.mark.parametrize("shape", [(1, 70, 50), (7, 40, 19)], ids=str)
def test_connected_sweep_moves_pixels_and_splits_no_region(rng, shape):
    values, initial, count = make_regions(rng, shape)
    means, metric = naive.compute_means(values, initial, count), make_metric(rng, 2)[1]
    labels = initial
    for _ in range(3):
        labels, _ = run_sweep(values, labels, means, metric, (0.1, 0.1), keep_connected=True)
        assert_valid_labels(labels, count, initial >= 0)
    assert (labels != initial).mean() > 0.1


@pytest.mark.parametrize(
    "shape", [(1, 1, 5), (1, 30, 8), (1, 37, 45), (3, 16, 17), (5, 20, 20)], ids=str
)
def test_outliers(rng, shape):
    _, labels, _ = make_regions(rng, shape)
    padded_labels = pad_labels(labels)
    residuals = rng.exponential(size=padded_labels.shape).astype(np.float32)
    residuals[rng.random(residuals.shape) < 0.1] *= 100
    residuals[padded_labels < 0] = np.nan
    parameters = sweep.OUTLIER_RATIO, sweep.OUTLIER_FLOOR, sweep.MIN_OUTLIER_SUPPORT
    expected = naive.find_outliers(get_interior(residuals)[..., :-LANES], *parameters)
    expected = expected[..., : shape[2]]
    sweep.flag_outliers(residuals, padded_labels)
    assert_array_equal(from_padded(padded_labels, shape[2]), labels + sweep.OUTLIER_FLAG * expected)
    assert expected.any() or labels.size < 1000


@pytest.mark.parametrize("block_shape", [(1, 1), (1, 2), (2, 2)], ids=str)
@pytest.mark.parametrize("no_data_fraction", [0, 0.3])
def test_strip_labels_are_upsampled_with_their_halo(rng, shape, block_shape, no_data_fraction):
    (thickness, side), (z, y, x) = block_shape, np.indices(shape)
    blocks = z // thickness, y // side, x // side
    coarse = make_random_labels(rng, [int(index.max()) + 1 for index in blocks], 9)
    values, upsampled = make_noise(rng, shape, 1, no_data_fraction), pad_labels(coarse[blocks])
    for top in range(0, shape[1], 4):
        strip = values[:, top : top + 4]
        out = pad_labels(np.zeros(strip.shape[:3]))
        sweep.copy_strip_labels(
            pad_labels(coarse),
            top // side,
            block_shape,
            to_planes(strip),
            no_data_fraction > 0,
            out,
        )
        expected = upsampled[:, top : top + 6].copy()
        # A halo row has the no-data of the adjacent row in the strip.
        no_data = np.pad(np.isnan(strip[..., 0]), ((0, 0), (1, 1), (0, 0)), "edge")
        expected[..., LANES : LANES + shape[2]][no_data] = -1
        assert_array_equal(out[..., LANES - 1 :], expected[..., LANES - 1 :])
