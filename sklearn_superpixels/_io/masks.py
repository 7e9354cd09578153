"""Label maps from users: segments, ground truth and masks."""

from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from .._utils.arrays import ClassArray, IndexArray, LabelArray, MaskArray
from .._utils.validation import InvalidParameter
from .arrays import drop_band_dimension, is_data_array, load_array
from .axes import Shape
from .files import convert_pillow_label_file, is_path, open_label_file
from .label_files import check_same_grid, decode_labels, orient_like_image
from .pillow import is_pillow_image


def read_label_map(source: Any, shape: Shape | None = None, image: Any = None) -> ClassArray:
    """Convert an array, `Segmentation`, Pillow image or path to an array, masked on no-data.

    A file is aligned with its image, if `image` gives the `orientation` and `transform` of one
    of spatial `shape`.
    """
    if is_pillow_image(source):
        return decode_labels(convert_pillow_label_file(source), "image")
    if not is_path(source):
        return load_array(drop_band_dimension(source) if is_data_array(source) else source)
    file = open_label_file(Path(source).absolute())
    labels = decode_labels(file, source)
    if shape is not None and labels.shape in ((1, *shape), (*shape, 1)):
        labels = labels.reshape(shape)
    if image is None or shape is None:
        return labels
    check_same_grid(file.metadata, image.transform, shape, source)
    return orient_like_image(labels, file.metadata, image.orientation, shape, source)


def as_segments(source: Any) -> IndexArray:
    """Convert `source` to an integer label map in which negative labels are no-data."""
    if isinstance(source, list | tuple) and any(hasattr(item, "n_segments") for item in source):
        raise TypeError(
            f"Expected one Segmentation or label map, but got a batch of {len(source)}. Pass each "
            "of its items separately."
        )
    labels = read_label_map(source)
    if labels.ndim not in (2, 3) or labels.size == 0:
        raise ValueError(f"A label map has 2 or 3 axes and some pixels; got shape {labels.shape}.")
    if labels.dtype.kind not in "biu":
        raise TypeError(f"Segment labels must be integers; got dtype {labels.dtype}.")
    if isinstance(labels, np.ma.MaskedArray):
        return np.ma.filled(labels.astype(np.int64), -1)
    return np.asarray(labels, np.uint8 if labels.dtype == bool else None)


def relabel_sequential(labels: IndexArray, valid: MaskArray) -> tuple[LabelArray, int]:
    """Number the labels on `valid` pixels from 0 in ascending order, with -1 elsewhere."""
    max_label = int(labels.max())
    if max_label > labels.size:  # Too sparse for a lookup label_mapping.
        ids, ranks = np.unique(labels[valid], return_inverse=True)
        new_labels = np.full(labels.shape, -1, np.int32)
        new_labels[valid] = ranks
        return new_labels, len(ids)
    new_labels = labels.astype(np.int32, order="C")
    new_labels[~valid] = -1
    used = np.zeros(max(max_label, 0) + 2, bool)
    used[new_labels] = True
    label_mapping = np.cumsum(used, dtype=np.int32) - 1
    label_mapping[-1] = -1
    return new_labels if used[:-1].all() else label_mapping[new_labels], int(used[:-1].sum())


def _read_for_reference(source: Any, reference: Any) -> tuple[ClassArray, Shape]:
    shape = getattr(reference, "shape", reference)
    image = reference if hasattr(reference, "orientation") else None
    return read_label_map(source, shape, image), shape


def as_ground_truth(source: Any, reference: Any) -> ClassArray:
    """Read the label map of the image of `reference`: a `Segmentation`, array or spatial shape."""
    truth, shape = _read_for_reference(source, reference)
    if truth.shape != shape:
        raise ValueError(f"The label map has shape {truth.shape}, but the image has shape {shape}.")
    return truth


def as_ground_truths(source: Any, reference: Any) -> list[ClassArray]:
    """List the one or more label maps of an image. `reference` is as for `as_ground_truth`."""
    ndim = len(getattr(reference, "shape", reference))
    if not isinstance(source, list | tuple):
        source, _ = _read_for_reference(source, reference)
    if len(source) and (is_path(source[0]) or np.ndim(source[0]) >= ndim):
        return [as_ground_truth(truth, reference) for truth in source]
    return [as_ground_truth(source, reference)]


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
