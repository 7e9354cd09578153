"""Checks on separate feature channels, which save copying or computing them again."""

from collections.abc import Sequence

import numpy as np

from ..._utils.arrays import FloatArray, ImageArray
from ..jit import kernel
from ..jit.vector import LANES, is_number, load, prefetch, splat, to_bitmask
from ..layout import Planes, align_planes, round_up_to_lanes


@kernel
def _are_rows_equal(expected: FloatArray, actual: FloatArray, skips_nan: bool) -> bool:
    depth, height, width = expected.shape
    for z in range(depth):
        for y in range(height):
            differs = splat(0) != 0
            for start in range(0, width, LANES):
                x = min(start, width - LANES)
                prefetch(actual, (z, y + 2, x))
                values = load(expected, (z, y, x))
                is_equal = values - load(actual, (z, y, x)) == 0.0
                differs |= ~is_equal & is_number(values) if skips_nan else ~is_equal
            if to_bitmask(differs):
                return False
    return True


def _as_rows(channel: ImageArray) -> FloatArray:
    """Return a float32 volume with contiguous rows of at least LANES values."""
    volume = np.asarray(channel, np.float32).reshape((1, *channel.shape)[-3:])
    if volume.strides[2] != 4 or volume.shape[2] < LANES:
        return volume.repeat(1 if volume.shape[2] >= LANES else LANES, axis=2)
    return volume


def is_finite_float32(channel: ImageArray) -> bool:
    """Return whether `channel` is a plain float32 array without NaN or infinity."""
    is_plain = (
        type(channel) is np.ndarray and channel.dtype == np.float32 and channel.ndim in (2, 3)
    )
    return is_plain and channel.size > 0 and _are_rows_equal(rows := _as_rows(channel), rows, False)


def are_channels_equal(expected: FloatArray, actual: ImageArray) -> bool:
    """Return whether `actual` equals `expected` in float32, wherever that is not NaN."""
    return bool(_are_rows_equal(_as_rows(expected), _as_rows(actual), True))


def find_shared_planes(channels: Sequence[ImageArray]) -> Planes | None:
    """Return the planes of which `channels` are the views, as after one feature step, or None."""
    buffer, (depth, height, width) = channels[0].base, (1, *channels[0].shape)[-3:]
    size = depth * height * len(channels) * (round_up_to_lanes(width) + LANES) + LANES
    if type(buffer) is not np.ndarray or (buffer.shape, buffer.dtype) != ((size,), np.float32):
        return None
    if not (buffer.flags.c_contiguous and buffer.flags.writeable):
        return None
    planes = align_planes(buffer, depth, height, width, len(channels))
    is_shared = all(
        planes[:, :, index, :width].reshape(each.shape).__array_interface__
        == each.__array_interface__
        for index, each in enumerate(channels)
    )
    return planes if is_shared and np.isnan(planes[..., width:]).all() else None
