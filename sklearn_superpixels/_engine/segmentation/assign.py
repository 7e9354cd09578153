"""The assignment step of local k-means (Eq. 19 of the CAS paper), in two search orders.

Both visit only the rows where ``(y + z + phase) % stride == 0``.
"""

import numpy as np

from ..._utils.arrays import FloatArray, IndexArray, LabelArray
from ..jit import disable_unrolling, inline, kernel
from ..jit.lanes import gather_quads
from ..jit.vector import (
    LANES,
    Vector,
    get_lane_indices,
    is_number,
    load,
    maximum,
    minimum,
    prefetch,
    splat,
    store,
    to_floats,
    where,
)
from ..layout import FIRST_CHANNEL, Metric, PaddedLabels, Planes, RegionTable, Triple, X, Y, Z
from ..regions.tables import find_first_row, get_weights
from .grid import SeedGrid
from .seeds import ScaleMap, compute_span, get_line_position, get_scale


@inline
def _find_band(index: int, n_lines: int, size: int) -> tuple[int, int]:
    """Return the range of pixels between line ``index - 1`` and line `index` on one axis."""
    start = int(get_line_position(index - 1, n_lines, size) + 1) if index > 0 else 0
    return start, int(get_line_position(index, n_lines, size) + 1) if index < n_lines else size


@kernel
def assign_on_grid(
    start: int,
    stop: int,
    planes: Planes,
    centers: RegionTable,
    metric: Metric,
    grid: SeedGrid,
    scale_map: ScaleMap,
    stride: int,
    phase: int,
    line_starts: IndexArray,
    next_seeds: LabelArray,
    padded_labels: PaddedLabels,
) -> None:
    """Label each pixel with the nearest of the 4 centers, or 8 in 3-D, whose seeds surround it.

    The range is of bands between lines of seeds. Each lane has its own candidates, so vectors are
    full at any seed step.
    """
    disable_unrolling()
    depth, height, n_channels, pitch = planes.shape
    roots = np.empty(len(metric), np.float32)
    for i in range(len(metric)):
        roots[i] = np.sqrt(metric[i])
    # For each of two layers: the labels of four candidates, and their values times `roots`.
    candidates = np.empty((2, 1, 4 * LANES), np.int32)
    means = np.empty((2, len(metric), 4 * LANES), np.float32)

    for index in range(start * (grid.layers + 1), stop * (grid.layers + 1)):
        band, slab = divmod(index, grid.layers + 1)
        (y0, y1), (z0, z1) = (
            _find_band(band, grid.rows, height),
            _find_band(slab, grid.layers, depth),
        )
        first_layer, n_layers = max(slab - 1, 0), 2 if 0 < slab < grid.layers else 1
        for x in range(0, pitch - LANES if z0 < z1 else 0, LANES):
            inverse_scale = np.float32(1) / get_scale(scale_map, z0, y0, x)
            z_root, y_root = roots[Z] * inverse_scale, roots[Y] * inverse_scale
            columns = to_floats(get_lane_indices() + x)
            for i in range(4 * n_layers):
                layer, lane = i >> 2, (i & 3) * LANES
                row = min(max(band - 1 + (i >> 1 & 1), 0), grid.rows - 1)
                line = np.uintp((first_layer + layer) * grid.rows + row)
                seeds = maximum(load(next_seeds, (line, 0, x)) - (i & 1), line_starts[line])
                seeds = minimum(seeds, line_starts[line + np.uintp(1)] - 1)
                store(candidates, (layer, 0, lane), seeds)
                cz, cy, cx, _ = gather_quads(centers, 0, seeds)
                dx = (cx - columns) * (roots[X] * inverse_scale)
                store(means, (layer, Z, lane), cz * z_root)
                store(means, (layer, Y, lane), cy * y_root)
                store(means, (layer, X, lane), dx * dx)
                for quad in range(1, len(centers)):
                    a, b, c, d = gather_quads(centers, quad, seeds)
                    root_a, root_b, root_c, root_d = get_weights(roots, quad)
                    store(means, (layer, 4 * quad, lane), a * root_a)
                    store(means, (layer, 4 * quad + 1, lane), b * root_b)
                    store(means, (layer, 4 * quad + 2, lane), c * root_c)
                    store(means, (layer, 4 * quad + 3, lane), d * root_d)

            for z in range(z0, z1):
                y = find_first_row(y0, z + phase, stride)
                while y < y1:
                    best, nearest = splat(-1), splat(np.inf)
                    for layer in range(n_layers):
                        distances = (
                            load(means, (layer, X, 0)),
                            load(means, (layer, X, LANES)),
                            load(means, (layer, X, 2 * LANES)),
                            load(means, (layer, X, 3 * LANES)),
                        )
                        value = splat(np.float32(y) * y_root)
                        distances = _add_squares(distances, value, means, layer, Y)
                        if depth > 1:
                            value = splat(np.float32(z) * z_root)
                            distances = _add_squares(distances, value, means, layer, Z)
                        for c in range(n_channels):
                            prefetch(planes, (z, y, c, x + 4 * LANES))
                            value = load(planes, (z, y, c, x)) * roots[np.uintp(FIRST_CHANNEL + c)]
                            distances = _add_squares(
                                distances, value, means, layer, FIRST_CHANNEL + c
                            )
                        d0, d1, d2, d3 = distances
                        least = minimum(minimum(d0, d1), minimum(d2, d3))
                        label = load(candidates, (layer, 0, 0))
                        label = where(d1 == least, load(candidates, (layer, 0, LANES)), label)
                        label = where(d2 == least, load(candidates, (layer, 0, 2 * LANES)), label)
                        label = where(d3 == least, load(candidates, (layer, 0, 3 * LANES)), label)
                        best = where(least <= nearest, label, best)  # NaN, on no-data, keeps -1.
                        nearest = minimum(least, nearest)
                    prefetch(padded_labels, (z, y + 1, x + 5 * LANES))
                    store(padded_labels, (z, y + 1, LANES + x), best)
                    y += stride


@inline
def _add_squares(
    distances: tuple[Vector, ...], value: Vector, means: FloatArray, layer: int, index: int
) -> tuple[Vector, ...]:
    """Add the squared difference of `value` to entry `index` of each of four candidates."""
    a, b = value - load(means, (layer, index, 0)), value - load(means, (layer, index, LANES))
    c = value - load(means, (layer, index, 2 * LANES))
    d = value - load(means, (layer, index, 3 * LANES))
    return distances[0] + a * a, distances[1] + b * b, distances[2] + c * c, distances[3] + d * d


@kernel
def assign_in_windows(
    start: int,
    stop: int,
    planes: Planes,
    centers: RegionTable,
    metric: Metric,
    search_radius: Triple,
    scale_map: ScaleMap,
    stride: int,
    phase: int,
    local_compactness: bool,
    padded_labels: PaddedLabels,
) -> None:
    """Label each pixel with the nearest center whose window contains it, as in the papers.

    The range is of rows. Pixels outside every window get the last row of `centers`.
    """
    disable_unrolling()
    depth, _, n_channels, pitch = planes.shape
    unassigned = centers.shape[1] - 1
    min_distances = np.empty((depth, stop - start, pitch), np.float32)
    for z in range(depth):
        for y in range(find_first_row(start, z + phase, stride), stop, stride):
            for x in range(0, pitch, LANES):
                store(min_distances, (z, y - start, x), np.inf)
                valid = is_number(load(planes, (z, y, 0, x)))
                store(padded_labels, (z, y + 1, LANES + x), where(valid, unassigned, -1))

    for k in range(unassigned):
        cz, cy, cx = centers[0, k, Z], centers[0, k, Y], centers[0, k, X]
        scale = get_scale(scale_map, cz, cy, cx)
        z0, z1 = compute_span(cz, search_radius[0] * scale, depth)
        y0, y1 = compute_span(cy, search_radius[1] * scale, stop)
        x0, x1 = compute_span(cx, search_radius[2] * scale, pitch - LANES)
        spatial_gain = np.float32(1) / (scale * scale) if local_compactness else np.float32(1)
        wz, wy, wx = metric[Z] * spatial_gain, metric[Y] * spatial_gain, metric[X] * spatial_gain
        for z in range(z0, z1):
            dz = np.float32(z) - cz
            for x in range(x0, x1, LANES):
                columns = get_lane_indices() + x
                dx = to_floats(columns) - cx
                column_distance = where(columns < x1, dx * dx * wx + dz * dz * wz, np.inf)
                y = find_first_row(max(y0, start), z + phase, stride)
                while y < y1:
                    dy = np.float32(y) - cy
                    distance = column_distance + dy * dy * wy
                    for c in range(n_channels):
                        difference = load(planes, (z, y, c, x)) - centers[1 + (c >> 2), k, c & 3]
                        distance += difference * metric[FIRST_CHANNEL + c] * difference
                    best = load(min_distances, (z, y - start, x))
                    label = where(distance < best, k, load(padded_labels, (z, y + 1, LANES + x)))
                    store(padded_labels, (z, y + 1, LANES + x), label)
                    store(min_distances, (z, y - start, x), minimum(distance, best))
                    y += stride
