import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import AdaBoostClassifier, StackingClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_superpixels import SuperpixelClassifier

# Class 0 has a third of the rows, but 80% of the area.
LABELS = np.arange(12).repeat([8, 1, 1] * 4)[None]
TRUTH, X = (LABELS % 3 > 0).astype(int), [(LABELS, np.zeros((12, 1)))]
PRIOR, SCALED_PRIOR = DummyClassifier(), make_pipeline(StandardScaler(), DummyClassifier())
GRID = {"strategy": ["prior"]}


def fit_classifier(estimator):
    return SuperpixelClassifier(estimator, "precomputed").fit(X, [TRUTH])


@pytest.mark.parametrize(
    "estimator",
    [
        GridSearchCV(PRIOR, GRID, cv=2),
        GridSearchCV(PRIOR, GRID, cv=2, scoring="f1_macro"),
        GridSearchCV(PRIOR, GRID, cv=2, scoring=make_scorer(accuracy_score)),
        GridSearchCV(PRIOR, GRID, cv=2, scoring=["accuracy", "roc_auc"], refit="accuracy"),
        GridSearchCV(PRIOR, GRID, cv=2, scoring=lambda estimator, X, y: 1.0),
        GridSearchCV(SCALED_PRIOR, {"dummyclassifier__strategy": ["prior"]}, cv=2),
        GridSearchCV(Pipeline([("last", PRIOR)]), {"last": [DummyClassifier()]}, cv=2),
        OneVsRestClassifier(PRIOR),
        make_pipeline(StandardScaler(), OneVsRestClassifier(SCALED_PRIOR)),
        VotingClassifier([("a", PRIOR), ("b", SCALED_PRIOR)], voting="soft"),
        VotingClassifier(
            [("a", PRIOR), ("b", KNeighborsClassifier())], voting="soft", weights=[1, 0]
        ),
        VotingClassifier(
            [("a", PRIOR), ("b", AdaBoostClassifier())], voting="soft", weights=[1, 0]
        ),
        StackingClassifier([("a", PRIOR)], DummyClassifier(), cv=2),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_area_weights_reach_nested_classifiers(estimator):
    assert_allclose(fit_classifier(estimator).predict_proba(X)[0][0, 0], [0.8, 0.2], rtol=1e-6)


@pytest.mark.parametrize("scoring", [None, "accuracy"])
def test_search_scores_are_weighted(scoring):
    search = fit_classifier(GridSearchCV(PRIOR, GRID, cv=2, scoring=scoring)).estimator_
    assert search.best_score_ == pytest.approx(0.8)


def test_search_over_a_classifier_without_weights():
    search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [6]}, cv=2)
    assert fit_classifier(search).estimator_.best_params_ == {"n_neighbors": 6}


def test_frozen_classifier_keeps_its_classes():
    frozen = FrozenEstimator(DummyClassifier().fit(np.zeros((4, 1)), [0, 1, 7, 7]))
    model = fit_classifier(frozen)
    assert model.classes_.tolist() == [0, 1, 7]
    assert (model.set_params(smoothing=0.5).predict(X)[0] == 7).all()
