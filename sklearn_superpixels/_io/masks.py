"""Label maps from users: segments, ground truth and masks, aligned with their image."""

from typing import Any

import numpy as np

from .._utils.arrays import ClassArray, IndexArray, LabelArray, MaskArray
from .arrays import load_array
from .axes import Shape
from .files import is_path
from .georeferencing import check_same_grid
from .limits import check_size
from .lossy import restore_binary_mask
from .metadata import ImageMetadata, ImageProperties, LazyImage, ReadRequest, get_properties
from .orientation import apply_orientation, is_transposing
from .readers import open_source
from .remapping import SubsampledArray


def _select_gray(image: LazyImage, name: Any) -> ClassArray:
    """Return the one value of each pixel, of a file that has channels or lossy compression."""
    check_size(image.shape)
    labels = load_array(image.array)
    if image.channel_axis is not None:
        colors = np.asarray(labels)[..., : 3 if labels.shape[-1] > 2 else 1]
        if colors.shape[-1] > 1 and (colors != colors[..., :1]).any():
            raise ValueError(
                f"The mask {name} is in color. Save it as a gray or palette image, whose values "
                "are the classes."
            )
        labels = labels[..., 0]
    if image.metadata.is_lossy and labels.dtype == np.uint8:
        binary = restore_binary_mask(np.asarray(labels, np.uint8), name)
        return np.ma.masked_array(binary, labels.mask) if np.ma.isMA(labels) else binary
    return labels


def _orient_like_image(labels: ClassArray, orientation: int, shape: Shape, name: Any) -> ClassArray:
    """Align a label file with an upright image of `shape`, whose file has EXIF `orientation`.

    A mask without an orientation of its own may have been drawn on the stored pixels or on the
    upright ones. Only a quarter turn of an image that is not square shows which.
    """
    if is_transposing(orientation) and shape[-1] != shape[-2]:
        is_upright = labels.shape[-2:] == tuple(shape[-2:])
        return labels if is_upright else apply_orientation(labels, orientation, -2, -1)
    raise ValueError(
        f"The image has EXIF orientation {orientation} and its mask {name} has none, so the mask "
        "may belong to the stored pixels or to the upright ones. Give the mask the same EXIF "
        "orientation in the first case; in the second, pass it as an array, or save the image "
        "upright with PIL.ImageOps.exif_transpose."
    )


def _get_level_factors(
    image: ImageProperties, shape: Shape, label_shape: Shape
) -> tuple[float, float] | None:
    """Return the downsampling of a pyramid level, if `label_shape` is that at full resolution."""
    if not (transform := image.base_transform) or any(transform[2::3]) or label_shape == shape:
        return None
    factors = transform[4], transform[0]
    is_planar = len(shape) == len(label_shape) == 2
    return (
        factors if is_planar and (abs(np.divide(label_shape, factors) - shape) < 1).all() else None
    )


def open_label_map(source: Any, reference: Any = None, access: Any = "windows") -> LazyImage:
    """Open an array, `Segmentation`, DataArray, Pillow image or path, masked on no-data.

    It is aligned with `reference`, if given: anything with the spatial `shape` of its image, which
    may be or have the image's metadata.
    """
    shape = getattr(reference, "shape", None)
    image = open_source(source, ReadRequest(spatial_shape=shape, access=access, as_labels=True))
    labels, metadata = image.array, image.metadata
    if isinstance(source, ImageProperties):
        labels, metadata = np.asarray(source), ImageMetadata(**get_properties(source))
    name = metadata.path or type(source).__name__
    if image.channel_axis is not None or metadata.is_lossy:
        labels = _select_gray(image, name)
    if shape is not None and metadata.path and labels.shape in ((1, *shape), (*shape, 1)):
        labels = labels.reshape(shape)
    properties = getattr(reference, "metadata", reference)
    if shape is not None and isinstance(properties, ImageProperties):
        if metadata.path and properties.orientation and not metadata.orientation:
            labels = _orient_like_image(load_array(labels), properties.orientation, shape, name)
        factors = _get_level_factors(properties, shape, labels.shape)
        if labels.shape == shape or factors:
            check_same_grid(metadata, labels.shape, properties, shape, f"The label map {name}")
        if factors:
            labels, metadata = (
                SubsampledArray(labels, shape, factors),
                ImageMetadata(path=metadata.path),
            )
    return LazyImage(labels, None, metadata)


def load_label_map(labels: LazyImage) -> ClassArray:
    """Read an open label map. A memory map is copied, as it would follow changes to its file."""
    if labels.metadata.path is None:
        return load_array(labels.array)
    check_size(labels.shape)
    return (
        np.array(labels.array) if isinstance(labels.array, np.memmap) else load_array(labels.array)
    )


def read_label_map(source: Any, reference: Any = None) -> ClassArray:
    """Return the values of `open_label_map`."""
    return load_label_map(open_label_map(source, reference, "whole"))


def read_segments(source: Any) -> LazyImage:
    """Read an integer label map in which negative labels are no-data, with its metadata."""
    if isinstance(source, list | tuple) and any(hasattr(item, "n_segments") for item in source):
        raise TypeError(
            f"Expected one Segmentation or label map, but got a batch of {len(source)}. Pass each "
            "of its items separately."
        )
    labels = load_label_map(image := open_label_map(source, access="whole"))
    if labels.ndim not in (2, 3) or labels.size == 0:
        raise ValueError(f"A label map has 2 or 3 axes and some pixels; got shape {labels.shape}.")
    if labels.dtype.kind not in "biu":
        raise TypeError(f"Segment labels must be integers; got dtype {labels.dtype}.")
    if isinstance(labels, np.ma.MaskedArray):
        labels = np.ma.filled(labels.astype(np.int64), -1)
    return image._replace(array=np.asarray(labels, np.uint8 if labels.dtype == bool else None))


def relabel_sequential(labels: IndexArray, valid: MaskArray) -> tuple[LabelArray, int]:
    """Number the labels on `valid` pixels from 0 in ascending order, with -1 elsewhere."""
    max_label = int(labels.max())
    if max_label > labels.size:  # Too sparse for a lookup table.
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


def as_ground_truth(source: Any, reference: Any) -> ClassArray:
    """Read a label map, which must have the shape of the `reference` of `open_label_map`."""
    if (truth := read_label_map(source, reference)).shape != reference.shape:
        raise ValueError(
            f"The label map has shape {truth.shape}, but the image has shape {reference.shape}."
        )
    return truth


def as_ground_truths(source: Any, reference: Any) -> list[ClassArray]:
    """List the one or more label maps of an image."""
    if not isinstance(source, list | tuple):
        source = read_label_map(source, reference)
    if len(source) and (is_path(source[0]) or np.ndim(source[0]) >= len(reference.shape)):
        return [as_ground_truth(truth, reference) for truth in source]
    return [as_ground_truth(source, reference)]
