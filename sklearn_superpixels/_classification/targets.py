"""Masks and scribbles as targets of superpixels."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import Bunch

from .._core.result_cache import ResultCache
from .._core.segmentation import Segmentation
from .._core.targets import check_signed_binary, list_overlaps
from .._feature_extraction.output import make_row_index
from .._io.masks import as_ground_truth
from .._utils.arrays import ClassArray, FloatArray, IndexArray
from .._utils.parallel import map_images

VOID_LABELS = (255, 65535)  # Data sets use these for unlabeled pixels in unsigned masks.
BINARY_PAIRS = ({0, 1}, {0, 255})


class ClassOverlaps(NamedTuple):
    """The pairs of a superpixel and a class that share pixels, over a whole batch."""

    rows: IndexArray
    classes: ClassArray
    weights: FloatArray  # The pixel count, times the weight of the image.
    has_ignore_label: bool  # Whether any mask holds `ignore_label`.
    image_count: int = 1  # Of the images with labels.


def _count_image_overlaps(
    cache: ResultCache, ignore_label: Any, segmentation: Segmentation, target: Any
) -> ClassOverlaps | None:
    if target is None:
        return None
    labels, truth = segmentation.labels, as_ground_truth(target, segmentation)

    def compute_overlaps() -> tuple[IndexArray, ClassArray, bool]:
        overlaps, classes = list_overlaps(labels, truth, ignore_label, segmentation.n_segments)
        return overlaps, classes, bool(np.any(np.asarray(truth) == ignore_label))

    overlaps, classes, has_ignore_label = cache.get_result(compute_overlaps, labels, truth)
    rows, columns, areas = overlaps.T
    return ClassOverlaps(rows, classes[columns], areas, has_ignore_label)


def count_class_overlaps(
    segmentations: Sequence[Segmentation],
    targets: Sequence[Any],
    image_weights: FloatArray,
    ignore_label: Any,
    memory: Any,
    n_jobs: int | None,
) -> ClassOverlaps:
    """Count the labeled pixels of each superpixel by class. A target of None labels nothing."""
    count = partial(
        _count_image_overlaps,
        ResultCache(memory, "overlaps", ignore_label, is_shared=True),
        ignore_label,
    )
    results = map_images(count, segmentations, targets, n_jobs=n_jobs)
    offsets = np.cumsum([0, *(segmentation.n_segments for segmentation in segmentations[:-1])])
    parts = [
        (result.rows + offset, result.classes, result.weights * weight)
        for result, offset, weight in zip(results, offsets, image_weights, strict=True)
        if result is not None and len(result.rows) and weight > 0
    ]
    if not parts:
        positions = "position 0" if len(targets) == 1 else f"positions 0 to {len(targets) - 1}"
        raise ValueError(
            f"y has no labeled pixel at {positions} of the batch: each is None, no-data, of "
            f"weight 0 or equal to ignore_label={ignore_label!r}."
        )
    rows, classes, weights = map(np.concatenate, zip(*parts, strict=True))
    has_ignore_label = any(result.has_ignore_label for result in results if result is not None)
    return ClassOverlaps(rows, classes, weights, has_ignore_label, len(parts))


def check_void_label(overlaps: ClassOverlaps, ignore_label: Any, known_classes: Any = ()) -> None:
    """Raise if 255 or 65535 may mark unlabeled pixels, although `ignore_label` is the default."""
    if ignore_label != -1 or overlaps.has_ignore_label:
        return
    classes = set(np.unique(overlaps.classes).tolist())
    for label in classes.intersection(VOID_LABELS).difference(known_classes):
        if len(classes.union(known_classes)) > 2 and label - 1 not in classes:
            raise ValueError(
                f"The masks hold {label} beside other classes. Pass ignore_label={label} if it "
                "marks unlabeled pixels, or ignore_label=None if it is a class."
            )


def check_binary_masks(overlaps: ClassOverlaps, ignore_label: Any) -> None:
    """Raise if `ignore_label` removes one of the two classes of binary masks."""
    if not overlaps.has_ignore_label:
        return
    values = [ignore_label, *np.unique(overlaps.classes).tolist()]
    check_signed_binary(values, ignore_label)
    if set(values) in BINARY_PAIRS:
        raise ValueError(
            f"The masks hold only {min(values)} and {max(values)}, and ignore_label="
            f"{ignore_label!r} leaves a single class. Pass ignore_label=None if both are classes; "
            "if not, label a second class."
        )


def compute_class_fractions(
    overlaps: ClassOverlaps, classes: ClassArray
) -> tuple[IndexArray, FloatArray]:
    """Return the labeled rows, and the fraction of each one's labels in each of `classes`."""
    rows, indices = np.unique(overlaps.rows, return_inverse=True)
    counts = np.zeros((len(rows), len(classes)))
    counts[indices, np.searchsorted(classes, overlaps.classes)] = overlaps.weights
    return rows, counts / counts.sum(axis=1, keepdims=True)


def _take_rows(table: Any, rows: IndexArray) -> Any:
    if isinstance(table, np.ndarray) and table.flags.f_contiguous:  # As feature tables are.
        return table.T.take(rows, axis=1).T
    return table.iloc[rows] if hasattr(table, "iloc") else table[rows]


def select_training_rows(
    table: Any, overlaps: ClassOverlaps, segmentations: Sequence[Segmentation]
) -> Bunch:
    """Select the majority class of each row, and the largest overlap of any class without one."""
    order = np.argsort(-overlaps.weights, stable=True)
    rows, classes = overlaps.rows, overlaps.classes
    selected = order[np.unique(rows[order], return_index=True)[1]]
    largest = order[np.unique(classes[order], return_index=True)[1]]
    entries = np.union1d(selected, largest[~np.isin(classes[largest], classes[selected])])
    rows, weights = rows[entries], overlaps.weights[entries]
    groups, labels = make_row_index([each.n_segments for each in segmentations])[rows].T
    return Bunch(
        data=_take_rows(table, rows),
        target=classes[entries],
        sample_weight=weights / weights.mean(),
        groups=groups,
        labels=labels,
    )
