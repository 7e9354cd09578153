"""What the classifier and propagation share: targets, corrections and precomputed tables."""

import numpy as np
import pytest
from helpers import make_disc, make_disc_mask, make_random_labels
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import RidgeClassifier

from sklearn_superpixels import (
    CASSegmenter,
    Segmentation,
    SuperpixelClassifier,
    SuperpixelFeatures,
    SuperpixelPropagation,
    datasets,
)

MODELS = {
    "classifier": SuperpixelClassifier(RidgeClassifier()),
    "smoothing": SuperpixelClassifier(RidgeClassifier(), smoothing=0.5),
    "propagation": SuperpixelPropagation(),
}
GRID = np.arange(64).reshape(8, 8).repeat(8, axis=0).repeat(8, axis=1)
DISC = [(make_disc(), GRID * 2 + make_disc_mask())]


@pytest.fixture(params=MODELS, scope="module")
def make_model(request):
    return lambda **params: clone(MODELS[request.param]).set_params(**params)


@settings(max_examples=15)
@given(st.lists(st.integers(2, 9), min_size=2, max_size=3), st.integers(0, 99))
def test_labeled_pixels_keep_their_class(make_model, shape, seed):
    rng = np.random.default_rng(seed)
    labels = make_random_labels(rng, shape, 4, no_data_fraction=0.1)
    scribbles = np.where(rng.random(shape) < 0.3, rng.integers(3, 6, shape), -1)
    labels.flat[:2], scribbles.flat[:2] = 0, [3, 4]
    segmentation = Segmentation.from_labels(labels, rng.random(shape))
    mask, unlabeled_mask = make_model().fit_predict([segmentation] * 2, [scribbles, None])
    is_labeled = (scribbles >= 0) & (labels >= 0)
    assert_array_equal(mask[is_labeled], scribbles[is_labeled])
    assert_array_equal(mask < 0, labels < 0)
    assert_array_equal(unlabeled_mask < 0, labels < 0)
    for label in np.unique(labels[is_labeled]):
        assert set(mask[labels == label]) == set(scribbles[is_labeled & (labels == label)])


def test_conflicting_click_splits_along_the_edge(make_model):
    image = make_disc() + np.random.default_rng(0).normal(0, 3, (64, 64))
    scribbles = np.full((64, 64), -1)
    scribbles[2], scribbles[30, 12] = 0, 1
    [mask] = make_model().fit_predict([(image, np.zeros((64, 64), int))], [scribbles])
    assert_array_equal(mask, make_disc_mask())


@pytest.mark.parametrize(
    "classes",
    [[False, True], np.uint8([0, 255]), np.int16([3, 4]), np.float32([0, 2]), ["sky", "sun"]],
)
def test_predictions_keep_the_dtype(make_model, classes):
    truth = np.asarray(classes)[make_disc_mask() * 1]
    model = make_model()
    assert_array_equal(model.fit_predict(DISC, [truth])[0], truth, strict=True)
    assert_array_equal(model.predict(DISC)[0], truth, strict=True)


def test_no_data_is_no_class_without_ignore_label(make_model):
    image = np.where(GRID == 0, np.nan, make_disc())
    segmentation = Segmentation.from_labels(np.where(GRID == 0, -1, DISC[0][1]), image)
    for truth, fill in [(make_disc_mask().astype(np.uint8), -1), (make_disc_mask() * 2 - 1, -2)]:
        [mask] = make_model(ignore_label=None).fit([segmentation], [truth]).predict([segmentation])
        assert_array_equal(mask, np.where(GRID == 0, fill, truth.astype(int)))


@pytest.mark.parametrize(
    ("values", "ignore_label", "message"),
    [
        ([-1, 1], -1, "ignore_label=None"),
        ([0, 1], 0, "ignore_label=None"),
        ([0, 255], 255, "ignore_label=None"),
        ([0, 1, 255], -1, "ignore_label=255 .* ignore_label=None"),
        ([0, 1, 65535], -1, "ignore_label=65535"),
        ([0, 1], [0, 1], "ignore_label must"),
        ([-1], -1, "no labeled pixel at position 0"),
    ],
)
def test_ambiguous_masks_raise(make_model, values, ignore_label, message):
    with pytest.raises(ValueError, match=message):
        make_model(ignore_label=ignore_label).fit(DISC, [np.resize(values, (64, 64))])


def test_void_label_in_score(make_model):
    model, truth = make_model().fit(DISC, [make_disc_mask() * 1]), make_disc_mask() * 1
    truth[0] = 255
    with pytest.raises(ValueError, match="ignore_label=255"):
        model.score(DISC, [truth])
    assert model.set_params(ignore_label=255).score(DISC * 2, [truth, None]) == 1


def test_errors_name_the_position(make_model):
    with pytest.raises(ValueError, match="no labeled pixel at positions 0 to 1"):
        make_model().fit_predict(DISC * 2, [None, None])
    with pytest.raises(ValueError, match=r"position 1 .*\(2, 2\)"):
        make_model().fit_predict(DISC * 2, [None, np.eye(2)])
    with pytest.raises(ValueError, match=r"position 1 .*each of 64 superpixels.*\(3, 3\)"):
        make_model(features="precomputed").fit([(GRID, np.eye(64)), (GRID, np.eye(3))], [GRID] * 2)
    with pytest.raises(TypeError, match=r"position 0 .*pairs \(segmentation, table\)"):
        make_model(features="precomputed").fit([Segmentation.from_labels(GRID)], [GRID])


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_precomputed_and_frozen_features(make_model, output):
    images, masks = datasets.make_scenes(3, (48, 64), random_state=0)
    segmentations, y = CASSegmenter(40).fit_transform(images), [*masks[:2], None]
    features = SuperpixelFeatures("color").set_output(transform=output).fit(segmentations)
    expected = make_model(features=features).fit_predict(segmentations, y)[2]
    X = [(each, features.transform([each])) for each in segmentations]
    assert_array_equal(make_model(features="precomputed").fit_predict(X, y)[2], expected)
    frozen = make_model(features=FrozenEstimator(features))
    assert_array_equal(frozen.fit_predict(segmentations, y)[2], expected)


def test_segments_that_lack_a_band(make_model):
    image = np.dstack([make_disc(), make_disc() / 2])
    image[:8, :, 1] = np.nan
    X = [(image, DISC[0][1])]
    assert make_model().fit(X, [make_disc_mask()]).score(X, [make_disc_mask()]) == 1


def test_images_without_superpixels(make_model):
    empty = (make_disc(), np.full((64, 64), -1))
    model = make_model()
    assert_array_equal(model.fit_predict([*DISC, empty], [make_disc_mask() * 1, None])[1], -1)
    assert_array_equal(model.predict([empty])[0], -1)
