"""Neighborhood filters on planes. No-data pixels never contribute to a result."""

import numpy as np

from ..._utils.arrays import FloatArray
from ..jit import disable_unrolling, inline, kernel
from ..jit.vector import (
    LANES,
    Vector,
    is_number,
    load,
    maximum,
    minimum,
    splat,
    sqrt,
    store,
    take_even,
    take_odd,
    to_bitmask,
    where,
)
from ..layout import Planes

MARGIN = 16  # The largest horizontal offset that a filter reads.
WEBER_EPSILON = 1.0  # The epsilon of the CAS paper's Eq. 10, in units of lightness.


@inline
def absolute(value: Vector) -> Vector:
    return maximum(value, 0.0 - value)


@inline
def _arctan(numerator: Vector, run: Vector) -> Vector:
    """``arctan(rise / run)`` for ``run > 0``, to 1e-5 (Abramowitz and Stegun 4.4.47)."""
    size = absolute(numerator)
    t = minimum(size, run) / maximum(size, run)
    s = t * t
    angle = t * ((((0.0208351 * s - 0.085133) * s + 0.180141) * s - 0.3302995) * s + 0.999866)
    angle = where(size > run, np.pi / 2 - angle, angle)
    return where(numerator < 0.0, 0.0 - angle, angle)


@inline
def load_difference(luminance: FloatArray, row: int, x: int, center: Vector) -> Vector:
    """Return a neighbor minus `center`, or 0 where the neighbor is no-data."""
    neighbor = load(luminance, (row, x))
    return where(is_number(neighbor), neighbor - center, 0.0)


@inline
def fill_margins(rows: FloatArray) -> None:
    for row in range(len(rows)):
        for x in range(0, MARGIN, LANES):
            store(rows, (row, x), np.nan)
            store(rows, (row, rows.shape[1] - MARGIN + x), np.nan)


@kernel
def filter_contour_and_texture(
    start: int,
    stop: int,
    planes: Planes,
    n_luminance_channels: int,
    low: float,
    high: float,
    out: Planes,
    contour_channel: int,
    texture_channel: int,
) -> None:
    """Write the CAS paper's Eqs. 7 and 10 to two channels of `out`; -1 skips either.

    Both are taken within each slice, on the mean of the first `n_luminance_channels` channels.
    """
    disable_unrolling()
    depth, height, _, pitch = planes.shape
    luminance = np.empty((3, MARGIN + pitch + MARGIN), np.float32)  # The last three rows.
    fill_margins(luminance)

    for z in range(depth):
        above, here, below = 0, 1, 2
        for y in range(start - 2, stop):
            above, here, below = here, below, above
            for x in range(0, pitch, LANES):
                mean = splat(np.nan)
                if 0 <= y + 1 < height:
                    mean = load(planes, (z, y + 1, 0, x))
                    for c in range(1, n_luminance_channels):
                        mean += load(planes, (z, y + 1, c, x))
                store(luminance, (below, MARGIN + x), mean * (1 / n_luminance_channels))
            if y < start:
                continue
            for x in range(0, pitch, LANES):
                column = MARGIN + x
                center = load(luminance, (here, column))
                no_data = center - center  # NaN on no-data, else 0.
                north, south = (
                    load_difference(luminance, above, column, center),
                    load_difference(luminance, below, column, center),
                )
                west, east = (
                    load_difference(luminance, here, column - 1, center),
                    load_difference(luminance, here, column + 1, center),
                )
                if contour_channel >= 0:
                    dy, dx = south - north, east - west
                    contour = minimum(maximum(sqrt(dy * dy + dx * dx), low), high) - low
                    store(out, (z, y, contour_channel, x), contour + no_data)
                if texture_channel >= 0:
                    numerator = (north + south) + (west + east)
                    numerator += load_difference(
                        luminance, above, column - 1, center
                    ) + load_difference(luminance, above, column + 1, center)
                    numerator += load_difference(
                        luminance, below, column - 1, center
                    ) + load_difference(luminance, below, column + 1, center)
                    texture = _arctan(numerator, maximum(center, 0.0) + WEBER_EPSILON)
                    store(out, (z, y, texture_channel, x), texture + no_data)


@kernel
def downsample_rows(start: int, stop: int, planes: Planes, first_row: int, out: Planes) -> None:
    """Average the valid pixels in blocks of 2x2, or of 2x2x2 if `out` has fewer slices.

    `start` and `stop` are rows of `out`. `planes` holds the image's rows from `first_row` on.
    """
    disable_unrolling()
    depth, height, n_channels, pitch = planes.shape
    thickness = 1 if out.shape[0] == depth else 2
    for z in range(out.shape[0]):
        front, back = z * thickness, min((z + 1) * thickness, depth) - 1
        for y in range(start, stop):
            # A missing row is replaced by its neighbor, which does not change the mean.
            top, bottom = 2 * y - first_row, min(2 * y - first_row + 1, height - 1)
            n_full = (pitch - 2 * LANES) // (2 * LANES) * LANES if back == front else 0
            for c in range(n_channels):  # The leading blocks, as if they had no no-data.
                for x in range(0, n_full, LANES):
                    left = load(planes, (front, top, c, 2 * x))
                    left += load(planes, (front, bottom, c, 2 * x))
                    right = load(planes, (front, top, c, 2 * x + LANES))
                    right += load(planes, (front, bottom, c, 2 * x + LANES))
                    store(
                        out, (z, y, c, x), (take_even(left, right) + take_odd(left, right)) * 0.25
                    )
            for x in range(0, out.shape[3], LANES):
                if x < n_full and not to_bitmask(~is_number(load(out, (z, y, 0, x)))):
                    continue
                if 2 * (x + LANES) > pitch:
                    for c in range(n_channels):
                        store(out, (z, y, c, x), np.nan)
                    continue
                counts = _sum_blocks(planes, front, top, bottom, 0, 2 * x, True)
                if back > front:
                    counts += _sum_blocks(planes, back, top, bottom, 0, 2 * x, True)
                inverse_count = 1.0 / counts
                for c in range(n_channels):
                    sums = _sum_blocks(planes, front, top, bottom, c, 2 * x, False)
                    if back > front:
                        sums += _sum_blocks(planes, back, top, bottom, c, 2 * x, False)
                    store(out, (z, y, c, x), sums * inverse_count)  # 0 * inf is the NaN of no-data.


@inline
def _sum_blocks(
    planes: Planes, z: int, top: int, bottom: int, c: int, x: int, counting: bool
) -> Vector:
    """Sum or count the valid pixels in blocks of 2x2."""
    left = _mask_no_data(load(planes, (z, top, c, x)), counting)
    left += _mask_no_data(load(planes, (z, bottom, c, x)), counting)
    right = _mask_no_data(load(planes, (z, top, c, x + LANES)), counting)
    right += _mask_no_data(load(planes, (z, bottom, c, x + LANES)), counting)
    return take_even(left, right) + take_odd(left, right)


@inline
def _mask_no_data(values: Vector, counting: bool) -> Vector:
    return where(is_number(values), splat(1.0) if counting else values, 0.0)


@kernel
def blur_axis(
    start: int, stop: int, planes: Planes, n_channels: int, sigma: float, axis: int, out: Planes
) -> None:
    """Compute a Gaussian mean along one axis (z, y, x), over valid pixels within 3 sigma."""
    disable_unrolling()
    depth, height, _, pitch = planes.shape
    length = depth if axis == 0 else height if axis == 1 else pitch
    radius = int(min(3 * sigma + 0.5, length))
    taps = np.empty(2 * radius + 1, np.float32)
    for i in range(len(taps)):
        taps[i] = np.exp(-0.5 * ((i - radius) / sigma) ** 2)
    row = np.empty(pitch + 2 * radius, np.float32)
    for i in range(len(row)):
        row[i] = np.nan

    for z in range(depth):
        for y in range(start, stop):
            first, last = -radius, radius
            if axis < 2:
                position = y if axis else z
                first, last = max(first, -position), min(last, length - 1 - position)
            for c in range(n_channels):
                for x in range(0, pitch if axis == 2 else 0, LANES):
                    store(row, (radius + x,), load(planes, (z, y, c, x)))
                for x in range(0, pitch, LANES):
                    sums = weights = splat(0.0)
                    for shift in range(first, last + 1):
                        if axis == 2:
                            values = load(row, (radius + x + shift,))
                        else:
                            values = load(planes, (z + shift * (1 - axis), y + shift * axis, c, x))
                        tap = taps[np.uintp(radius + shift)]
                        sums = where(is_number(values), sums + values * tap, sums)
                        weights = where(is_number(values), weights + tap, weights)
                    valid = is_number(load(planes, (z, y, c, x)))
                    store(out, (z, y, c, x), where(valid, sums / weights, np.nan))
