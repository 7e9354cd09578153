"""Arrays that mark no-data, in memory or read by windows."""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .._utils.arrays import CountArray, ImageArray, MaskArray

_FLOAT_TOLERANCE = 4 * float(np.finfo(np.float32).eps)
_ALPHA_SAMPLE_BLOCKS = 32


def is_dask_array(source: Any) -> bool:
    return hasattr(type(source), "map_blocks") and not hasattr(type(source), "dims")


def count_channels(flags: MaskArray) -> CountArray:
    """Count the true values along the last axis. NumPy's reductions are slow on a short one."""
    n_channels = flags.shape[-1]
    if n_channels > 255:
        return np.asarray(np.count_nonzero(flags, axis=-1))
    if n_channels > 8:
        return np.asarray(np.einsum("...c->...", flags.view(np.uint8)))
    counts = flags[..., 0].astype(np.uint8)
    for channel in range(1, n_channels):
        counts += flags[..., channel].view(np.uint8)
    return counts


def invert_values(values: ImageArray) -> ImageArray:
    """Convert values in which the minimum is white to ones in which it is black."""
    return np.asanyarray(np.negative(values) if values.dtype.kind == "f" else np.invert(values))


def match_nodata(values: ImageArray, nodata: float | None) -> MaskArray:
    """Return where `values` equal `nodata`. Floats have GDAL's tolerance of float32 rounding."""
    if nodata is None:
        return np.zeros(values.shape, bool)
    if values.dtype.kind != "f" or not math.isfinite(nodata):
        return np.asarray(values == (int(nodata) if nodata % 1 == 0 else nodata))
    tolerance, limit = _FLOAT_TOLERANCE * abs(nodata), float(np.finfo(values.dtype.name).max)
    low, high = np.clip([nodata - tolerance, nodata + tolerance], -limit, limit).tolist()
    return np.asarray((values >= low) & (values <= high))


def mask_pixels(values: ImageArray, no_data: MaskArray) -> ImageArray:
    """Mask all channels of `values` (..., channels) where `no_data` is true, without a copy."""
    if not no_data.any():
        return values
    return np.ma.masked_array(values, np.broadcast_to(no_data[..., None], values.shape))


def split_alpha(values: ImageArray, axis: int = -1) -> ImageArray:
    """Remove the last channel along `axis`, and mask the others where it is 0."""
    values = np.moveaxis(values, axis, -1)
    return np.moveaxis(mask_pixels(values[..., :-1], ~(values[..., -1] > 0)), -1, axis)


def is_mostly_opaque(blocks: Iterable[ImageArray]) -> bool:
    """Return whether most nonzero values in the `blocks` of a band equal the maximum.

    That holds for real alpha, and not for data in a band that a writer tagged as alpha by default.
    """
    nonzero_values = (values for block in blocks if (values := block[block > 0]).size)
    if not (samples := list(itertools.islice(nonzero_values, _ALPHA_SAMPLE_BLOCKS))):
        return True
    values = np.concatenate(samples)
    return bool(2 * np.count_nonzero(values == values.max()) > len(values))


def mask_value(values: ImageArray, nodata: float, color_axis: int | None = None) -> ImageArray:
    """Mask the elements that equal `nodata`; along a `color_axis`, only where all of them do."""
    mask = match_nodata(np.asarray(values), nodata)
    if color_axis is not None:
        mask &= mask.all(axis=color_axis, keepdims=True)
    return np.ma.masked_array(values, mask)


class WindowedArray:
    """An array that reads only what is sliced, and gives masked arrays where it has no-data."""

    def __getitem__(self, window: Any) -> ImageArray:
        raise NotImplementedError


class ConvertedArray(WindowedArray):
    """A lazy array of `shape` whose slices are ``convert(array[window])``."""

    def __init__(self, array: Any, convert: Callable[[Any], Any], shape: tuple[int, ...]) -> None:
        self.array, self.convert = array, convert
        self.shape, self.dtype, self.ndim = shape, array.dtype, len(shape)

    def __getitem__(self, window: Any) -> ImageArray:
        return np.asanyarray(self.convert(load_array(self.array[window])))


def load_array(array: Any) -> ImageArray:
    """Convert any array to NumPy. Unlike `np.asanyarray`, this keeps the no-data of lazy ones."""
    if is_dask_array(array):
        return np.asanyarray(array.compute())
    return np.asanyarray(array[:] if isinstance(array, WindowedArray) else array)
