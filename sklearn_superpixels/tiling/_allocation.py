"""Division of the segment count among seams and tiles, and removal of undersized fragments.

After the seams, the unassigned pixels of a tile form connected components. One that is smaller than
a mean segment and touches a seam segment is a fragment, and becomes one segment. The others are the
tile's interior, which the last pass segments. Seam segments and components are the nodes of a
graph, in which undersized nodes merge with a neighbor.
"""

import math
import os
import warnings
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from .._core.regions import find_components
from .._engine import (
    NO_BOUNDS,
    AreaBounds,
    RunLengthLabels,
    SegmentationSettings,
    label_mask,
    offset_labels,
)
from .._segmentation import count_segments, describe_sizes, enforce_sizes, make_count_warning
from .._utils.arrays import CountArray, FloatArray, ImageArray, IndexArray, LabelArray, MaskArray
from .._utils.validation import InvalidParameter
from ._seams import (
    Cell,
    SeamSegments,
    WindowSegmenter,
    exclude_seams,
    find_adjacent_seams,
    list_cells,
    paint_seams,
    segment_window,
)
from ._tiles import Task, TileGrid
from ._windows import Source, Window, get_shape, intersect_windows, pad_window, shift_window


class TileComponents(NamedTuple):
    """The unassigned components of one tile. In `pairs`, they are numbered after the seams."""

    sizes: CountArray
    is_fragment: MaskArray
    fragments: SeamSegments  # Labeled by component.
    pairs: IndexArray
    border_sizes: FloatArray


class NodeGraph(NamedTuple):
    sizes: FloatArray
    tile_indices: IndexArray  # Of each component of an interior; -1 for other nodes.
    pairs: IndexArray  # The lower node first.
    border_sizes: FloatArray


class TilePlan(NamedTuple):
    """What labels one tile: its seam segments and fragments, and the labels of the rest."""

    window: Window
    seams: list[SeamSegments]
    label_range: range
    bounds: AreaBounds


def _find_tile_components(
    segmenter: WindowSegmenter,
    image_shape: tuple[int, ...],
    first_node: int,
    window: Window,
    seams: list[SeamSegments],
    has_data: bool,
    *tile: ImageArray,
) -> TileComponents:
    """Classify the unassigned components. Without `tile`, `has_data` holds for every pixel."""
    is_unassigned = np.full(get_shape(window), has_data)
    if tile and (valid := segmenter.reader.read_pixels(*tile).valid) is not None:
        is_unassigned &= valid.reshape(is_unassigned.shape)
    exclude_seams(is_unassigned, window, seams)
    sizes, ids = (unassigned := label_mask(is_unassigned)).sizes, unassigned.run_components
    components = unassigned._replace(run_components=ids + first_node)

    # All contacts lie in the windows of the seams, or one pixel outside them or the tile.
    padded = pad_window(window, 1, image_shape)[0]
    edges: list[tuple[IndexArray, FloatArray]] = [(np.empty((0, 2), np.int32), np.empty(0))]
    for seam in seams:
        part = intersect_windows(pad_window(seam.window, 1, image_shape)[0], padded)
        nodes, inner = np.full(get_shape(part), -1, np.int32), intersect_windows(part, window)
        nodes[shift_window(inner, part)] = components.decode(shift_window(inner, window))
        regions = RunLengthLabels(paint_seams(nodes, part, seams), None)
        edges.append((regions.original_labels[regions.edges.pairs], regions.edges.border_sizes))
    pairs, border_sizes = map(np.concatenate, zip(*edges, strict=True))
    is_small = sizes < max(segmenter.mean_size, segmenter.settings.bounds.min_area)
    is_fragment = is_small & np.isin(first_node + np.arange(len(sizes)), pairs)
    fragments = unassigned._replace(run_components=np.where(is_fragment[ids], ids, -1))
    encoded = SeamSegments.encode(window, *fragments.encode(shift_window(window, window)))
    return TileComponents(sizes, is_fragment, encoded, pairs, border_sizes)


def _build_graph(
    segmenter: WindowSegmenter,
    grid: TileGrid,
    source: Source,
    valid_counts: CountArray,
    seams: dict[Cell, SeamSegments],
) -> NodeGraph:
    """Find the components of every tile, and add the fragments among them to `seams`."""
    cells, n_seam_segments = list_cells(grid, 0), sum(seam.n_segments for seam in seams.values())
    seam_sizes = np.zeros(n_seam_segments + 1)  # The last is for -1.
    for seam in seams.values():
        np.add.at(seam_sizes, seam.run_labels, seam.run_lengths.astype(float))
    find = partial(_find_tile_components, segmenter, grid.shape, n_seam_segments)
    tasks = [
        Task(
            partial(find, window, find_adjacent_seams(cell, seams), n_valid > 0),
            window,
            (source,) if 0 < n_valid < math.prod(get_shape(window)) else (),
        )
        for cell, window, n_valid in zip(cells, grid.windows, valid_counts, strict=True)
    ]
    parts, offset = [], 0
    for index, tile in enumerate(grid.run_tasks(tasks, "counting")):
        if tile.is_fragment.any():
            seams[cells[index]] = tile.fragments.offset_labels(n_seam_segments + offset)
        pairs = tile.pairs + offset * (tile.pairs >= n_seam_segments)
        parts.append((tile.sizes, np.where(tile.is_fragment, -1, index), pairs, tile.border_sizes))
        offset += len(tile.sizes)
    sizes, tile_indices, pairs, border_sizes = map(np.concatenate, zip(*parts, strict=True))
    tile_indices = np.r_[np.full(n_seam_segments, -1), tile_indices]
    return NodeGraph(np.r_[seam_sizes[:-1], sizes], tile_indices, pairs, border_sizes)


def _merge_nodes(graph: NodeGraph, bounds: AreaBounds, n_merges: int) -> IndexArray:
    """Return the group of each node. Components of an interior stay alone.

    Each undersized group merges across its longest border. Then the smallest pairs merge, until
    there are `n_merges` merges in all. No group exceeds the maximum area.
    """
    sizes, pair_sizes = graph.sizes.copy(), graph.sizes[graph.pairs]
    is_required, totals = pair_sizes.min(axis=1) < bounds.min_area, pair_sizes.sum(axis=1)
    order = np.argsort(np.where(is_required, -graph.border_sizes, totals), kind="stable")
    is_candidate = (is_required | (n_merges > 0)) & (graph.tile_indices[graph.pairs] < 0).all(
        axis=1
    )
    candidates = graph.pairs[order[is_candidate[order]]]
    groups = DisjointSet(np.unique(candidates).tolist())
    merges: list[list[int]] = []
    limit = float(
        totals.min(initial=bounds.max_area)
    )  # It doubles, so that merged groups stay even.
    while True:
        for pair in candidates.tolist():
            first, second = groups[pair[0]], groups[pair[1]]
            total = sizes[first] + sizes[second]
            is_undersized = min(sizes[first], sizes[second]) < bounds.min_area
            is_surplus = len(merges) < n_merges and total <= limit
            if (
                (is_undersized or is_surplus)
                and total <= bounds.max_area
                and groups.merge(first, second)
            ):
                sizes[groups[first]] = total
                merges.append(pair)
        if len(merges) >= n_merges or limit >= min(bounds.max_area, float(graph.sizes.sum())):
            return find_components(np.array(merges).reshape(-1, 2), len(sizes))
        limit *= 2


def _divide_count(
    n_segments: int, sizes: CountArray, fewest: CountArray, most: CountArray
) -> CountArray:
    """Divide `n_segments` in proportion to `sizes`, within the limits of each."""
    low, high = 0.0, 1.0
    for _ in range(60):  # Bisection on the density, to the precision of float64.
        density = (low + high) / 2
        is_enough = np.clip(sizes * density, fewest, most).sum() >= n_segments
        low, high = (low, density) if is_enough else (density, high)
    stops = np.floor(np.clip(sizes * high, fewest, most).cumsum() + 0.5).astype(np.int64)
    return np.asarray(np.clip(np.diff(stops, prepend=0), fewest, most))


def segment_tile(segmenter: WindowSegmenter, plan: TilePlan, *tile: ImageArray) -> LabelArray:
    """Return the labels of one tile. `tile` is not read if the seams cover its data."""
    window, seams, label_range, bounds = plan
    if not tile:
        return paint_seams(np.full(get_shape(window), -1, np.int32), window, seams)
    settings, image = segmenter.prepare_window(window, seams, tile[0], len(label_range), bounds)
    labels = segment_window(settings, image).labels
    labels = enforce_sizes(labels, len(label_range), bounds, segmenter.settings)
    offset_labels(labels.reshape(-1, copy=False), np.int32(label_range.start))
    return paint_seams(labels, window, seams)


def _make_size_error(settings: SegmentationSettings) -> InvalidParameter:
    return InvalidParameter(
        f"{describe_sizes(settings)} cannot be reached on these tiles. Widen the bounds, or raise "
        "tile_size."
    )


def _find_interior_neighbors(
    segmenter: WindowSegmenter,
    plan: TilePlan,
    labels: IndexArray,
    sizes: FloatArray,
    tile: ImageArray,
) -> IndexArray:
    """Return the interior's segment that has room for each of `labels`, by longest border."""
    regions = RunLengthLabels(segment_tile(segmenter, plan, tile), None)
    is_interior = np.isin(regions.original_labels, plan.label_range)
    borders = regions.adjacency[np.searchsorted(regions.original_labels, labels)][:, is_interior]
    room, neighbors = segmenter.settings.bounds.max_area - regions.areas[is_interior], []
    for row, size in zip(borders, sizes, strict=True):
        lengths = row.toarray().ravel() * (room >= size)
        if not lengths.any():
            raise _make_size_error(segmenter.settings)
        neighbors.append(lengths.argmax())
        room[neighbors[-1]] -= size
    return regions.original_labels[is_interior][neighbors]


def _relabel_seams(seams: dict[Cell, SeamSegments], mapping: IndexArray) -> None:
    lookup = np.append(mapping, -1).astype(np.int32)
    for cell, seam in seams.items():
        seams[cell] = replace(seam, run_labels=lookup[seam.run_labels])


def _find_attached_groups(
    graph: NodeGraph, groups: IndexArray, min_area: int, n_surplus: int
) -> tuple[IndexArray, IndexArray]:
    """Return the groups that join an interior, and the tile of that interior.

    Of those that touch one, they are the undersized ones, or else the `n_surplus` smallest.
    """
    nodes, neighbors = graph.pairs.T  # Components are numbered after seam segments.
    is_contact = graph.tile_indices[neighbors] >= 0
    touching, indices = np.unique(groups[nodes[is_contact]], return_index=True)
    sizes = np.bincount(groups, graph.sizes)[touching]
    chosen = np.argsort(sizes, kind="stable")[: max(np.count_nonzero(sizes < min_area), n_surplus)]
    return touching[chosen], graph.tile_indices[neighbors[is_contact][indices[chosen]]]


def plan_tiles(
    segmenter: WindowSegmenter,
    grid: TileGrid,
    source: Source,
    valid_counts: CountArray,
    seams: dict[Cell, SeamSegments],
) -> list[TilePlan]:
    """Return the plan of each tile. `seams` gets its final labels in place."""
    graph, settings = _build_graph(segmenter, grid, source, valid_counts, seams), segmenter.settings
    n_nodes, is_interior, bounds = len(graph.sizes), graph.tile_indices >= 0, settings.bounds
    islands = find_components(graph.pairs, n_nodes)
    island_sizes = np.bincount(islands, graph.sizes).astype(np.int64)
    n_segments = count_segments(settings, island_sizes)
    sizes, tiles = graph.sizes[is_interior].astype(np.int64), graph.tile_indices[is_interior]
    fewest, most = bounds.compute_count_limits(sizes)
    n_available = n_segments - int(fewest.sum()) + len(sizes)  # For groups, interiors included.
    groups = _merge_nodes(graph, bounds, n_nodes - n_available)
    attached_groups, attached_tiles = _find_attached_groups(
        graph, groups, bounds.min_area, int(groups.max()) + 1 - n_available
    )
    group_sizes, is_segment = (
        np.bincount(groups, graph.sizes),
        np.bincount(groups, is_interior) == 0,
    )
    is_segment[attached_groups] = False

    open_fewest = segmenter.open_bounds.compute_count_limits(sizes)[0]
    fewest = np.where(np.isin(tiles, attached_tiles), open_fewest, fewest)
    counts = _divide_count(n_segments - is_segment.sum(), sizes, fewest, most)
    tile_counts = np.bincount(tiles, counts, len(grid.windows))
    starts = np.cumsum([is_segment.sum(), *tile_counts], dtype=np.int64).tolist()
    is_undersized = group_sizes[groups] < np.minimum(bounds.min_area, island_sizes[islands])
    if bounds != NO_BOUNDS and (
        starts[-1] != n_segments
        or (fewest > most).any()
        or (is_undersized & is_segment[groups]).any()
    ):
        raise _make_size_error(settings)
    if message := make_count_warning(settings, starts[-1], len(island_sizes)):
        warnings.warn(message, skip_file_prefixes=(os.path.dirname(__file__),))
    group_labels = is_segment.cumsum() - 1
    group_labels[attached_groups] = temporary_labels = starts[-1] + np.arange(len(attached_groups))
    _relabel_seams(seams, group_labels[groups])

    def make_plan(index: int, cell: Cell) -> TilePlan:
        tile_bounds = segmenter.open_bounds if index in attached_tiles else bounds
        label_range = range(*starts[index : index + 2])
        return TilePlan(
            grid.windows[index], find_adjacent_seams(cell, seams), label_range, tile_bounds
        )

    # An attached group joins a segment of an interior, whose tile must be segmented to name it.
    cells, tasks, members = list_cells(grid, 0), [], []
    for index in np.unique(attached_tiles).tolist():
        members.append(temporary_labels[is_member := attached_tiles == index])
        arguments = (
            make_plan(index, cells[index]),
            members[-1],
            group_sizes[attached_groups[is_member]],
        )
        function = partial(_find_interior_neighbors, segmenter, *arguments)
        tasks.append(Task(function, grid.windows[index], (source,)))
    mapping = np.arange(starts[-1] + len(attached_groups))
    for labels, neighbors in zip(members, grid.run_tasks(tasks, "attaching"), strict=True):
        mapping[labels] = neighbors
    _relabel_seams(seams, mapping)
    return [make_plan(*each) for each in enumerate(cells)]
