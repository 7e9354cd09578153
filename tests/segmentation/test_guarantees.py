"""Exactly `n_segments` connected segments, whatever the input, the same on every run."""

import warnings

import numpy as np
import pytest
from helpers import assert_valid_labels
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import ndimage

from sklearn_superpixels import cas, dslic

sides = st.one_of(st.integers(1, 70), st.sampled_from([15, 16, 17, 32, 33, 64, 65]))
shapes = st.one_of(st.tuples(sides, sides), st.tuples(st.integers(1, 22), sides, sides))
options = st.fixed_dictionaries(
    {},
    optional={
        "oversampling": st.sampled_from([0.3, 1, 5]),
        "max_iter": st.integers(1, 3),
        "n_sweeps": st.integers(0, 2),
        "merge": st.just("smallest"),
        "approximate": st.just(False),
        "compactness": st.sampled_from([1e-6, 1e6]),
        "sigma": st.sampled_from([0.1, 2, 100]),
    },
)


@settings(max_examples=400)
@given(
    method=st.sampled_from([cas, dslic]),
    shape=shapes,
    n_channels=st.sampled_from([1, 2, 3, 4, 11, 12, 17]),
    dtype=st.sampled_from(["u1", "i1", ">u2", "i8", "f2", "f4", "f8", "?"]),
    blur=st.sampled_from([0, 3, None]),
    no_data_fraction=st.sampled_from([0, 0, 0.01, 0.4, 0.97]),
    n_segments=st.one_of(st.integers(1, 12), st.integers(1, 3000)),
    options=options,
    anisotropy=st.sampled_from([None, 0.05, 3, 40]),
    seed=st.integers(0, 99),
)
def test_valid_labels(
    method, shape, n_channels, dtype, blur, no_data_fraction, n_segments, options, anisotropy, seed
):
    rng = np.random.default_rng(seed)
    values = rng.random((*shape, n_channels))
    values = values * 0 if blur is None else ndimage.uniform_filter(values, blur)
    image = values > 0.5 if dtype == "?" else (values * 120).astype(dtype)
    field = ndimage.uniform_filter(rng.random(shape), seed % 9)
    mask = field >= np.quantile(field, no_data_fraction)
    spacing = anisotropy and np.where(np.arange(len(shape)) == seed % len(shape), anisotropy, 1)
    with warnings.catch_warnings(record=True, action="always") as caught:
        labels = method(image, n_segments, channel_axis=-1, mask=mask, spacing=spacing, **options)
    count, n_islands = labels.max() + 1, ndimage.label(mask)[1]
    expected = max(min(n_segments, mask.sum()), n_islands)
    assert expected <= count <= expected + (n_islands > max(1, n_segments // 4)) * n_islands
    assert_valid_labels(labels, count, mask)
    assert len(caught) == (count != n_segments)


@given(shape=shapes, count=st.integers(1, 30), seed=st.integers(0, 99))
def test_valid_labels_from_any_seeds(shape, count, seed):
    rng = np.random.default_rng(seed)
    count = min(count, np.prod(shape))
    init = rng.random((count, len(shape))) ** (seed % 4) * shape
    assert_valid_labels(cas(rng.random(shape), init=init, channel_axis=None), count)


@pytest.mark.parametrize("n_segments", [1, 2, 37, 400, 5000])
def test_photos_get_the_exact_count(method, photos, n_segments):
    assert_valid_labels(method(photos[1], n_segments), n_segments)


def test_labels_do_not_depend_on_threads(method, photos):
    image = np.tile(photos[0], (2, 2, 1))
    assert_array_equal(method(image, 900), method(image, 900, n_jobs=2))
    volume = image[:800, :900, 0].reshape(8, 100, 900)
    assert_array_equal(*(method(volume, 300, channel_axis=None, n_jobs=n) for n in (1, 2)))
