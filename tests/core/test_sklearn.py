"""The estimators inside scikit-learn's own tools, on batches of unequal images."""

import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    HalvingGridSearchCV,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import estimator_checks

import sklearn_superpixels as sp
from sklearn_superpixels.metrics import make_pixel_scorer

IMAGES, MASKS = sp.datasets.make_scenes(8, (48, 64), n_classes=3, random_state=0)
SEGS = sp.CASSegmenter(20).fit_transform(IMAGES)
TREE = DecisionTreeClassifier(random_state=0)
ESTIMATORS = [
    (sp.LabFeatures(), IMAGES),
    (sp.BandFeatures(), IMAGES),
    (sp.ContourFeatures(), IMAGES),
    (sp.TextureFeatures(), IMAGES),
    (sp.FunctionFeatures(np.sqrt), IMAGES),
    (sp.CASSegmenter(20, weights="shared"), IMAGES),
    (sp.DSLICSegmenter(20), IMAGES),
    (sp.RegionMerger(5), SEGS),
    (sp.RegionMerger(5, sp.MergeNetwork()), SEGS),
    (sp.SuperpixelFeatures(), SEGS),
    (sp.SuperpixelClassifier(TREE), SEGS),
    (sp.BagOfSuperpixels(4), SEGS),
]
parametrize_estimators = pytest.mark.parametrize(
    ("estimator", "X"), ESTIMATORS, ids=[type(each).__name__ for each, _ in ESTIMATORS]
)


@pytest.fixture(params=["threading", "loky"])
def backend(request):
    with joblib.parallel_config(request.param):
        yield


def make_model(**options):
    steps = [("lab", sp.LabFeatures()), ("texture", sp.TextureFeatures())]
    steps += [("seg", sp.CASSegmenter(40)), ("clf", sp.SuperpixelClassifier(clone(TREE)))]
    return Pipeline(steps, **options)


def compute_output(estimator, X):
    """Return the predictions or the transform of X as a flat array."""
    results = estimator.predict(X) if hasattr(estimator, "predict") else estimator.transform(X)
    parts = (list(r.channels.values()) if isinstance(r, sp.FeatureImage) else r for r in results)
    return np.concatenate([np.ravel(part) for part in parts])


@parametrize_estimators
@pytest.mark.parametrize(
    "check",
    [
        "check_estimator_cloneable",
        "check_estimator_repr",
        "check_estimator_tags_renamed",
        "check_valid_tag_types",
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_get_params_invariance",
        "check_set_params",
        "check_do_not_raise_errors_in_init_or_set_params",
        "check_mixin_order",
    ],
)
def test_estimator_checks(estimator, X, check):
    assert getattr(estimator_checks, check)(type(estimator).__name__, clone(estimator)) is None


@parametrize_estimators
def test_estimator_contract_on_images(estimator, X, backend):
    estimator, inputs = clone(estimator), joblib.hash(X)
    params, before = joblib.hash(estimator.get_params()), set(vars(estimator))
    if sklearn.utils.get_tags(estimator).requires_fit:
        with pytest.raises(sklearn.exceptions.NotFittedError):
            compute_output(estimator, X)
    assert estimator.fit(X, MASKS) is estimator
    assert all(name.endswith("_") for name in set(vars(estimator)) - before)
    assert joblib.hash(estimator.get_params()) == params

    state, expected = joblib.hash(estimator), compute_output(estimator, X)
    assert joblib.hash(estimator) == state
    assert_array_equal(
        np.r_[compute_output(estimator, X[:3]), compute_output(estimator, X[3:])], expected
    )
    assert_array_equal(compute_output(pickle.loads(pickle.dumps(estimator)), X), expected)
    assert_array_equal(compute_output(estimator.set_params(n_jobs=2).fit(X, MASKS), X), expected)
    assert joblib.hash(X) == inputs
    with pytest.raises(ValueError, match="empty"):
        estimator.fit([], [])


@pytest.mark.parametrize("search", [GridSearchCV, HalvingGridSearchCV])
def test_search(search, backend):
    grid = {
        "texture": [sp.TextureFeatures(), "passthrough"],
        "seg__n_segments": [1, 40],
        "clf__features__groups": [["position"], ["color"]],
        "clf__estimator__max_depth": [4],
    }
    options = {} if search is GridSearchCV else {"min_resources": 6, "random_state": 0}
    best = search(make_model(), grid, cv=2, n_jobs=2, error_score="raise", **options).fit(
        IMAGES, MASKS
    )
    assert best.best_params_["seg__n_segments"] == 40
    assert best.best_params_["clf__features__groups"] == ["color"]
    assert best.predict(IMAGES)[3].shape == MASKS[3].shape


def test_search_over_segmenters(backend):
    grid = {"seg": [sp.CASSegmenter(20), sp.DSLICSegmenter(20)], "seg__compactness": [1e4, 1]}
    search = GridSearchCV(Pipeline([("seg", "passthrough")]), grid, cv=2, n_jobs=2)
    search.estimator.set_params(seg=sp.CASSegmenter())
    assert search.fit(IMAGES, MASKS).best_params_["seg__compactness"] == 1


def test_cross_validation(backend):
    options = {"groups": np.arange(8) // 2, "cv": GroupKFold(2), "n_jobs": 2}
    scorer = make_pixel_scorer(f1_score, average="micro")
    scores = cross_val_score(make_model(), IMAGES, MASKS, **options)
    assert scores == pytest.approx(
        cross_val_score(make_model(), IMAGES, MASKS, scoring=scorer, **options)
    )
    for mask, truth in zip(
        cross_val_predict(make_model(), IMAGES, MASKS, **options), MASKS, strict=True
    ):
        assert (mask == truth).mean() > 0.8


def test_memory(tmp_path, backend):
    expected = make_model().fit(IMAGES, MASKS)
    for _ in range(2):
        cached = make_model(memory=str(tmp_path)).fit(IMAGES, MASKS)
        assert_array_equal(compute_output(cached, IMAGES), compute_output(expected, IMAGES))
    assert len(list(tmp_path.rglob("output.pkl"))) == 3


def test_pandas_output(backend):
    union = make_union(sp.SuperpixelFeatures("color", n_jobs=2), sp.SuperpixelFeatures("shape"))
    steps = make_pipeline(sp.LabFeatures(), sp.CASSegmenter(9, n_jobs=2), union)
    table = steps.set_output(transform="pandas").fit_transform(pd.Series(IMAGES))
    assert table.loc[(7, 8), "superpixelfeatures-2__area"] > 0
    with sklearn.config_context(transform_output="pandas"):
        assert make_model().fit(IMAGES, MASKS).score(IMAGES, MASKS) > 0.9
        assert sp.SuperpixelFeatures().fit_transform(SEGS).index.names == ["image", "label"]
        assert list(sp.BagOfSuperpixels(2).fit_transform(SEGS)) == ["word_0", "word_1"]


def test_metadata_routing(backend):
    weights = np.tile([1, 0], 4)
    corrupted_masks = [
        mask if weight else 2 - mask for mask, weight in zip(MASKS, weights, strict=True)
    ]
    with sklearn.config_context(enable_metadata_routing=True):
        steps = make_model().set_params(clf__estimator=make_pipeline(TREE))
        assert steps.fit(IMAGES, MASKS).score(IMAGES, MASKS) > 0.9
        steps[-1].set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        params = {"sample_weight": weights, "groups": np.arange(8) // 2}
        actual = cross_val_predict(
            steps, IMAGES, corrupted_masks, cv=GroupKFold(4), params=params, n_jobs=2
        )
        assert np.mean([(a == b).mean() for a, b in zip(actual, MASKS, strict=True)]) > 0.8
        assert steps.score(IMAGES, corrupted_masks, sample_weight=weights) > 0.9
        assert make_pipeline(sp.CASSegmenter(40)).fit(IMAGES).score(IMAGES, MASKS) > 0.95


def test_search_over_bag_of_superpixels(backend):
    steps = make_pipeline(sp.DSLICSegmenter(20), sp.BagOfSuperpixels(), LogisticRegression())
    images = [image // (1 + i % 2) for i, image in enumerate(IMAGES)]
    search = GridSearchCV(steps, {"bagofsuperpixels__n_words": [1, 4]}, cv=2, n_jobs=2)
    assert search.fit(images, np.arange(8) % 2).best_params_ == {"bagofsuperpixels__n_words": 4}


def test_progress_bar(capsys):
    sp.CASSegmenter(9, verbose=True).fit(IMAGES)
    assert "8/8" in capsys.readouterr().err
