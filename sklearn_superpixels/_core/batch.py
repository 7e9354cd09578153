"""Validation of batches of images and of their targets."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .._io.data_arrays import is_data_array
from .._io.files import is_path
from .._io.pillow import is_pillow_image
from .._utils.arrays import ObjectArray
from .._utils.validation import InvalidParameter


def _copy_buffers(item: Any) -> Any:
    if type(item) in (tuple, list):
        return type(item)(map(_copy_buffers, item))
    is_read_only_file = isinstance(item, np.memmap) and item.mode == "r"
    if (isinstance(item, np.ndarray) and not is_read_only_file) or is_data_array(item):
        return item.copy()
    if is_pillow_image(item):  # The frames of an animation are one object.
        frame = item.copy()
        frame.format, frame.filename = item.format, getattr(item, "filename", "")
        return frame
    return item


def _list_items(items: Iterable[Any]) -> list[Any]:
    """List `items`. Those that are made on demand are copied, as they may share one buffer."""
    is_stored = isinstance(items, list | tuple) or hasattr(items, "dtype")
    return list(items if is_stored else map(_copy_buffers, items))


def as_batch(X: Any, channel_axis: Any = None) -> list[Any]:
    """List the images of a batch. A single image is refused: cross-validation would slice it."""
    is_ragged = isinstance(X, np.ndarray) and X.dtype.kind in "OU" and X.ndim == 1
    is_single_image = is_path(X) or is_pillow_image(X) or hasattr(X, "channel_axis")
    if is_single_image or (not is_ragged and getattr(X, "ndim", None) in (2, 3)):
        shape = f" of shape {X.shape}" if hasattr(X, "shape") else ""
        raise ValueError(
            f"X must be a batch of images, but it is one {type(X).__name__}{shape}. Pass [X] for "
            "one image, X[..., None] for a stack of gray images, or call cas(X) or dslic(X)."
        )
    is_inner_axis = isinstance(channel_axis, int) and 0 < channel_axis < getattr(X, "ndim", 0) - 2
    if is_inner_axis and X.shape[channel_axis] < X.shape[channel_axis + 1]:
        raise InvalidParameter(
            f"channel_axis={channel_axis} counts the axes of one image, of shape {X.shape[1:]}, "
            f"and so selects {X.shape[channel_axis + 1]} channels. Use channel_axis="
            f"{channel_axis - 1} for {X.shape[channel_axis]}, or pass list(X) if that is intended."
        )
    if not isinstance(X, Iterable) or isinstance(X, Mapping | set):
        raise TypeError(f"X must be a sequence of images or paths; got {type(X).__name__}.")
    images = _list_items(X)
    if not images:
        raise ValueError("X is empty; it needs at least one image.")
    return images


def as_targets(y: Any, n_images: int) -> list[Any]:
    """List the label maps of a batch of `n_images` images."""
    if y is None:
        raise ValueError("This requires y to be passed, but the target y is None: give label maps.")
    targets = [y] if is_path(y) or not isinstance(y, Iterable) else _list_items(y)
    if len(targets) != n_images:
        raise ValueError(
            f"X has {n_images} images but y has {len(targets)} entries, so position "
            f"{min(n_images, len(targets))} is unpaired. y needs one entry for each image."
        )
    return targets


def make_object_array(items: Sequence[Any]) -> ObjectArray:
    """Make a 1-D array of arrays of any shapes, which scikit-learn can index and concatenate."""
    array = np.empty(len(items), dtype=object)
    for position, item in enumerate(items):
        array[position] = item
    return array
