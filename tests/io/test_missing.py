"""Pixels that lack some of their bands."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import sklearn_superpixels as sp
from sklearn_superpixels._core.pixels import as_pixels
from sklearn_superpixels._core.segmentation import make_region_map
from sklearn_superpixels._core.sources import restrict_to_labels
from sklearn_superpixels.metrics import achievable_segmentation_accuracy as asa


def make_fields(rng, n_bands):
    centers = rng.random((20, 2, 1, 1)) * 120
    fields = ((np.indices((120, 120)) - centers) ** 2).sum(axis=1).argmin(axis=0)
    return fields, rng.random((20, n_bands))[fields] + rng.normal(0, 0.02, (120, 120, n_bands))


@given(
    st.sampled_from([(1, 1), (1, 9), (13, 17), (3, 6, 7)]),
    st.sampled_from(["u1", "i2", "f4", "?"]),
    st.floats(0, 0.95),
    st.integers(0, 99),
)
def test_statistics_use_only_observed_values(shape, dtype, fraction, seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(0, 200, (*shape, 5)).astype(dtype)
    image = np.ma.masked_array(values.copy(), rng.random(values.shape) < fraction)
    segmentation = sp.Segmentation.from_labels(rng.integers(0, 6, shape), image)
    pixels = restrict_to_labels(segmentation, as_pixels(image, -1))
    assert_array_equal(image.data, values)
    assert_array_equal(pixels.values.reshape(values.shape)[~image.mask], image.compressed())
    actual = make_region_map(segmentation).compute_band_statistics(pixels, extremes=True)
    for label in range(segmentation.n_segments):
        rows = image[segmentation == label].astype(float)
        expected = [rows.mean(0), rows.var(0), rows.min(0), rows.max(0)]
        assert_allclose(
            np.array(actual)[:, label], np.ma.filled(np.ma.array(expected), np.nan), 1e-4, 1e-4
        )


def test_masked_values_do_not_affect_estimates():
    rng = np.random.default_rng(0)
    _, cube = make_fields(rng, 5)
    mask = rng.random(cube.shape) < 0.2
    expected = as_pixels(np.where(mask, np.nan, cube), -1)
    actual = as_pixels(np.ma.masked_array(np.where(mask, np.inf, cube), mask), -1)
    assert_array_equal(actual.values[actual.missing], expected.values[expected.missing])


def test_correlated_bands_keep_edges_inside_a_gap():
    _, cube = make_fields(np.random.default_rng(0), 3)
    cube[..., 2] = 5 - 2 * cube[..., 0]
    clouded = cube.copy()
    clouded[20:100, 20:100, 2] = np.nan
    assert_allclose(as_pixels(clouded).values[0], cube, atol=0.1)


@pytest.mark.parametrize("gaps", ["scattered", "cloud"])
def test_gaps_draw_no_borders(method, gaps):
    rng = np.random.default_rng(1)
    fields, cube = make_fields(rng, 6)
    cloud = np.hypot(*(np.indices(fields.shape) - 60)) < 35
    mask = (
        rng.random(cube.shape) < 0.2
        if gaps == "scattered"
        else cloud[..., None] & (np.arange(6) < 3)
    )
    labels = method(np.where(mask, np.nan, cube), 30, channel_axis=-1)
    assert asa(fields, labels) > 0.97
    assert sp.metrics.boundary_recall(cloud, labels, tolerance=1) < 0.45


def test_constant_alpha_alone_is_not_data():
    image = np.dstack([np.random.default_rng(0).random((8, 9, 3)), np.ones((8, 9))])
    image[:2, :, :3] = np.nan
    assert_array_equal(as_pixels(image).valid[0], ~np.isnan(image[..., 0]))
