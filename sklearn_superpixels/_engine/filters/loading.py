"""Conversion of validated pixels to planes."""

import math
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..._io.metadata import Pixels
from ..._utils.arrays import FloatArray, ImageArray, MaskArray
from ..jit import run_parallel
from ..jit.vector import LANES
from ..layout import Planes, allocate_planes
from .color import (
    STRETCHED_TAILS,
    PixelRows,
    Tails,
    average_rgb_blocks,
    load_band_planes,
    load_lab_planes,
)
from .value_range import check_value_range, compute_value_range

type ChannelRole = Literal["lightness", "chroma", "band", "contour", "texture", "custom"]

LAB_ROLES: tuple[ChannelRole, ...] = ("lightness", "chroma", "chroma")


def as_read_only(array: ImageArray, dtype: Any = None) -> Any:
    """Return a contiguous read-only view or copy, so that kernels compile for one layout."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


_NATIVE = tuple(map(np.dtype, (np.uint8, np.uint16, np.float32)))
_NO_ROWS = tuple(as_read_only(np.empty(0, dtype)) for dtype in _NATIVE)
_ALL_VALID = as_read_only(np.empty((0, 0, 0), bool))


def is_rgb(pixels: Pixels, convert2lab: bool) -> bool:
    return convert2lab and pixels.n_channels == 3


def make_band_names(count: int) -> tuple[str, ...]:
    return tuple(f"band_{i}" for i in range(count))


def make_channel_names(n_channels: int, convert2lab: bool) -> tuple[str, ...]:
    if convert2lab and n_channels in (1, 3):
        return ("L", "a", "b")[:n_channels]
    return make_band_names(n_channels)


def make_channel_roles(n_channels: int, convert2lab: bool) -> tuple[ChannelRole, ...]:
    if convert2lab and n_channels in (1, 3):
        return LAB_ROLES[:n_channels]
    return tuple("band" for _ in range(n_channels))


def count_luminance_channels(roles: Sequence[ChannelRole]) -> int:
    """Count the leading channels whose mean is the luminance."""
    return max(1, sum(1 for _ in takewhile(lambda role: role == "band", roles)))


def _compute_widths(ranges: FloatArray) -> FloatArray:
    widths = ranges[..., 1] - ranges[..., 0]
    return np.where(widths > 0, widths, 1.0)


def fits_float32(ranges: FloatArray) -> MaskArray:
    """Whether float32 resolves the ranges: a large offset loses precision or overflows."""
    widths = _compute_widths(ranges)
    return np.asarray((np.abs(ranges[..., 0]) < 64 * widths) & (widths > 1e-12) & (widths < 1e12))


def _is_crop(values: ImageArray) -> bool:
    """Whether the rows are contiguous and in ascending order, with gaps between them."""
    if values.flags.c_contiguous or not values.flags.aligned:
        return False
    return min(values.strides[:2]) >= 0 and values[0, 0].flags.c_contiguous


def as_native_rows(values: ImageArray, valid: MaskArray | None = None) -> PixelRows:
    """Return `values` (depth, height, width, channels) in a dtype that kernels read."""
    if values.dtype not in _NATIVE:
        with np.errstate(over="ignore", invalid="ignore"):
            values = values.astype(np.float32, order="C")
    depth, height, width, n_channels = values.shape
    row_length = width * n_channels
    if _is_crop(values):
        pitches = values.strides[0] // values.itemsize, values.strides[1] // values.itemsize
        span = (depth - 1) * pitches[0] + (height - 1) * pitches[1] + row_length
        flat = as_strided(values, (span,), (values.itemsize,), writeable=False)
    else:
        flat, pitches = as_read_only(values).reshape(-1), (height * row_length, row_length)
    uint8, uint16, float32 = (flat if flat.dtype == empty.dtype else empty for empty in _NO_ROWS)
    mask = _ALL_VALID if valid is None else as_read_only(valid)
    return PixelRows(uint8, uint16, float32, mask, row_length, pitches)


def compute_offset_and_gain(ranges: FloatArray, n_channels: int) -> FloatArray:
    """Return the `low` and `gain` of the loading kernels for `ranges` (..., 1 or n_channels, 2)."""
    pairs = ranges.reshape(-1, 2).tolist()  # For one image, lists are much faster than ufuncs.
    rows = (
        [low for low, _ in pairs],
        [1 / (high - low) if high > low else 1.0 for low, high in pairs],
    )
    both = np.array(rows, np.float32).reshape(2, *ranges.shape[:-1])
    return both.repeat(n_channels // ranges.shape[-2], axis=-1)


def _fit_to_float32(values: ImageArray, ranges: FloatArray) -> tuple[ImageArray, FloatArray]:
    """Return `values` and their `ranges`, scaled to 0..1 if float32 would not resolve them."""
    if values.dtype.itemsize <= 2 or fits_float32(ranges).all():
        return values, ranges
    with np.errstate(over="ignore", invalid="ignore"):
        return (values - ranges[:, 0]) / _compute_widths(ranges), np.array([[0.0, 1.0]])


def _load_values(
    values: ImageArray,
    valid: MaskArray | None,
    ranges: FloatArray,
    tails: Tails,
    to_lab: bool = False,
    n_extra_channels: int = 0,
) -> Planes:
    """Return the planes of `values` (depth, height, width, channels), scaled by `ranges`."""
    values, ranges = _fit_to_float32(values, ranges)
    depth, height, width, n_channels = values.shape
    planes = allocate_planes(depth, height, width, n_channels + n_extra_channels)
    low, gain = compute_offset_and_gain(ranges, n_channels)
    load = load_lab_planes if to_lab else load_band_planes
    run_parallel(load, 0, height, as_native_rows(values, valid), low, gain, tails, planes)
    return planes


class PixelLoader:
    """Loads rows of an image as CIELAB, or as bands on a scale of 0 to 100."""

    def __init__(self, pixels: Pixels, convert2lab: bool, value_range: Any, tails: Tails) -> None:
        self.pixels, self.to_lab, self.tails = pixels, is_rgb(pixels, convert2lab), tails
        if value_range is None:
            self.ranges = compute_value_range(pixels, joint=self.to_lab)
        else:
            self.ranges = check_value_range(value_range, pixels.n_channels, joint=self.to_lab)

    def __call__(self, rows: slice = slice(None), n_extra_channels: int = 0) -> Planes:
        """Return the planes of `rows`, followed by `n_extra_channels` uninitialized ones."""
        values, valid = self.pixels.values[:, rows], self.pixels.valid
        valid = None if valid is None else valid[:, rows]
        return _load_values(values, valid, self.ranges, self.tails, self.to_lab, n_extra_channels)

    def load_lab_blocks(self, rows: slice, out: Planes) -> None:
        """Write the CIELAB of the mean RGB in each block of 2x2 pixels of a 2-D image."""
        values, ranges = _fit_to_float32(self.pixels.values[:, rows], self.ranges)
        _, height, width, _ = values.shape
        shape = 1, out.shape[1], (width + 1) // 2, 3
        buffer = np.empty(math.prod(shape) + LANES, np.float32)
        valid = None if self.pixels.valid is None else self.pixels.valid[:, rows]
        average_rgb_blocks(as_native_rows(values, valid), height, width, buffer)
        means, (low, gain) = buffer[:-LANES].reshape(shape), compute_offset_and_gain(ranges, 3)
        load_lab_planes(0, shape[1], as_native_rows(means), low, gain, self.tails, out)


def load_raw_planes(pixels: Pixels) -> tuple[Planes, FloatArray, FloatArray]:
    """Load the bands unscaled. In the input's units they are ``planes * units + offsets``."""
    values = pixels.values
    depth, height, width, n_channels = values.shape
    offsets: FloatArray
    units: FloatArray
    offsets, units = np.zeros(n_channels), np.ones(n_channels)
    planes = allocate_planes(depth, height, width, n_channels)
    with np.errstate(over="ignore", invalid="ignore"):
        if values.dtype.itemsize > 2:
            ranges = compute_value_range(pixels, joint=False)
            if not fits_float32(ranges).all():
                offsets, units = ranges[:, 0], _compute_widths(ranges)
                values = (values - offsets) / units
        planes[..., :width] = values.swapaxes(2, 3)
    return planes, offsets, units


def copy_channels(channels: Sequence[ImageArray], valid: MaskArray | None = None) -> Planes:
    """Copy separate channels of one spatial shape into planes."""
    depth, height, width = (1, *channels[0].shape)[-3:]
    planes = allocate_planes(depth, height, width, len(channels))
    planes[..., width:] = np.nan
    for index, channel in enumerate(channels):
        planes[:, :, index, :width] = channel
        if valid is not None:
            np.copyto(planes[:, :, index, :width], np.nan, where=~valid)
    return planes


def scale_channel(channel: ImageArray, low: float, high: float) -> FloatArray:
    """Scale one channel like a band: `low`..`high` to 0..100, with outliers compressed."""
    values = channel.reshape(*(1, *channel.shape)[-3:], 1)
    planes = _load_values(values, None, np.array([[low, high]], np.float64), STRETCHED_TAILS)
    return planes[:, :, 0, : channel.shape[-1]].reshape(channel.shape)
