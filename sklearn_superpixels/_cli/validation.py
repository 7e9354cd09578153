"""Spatially blocked cross-validation, and its report."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from sklearn.base import clone
from sklearn.model_selection import StratifiedGroupKFold

from .._classification.base import TrainingData
from .._classification.classifier import SuperpixelClassifier
from .._core.regions import find_components
from .._feature_extraction.base import Batch
from .._feature_extraction.output import make_row_index
from .._utils.arrays import ClassArray, FloatArray, IndexArray
from .training import Sample

N_FOLDS = 5
BLOCKS_PER_SIDE = 5  # Of the area that the labels span.
LINK_DISTANCE = 2.5  # In segment sides. Labels of one class this close are one annotation.
MIN_BLOCKS, MIN_SEGMENTS, MIN_CLASS_SEGMENTS = 3, 10, 3


def _group_by_block(
    positions: FloatArray, classes: IndexArray, segment_side: float, scene_side: int
) -> IndexArray:
    """Return the block of each labeled segment of one input. A small annotation is not split."""
    radius = LINK_DISTANCE * segment_side
    points = np.column_stack([positions, 2 * radius * classes])
    pairs = KDTree(points).query_pairs(radius, output_type="ndarray")
    owners = find_components(pairs, len(points))
    count = owners.max(initial=-1) + 1
    low, high = np.full((count, 2), np.inf), np.zeros((count, 2))
    np.minimum.at(low, owners, positions)
    np.maximum.at(high, owners, positions)
    is_small = (high - low).max(axis=1) < scene_side / 2
    anchors = np.where(is_small[owners, None], (low + high)[owners] / 2, positions)
    side = max(float(np.ptp(positions, axis=0).max()) / BLOCKS_PER_SIDE + 1, radius)
    return np.asarray((anchors - positions.min(axis=0)) // side @ (BLOCKS_PER_SIDE, 1), np.intp)


def _locate_blocks(
    data: TrainingData, samples: Sequence[Sample], truth: IndexArray, segment_size: float
) -> IndexArray:
    """Return the block of each overlap. All overlaps of one segment are in one block."""
    segmentations = data.batch.segmentations
    rows, first, inverse = np.unique(data.overlaps.rows, return_index=True, return_inverse=True)
    owners = make_row_index([each.n_segments for each in segmentations])[rows, 0]
    centers = np.concatenate([each.centers for each in segmentations])[rows]
    positions = centers + np.array([sample.origin for sample in samples])[owners]
    paths, blocks = np.array([sample.path for sample in samples])[owners], np.empty_like(rows)
    for index, (path, side) in enumerate({s.path: s.scene_side for s in samples}.items()):
        if (is_own := paths == path).any():
            own = _group_by_block(
                positions[is_own], truth[first][is_own], math.sqrt(segment_size), side
            )
            blocks[is_own] = own + index * BLOCKS_PER_SIDE**2
    return blocks[inverse]


def _predict_fold(
    model: SuperpixelClassifier, data: TrainingData, train: IndexArray, test: IndexArray
) -> ClassArray:
    """Fit on the overlaps `train`, and return the predicted class of the overlaps `test`."""
    overlaps, segmentations = data.overlaps, data.batch.segmentations
    fields = {name: getattr(overlaps, name)[train] for name in ("rows", "classes", "weights")}
    (model := clone(model))._fit_estimator(data._replace(overlaps=overlaps._replace(**fields)))
    owners = make_row_index([each.n_segments for each in segmentations])[:, 0]
    tested = np.unique(owners[overlaps.rows[test]])
    rows = np.flatnonzero(np.isin(owners, tested))
    batch = Batch([segmentations[index] for index in tested], data.batch.table[rows])
    return model._predict_classes(batch)[np.searchsorted(rows, overlaps.rows[test])]


def cross_validate(
    model: SuperpixelClassifier,
    data: TrainingData,
    samples: Sequence[Sample],
    segment_size: float,
    names: dict[Any, str],
) -> dict[str, Any]:
    """Return the report on the labeled pixels of held-out blocks. `names` is by class."""
    overlaps = data.overlaps
    classes, truth = np.unique(overlaps.classes, return_inverse=True)
    blocks, class_names = (
        _locate_blocks(data, samples, truth, segment_size),
        [names[c] for c in classes.tolist()],
    )
    block_counts = np.bincount(np.unique([truth, blocks], axis=1)[0])
    is_tested = (block_counts > 1) & (np.bincount(truth) >= MIN_CLASS_SEGMENTS)
    block_count, segment_count = len(np.unique(blocks)), len(np.unique(overlaps.rows))
    report: dict[str, Any] = {"blocks": block_count, "labeled_segments": segment_count}
    if (
        is_tested.sum() < max(2, len(classes) / 2)
        or block_count < MIN_BLOCKS
        or segment_count < MIN_SEGMENTS
    ):
        return {"validated": False, **report}
    fold_count = min(N_FOLDS, block_count, int(np.bincount(truth).max()))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        folds = list(StratifiedGroupKFold(fold_count).split(truth, truth, blocks))
    confusion = np.zeros((len(classes), len(classes)), np.int64)
    for train, test in folds:
        if len(train) and len(test):
            predicted = np.searchsorted(classes, _predict_fold(model, data, train, test))
            np.add.at(confusion, (truth[test], predicted), overlaps.weights[test].astype(np.int64))
    confusion[~is_tested] = 0
    correct, actual, predicted = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    per_class = [
        {
            "class": name,
            "precision": float(correct[i] / predicted[i])
            if is_tested[i] and predicted[i]
            else None,
            "recall": float(correct[i] / actual[i]) if is_tested[i] else None,
            "pixels": int(actual[i]),
        }
        for i, name in enumerate(class_names)
    ]
    return {
        "validated": True,
        **report,
        "folds": fold_count,
        "accuracy": float(correct.sum() / actual.sum()),
        "classes": per_class,
        "confusion_matrix": confusion.tolist(),
    }


def _format_table(rows: Sequence[Sequence[Any]]) -> str:
    cells = [
        [f"{c:.3f}" if isinstance(c, float) else "-" if c is None else str(c) for c in row]
        for row in rows
    ]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    lines = (
        [name.ljust(first), *map(str.rjust, rest, widths, strict=True)] for name, *rest in cells
    )
    return "\n".join(map("  ".join, lines))


def format_report(report: dict[str, Any]) -> str:
    counts = f"{report['labeled_segments']} labeled segments in {report['blocks']} blocks"
    if not report["validated"]:
        return (
            f"The labels are too few for spatially blocked cross-validation: {counts}.\n"
            f"Label each class in several separate areas, and at least {MIN_SEGMENTS} segments.\n"
        )
    entries = report["classes"]
    scores = [("Class", "Precision", "Recall", "Pixels"), *([*each.values()] for each in entries)]
    numbers = range(1, len(entries) + 1)
    rows = zip(numbers, entries, report["confusion_matrix"], strict=True)
    matrix = [
        ("", *(f"({n})" for n in numbers)),
        *((f"({n}) {e['class']}", *row) for n, e, row in rows),
    ]
    untested = [each["class"] for each in entries if each["recall"] is None]
    scope = f", over {len(entries) - len(untested)} of {len(entries)} classes" * bool(untested)
    sections = [
        f"Spatially blocked cross-validation, {report['folds']} folds: {counts}",
        f"Accuracy: {report['accuracy']:.3f}{scope}",
        _format_table(scores),
        f"Confusion matrix in pixels; a row is a true class:\n{_format_table(matrix)}",
    ]
    if untested:
        sections.append(
            f"Not tested, as their labels are too few or in one area: {', '.join(untested)}"
        )
    return "\n\n".join(sections) + "\n"
