"""Conversion of pixel values to planes: scaling and CIELAB."""

from typing import NamedTuple

import numpy as np

from ..._utils.arrays import FloatArray, ImageArray, MaskArray
from ..jit import disable_unrolling, inline, kernel
from ..jit.vector import (
    LANES,
    Vector,
    float_bits,
    from_bits,
    get_lane_indices,
    load,
    maximum,
    minimum,
    prefetch,
    splat,
    sqrt,
    store,
    to_bitmask,
    to_floats,
    to_ints,
    unzip3,
    where,
    zip_high,
    zip_low,
)
from ..layout import Planes

FULL_SCALE = 100.0  # The value range maps to 0..FULL_SCALE, like CIELAB lightness.
OVERSHOOT = 1.25  # Scaling is linear up to this many value ranges outside the value range.
OCTAVE_WIDTH = 0.5  # Beyond OVERSHOOT, each doubling adds this many value ranges.
N_FULL_OCTAVES = 8  # Further doublings add less and less, so that infinity is 18 ranges away.
N_SHUFFLES = LANES.bit_length() - 1
# X, Y and Z over the D65 white: green, plus these factors on red and blue minus green. A gray
# then has no chroma at all.
_XYZ = ((0.433953, 0.189828), (0.212671, 0.072169), (0.017758, 0.872765))


class Tails(NamedTuple):
    """How values outside the value range are scaled. Lengths are in value ranges."""

    limit: float = np.inf  # They are clipped this far outside.
    log_weight: float = 1.0  # The factor on the logarithm beyond OVERSHOOT.
    saturation: float = 0.0  # The limit of an added term, which starts linearly.


COMPRESSED_TAILS, CLIPPED_TAILS = Tails(), Tails(limit=0.0)
# A logarithm alone would move the outline of a small bright object far down its slope.
STRETCHED_TAILS = Tails(log_weight=0.125, saturation=15.0)


@inline
def _linearize_srgb(value: Vector) -> Vector:
    """Invert the sRGB curve. The power law continues above 1, and the linear part below 0."""
    base = value * (1 / 1.055) + 0.055 / 1.055
    s = minimum(sqrt(base), 1.5)  # The polynomial is not monotone far above 1.
    s_to_0_8 = (((-0.0931232 * s + 0.3355537) * s - 0.5508974) * s + 1.2648342) * s + 0.0435542
    curve = base * base * s_to_0_8
    return where(value > 0.04045, curve, value * (1 / 12.92))


@inline
def _apply_lab_curve(t: Vector) -> Vector:
    """The cube root with a linear toe, from an estimate of its inverse and a cubic correction."""
    inverse = from_bits(0x54A21D2A - to_ints(to_floats(float_bits(t)) * (1 / 3)))
    guess = t * inverse * inverse
    error = guess * inverse
    correction = ((-0.4936715 * error + 2.0413279) * error - 3.2683275) * error + 2.7206649
    return where(t > 0.008856, guess * correction, t * 7.787 + 16 / 116)


@inline
def _approximate_log(value: Vector) -> Vector:
    """``log2(1 + value)``, interpolated linearly between powers of two: the float's bit pattern."""
    return to_floats(float_bits(value + 1.0) - 0x3F800000) * 2.0**-23


@inline
def _normalize(value: Vector, low: float, gain: float, tails: Tails) -> Vector:
    """Map the value range to 0..1, and compress outliers monotonically. NaN stays NaN.

    A logarithm keeps the contrast within bright objects, and a second one bounds hot pixels.
    """
    unit = minimum(1 + tails.limit, maximum(-tails.limit, (value - low) * gain))
    excess = maximum(unit - (1 + OVERSHOOT), -OVERSHOOT - unit)
    is_outlier = excess > 0.0
    if not to_bitmask(is_outlier):
        return unit
    octaves = _approximate_log(excess * (1 / OCTAVE_WIDTH))
    tail = _approximate_log(octaves * (1 / N_FULL_OCTAVES)) * (N_FULL_OCTAVES * OCTAVE_WIDTH)
    tail = tail * tails.log_weight + tails.saturation
    tail -= tails.saturation * tails.saturation / (excess + tails.saturation)
    return where(is_outlier, where(unit > 0.0, tail + (1 + OVERSHOOT), -OVERSHOOT - tail), unit)


@inline
def _transpose(row: FloatArray, first: int, stride: int, tile: FloatArray) -> None:
    """Set ``tile[0, c, i] = row[first + i * stride + c]``, by perfect shuffles."""
    for i in range(LANES):
        store(tile, (N_SHUFFLES & 1, i, 0), load(row, (first + i * stride,)))
    for step in range(N_SHUFFLES, 0, -1):
        source, target = step & 1, 1 - (step & 1)
        for i in range(LANES // 2):
            a, b = load(tile, (source, i, 0)), load(tile, (source, i + LANES // 2, 0))
            store(tile, (target, 2 * i, 0), zip_low(a, b))
            store(tile, (target, 2 * i + 1, 0), zip_high(a, b))


class PixelRows(NamedTuple):
    """An image's values, in one of three flat arrays.

    The others are empty, as is `valid` if all pixels are valid, so that every input shares one
    compilation.
    """

    uint8: ImageArray
    uint16: ImageArray
    float32: ImageArray
    valid: MaskArray
    row_length: int  # The width times the bands.
    pitches: tuple[int, int]  # From one slice to the next, and from one row to the next.


@inline
def _locate_row(rows: PixelRows, z: int, y: int) -> np.uintp:
    return np.uintp(z * rows.pitches[0] + y * rows.pitches[1])


@inline
def _start_rows(rows: PixelRows, n_bands: int, no_data_row: FloatArray) -> int:
    """Return the width. `no_data_row`, which is added to each pixel, gets NaN beyond it."""
    width = rows.row_length // n_bands
    for x in range(0, len(no_data_row), LANES):
        store(no_data_row, (x,), where(get_lane_indices() + x < width, 0.0, np.nan))
    return width


@kernel
def _read_row(
    rows: PixelRows, z: int, y: int, skips_uint8: bool, row: FloatArray, no_data_row: FloatArray
) -> None:
    (uint8, uint16, float32, valid, length, _), first = rows, _locate_row(rows, z, y)
    for i in range(0 if skips_uint8 else min(length, len(uint8))):
        row[i] = uint8[first + np.uintp(i)]
    for i in range(min(length, len(uint16))):
        row[i] = uint16[first + np.uintp(i)]
    for i in range(min(length, len(float32))):
        row[i] = float32[first + np.uintp(i)]
    for x in range(min(len(no_data_row), valid.shape[2])):
        no_data_row[x] = np.float32(0) if valid[z, y, x] else np.float32(np.nan)


@kernel
def average_rgb_blocks(rows: PixelRows, height: int, width: int, out: FloatArray) -> None:
    """Write the mean of the valid pixels in each block of 2x2, or NaN, to the flat array `out`.

    Each store also writes up to LANES values after its block.
    """
    disable_unrolling()
    pair, n_columns = np.zeros((2, 3 * width + 2 * LANES), np.float32), (width + 1) // 2
    valid, no_mask = rows.valid, pair[0, :0]
    for y in range((height + 1) // 2):
        top, bottom = 2 * y, min(2 * y + 1, height - 1)
        _read_row(rows, 0, top, False, pair[0], no_mask)
        _read_row(rows, 0, bottom, False, pair[1], no_mask)
        for row in range(2):  # The last pixel repeats, to complete an odd width.
            store(pair, (row, 3 * width), load(pair, (row, 3 * width - 3)))
        for x in range(n_columns):
            a, b = load(pair, (0, 6 * x)), load(pair, (0, 6 * x + 3))
            c, d = load(pair, (1, 6 * x)), load(pair, (1, 6 * x + 3))
            gain = np.float32(0.25)
            if valid.size:
                left, right = np.uintp(2 * x), np.uintp(min(2 * x + 1, width - 1))
                has_a, has_b = valid[0, top, left], valid[0, top, right]
                has_c, has_d = valid[0, bottom, left], valid[0, bottom, right]
                if not has_a & has_b & has_c & has_d:
                    a, b = a if has_a else splat(0.0), b if has_b else splat(0.0)
                    c, d = c if has_c else splat(0.0), d if has_d else splat(0.0)
                    gain = np.float32(1) / np.float32(
                        int(has_a) + int(has_b) + int(has_c) + int(has_d)
                    )
            store(out, (3 * (y * n_columns + x),), a * gain + b * gain + c * gain + d * gain)


@kernel
def _linearize_row(row: FloatArray, count: int, low: float, gain: float, tails: Tails) -> None:
    disable_unrolling()
    for i in range(0, count, LANES):
        store(row, (i,), _linearize_srgb(_normalize(load(row, (i,)), low, gain, tails)))


@kernel
def load_lab_planes(
    start: int,
    stop: int,
    rows: PixelRows,
    low: FloatArray,
    gain: FloatArray,
    tails: Tails,
    planes: Planes,
) -> None:
    """Fill the first three channels of `planes` with the CIELAB of ``(pixels - low) * gain``."""
    disable_unrolling()
    (depth, _, _, pitch), uint8 = planes.shape, rows.uint8
    row, no_data_row = np.zeros(3 * pitch, np.float32), np.empty(pitch, np.float32)
    rgb, xyz = np.zeros((3, pitch), np.float32), np.zeros((3, pitch), np.float32)
    width = _start_rows(rows, 3, no_data_row)
    # A lookup table for uint8 is faster than computing the sRGB curve.
    table, uses_table = np.empty(256, np.float32), uint8.size > 0
    for i in range(0, len(table), LANES):
        store(table, (i,), to_floats(get_lane_indices() + i))
    _linearize_row(table, len(table) * uses_table, low[0], gain[0], tails)

    for z in range(depth):
        for y in range(start, stop):
            if not uses_table or rows.valid.size:
                _read_row(rows, z, y, True, row, no_data_row)
            if uses_table:
                row_start = _locate_row(rows, z, y)
                for x in range(np.uintp(width)):
                    first = row_start + np.uintp(3) * x
                    rgb[0, x] = table[uint8[first]]
                    rgb[1, x] = table[uint8[first + np.uintp(1)]]
                    rgb[2, x] = table[uint8[first + np.uintp(2)]]
            else:
                _linearize_row(row, 3 * width, low[0], gain[0], tails)
                for x in range(0, width, LANES):
                    red, green, blue = unzip3(
                        load(row, (3 * x,)),
                        load(row, (3 * x + LANES,)),
                        load(row, (3 * x + 2 * LANES,)),
                    )
                    store(rgb, (0, x), red)
                    store(rgb, (1, x), green)
                    store(rgb, (2, x), blue)
            # Separate loops keep the dependency chains short enough to overlap.
            for x in range(0, width, LANES):
                green = load(rgb, (1, x))
                red, blue = load(rgb, (0, x)) - green, load(rgb, (2, x)) - green
                store(xyz, (0, x), green + red * _XYZ[0][0] + blue * _XYZ[0][1])
                store(xyz, (1, x), green + red * _XYZ[1][0] + blue * _XYZ[1][1])
                store(xyz, (2, x), green + red * _XYZ[2][0] + blue * _XYZ[2][1])
            next_row = np.intp(_locate_row(rows, z, y + 1))
            for c in range(3):
                for x in range(0, width, LANES):
                    prefetch(planes, (z, y, c, x))
                    prefetch(uint8, (next_row + 3 * x,))
                    store(xyz, (c, x), _apply_lab_curve(load(xyz, (c, x))))
            for x in range(0, pitch, LANES):
                no_data, f_y = load(no_data_row, (x,)), load(xyz, (1, x))
                store(planes, (z, y, 0, x), f_y * 116.0 - 16.0 + no_data)
                store(planes, (z, y, 1, x), (load(xyz, (0, x)) - f_y) * 500.0 + no_data)
                store(planes, (z, y, 2, x), (f_y - load(xyz, (2, x))) * 200.0 + no_data)


@kernel
def load_band_planes(
    start: int,
    stop: int,
    rows: PixelRows,
    low: FloatArray,
    gain: FloatArray,
    tails: Tails,
    planes: Planes,
) -> None:
    """Fill the first channels of `planes` with ``(pixels - low) * gain`` times FULL_SCALE."""
    (depth, _, _, pitch), n_bands = planes.shape, len(low)
    row, no_data_row = np.zeros(pitch * n_bands, np.float32), np.empty(pitch, np.float32)
    tile, width = np.empty((2, LANES, LANES), np.float32), _start_rows(rows, n_bands, no_data_row)
    for z in range(depth):
        for y in range(start, stop):
            _read_row(rows, z, y, False, row, no_data_row)
            for x in range(0, pitch, LANES):
                no_data = load(no_data_row, (x,))
                if x >= width:
                    for c in range(n_bands):
                        store(planes, (z, y, c, x), no_data)
                else:
                    for c in range(n_bands):
                        if n_bands > 1 and c % LANES == 0:
                            _transpose(row, x * n_bands + c, n_bands, tile)
                        values = load(tile, (0, c % LANES, 0)) if n_bands > 1 else load(row, (x,))
                        scaled = _normalize(values, low[c], gain[c], tails) * FULL_SCALE
                        store(planes, (z, y, c, x), scaled + no_data)
