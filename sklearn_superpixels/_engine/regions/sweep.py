"""Boundary refinement: moving border pixels to a neighboring label, and isolating outliers."""

import numpy as np

from ..._utils.arrays import FloatArray, IndexArray
from ..jit import disable_unrolling, inline, kernel
from ..jit.lanes import gather_quads
from ..jit.vector import (
    LANES,
    Vector,
    is_number,
    load,
    mask_to_ints,
    maximum,
    prefetch,
    reduce_sum,
    splat,
    store,
    to_bitmask,
    to_floats,
    where,
    zip_high,
    zip_low,
)
from ..layout import Metric, PaddedLabels, Planes, RegionTable, prefetch_planes
from .tables import compute_distance, get_weights, load_channels
from .topology import apply_connected_moves

type Penalties = tuple[float, float]  # For each of the 8 neighbors in the slice, and 2 across.

RETRY_RESIDUAL = 12.0  # A pixel this far from its label's mean tries a second candidate.
OUTLIER_FLAG = 1 << 30  # Added to the label of an outlier.
OUTLIER_RATIO = 4.0  # An outlier's residual exceeds this many times the mean around it,
OUTLIER_FLOOR = 2.0  # plus this many times the image's mean.
MIN_OUTLIER_SUPPORT = 3  # Outliers among a pixel and its neighbors: a line has them, noise not.


@inline
def _count_votes(neighbor: Vector, own: Vector, candidate: Vector) -> Vector:
    """Return 1 where `neighbor` has the label `own`, and -1 where it has `candidate`."""
    return mask_to_ints(neighbor == candidate) - mask_to_ints(neighbor == own)


@inline
def _list_vectors(
    labels: PaddedLabels,
    planes: Planes,
    residuals: FloatArray,
    z: int,
    row: int,
    borders: IndexArray,
    interiors: IndexArray,
) -> tuple[int, int]:
    """List the columns of a row's vectors that touch another label, and those of the others.

    It also prefetches the next row of `planes` and `residuals`.
    """
    depth, _, pitch = labels.shape
    n_borders = n_interiors = 0
    for column in range(LANES, pitch - LANES, LANES):
        prefetch_planes(planes, z, row, column - LANES)
        prefetch(labels, (z, row + 3, column))
        prefetch(residuals, (z, row + 1, column))
        own = load(labels, (z, row, column))
        changes = own ^ load(labels, (z, row, column - 1)) | own ^ load(
            labels, (z, row, column + 1)
        )
        changes |= own ^ load(labels, (z, row - 1, column)) | own ^ load(
            labels, (z, row + 1, column)
        )
        if depth > 1:
            changes |= own ^ load(labels, (max(z - 1, 0), row, column))
            changes |= own ^ load(labels, (min(z + 1, depth - 1), row, column))
        is_border = to_bitmask(changes != 0) != 0
        borders[np.uintp(n_borders)] = interiors[np.uintp(n_interiors)] = column
        n_borders, n_interiors = n_borders + is_border, n_interiors + (not is_border)
    return n_borders, n_interiors


@inline
def _load_neighbor(labels: PaddedLabels, z: int, row: int, column: int, own: Vector) -> Vector:
    """Load a neighbor's label, with `own` in place of no-data."""
    neighbor = load(labels, (z, row, column))
    return where(neighbor < 0, own, neighbor)


@inline
def _find_candidates(
    labels: PaddedLabels, z: int, row: int, column: int, attempt: int, penalties: Penalties
) -> tuple[Vector, Vector, Vector]:
    """Return each pixel's candidate label, its added penalty, and whether there is another."""
    front_z, back_z = max(z - 1, 0), min(z + 1, len(labels) - 1)
    own = front = back = load(labels, (z, row, column))
    north = _load_neighbor(labels, z, row - 1, column, own)
    south = _load_neighbor(labels, z, row + 1, column, own)
    west = _load_neighbor(labels, z, row, column - 1, own)
    east = _load_neighbor(labels, z, row, column + 1, own)
    candidate = south
    if len(labels) > 1:
        front = _load_neighbor(labels, front_z, row, column, own)
        back = _load_neighbor(labels, back_z, row, column, own)
        candidate = where(south != own, south, where(front != own, front, back))
    candidate = where(
        west != own, west, where(east != own, east, where(north != own, north, candidate))
    )
    if attempt > 0:
        candidate = (north, south, east, west, front, back)[attempt - 1]

    votes = _count_votes(north, own, candidate) + _count_votes(south, own, candidate)
    votes += _count_votes(west, own, candidate) + _count_votes(east, own, candidate)
    votes += _count_votes(load(labels, (z, row - 1, column - 1)), own, candidate)
    votes += _count_votes(load(labels, (z, row - 1, column + 1)), own, candidate)
    votes += _count_votes(load(labels, (z, row + 1, column - 1)), own, candidate)
    votes += _count_votes(load(labels, (z, row + 1, column + 1)), own, candidate)
    bias = to_floats(votes) * penalties[0]
    is_junction = (north != own) & (north != candidate) | (south != own) & (south != candidate)
    is_junction |= (east != own) & (east != candidate)
    if len(labels) > 1:  # This slice replaces a missing one, so its vote is removed.
        votes = _count_votes(front, own, candidate) + _count_votes(back, own, candidate)
        bias += to_floats(votes + (back_z - front_z - 2)) * penalties[1]
        is_junction |= (front != own) & (front != candidate) | (back != own) & (back != candidate)
    return candidate, bias, is_junction


@kernel
def sweep_borders(
    planes: Planes,
    means: RegionTable,
    metric: Metric,
    penalties: Penalties,
    keep_connected: bool | None,
    is_final: bool,
    padded_labels: PaddedLabels,
    residuals: FloatArray,
) -> None:
    """Give each border pixel the label of a face neighbor, its candidate, if that costs less.

    A label costs the distance of the pixel's channels to its means, minus the `penalties` for the
    neighbors that have it; a face to no-data counts for the pixel's own label. The candidate is the
    first other label to the west, east, north, south, front or back. Rows are swept in order.

    If `is_final`, pixels that moved or lie at a junction, and are still beyond RETRY_RESIDUAL, try
    each neighbor in turn, and `residuals` gets every pixel's distance, in the layout of the labels.

    Unless `keep_connected` is None, which compiles without that code, no move splits a region.
    """
    disable_unrolling()
    depth, n_rows, pitch = padded_labels.shape
    borders, interiors = np.empty(pitch // LANES, np.int32), np.empty(pitch // LANES, np.int32)
    candidates, scratch_row = np.empty(pitch, np.int32), np.empty(pitch, np.int32)
    biases, distances = np.empty(pitch, np.float32), np.empty(pitch, np.float32)
    n_attempts = 1 if not is_final else 5 if depth == 1 else 7
    for z in range(depth):
        for row in range(1, n_rows - 1):
            n_borders, n_interiors = _list_vectors(
                padded_labels, planes, residuals, z, row, borders, interiors
            )
            for quad in range(1, len(means) if is_final else 1):
                weights = get_weights(metric, quad)
                for i in range(n_interiors):
                    column = np.uint32(interiors[i])
                    k = np.uintp(max(padded_labels[z, row, column], 0))
                    mean = (
                        means[quad, k, 0],
                        means[quad, k, 1],
                        means[quad, k, 2],
                        means[quad, k, 3],
                    )
                    values = load_channels(planes, z, row - 1, quad, column - LANES)
                    residual = compute_distance(values, mean, weights)
                    if quad > 1:
                        residual += load(residuals, (z, row, column))
                    store(residuals, (z, row, column), residual)

            for attempt in range(n_attempts):
                for i in range(n_borders):
                    column = borders[i]
                    candidate, bias, is_junction = _find_candidates(
                        padded_labels, z, row, column, attempt, penalties
                    )
                    store(candidates, (column,), candidate)
                    store(biases, (column,), bias)
                    store(scratch_row, (column,), mask_to_ints(is_junction))

                for quad in range(1, len(means)):
                    weights = get_weights(metric, quad)
                    for i in range(n_borders):
                        column = borders[i]
                        own = maximum(load(padded_labels, (z, row, column)), 0)
                        candidate = maximum(load(candidates, (column,)), 0)
                        values = load_channels(planes, z, row - 1, quad, column - LANES)
                        residual = compute_distance(values, gather_quads(means, quad, own), weights)
                        distance = compute_distance(
                            values, gather_quads(means, quad, candidate), weights
                        )
                        if quad > 1:
                            residual += load(residuals, (z, row, column))
                            distance += load(distances, (column,))
                        store(residuals, (z, row, column), residual)
                        store(distances, (column,), distance)

                n_retries = 0
                for i in range(n_borders):
                    column = borders[i]
                    distance, residual = (
                        load(distances, (column,)),
                        load(residuals, (z, row, column)),
                    )
                    moves = distance + load(biases, (column,)) < residual  # False on no-data's NaN.
                    best = where(
                        moves, load(candidates, (column,)), load(padded_labels, (z, row, column))
                    )
                    residual = where(moves, distance, residual)
                    store(residuals, (z, row, column), residual)
                    if keep_connected is None:
                        store(padded_labels, (z, row, column), best)
                        borders[np.uintp(n_retries)] = column
                        is_unexplained = residual > RETRY_RESIDUAL
                        if attempt == 0:
                            is_unexplained &= moves | (load(scratch_row, (column,)) < 0)
                        n_retries += to_bitmask(is_unexplained) != 0
                    else:
                        store(candidates, (column,), best)
                if keep_connected is not None and n_borders:
                    columns = borders[:n_borders]
                    apply_connected_moves(padded_labels, z, row, columns, candidates, scratch_row)
                n_borders = n_retries


@kernel
def flag_outliers(residuals: FloatArray, padded_labels: PaddedLabels) -> None:
    """Add OUTLIER_FLAG to the labels of pixels that no adjacent mean explains, such as a line's.

    The threshold of each 8x8 tile follows the mean residual in the 16x24 pixels around it.
    """
    disable_unrolling()
    depth, n_rows, pitch = padded_labels.shape
    n_tiles = pitch // LANES - 2
    tile_means = np.empty(n_tiles + 2, np.float32)
    for z in range(depth):
        for row in range(n_rows):
            for column in range(0, pitch, LANES if row in (0, n_rows - 1) else pitch - LANES):
                store(residuals, (z, row, column), 0.0)
        for top in range(1, n_rows - 1, LANES):
            first, last = max(top - 4, 1), min(top + LANES + 4, n_rows - 1)
            for tile in range(1, n_tiles + 1):
                total = splat(0.0)
                for row in range(first, last):
                    prefetch(residuals, (z, row + LANES, tile * LANES))
                    total += maximum(load(residuals, (z, row, tile * LANES)), 0.0)
                tile_means[tile] = reduce_sum(total) / np.float32(LANES * (last - first))
            tile_means[0], tile_means[n_tiles + 1] = tile_means[1], tile_means[n_tiles]
            for tile in range(1, n_tiles + 1):
                mean = (tile_means[tile - 1] + 2 * tile_means[tile] + tile_means[tile + 1]) / 4
                threshold, column = splat(OUTLIER_RATIO * mean + OUTLIER_FLOOR), tile * LANES
                for row in range(top, min(top + LANES, n_rows - 1)):
                    is_outlier = load(residuals, (z, row, column)) > threshold
                    if to_bitmask(is_outlier):
                        support = splat(0)
                        for other in range(row - 1, row + 2):
                            west = load(residuals, (z, other, column - 1)) > threshold
                            middle = load(residuals, (z, other, column)) > threshold
                            east = load(residuals, (z, other, column + 1)) > threshold
                            support -= (
                                mask_to_ints(west) + mask_to_ints(middle) + mask_to_ints(east)
                            )
                        for other in range(z - 1, z + 2, 2):
                            if 0 <= other < depth:
                                stacked = load(residuals, (other, row, column)) > threshold
                                support -= mask_to_ints(stacked)
                        flags = where(
                            is_outlier & (support >= MIN_OUTLIER_SUPPORT), OUTLIER_FLAG, 0
                        )
                        own = load(padded_labels, (z, row, column))
                        store(padded_labels, (z, row, column), own | flags)


@kernel
def copy_strip_labels(
    source: PaddedLabels,
    top: int,
    block_shape: tuple[int, int],
    planes: Planes,
    is_masked: bool,
    out: PaddedLabels,
) -> None:
    """Fill `out`, padding rows included, with the labels for `planes` from row `top` of `source`.

    Each label of `source` covers `block_shape` pixels: 1 or 2 slices, and a side of 1 or 2. Unless
    `is_masked`, only the padding of `planes` is no-data.
    """
    disable_unrolling()
    (depth, height, _, pitch), (thickness, side) = planes.shape, block_shape
    for z in range(depth):
        source_z = z // thickness
        for y in range(-1, height + 1):
            row = source.shape[1] - 1 if y == height and height % side else top + y // side + 1
            store(out, (z, y + 1, 0), -1)
            for x in range(0, pitch - LANES if side == 2 else 0, 2 * LANES):
                labels = load(source, (source_z, row, LANES + (x >> 1)))
                store(out, (z, y + 1, LANES + x), zip_low(labels, labels))
                store(out, (z, y + 1, 2 * LANES + x), zip_high(labels, labels))
            for x in range(0, pitch - LANES if side == 1 else 0, LANES):
                store(out, (z, y + 1, LANES + x), load(source, (source_z, row, LANES + x)))
            nearest_y = min(max(y, 0), height - 1)
            for x in range(0 if is_masked else pitch - 2 * LANES, pitch, LANES):
                prefetch(planes, (z, y + 2, 0, x))
                valid, labels = (
                    is_number(load(planes, (z, nearest_y, 0, x))),
                    load(out, (z, y + 1, LANES + x)),
                )
                store(out, (z, y + 1, LANES + x), where(valid, labels, -1))
