"""The labeled pixels of a mask, and their overlaps with segments."""

from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from .._utils.arrays import ClassArray, IndexArray, MaskArray
from .._utils.validation import InvalidParameter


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


def count_overlaps(
    labels: IndexArray, truth: ClassArray, ignore_label: Any, n_segments: int | None = None
) -> tuple[sparse.csr_array, ClassArray]:
    """Count the pixels of each segment (rows) in each class (columns), and list the classes.

    Row i is label i if `n_segments` is given; if not, labels may be any integers.
    """
    segments, classes = labels.ravel(), np.asarray(truth).ravel()
    labeled = find_labeled_pixels(truth, ignore_label).ravel()
    changes = (segments[1:] != segments[:-1]) | (classes[1:] != classes[:-1])
    changes |= labeled[1:] != labeled[:-1]
    starts = np.concatenate([[0], np.flatnonzero(changes) + 1])
    lengths = np.diff(starts, append=len(segments))
    counted = labeled[starts] & (segments[starts] >= 0)
    starts, lengths = starts[counted], lengths[counted]

    rows = segments[starts]
    if n_segments is None:
        ids, rows = np.unique(rows, return_inverse=True)
        n_segments = len(ids)
    unique_classes, columns = np.unique(classes[starts], return_inverse=True)
    return sparse.csr_array(
        (lengths, (rows, columns)), shape=(n_segments, len(unique_classes))
    ), unique_classes
