"""The shortcuts for separate feature channels, for crops, and for the blocks of a large photo."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import sklearn_superpixels as sp
from sklearn_superpixels._core.pixels import as_pixels
from sklearn_superpixels._engine import COMPRESSED_TAILS
from sklearn_superpixels._engine.filters import channels
from sklearn_superpixels._engine.filters.loading import PixelLoader
from sklearn_superpixels._engine.layout import allocate_planes


@given(
    st.integers(1, 20),
    st.integers(0, 999),
    st.sampled_from([1, -2]),
    st.sampled_from([np.nan, np.inf]),
)
def test_one_bad_value_is_found(width, index, step, value):
    channel = np.ones((3, 2 * width), np.float32)[:, ::step]
    expected = channel.copy()
    assert channels.is_finite_float32(channel)
    assert channels.are_channels_equal(expected, channel)
    channel.flat[index % channel.size] = value
    assert not channels.is_finite_float32(channel)
    assert not channels.are_channels_equal(expected, channel)
    expected.flat[index % channel.size] = np.nan
    assert channels.are_channels_equal(expected, channel)


def test_only_whole_planes_in_order_are_shared(photos):
    [image] = sp.LabFeatures().fit_transform([photos[0][:40, :50]])
    views = list(image.channels.values())
    planes = channels.find_shared_planes(views)
    assert np.shares_memory(planes, views[2])
    for others in (
        views[::-1],
        views[:2],
        [view[::-1] for view in views],
        [*views[:2], views[2] + 0],
    ):
        assert channels.find_shared_planes(others) is None
    planes[0, 3, 1, 50] = 0
    assert channels.find_shared_planes(views) is None


@pytest.mark.parametrize(
    "options", [{}, {"sigma": 1.0}, {"approximate": False}, {"n_segments": 900}]
)
def test_shared_planes_change_no_label_and_no_channel(photos, options):
    [image] = sp.LabFeatures().fit_transform([photos[0][:60, :70]])
    copied = sp.FeatureImage({k: v.copy() for k, v in image.channels.items()}, roles=image.roles)
    segmenter = sp.CASSegmenter(9).set_params(**options)
    assert_array_equal(*segmenter.fit_transform([image, copied]))
    assert_array_equal([*image.channels.values()], [*copied.channels.values()])


@pytest.mark.parametrize("shape", [(1, 1), (6, 16), (7, 33)])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float64])
@pytest.mark.parametrize("valid_fraction", [1, 0.4])
def test_lab_blocks_are_those_of_the_mean_rgb(rng, shape, dtype, valid_fraction):
    image, mask = (
        rng.integers(256, size=(*shape, 3)).astype(dtype),
        rng.random(shape) < valid_fraction,
    )
    padding = [(0, shape[0] % 2), (0, shape[1] % 2), (0, 0)]
    padded = np.pad(np.where(mask[..., None], image, np.nan), padding, constant_values=np.nan)
    height, width = padded.shape[0] // 2, padded.shape[1] // 2
    means = np.ma.masked_invalid(padded).reshape(height, 2, width, 2, 3).mean(axis=(1, 3))
    loader, reference = (
        PixelLoader(pixels, True, (0, 255), COMPRESSED_TAILS)
        for pixels in (as_pixels(image, -1, mask), as_pixels(means, -1))
    )
    loader.load_lab_blocks(slice(None), blocks := allocate_planes(1, height, width, 3))
    assert_allclose(blocks, reference(), atol=1e-3)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32, np.float64])
@pytest.mark.parametrize("n_bands", [1, 3, 4])
@pytest.mark.parametrize(
    "make_view",
    [
        lambda volume: volume[1, 2:, 3:],
        lambda volume: volume[1, ::2, :1],
        lambda volume: volume[1, ::-1, 3:],
        lambda volume: volume[1, :, ::2],
        lambda volume: volume[1:, 2:, 3:],
        lambda volume: volume.swapaxes(0, 1),
        lambda volume: np.broadcast_to(volume[0, 0], volume.shape),
    ],
)
def test_a_view_loads_like_its_copy(rng, dtype, n_bands, make_view):
    view = make_view(rng.integers(256, size=(3, 9, 21, n_bands)).astype(dtype))
    actual, expected = (
        PixelLoader(as_pixels(values, -1, drop_alpha=False), True, (0, 255), COMPRESSED_TAILS)()
        for values in (view, view.copy())
    )
    assert_array_equal(actual, expected)
