import numpy as np
import pytest
from helpers import make_random_labels
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage
from sklearn.base import clone
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline, make_union

from sklearn_superpixels import (
    CASSegmenter,
    PooledFeatures,
    Segmentation,
    SuperpixelClassifier,
    SuperpixelFeatures,
    datasets,
)
from sklearn_superpixels._core import pooling

STATISTICS = ["mean", "std", "min", "max"]


def make_segmentation(shape):
    labels = make_random_labels(np.random.default_rng(0), shape, 5, no_data_fraction=0.1)
    labels.flat[0] = 0
    return Segmentation.from_labels(labels)


def reduce_segments(values, labels, statistic):
    function = getattr(np, f"nan{statistic}")
    return np.array([function(values[labels == k], axis=0) for k in range(labels.max() + 1)])


def subsample(image):
    return image[2::4, 2::4]


@given(
    st.lists(st.integers(8, 30), min_size=2, max_size=3),
    st.integers(1, 8),
    st.sampled_from(STATISTICS),
)
def test_coarse_map_equals_upsampling(shape, side, statistic):
    segmentation = make_segmentation(shape)
    feature_map = np.random.default_rng(1).normal(size=(*[side] * len(shape), 2))
    factors = (*np.divide(shape, side), 1)
    upsampled = ndimage.zoom(feature_map, factors, order=1, mode="nearest", grid_mode=True)
    expected = reduce_segments(upsampled, segmentation.labels, statistic)
    assert_allclose(segmentation.pool_features(feature_map, statistic), expected, atol=1e-9)


@pytest.mark.parametrize("statistic", STATISTICS)
@pytest.mark.parametrize("factor", [1, 3])
@pytest.mark.parametrize("block_values", [50, 1 << 20])
def test_fine_map_uses_every_value_that_is_present(monkeypatch, statistic, factor, block_values):
    monkeypatch.setattr(pooling, "MAX_BLOCK_VALUES", block_values)
    segmentation, rng = make_segmentation((11, 14)), np.random.default_rng(1)
    labels = segmentation.labels.repeat(factor, axis=0).repeat(factor, axis=1)
    values = rng.integers(60000, size=(*labels.shape, 3), dtype=np.uint16)
    masked = np.ma.masked_array(values, rng.random(values.shape) < 0.2)
    expected = reduce_segments(masked.astype(float).filled(np.nan), labels, statistic)
    assert_allclose(segmentation.pool_features(masked, statistic), expected)


def test_pooling_inverts_paint():
    segmentation, values = make_segmentation((20, 30)), np.array([3, 1, np.nan, 1e30, 5])
    assert_allclose(segmentation.pool_features(segmentation.paint(values)), values)
    assert Segmentation.from_labels(np.full((4, 4), -1)).pool_features(np.eye(2)).shape == (0,)


@pytest.mark.parametrize("shape", [(384, 16, 16), (32, 24, 24), (1, 16, 16, 8), (384,), (257, 384)])
def test_wrong_shape_names_the_position(photo, shape):
    features = PooledFeatures(lambda image: np.ones(shape if len(image) < 120 else (4, 4, 1)))
    with pytest.raises(ValueError, match=rf"position 1 .*shape \({shape[0]},"):
        features.fit_transform(CASSegmenter(9).fit_transform([photo, photo[:100]]))


def test_invalid_input_raises(photo):
    segmentations = CASSegmenter(9).fit_transform([photo, photo[:100]])
    with pytest.raises(ValueError, match="100 columns for the image at position 1"):
        PooledFeatures(lambda image: np.ones((2, 2, len(image)))).fit_transform(segmentations)
    with pytest.raises(ValueError, match="statistic"):
        PooledFeatures(subsample, statistic="median").fit(segmentations)
    with pytest.raises(ValueError, match="infinite"):
        segmentations[0].pool_features([[1, np.inf], [1, 1]])


def test_union_with_pandas_output(photo, tmp_path):
    Image.fromarray(photo).save(tmp_path / "photo.png")
    pooled = PooledFeatures(subsample, statistic=["mean", "max"])
    union = make_union(SuperpixelFeatures("color"), pooled)
    steps = clone(make_pipeline(CASSegmenter(20), union).set_output(transform="pandas"))
    table = steps.fit_transform([photo, tmp_path / "photo.png"])
    assert table.shape == (40, 16)
    assert_array_equal(table.columns, steps.get_feature_names_out())
    assert_array_equal(table.loc[0], table.loc[1])
    expected = steps[0].transform([photo])[0].pool_features(subsample(photo), "max")
    assert_array_equal(table.loc[0, "pooledfeatures__pooled_2_max"], expected[:, 2])


def test_classifier_calls_the_network_once_for_each_image():
    class Network:
        call_count = 0

        def __call__(self, image):
            self.call_count += 1
            return subsample(image) / 255

    images, masks = datasets.make_scenes(3, n_classes=2, random_state=0)
    classifier = SuperpixelClassifier(RidgeClassifier(), PooledFeatures(network := Network()))
    model = make_pipeline(CASSegmenter(80), classifier).fit(images, masks)
    assert network.call_count == 3
    assert model.score(images, masks) > 0.9


def test_map_that_is_finer_along_one_axis():
    labels = np.arange(4).reshape(2, 2).repeat(4, axis=0).repeat(4, axis=1)
    feature_map = np.arange(16) + np.array([[0], [0], [0], [0], [0], [0]])
    assert_allclose(Segmentation.from_labels(labels).pool_features(feature_map), [3.5, 11.5] * 2)
