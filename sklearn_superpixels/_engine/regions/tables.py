"""Region tables: sums over the pixels of each label, means, and distances to the means."""

import numpy as np

from ..._utils.arrays import FloatArray, LabelArray
from ..jit import disable_unrolling, inline, kernel
from ..jit.lanes import (
    COMPRESSIONS,
    gather_quads,
    load_quad,
    make_quad,
    permute,
    store_prefix_sums,
    store_quad,
)
from ..jit.vector import (
    LANES,
    Vector,
    count_bits,
    float_bits,
    get_lane_indices,
    is_number,
    load,
    minimum,
    prefetch,
    reduce_sum,
    splat,
    store,
    to_bitmask,
    to_floats,
    where,
)
from ..layout import AREA, PaddedLabels, Planes, RegionTable, prefetch_planes

MID_SCALE = 50.0  # Squares are taken around this value, which bounds their rounding error.
MIN_SQUARE = 1e-7  # A smaller squared difference is rounding error.
SPAN = 1024  # Running sums restart after this many pixels, which bounds their rounding error.


@inline
def load_channels(planes: Planes, z: int, y: int, quad: int, x: int) -> tuple[Vector, ...]:
    """Load the channels of a table's `quad`. The last channel repeats where they run out."""
    first, last = 4 * (quad - 1), planes.shape[2] - 1
    return (
        load(planes, (z, y, first, x)),
        load(planes, (z, y, min(first + 1, last), x)),
        load(planes, (z, y, min(first + 2, last), x)),
        load(planes, (z, y, min(first + 3, last), x)),
    )


@inline
def get_weights(metric: FloatArray, quad: int) -> tuple[float, ...]:
    first = np.uintp(4 * quad)
    return (
        metric[first],
        metric[first + np.uintp(1)],
        metric[first + np.uintp(2)],
        metric[first + np.uintp(3)],
    )


@inline
def compute_distance(
    a: tuple[Vector, ...], b: tuple[Vector, ...], weights: tuple[float, ...]
) -> Vector:
    """Return the weighted squared distance over the four values of a quad."""
    d0, d1, d2, d3 = a[0] - b[0], a[1] - b[1], a[2] - b[2], a[3] - b[3]
    return d0 * d0 * weights[0] + d1 * d1 * weights[1] + d2 * d2 * weights[2] + d3 * d3 * weights[3]


@inline
def log2(value: Vector) -> Vector:
    """Approximate the logarithm, linearly between powers of two."""
    return to_floats(float_bits(value) - 0x3F800000) * 2.0**-23


@inline
def find_first_row(y: int, phase: int, stride: int) -> int:
    """Return the first row from `y` on where ``(row + phase) % stride == 0``, a power of two."""
    return y + (-(y + phase) & (stride - 1))


@kernel
def add_to_sums(
    start: int,
    stop: int,
    bands: tuple[int, int, int],
    stride: int,
    phase: int,
    adds_squares: bool,
    planes: Planes,
    padded_labels: PaddedLabels,
    sums: RegionTable,
) -> None:
    """Add the position, area and channels of each pixel to its label's row of `sums`.

    With ``bands = (first_row, n_rows, period)``, band i has the `n_rows` rows from
    ``first_row + i * period``. Only rows where ``(y + z + phase) % stride == 0`` count. Each run
    of a label is added at once, as a difference of running sums. With `adds_squares`, the square
    of the first channel takes the place of a fourth.
    """
    disable_unrolling()
    depth, height, _, pitch = planes.shape
    run_stops, run_labels = np.empty(SPAN + LANES, np.int32), np.empty(SPAN + LANES, np.int32)
    prefix_sums = np.empty((1, SPAN + 1, 4), np.float32)
    no_region = sums.shape[1] - 1
    for band in range(start, stop):
        top = bands[0] + band * bands[2]
        for z in range(depth):
            y = find_first_row(top, z + phase, stride)
            while y < min(top + bands[1], height):
                for left in range(0, pitch - LANES, SPAN):
                    width, n_runs = min(SPAN, pitch - LANES - left), 0
                    for x in range(0, width, LANES):
                        prefetch_planes(planes, z, y + stride, left + x)
                        prefetch(padded_labels, (z, y + 1 + stride, LANES + left + x))
                        own = load(padded_labels, (z, y + 1, LANES + left + x))
                        east = load(padded_labels, (z, y + 1, LANES + left + x + 1))
                        stops = get_lane_indices() + (x + 1)
                        ends = to_bitmask((own != east) | (stops == width))
                        order = load(COMPRESSIONS, (ends, 0))
                        store(run_stops, (n_runs,), permute(stops, order))
                        store(run_labels, (n_runs,), permute(where(own < 0, no_region, own), order))
                        n_runs += count_bits(ends)

                    previous = np.float32(0)
                    for run in range(n_runs):
                        k, current = run_labels[run], np.float32(run_stops[run])
                        middle = (previous + current) * np.float32(0.5) + np.float32(left - 0.5)
                        geometry = make_quad(z, y, middle, 1) * (current - previous)
                        store_quad(sums, 0, k, load_quad(sums, 0, k) + geometry)
                        previous = current

                    for quad in range(1, len(sums)):
                        carry = splat(0.0)
                        for x in range(0, width, LANES):
                            a, b, c, d = load_channels(planes, z, y, quad, left + x)
                            valid = is_number(a)
                            d = (a - MID_SCALE) * (a - MID_SCALE) if adds_squares else d
                            a, b = where(valid, a, 0.0), where(valid, b, 0.0)
                            c, d = where(valid, c, 0.0), where(valid, d, 0.0)
                            carry = store_prefix_sums(prefix_sums, x + 1, (a, b, c, d), carry)
                        before = make_quad(0, 0, 0, 0)
                        for run in range(n_runs):
                            k, after = run_labels[run], load_quad(prefix_sums, 0, run_stops[run])
                            store_quad(sums, quad, k, load_quad(sums, quad, k) + (after - before))
                            before = after
                y += stride


@kernel
def update_means(start: int, stop: int, sums: RegionTable, means: RegionTable) -> None:
    """Set the rows of `means` whose area in `sums` is positive (Eq. 20), and clear `sums`."""
    disable_unrolling()
    for k in range(start, stop):
        area = sums[0, np.uintp(k), AREA]
        for quad in range(len(sums) if area > 0 else 0):
            store_quad(means, quad, k, load_quad(sums, quad, k) * (np.float32(1) / area))
            store_quad(sums, quad, k, make_quad(0, 0, 0, 0))


@kernel
def count_regions(sums: RegionTable, min_area: float) -> int:
    """Count the regions of at least `min_area`."""
    disable_unrolling()
    count = 0
    for k in range(sums.shape[1] - 1):
        count += sums[0, k, AREA] >= min_area
    return count


@kernel
def pool_sums(
    start: int, stop: int, sums: RegionTable, label_mapping: LabelArray, pooled: RegionTable
) -> None:
    """Add row k of `sums` to row ``label_mapping[k]`` of `pooled`, if that is in the range."""
    disable_unrolling()
    for k in range(len(label_mapping)):
        row = label_mapping[k]
        for quad in range(len(sums) if start <= row < stop else 0):
            store_quad(pooled, quad, row, load_quad(pooled, quad, row) + load_quad(sums, quad, k))


@inline
def _add_square(sums: tuple[Vector, ...], difference: Vector) -> tuple[Vector, ...]:
    """Update the sums of squares, of the logarithms of those that are not 0, and of their count."""
    square = difference * difference
    logarithm = where(square > MIN_SQUARE, log2(square), 0.0)
    return sums[0] + square, sums[1] + logarithm, sums[2] + where(square > MIN_SQUARE, 1.0, 0.0)


@kernel
def measure_variances(
    planes: Planes,
    padded_labels: PaddedLabels,
    means: RegionTable,
    sampling: tuple[int, int, int],
    variances: FloatArray,
) -> None:
    """Write the squared difference of pixels to their label's mean, in the layout of a metric.

    Row 0 of `variances` gets its mean (Eq. 13). Row 1 gets its geometric mean where it is not 0,
    which strong edges hardly raise. With ``sampling = (stride, phase, period)``, it measures every
    `period`-th of the rows where ``(y + z + phase) % stride == 0``.
    """
    disable_unrolling()
    (depth, height, _, pitch), (stride, phase, period) = planes.shape, sampling
    no_region, count = means.shape[1] - 1, 0
    for quad in range(len(means)):
        zero = splat(0.0)
        sums0 = sums1 = sums2 = sums3 = (zero, zero, zero)
        for row in range(0, depth * (height // stride + 1), period):
            z, index = divmod(row, height // stride + 1)
            y = find_first_row(0, z + phase, stride) + index * stride
            if y >= height:
                continue
            for x in range(0, pitch - LANES, LANES):
                own = load(padded_labels, (z, y + 1, LANES + x))
                own = minimum(own & 0x7FFFFFFF, no_region)
                valid = own < no_region
                if quad == 0:
                    columns = to_floats(get_lane_indices() + x)
                    values = splat(np.float32(z)), splat(np.float32(y)), columns, columns
                    count += count_bits(to_bitmask(valid))
                else:
                    values = load_channels(planes, z, y, quad, x)
                mean = gather_quads(means, quad, own)
                sums0 = _add_square(sums0, where(valid, values[0] - mean[0], 0.0))
                sums1 = _add_square(sums1, where(valid, values[1] - mean[1], 0.0))
                sums2 = _add_square(sums2, where(valid, values[2] - mean[2], 0.0))
                sums3 = _add_square(sums3, where(valid, values[3] - mean[3], 0.0))
        for i in range(4):
            squares, logarithms, n_varying = (sums0, sums1, sums2, sums3)[i]
            variances[0, 4 * quad + i] = reduce_sum(squares) / max(count, 1)
            logarithm = reduce_sum(logarithms) / reduce_sum(n_varying)
            variances[1, 4 * quad + i] = 2.0**logarithm if reduce_sum(n_varying) else 0.0
