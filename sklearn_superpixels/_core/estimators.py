"""Base classes of the estimators, and per-image scoring."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags

from .._utils.arrays import FloatArray
from .._utils.validation import InvalidParameter, check_numbers
from . import pipeline_memory  # noqa: F401  # Importing it wraps joblib.
from .persistence import VersionedState


class BatchEstimator(VersionedState, BaseEstimator):
    """An estimator for which one sample is one image."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.allow_nan = True
        return tags


class ImageStep(TransformerMixin, BatchEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """A transformer whose output is a list with one object for each image, never a table."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**{**kwargs, "auto_wrap_output_keys": None})

    def set_output(self, *, transform: str | None = None) -> Self:
        """Do nothing, so that a Pipeline's later steps can be set to give data frames.

        Parameters
        ----------
        transform : str, optional
            Ignored: the output of this step is never a table.

        Returns
        -------
        self
            The unchanged estimator.
        """
        return self

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """Return `input_features`, so that a Pipeline can ask its later steps for their names.

        Parameters
        ----------
        input_features : array-like of str, optional
            Passed through unchanged: the output of this step has no columns.

        Returns
        -------
        array-like of str or None
            `input_features`.
        """
        return input_features


def unwrap_frozen(estimator: Any) -> Any:
    """Return the estimator inside any `FrozenEstimator` wrappers."""
    while isinstance(estimator, FrozenEstimator):
        estimator = estimator.estimator
    return estimator


def get_final_step(estimator: Any) -> Any:
    """Return the estimator that predicts, inside any Pipelines, searches and frozen wrappers."""
    estimator = unwrap_frozen(estimator)
    if hasattr(estimator, "steps"):
        return get_final_step(estimator[-1])
    if hasattr(estimator, "best_estimator_"):
        return get_final_step(estimator.best_estimator_)
    is_search = hasattr(estimator, "refit") and hasattr(estimator, "estimator")
    return get_final_step(estimator.estimator) if is_search else estimator


def generate_estimators(value: Any) -> Iterator[Any]:
    """Yield the estimators in `value` and in their parameters, a search's candidates included."""
    if isinstance(value, BaseEstimator) and not isinstance(value, FrozenEstimator):
        yield value
        value = value.get_params(deep=False)
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from generate_estimators(item)


def check_sample_weight(sample_weight: Any, n_images: int) -> FloatArray:
    """Check `sample_weight`, which has one entry for each image."""
    if sample_weight is None:
        return np.ones(n_images)
    expected = f"{n_images} non-negative numbers, one for each image"
    weights = check_numbers(sample_weight, "sample_weight", expected)
    if weights.shape != (n_images,) or weights.min() < 0:
        raise InvalidParameter(f"sample_weight must be {expected}; got {sample_weight!r}.")
    return weights


def average_scores(scores: Sequence[float], sample_weight: Any) -> float:
    """Average over the images that have a score. An image without labeled pixels has NaN."""
    has_score = ~np.isnan(scores)
    if not has_score.any():
        raise ValueError("y has no labeled pixel to score.")
    weights = check_sample_weight(sample_weight, len(scores))[has_score]
    return float(np.average(np.asarray(scores)[has_score], weights=weights))
