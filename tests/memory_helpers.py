"""The data and assertions that the tests of `memory` share."""

from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import sklearn_superpixels as sp

IMAGES, MASKS = sp.datasets.make_scenes(6, (40, 48), random_state=0)
SEGMENTATIONS = sp.CASSegmenter(40).fit_transform(IMAGES)


def subsample(image):
    return image[::4, ::4] / 255


def assert_same(actual, expected):
    for first, second in zip(actual, expected, strict=True):
        assert_array_equal(first, second)


def assert_fresh(estimator, X, y=None):
    """The cached result equals that without a cache."""
    expected = clone(estimator).set_params(memory=None).fit_transform(X, y)
    assert_same(estimator.fit_transform(X, y), expected)
    assert_same(clone(estimator).fit(X, y).transform(X), expected)


def make_search(features, memory, **options):
    classifier = sp.SuperpixelClassifier(RidgeClassifier(), features)
    grid = {"cassegmenter__n_segments": [10, 20], "superpixelclassifier__estimator__alpha": [1, 9]}
    model = make_pipeline(sp.CASSegmenter(memory=memory), classifier)
    return GridSearchCV(model, grid, cv=3, error_score="raise", **options)
