"""The choice of `distance_threshold`: by the covering of masks, or by homogeneity and contrast."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from .._core.targets import count_overlaps, find_labeled_pixels
from .._engine import compute_label_mapping, contract_means, intersect_labels
from .._utils.arrays import ClassArray, FloatArray, IndexArray, LabelArray
from ..metrics import compute_covering
from .objects import ObjectGraph

THRESHOLDS = np.geomspace(1e-6, 1e3, 9 * 24 + 1)  # The candidates, 10% apart.
MAX_KEPT_FRACTION = 0.8  # Of the segments. With fewer merges, objects have no interior to measure.
# Of the contrast, the deviation, the threshold and the count; chosen on synthetic fields.
SCORE_POWERS = np.array([1, -0.3, -0.4, 0.05])
MIN_DEVIATION = 1e-3  # On the scale of 0 to 100. It stands for a noise-free object.


def _generate_cuts(
    n_leaves: int, merges: LabelArray, heights: FloatArray
) -> Iterator[tuple[IndexArray, LabelArray, int]]:
    """Yield each distinct cut: its indices in THRESHOLDS, each leaf's object, and their number."""
    merge_counts = heights.searchsorted(THRESHOLDS, "right")
    for count in np.unique(merge_counts):
        label_mapping, survivors = compute_label_mapping(merges[:count], n_leaves)
        yield np.flatnonzero(merge_counts == count), label_mapping, len(survivors)


def _split_classes(truth: ClassArray, ignore_label: Any) -> LabelArray:
    """Return the connected regions of a mask, and -1 where it is unlabeled."""
    is_labeled, ids = find_labeled_pixels(truth, ignore_label), np.full(truth.shape, -1, np.int32)
    ids[is_labeled] = np.unique(np.asarray(truth)[is_labeled], return_inverse=True)[1]
    return intersect_labels(ids, np.zeros_like(ids))[0]


def score_coverings(
    objects: ObjectGraph, labels: LabelArray, truths: Sequence[ClassArray], ignore_label: Any
) -> FloatArray:
    """Return the covering of the connected regions of `truths` at each threshold, or NaN."""
    n_leaves, scores = len(objects.graph.areas), np.full(len(THRESHOLDS), np.nan)
    tables = (count_overlaps(labels, _split_classes(t, ignore_label), -1, n_leaves) for t in truths)
    overlaps = [table.tocoo() for table, _ in tables if table.nnz]
    for indices, mapping, count in _generate_cuts(n_leaves, *objects.merge()) if overlaps else ():
        merged = (
            sparse.csr_array((each.data, (mapping[each.row], each.col)), (count, each.shape[1]))
            for each in overlaps
        )
        scores[indices] = np.mean([compute_covering(table) for table in merged])
    return scores


def score_homogeneity(objects: ObjectGraph) -> FloatArray:
    """Return the log of the contrast between objects over the variation within, at each threshold.

    Contrast is a mean of the costs of the remaining borders in which weak ones count most.
    Variation is the highest cost within an object, and the segments' deviation from their object.
    """
    leaves, scores = objects.graph, np.full(len(THRESHOLDS), np.nan)
    n_leaves, (merges, heights) = len(leaves.areas), objects.merge()
    for indices, mapping, count in _generate_cuts(n_leaves, merges, heights):
        if count > MAX_KEPT_FRACTION * n_leaves:
            continue
        graph = contract_means(leaves, mapping, count)[0]
        if len(graph.pairs):
            differences = leaves.means[:, objects.colors] - graph.means[mapping, objects.colors]
            deviation = np.average(np.linalg.norm(differences, axis=1), weights=leaves.areas)
            deviation = deviation / math.sqrt(1 - count / n_leaves) + MIN_DEVIATION
            costs = objects.compute_costs(graph, np.arange(len(graph.pairs)))
            threshold = max(heights[n_leaves - count - 1], THRESHOLDS[0])
            contrast = np.mean(costs**-0.5) ** -2
            scores[indices] = np.log([contrast, deviation, threshold, count]) @ SCORE_POWERS
    return scores


def select_threshold(scores: Sequence[FloatArray | None]) -> float:
    """Return the threshold with the best mean of the images' `scores`, amid equally good ones.

    An image counts with its worst score at the thresholds where it has none.
    """
    rows = [row for row in scores if row is not None and not np.isnan(row).all()]
    if not rows:
        raise ValueError(
            'distance_threshold="auto" needs an image with several adjacent segments, and with '
            "labeled pixels if y is given. Pass a number, or more segments."
        )
    means = np.mean([np.fmax(row, np.nanmin(row)) for row in rows], axis=0)
    means[np.isnan(rows).all(axis=0)] = -np.inf
    best = np.flatnonzero(means == means.max())
    run = best[best - np.arange(len(best)) == best[0]]
    return float(THRESHOLDS[run[len(run) // 2]])
