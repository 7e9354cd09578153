"""Measures of superpixel quality, and scoring of predicted masks.

As in scikit-learn, the truth comes first. It is one label map, a path, or a sequence of them,
in which case the scores are averaged. Pixels that are no-data in `labels`, or unlabeled in the
truth, do not count; if none are left, the score is NaN. Equation numbers are the CAS paper's.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from ._core.borders import dilate_by_ball, find_borders
from ._core.regions import compute_roundness
from ._core.scoring import PixelScorer, check_classes, list_parameters
from ._core.segmentation import Segmentation, as_segmentation
from ._core.sources import read_source_pixels, restrict_to_labels
from ._core.targets import (
    count_overlaps,
    find_labeled_pixels,
)
from ._engine import RunLengthLabels
from ._io.axes import ChannelAxis
from ._io.masks import as_ground_truths, read_segments
from ._utils.arrays import ClassArray, CountArray, IndexArray
from ._utils.parallel import map_with_positions
from ._utils.validation import check_choice, check_real

__all__ = [
    "achievable_segmentation_accuracy",
    "boundary_recall",
    "compactness",
    "explained_variation",
    "intersection_over_union",
    "make_pixel_scorer",
    "segmentation_covering",
    "undersegmentation_error",
]


def _average_defined_scores(scores: list[float]) -> float:
    defined = [score for score in scores if not math.isnan(score)]
    return float(np.mean(defined)) if defined else math.nan


def _read_pair(truth: Any, labels: Any, ignore_label: Any) -> tuple[list[ClassArray], IndexArray]:
    truths = as_ground_truths(truth, segments := read_segments(labels))
    check_classes(truths, ignore_label)
    return truths, segments.array


def _score_overlaps(
    score: Callable[[sparse.csr_array], float],
    truths: list[ClassArray],
    labels: IndexArray,
    ignore_label: Any,
) -> float:
    tables = (count_overlaps(labels, truth, ignore_label)[0] for truth in truths)
    return _average_defined_scores([score(table) if table.nnz else math.nan for table in tables])


def _compute_row_maxima(table: sparse.csr_array) -> CountArray:
    return np.asarray(np.maximum.reduceat(table.data, table.indptr[:-1]))


def compute_accuracy(table: sparse.csr_array) -> float:
    return float(_compute_row_maxima(table).sum() / table.data.sum())


def achievable_segmentation_accuracy(truth: Any, labels: Any, *, ignore_label: Any = -1) -> float:
    """The pixel accuracy if every segment took its most frequent class (ASA, Eq. 24).

    Parameters
    ----------
    truth : label map, path or sequence of them
        The ground truth. With several label maps, the scores are averaged.
    labels : label map or Segmentation
        The superpixels. Negative labels are no-data.
    ignore_label : scalar or None, default=-1
        The value of unlabeled pixels in `truth`. None ignores no value.

    Returns
    -------
    float
        Up to 1; higher is better. It rises with the number of segments.

    Examples
    --------
    >>> from sklearn_superpixels.metrics import achievable_segmentation_accuracy
    >>> achievable_segmentation_accuracy([[0, 0, 1, 1]], [[0, 0, 0, 1]])
    0.75
    """
    return _score_overlaps(compute_accuracy, *_read_pair(truth, labels, ignore_label), ignore_label)


def score_batch(
    score: Callable[[sparse.csr_array], float],
    targets: Sequence[Any],
    segmentations: Sequence[Segmentation],
    ignore_label: Any,
) -> list[float]:
    """Score the overlaps of each image of a batch, in which an image may show a single class."""
    truths = map_with_positions(as_ground_truths, 0, targets, segmentations)
    check_classes([*image_truths for image_truths in truths], ignore_label)
    return [
        _score_overlaps(score, image_truths, segmentation.labels, ignore_label)
        for image_truths, segmentation in zip(truths, segmentations, strict=True)
    ]


def compute_covering(table: sparse.csr_array) -> float:
    rows = np.repeat(np.arange(table.shape[0]), np.diff(table.indptr))
    areas, best = np.bincount(table.indices, table.data), np.zeros(table.indices.max() + 1)
    unions = np.bincount(rows, table.data)[rows] + areas[table.indices] - table.data
    np.maximum.at(best, table.indices, table.data / unions)
    return float(best @ areas / areas.sum())


def segmentation_covering(ground_truth: Any, labels: Any, *, ignore_label: Any = -1) -> float:
    """How well whole segments match the true regions (Arbeláez and others, TPAMI 2011).

    It is the mean, weighted by area, of each true region's best intersection over union with a
    segment. Unlike ASA, it falls if regions are split.

    Parameters
    ----------
    ground_truth : label map, path or sequence of them
        Each value is one true region. With several label maps, the scores are averaged.
    labels : label map or Segmentation
        The objects. Negative labels are no-data.
    ignore_label : scalar or None, default=-1
        The value of unlabeled pixels in `ground_truth`. None ignores no value.

    Returns
    -------
    float
        Up to 1; higher is better.

    Examples
    --------
    >>> from sklearn_superpixels.metrics import segmentation_covering
    >>> segmentation_covering([[0, 0, 1, 1]], [[0, 1, 2, 2]])
    0.75
    """
    pair = _read_pair(ground_truth, labels, ignore_label)
    return _score_overlaps(compute_covering, *pair, ignore_label)


def undersegmentation_error(
    truth: Any, labels: Any, *, ignore_label: Any = -1, threshold: float = 0.05
) -> float:
    """How much segments leak across true borders (UE, Eq. 23).

    Parameters
    ----------
    truth : label map, path or sequence of them
        The ground truth. With several label maps, the scores are averaged.
    labels : label map or Segmentation
        The superpixels. Negative labels are no-data.
    ignore_label : scalar or None, default=-1
        The value of unlabeled pixels in `truth`. None ignores no value.
    threshold : float, default=0.05
        A segment counts toward each true region that holds more than this fraction of it.

    Returns
    -------
    float
        Lower is better; 0 if nothing leaks.
    """
    threshold = check_real(threshold, "threshold", 0, 1)

    def score_table(table: sparse.csr_array) -> float:
        areas = np.repeat(table.sum(axis=1), np.diff(table.indptr))
        return float(areas[table.data > threshold * areas].sum() / table.data.sum() - 1)

    return _score_overlaps(score_table, *_read_pair(truth, labels, ignore_label), ignore_label)


def intersection_over_union(truth: Any, labels: Any, *, ignore_label: Any = -1) -> float:
    """The area-weighted IoU if every segment took its most frequent class (Eqs. 25 to 27).

    Parameters
    ----------
    truth : label map, path or sequence of them
        The ground truth. With several label maps, the scores are averaged.
    labels : label map or Segmentation
        The superpixels. Negative labels are no-data.
    ignore_label : scalar or None, default=-1
        The value of unlabeled pixels in `truth`. None ignores no value.

    Returns
    -------
    float
        Up to 1; higher is better.
    """

    def score_table(table: sparse.csr_array) -> float:
        max_overlaps, sizes = _compute_row_maxima(table), table.sum(axis=0)
        max_indices = np.flatnonzero(table.data == np.repeat(max_overlaps, np.diff(table.indptr)))
        majority_classes = table.indices[
            max_indices[np.searchsorted(max_indices, table.indptr[:-1])]
        ]
        intersections = np.bincount(majority_classes, max_overlaps, len(sizes))
        predicted_sizes = np.bincount(majority_classes, table.sum(axis=1), len(sizes))
        return float(
            (sizes * intersections / (predicted_sizes + sizes - intersections)).sum() / sizes.sum()
        )

    return _score_overlaps(score_table, *_read_pair(truth, labels, ignore_label), ignore_label)


def boundary_recall(
    truth: Any, labels: Any, *, ignore_label: Any = -1, tolerance: float = 2.0
) -> float:
    """The fraction of true border pixels that have a segment border nearby (BR, Eq. 22).

    A pixel is on a border if its right or lower neighbor differs. Ragged outlines raise this
    score, so read it with `compactness`.

    Parameters
    ----------
    truth : label map, path or sequence of them
        The ground truth. With several label maps, the scores are averaged.
    labels : label map or Segmentation
        The superpixels. Negative labels are no-data.
    ignore_label : scalar or None, default=-1
        The value of unlabeled pixels in `truth`. None ignores no value.
    tolerance : float, default=2.0
        The Euclidean distance, in pixels, that counts as nearby; up to 50.

    Returns
    -------
    float
        Up to 1; higher is better. 1 if the truth has no border.
    """
    truths, labels = _read_pair(truth, labels, ignore_label)
    valid = labels >= 0
    near_border = dilate_by_ball(
        find_borders(labels, valid), check_real(tolerance, "tolerance", 0, 50)
    )
    scores = []
    for ground_truth in truths:
        labeled = valid & find_labeled_pixels(ground_truth, ignore_label)
        true_borders = find_borders(np.asarray(ground_truth), labeled)
        true_border_count = np.count_nonzero(true_borders)
        recall = (
            np.count_nonzero(true_borders & near_border) / true_border_count
            if true_border_count
            else 1.0
        )
        scores.append(recall if labeled.any() else math.nan)
    return _average_defined_scores(scores)


def compactness(labels: Any) -> float:
    """The area-weighted mean of ``4 * pi * area / perimeter**2`` (CO).

    The perimeter is counted in pixel sides, so a square scores pi / 4. Volumes use
    ``36 * pi * volume**2 / surface**3``.

    Parameters
    ----------
    labels : label map or Segmentation
        The superpixels. Negative labels are no-data.

    Returns
    -------
    float
        Higher is rounder.
    """
    seg = as_segmentation(labels)
    if seg.n_segments == 0:
        return math.nan
    regions = RunLengthLabels(seg.labels, seg.n_segments)
    areas, perimeters = regions.areas, regions.perimeters
    return float(np.average(compute_roundness(areas, perimeters, seg.ndim), weights=areas))


def explained_variation(image: Any, labels: Any, *, channel_axis: ChannelAxis = "auto") -> float:
    """The fraction of the image's variance that the segments' means explain.

    Parameters
    ----------
    image : array, Pillow image or path
        The image that was segmented.
    labels : label map or Segmentation
        The superpixels. Negative labels are no-data.
    channel_axis : "auto", int or None, default="auto"
        With "auto", the axes that `labels` lacks are channels.

    Returns
    -------
    float
        Up to 1; higher is better. 1 for a constant image.
    """
    seg = Segmentation.from_labels(labels, image, channel_axis=channel_axis)
    if seg.n_segments == 0:
        return math.nan
    regions = RunLengthLabels(seg.labels, seg.n_segments)
    pixels = restrict_to_labels(seg, read_source_pixels(seg))
    means, variances = map(np.nan_to_num, regions.compute_band_statistics(pixels)[:2])
    counts = np.repeat(regions.areas[:, None], pixels.n_channels, axis=1)
    if pixels.missing is not None:
        *position, band = np.nonzero(pixels.missing.reshape(*seg.shape, -1))
        np.subtract.at(counts, (seg.labels[tuple(position)], band), 1)
    overall = (counts * means).sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
    within, between = (counts * variances).sum(), (counts * (means - overall) ** 2).sum()
    return float(between / (between + within)) if within > 0 else 1.0


def make_pixel_scorer(
    metric: Callable[..., float],
    *,
    greater_is_better: bool = True,
    ignore_label: Any = "auto",
    response_method: str = "auto",
    **options: Any,
) -> Callable[[Any, Any, Any], float]:
    """Make a `scoring` argument for estimators that predict masks.

    The metric receives the labeled pixels of all images at once. A name such as
    ``scoring="accuracy"`` cannot do this.

    Parameters
    ----------
    metric : callable
        ``metric(y_true, y_pred, **options)``, such as `sklearn.metrics.f1_score`.
    greater_is_better : bool, default=True
        If False, the score is negated.
    ignore_label : scalar, None or "auto", default="auto"
        The value of unlabeled pixels. "auto" takes the estimator's, and None ignores no value.
    response_method : {"auto", "predict", "predict_proba"}, default="auto"
        What the metric receives: classes, or probabilities, which for two classes are those of
        the positive one. "auto" selects probabilities if the metric's second parameter is named
        like scikit-learn's `y_score` or `y_proba`.
    **options
        Passed to `metric`.

    Returns
    -------
    callable
        ``scorer(estimator, X, y)``.
    """
    if not callable(metric):
        raise TypeError(f"metric must be a function such as accuracy_score; got {metric!r}.")
    methods = ("auto", "predict", "predict_proba")
    if check_choice(response_method, "response_method", methods) == "auto":
        name = "".join(list_parameters(metric)[1:2])
        response_method = "predict_proba" if "score" in name or "prob" in name else "predict"
    sign = 1 if greater_is_better else -1
    return PixelScorer(metric, sign, ignore_label, options, response_method)
