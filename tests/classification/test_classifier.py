import numpy as np
import pytest
from helpers import make_disc, make_disc_mask
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import accuracy_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from sklearn_superpixels import (
    BagOfSuperpixels,
    CASSegmenter,
    SuperpixelClassifier,
    SuperpixelFeatures,
)
from sklearn_superpixels.datasets import make_scenes
from sklearn_superpixels.metrics import make_pixel_scorer


@pytest.fixture(scope="module")
def scenes():
    images, masks = make_scenes(10, random_state=1)
    return CASSegmenter(80).fit_transform(images), masks


@pytest.mark.parametrize("smoothing", [0, 0.3])
@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestClassifier(20, random_state=0),
        make_pipeline(StandardScaler(), RidgeClassifier()),
        make_pipeline(PCA(3), KNeighborsClassifier(1)),
    ],
)
def test_predicted_masks_match_score(scenes, estimator, smoothing):
    segmentations, masks = scenes
    features = SuperpixelFeatures(["color"])
    model = SuperpixelClassifier(estimator, features, smoothing=smoothing).fit(
        segmentations[:7], masks[:7]
    )
    predicted = model.predict(segmentations[7:])
    assert (predicted.shape, predicted.dtype) == ((3,), object)
    is_correct = np.concatenate(
        [(a == b).ravel() for a, b in zip(predicted, masks[7:], strict=True)]
    )
    assert model.score(segmentations[7:], masks[7:]) == pytest.approx(is_correct.mean())
    assert (
        make_pixel_scorer(accuracy_score)(model, segmentations[7:], masks[7:])
        == is_correct.mean()
        > 0.9
    )
    assert hasattr(model, "predict_proba") == hasattr(estimator, "predict_proba")
    if hasattr(model, "predict_proba"):
        [probabilities] = model.predict_proba(segmentations[9:])
        assert_allclose(probabilities.sum(axis=-1), 1, rtol=1e-5)
        assert (model.classes_[probabilities.argmax(axis=-1)] == predicted[2]).mean() > 0.99


@pytest.mark.parametrize(
    ("unlabeled_value", "ignore_label"), [(-1, -1), (255, 255), (0, 0), (np.nan, -1)]
)
def test_scribbles_and_no_data(unlabeled_value, ignore_label):
    scribbles = np.full((64, 64), unlabeled_value)
    scribbles[30, 20:35], scribbles[2, :40] = 7, 3
    image = np.ma.masked_array(make_disc(), np.indices((64, 64))[1] > 59)
    tree = DecisionTreeClassifier()
    model = make_pipeline(
        CASSegmenter(30), SuperpixelClassifier(tree, SuperpixelFeatures("bands"), ignore_label)
    )
    [mask] = model.fit([image], [scribbles]).predict([image])
    assert_array_equal(model.classes_, [3, 7])
    assert (mask == np.where(image.mask, ignore_label, 3 + 4 * make_disc_mask())).mean() > 0.99
    assert_array_equal(np.isnan(model.predict_proba([image])[0][..., 0]), image.mask)
    assert_array_equal(model.predict([np.full((3, 3), np.nan)])[0], ignore_label)


@pytest.mark.parametrize("wrap", [lambda last: last, make_pipeline])
def test_rows_are_weighted_by_labeled_area(wrap):
    labels = np.array([[0, 0, 0, 0, 0, 0, 0, 1, 2]])
    truth = np.array([[5, 5, 5, 5, 5, 9, -1, 6, 6]])
    model = SuperpixelClassifier(wrap(DummyClassifier())).fit([(labels, labels)], [truth])
    assert_array_equal(model.classes_, [5, 6, 9])  # 9 is the majority in no segment.
    assert_allclose(model.predict_proba([(labels, labels)])[0][0, 0], [5 / 8, 2 / 8, 1 / 8])


@pytest.mark.parametrize(("brightness", "expected_count"), [(0, 0), (9, 1)])
def test_smoothing_stops_at_high_contrast(brightness, expected_count):
    labels = np.arange(49).reshape(7, 7)
    outlier_mask = (labels == 24).astype(np.uint8)
    image = np.random.default_rng(0).random((7, 7))
    image[3, 3] = image[[2, 4, 3, 3], [3, 3, 2, 4]].mean() + brightness
    X = [((image, labels), outlier_mask.reshape(-1, 1))]
    model = SuperpixelClassifier(DecisionTreeClassifier(), "precomputed").fit(X, [outlier_mask])
    assert model.predict(X)[0].sum() == 1
    assert model.set_params(smoothing=0.7).predict(X)[0].sum() == expected_count


def test_invalid_input_raises(scenes):
    segmentations, masks = scenes
    model = SuperpixelClassifier(DummyClassifier())
    with pytest.raises(ValueError, match="10 images but y has 9"):
        model.fit(segmentations, masks[:9])
    with pytest.raises(ValueError, match=r"position 1 .*\(2, 2\).*image has shape"):
        model.fit(segmentations[:2], [masks[0], np.ones((2, 2))])
    with pytest.raises(ValueError, match="no labeled pixel"):
        model.fit(segmentations[:1], [masks[0] * 0 - 1])
    with pytest.raises(ValueError, match="a row for each"):
        model.set_params(features=BagOfSuperpixels()).fit(segmentations, masks)


def test_bag_classifies_images():
    images, _ = make_scenes(24, (48, 64), random_state=0)
    images, y = [image // (1 + i % 2) for i, image in enumerate(images)], np.arange(24) % 2
    model = make_pipeline(CASSegmenter(30), BagOfSuperpixels(16), LogisticRegression())
    assert model.fit(images[:16], y[:16]).score(images[16:], y[16:]) == 1
    assert_allclose((model[:2].transform(images) ** 2).mean(axis=1), 1)


def test_bag_contains_area_fractions():
    pair = (make_disc(), make_disc())
    bags = (
        BagOfSuperpixels(3, scaling="share")
        .fit([pair])
        .transform([pair, (make_disc(), np.full((64, 64), -1))])
    )
    assert_allclose(
        np.sort(bags), [[0, make_disc_mask().mean(), 1 - make_disc_mask().mean()], [0, 0, 0]]
    )


def test_default_features_of_gray_images():
    X, y = [(make_disc(), make_disc())] * 2, make_disc_mask()
    model = SuperpixelClassifier(DummyClassifier())
    assert len(model.fit(X, [y, None]).features_.feature_names_) == 32
    names = model.fit(X, [y, y]).features_.feature_names_
    assert len(names) == 127
    assert {"L_ridge_1", "image_texture_1_energy"} <= set(names)
