"""Fitting any classifier with sample weights and groups that the user did not route."""

from collections.abc import Mapping
from inspect import signature
from typing import Any

from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.metrics import get_scorer
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from .._core.estimators import generate_estimators
from .._utils.arrays import ClassArray, FloatArray, IndexArray


def _make_weighted_scorer(scoring: Any) -> Any:
    if isinstance(scoring, Mapping):
        return {name: _make_weighted_scorer(each) for name, each in scoring.items()}
    if isinstance(scoring, list | tuple | set):
        return {name: _make_weighted_scorer(name) for name in scoring}
    scorer = get_scorer(scoring)
    if hasattr(scorer, "set_score_request"):
        scorer.set_score_request(sample_weight=scorer._accept_sample_weight())
    return scorer


def _request_weights(estimator: Any) -> None:
    """Route `sample_weight` to each classifier and scorer in `estimator`, and to no transformer."""
    for each in generate_estimators(estimator):
        for method in ("fit", "score"):
            set_request = getattr(each, f"set_{method}_request", None)
            if set_request and "sample_weight" in signature(set_request).parameters:
                set_request(sample_weight=is_classifier(each))
        if hasattr(each, "cv") and hasattr(each, "scoring"):
            each.scoring = _make_weighted_scorer(each.scoring)


def _splits_by_group(estimator: Any) -> bool:
    splitters = (getattr(each, "cv", None) for each in generate_estimators(estimator))
    return any(
        hasattr(each, "split") and get_routing_for_object(each).consumes("split", ["groups"])
        for each in splitters
    )


def fit_weighted_clone(
    estimator: Any, table: Any, classes: ClassArray, weights: FloatArray, groups: IndexArray
) -> Any:
    """Fit a clone of `estimator`, with `weights` for classifiers and `groups` for splitters."""
    final, prefix = estimator, ""
    while isinstance(final, Pipeline):
        prefix, final = f"{prefix}{final.steps[-1][0]}__", final.steps[-1][1]
    is_weighted = has_fit_parameter(final, "sample_weight")
    params: dict[str, Any] = {"groups": groups} if _splits_by_group(estimator) else {}
    if params or not is_weighted:
        try:
            with config_context(enable_metadata_routing=True):
                if params or isinstance(get_routing_for_object(final), MetadataRouter):
                    _request_weights(routed := clone(estimator))
                    if get_routing_for_object(routed).consumes("fit", ["sample_weight"]):
                        return routed.fit(table, classes, sample_weight=weights, **params)
                    if params:
                        return routed.fit(table, classes, **params)
        except NotImplementedError:  # A member, such as AdaBoost, accepts weights without routing.
            is_weighted = True
    params |= {"sample_weight": weights} if is_weighted else {}
    with config_context(enable_metadata_routing=False):
        return clone(estimator).fit(table, classes, **{prefix + k: v for k, v in params.items()})
