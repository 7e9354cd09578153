"""The factor that a table of features adds to a merge cost."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone

from .._core.estimators import BatchEstimator, generate_estimators
from .._core.segmentation import Segmentation
from .._engine import RegionGraph, add_rows
from .._utils.arrays import FloatArray

MAX_SAMPLED_IMAGES = 16  # For the scale of the columns.
NORM_FLOOR = 0.1  # Rows near the mean have no direction, and are compared by their distance.
FACTOR_FLOOR = 0.05  # Regions with equal rows still merge in the order of their other costs.


def _transform(features: Any, segmentations: list[Segmentation]) -> FloatArray:
    table = features.transform(segmentations)
    table = np.asarray(table.toarray() if sparse.issparse(table) else table, np.float64)
    if table.ndim != 2 or len(table) != (count := sum(each.n_segments for each in segmentations)):
        raise ValueError(
            f"features must give a row for each of {count} segments; got shape {table.shape}."
        )
    return table


def fit_features(features: Any, segmentations: list[Segmentation], memory: Any) -> tuple[Any, Any]:
    """Return a fitted clone of `features`, and the mean and standard deviation of its columns."""
    if features is None:
        return None, None
    for step in generate_estimators(features := clone(features)):
        if isinstance(step, BatchEstimator) and getattr(step, "memory", False) is None:
            step.set_params(memory=memory)
    features = features.fit(segmentations)
    sample = segmentations[:: 1 + (len(segmentations) - 1) // MAX_SAMPLED_IMAGES]
    table = np.ma.masked_invalid(_transform(features, sample))
    return features, (np.ma.filled(table.mean(axis=0), 0), np.ma.filled(table.std(axis=0), 0))


def compute_table(features: Any, scale: Any, leaves: Segmentation) -> FloatArray:
    """Return rows whose mean squared norm is about 1. A missing value or constant column is 0."""
    mean, deviation = scale
    is_varying = deviation > 1e-9 * np.abs(mean)
    units = np.where(is_varying, deviation * np.sqrt(np.count_nonzero(is_varying)), np.inf)
    table = _transform(features, [leaves])
    return (np.where(np.isfinite(table), table - mean, 0) / units).astype(np.float32)


def compute_feature_factors(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the factor for pairs of mean rows. At equal norms it is their cosine distance."""
    squares = [np.einsum("ij,ij->i", rows, rows) for rows in (first - second, first, second)]
    return np.asarray(squares[0] / (squares[1] + squares[2] + NORM_FLOOR) + FACTOR_FLOOR)


def apply_table(
    compute_costs: Callable[[Any], FloatArray], table: FloatArray, graph: RegionGraph
) -> FloatArray:
    """Return the costs of a merge to a count, times the factors of the leaves' `table`."""
    shares = (graph.context.regions.areas / graph.areas[graph.leaf_regions]).astype(np.float32)
    means = add_rows(table * shares[:, None], graph.leaf_regions, len(table))
    return compute_costs(graph) * compute_feature_factors(*means[graph.pairs.T])
