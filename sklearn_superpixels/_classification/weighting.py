"""Fitting any classifier with sample weights that the user did not route."""

from collections.abc import Iterator, Mapping
from inspect import signature
from typing import Any

from sklearn import config_context
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from .._utils.arrays import ClassArray, FloatArray


def _generate_estimators(value: Any) -> Iterator[Any]:
    """Yield the estimators in `value` and in their parameters, a search's candidates included."""
    if isinstance(value, BaseEstimator) and not isinstance(value, FrozenEstimator):
        yield value
        value = value.get_params(deep=False)
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _generate_estimators(item)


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
    for each in _generate_estimators(estimator):
        for method in ("fit", "score"):
            set_request = getattr(each, f"set_{method}_request", None)
            if set_request and "sample_weight" in signature(set_request).parameters:
                set_request(sample_weight=is_classifier(each))
        if hasattr(each, "cv") and hasattr(each, "scoring"):
            each.scoring = _make_weighted_scorer(each.scoring)


def fit_weighted_clone(estimator: Any, table: Any, classes: ClassArray, weights: FloatArray) -> Any:
    """Fit a clone of `estimator`, passing `weights` to every classifier in it that accepts them."""
    final, prefix = estimator, ""
    while isinstance(final, Pipeline):
        prefix, final = f"{prefix}{final.steps[-1][0]}__", final.steps[-1][1]
    weights, is_weighted = weights / weights.mean(), has_fit_parameter(final, "sample_weight")
    if not is_weighted:
        try:
            with config_context(enable_metadata_routing=True):
                if isinstance(get_routing_for_object(final), MetadataRouter):
                    _request_weights(routed := clone(estimator))
                    if get_routing_for_object(routed).consumes("fit", ["sample_weight"]):
                        return routed.fit(table, classes, sample_weight=weights)
        except NotImplementedError:  # A member, such as AdaBoost, accepts weights without routing.
            is_weighted = True
    fit_params = {f"{prefix}sample_weight": weights} if is_weighted else {}
    with config_context(enable_metadata_routing=False):
        return clone(estimator).fit(table, classes, **fit_params)
