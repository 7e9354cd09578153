"""The labeled pixels of a mask, and their overlaps with segments."""

from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from .._io.masks import relabel_sequential
from .._utils.arrays import ClassArray, IndexArray, MaskArray
from .._utils.validation import InvalidParameter
lazy from .._engine import as_read_only, sum_overlaps


def check_ignore_label(ignore_label: Any, dtype: np.dtype[Any]) -> None:
    """Raise unless `ignore_label` is None or a scalar that could occur in a mask of `dtype`."""
    is_text = isinstance(ignore_label, str | bytes)
    is_scalar = is_text or isinstance(ignore_label, Real | np.bool_)
    if ignore_label is not None and (not is_scalar or (is_text and dtype.kind in "biuf")):
        raise InvalidParameter(
            f"ignore_label must be one value of the masks, which have dtype {dtype}, or None to "
            f"ignore nothing; got {ignore_label!r}. To ignore several values, pass masked arrays."
        )


def check_signed_binary(classes: Any, ignore_label: Any) -> None:
    """Raise if the distinct values `classes` are -1 and 1, of which `ignore_label` drops one."""
    if ignore_label == -1 and len(classes) == 2 and set(classes) == {-1, 1}:
        raise ValueError(
            "The masks hold only -1 and 1, and ignore_label=-1 leaves a single class. Pass "
            "ignore_label=None or use 0 and 1 if -1 is a class; if it is not, label a second class."
        )


def find_labeled_pixels(truth: ClassArray, ignore_label: Any) -> MaskArray:
    """Return where `truth` is neither masked, NaN nor `ignore_label`. None ignores no value."""
    values = np.asarray(truth)
    check_ignore_label(ignore_label, values.dtype)
    labeled = values == values if ignore_label is None else values != ignore_label
    if values.dtype.kind in "fO":
        labeled &= values == values
    return np.asarray(labeled & ~np.ma.getmaskarray(truth) if np.ma.is_masked(truth) else labeled)


def list_overlaps(
    labels: IndexArray, truth: ClassArray, ignore_label: Any, n_segments: int
) -> tuple[IndexArray, ClassArray]:
    """Return the sorted rows (label, index into the classes, pixel count), and the classes."""
    values, labeled = np.asarray(truth).ravel(), find_labeled_pixels(truth, ignore_label).ravel()
    is_bound = np.ones(len(values) + 1, bool)
    np.bitwise_and(values[1:] != values[:-1], labeled[1:], out=is_bound[1:-1])
    is_bound[1:-1] |= labeled[1:] != labeled[:-1]
    bounds = np.flatnonzero(is_bound)
    runs = np.flatnonzero(labeled[bounds[:-1]])
    runs = runs[values[bounds[runs]].argsort(stable=True)]
    starts, stops = bounds[runs], bounds[runs + 1]
    is_first = np.ones(len(runs), bool)
    is_first[1:] = values[starts[1:]] != values[starts[:-1]]
    classes, runs = values[starts[is_first]], np.array([starts, stops, is_first.cumsum() - 1]).T
    overlaps = np.empty((min(n_segments * len(classes), (stops - starts).sum()), 3), np.int64)
    flat_labels = as_read_only(labels, np.dtype(np.int32)).ravel()
    count = sum_overlaps(flat_labels, runs.copy(), np.full(n_segments, -1), overlaps)
    if count < 0:
        raise ValueError(
            f"labels must be below n_segments={n_segments}; call Segmentation.from_labels on "
            "edited labels."
        )
    overlaps = overlaps[overlaps[:count, 0].argsort(stable=True)]
    if not (is_used := np.bincount(overlaps[:, 1], minlength=len(classes)) > 0).all():
        overlaps[:, 1], classes = (is_used.cumsum() - 1)[overlaps[:, 1]], classes[is_used]
    return overlaps, classes


def count_overlaps(
    labels: IndexArray, truth: ClassArray, ignore_label: Any, n_segments: int | None = None
) -> tuple[sparse.csr_array, ClassArray]:
    """Count the pixels of each segment (rows) in each class (columns), and list the classes.

    Row i is label i if `n_segments` is given; if not, labels may be any integers.
    """
    count = int(labels.max()) + 1 if n_segments is None else n_segments
    if n_segments is None and not (0 <= count <= labels.size and labels.dtype == np.int32):
        labels, count = relabel_sequential(labels, labels >= 0)
    overlaps, classes = list_overlaps(labels, truth, ignore_label, count)
    rows, columns, areas = overlaps.T.copy()
    if n_segments is None:
        ids, rows = np.unique(rows, return_inverse=True)
        count = len(ids)
    return sparse.csr_array((areas, (rows, columns)), shape=(count, len(classes))), classes
