"""Measurement of the segments of a large label map.

A segment is assigned to the tile that contains the first corner of its bounding box. It is
measured whole, in a window that contains all segments of that tile.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._engine import RunLengthLabels, make_adjacency_matrix
from .._feature_extraction.table import Measurements
from .._utils.arrays import FloatArray, ImageArray, IndexArray
from .._utils.validation import InvalidParameter, check_spacing
from ._tiles import Task, TileGrid
from ._windows import Source, Window, get_origin, make_window

type LabelRestriction = Callable[[IndexArray, ImageArray], IndexArray]  # Of (labels, image).

EDGE_MEASUREMENT = "edges"  # A measurement of this name has a row for each edge, not each region.
MAX_SEGMENT_SPAN = 3  # In tiles. It bounds the size of a window.


class SegmentGroup(NamedTuple):
    """The segments that are assigned to one tile, and a window that contains them."""

    window: Window
    labels: IndexArray


class GroupResult(NamedTuple):
    pairs: IndexArray  # The edges whose lower label is in the group.
    border_sizes: FloatArray
    measurements: Measurements
    n_pixels: int


class SegmentMeasurements(NamedTuple):
    adjacency: sparse.csr_array
    measurements: Measurements  # In label order; empty without segments.
    has_no_data: bool
    pairs: IndexArray  # The edges, in the order of their measurements.


def _find_bounding_boxes(window: Window, labels: IndexArray) -> tuple[IndexArray, IndexArray]:
    """Return the labels in `window`, and their starts and stops as (n_labels, 2, ndim)."""
    regions = RunLengthLabels(labels, None)
    return regions.original_labels, regions.moments.boxes[:, :, -len(window) :] + get_origin(window)


def _group_segments(grid: TileGrid, source: Source, margin: int) -> list[SegmentGroup]:
    tasks = [Task(partial(_find_bounding_boxes, tile), tile, (source,)) for tile in grid.windows]
    labels, boxes = map(np.concatenate, zip(*grid.run_tasks(tasks, "locating"), strict=True))
    n_segments = len(np.unique(labels))
    if n_segments == 0:
        return []
    if labels.max() >= n_segments:
        raise ValueError("labels must be consecutive from 0, as segment_tiled returns them.")
    starts = np.tile(grid.shape, (n_segments, 1))
    stops = np.zeros_like(starts)
    np.minimum.at(starts, labels, boxes[:, 0])
    np.maximum.at(stops, labels, boxes[:, 1])
    is_too_long = (stops - starts > MAX_SEGMENT_SPAN * np.array(grid.tile_shape)).any(axis=1)
    if is_too_long.any():
        label = is_too_long.argmax()
        raise InvalidParameter(
            f"tile_size={grid.tile_shape} is too small for segment {label}, which spans "
            f"{tuple((stops - starts)[label].tolist())} pixels."
        )
    tile_indices = np.ravel_multi_index(tuple((starts // grid.tile_shape).T), grid.grid_shape)
    order = np.argsort(tile_indices, kind="stable")
    starts, stops = np.maximum(starts - margin, 0), np.minimum(stops + margin, grid.shape)
    return [
        SegmentGroup(make_window(starts[members].min(axis=0), stops[members].max(axis=0)), members)
        for members in np.split(order, np.flatnonzero(np.diff(tile_indices[order])) + 1)
    ]


def _measure_group(
    measure: Callable[..., Measurements] | None,
    restrict: LabelRestriction | None,
    spacing: Sequence[float] | None,
    group: SegmentGroup,
    labels: IndexArray,
    *images: ImageArray,
) -> GroupResult:
    labels = restrict(labels, images[0]) if restrict else labels
    regions = RunLengthLabels(labels, None, spacing)
    rows = np.searchsorted(regions.original_labels, group.labels)
    pairs, border_sizes = regions.edges
    is_in_group = np.isin(pairs[:, 0], rows)
    measurements = {} if measure is None else measure(group.window, regions, labels, *images)
    return GroupResult(
        regions.original_labels[pairs[is_in_group]].astype(np.uint32),
        border_sizes[is_in_group],
        {
            key: values[is_in_group if key[0] == EDGE_MEASUREMENT else rows]
            for key, values in measurements.items()
        },
        int(regions.areas[rows].sum()),
    )


def measure_segments(
    grid: TileGrid,
    sources: tuple[Source, ...],
    spacing: Sequence[float] | None,
    margin: int = 1,
    measure: Callable[..., Measurements] | None = None,
    restrict: LabelRestriction | None = None,
) -> SegmentMeasurements:
    """Return the adjacency matrix and the measurements of all segments, in label order.

    `sources` holds the labels and, with `measure`, the images. Each window extends `margin` pixels
    past its segments, and is passed to ``measure(window, regions, labels, *images)``.
    """
    check_spacing(spacing, len(grid.shape))
    groups = _group_segments(grid, sources[0], margin)
    if not groups:
        return SegmentMeasurements(sparse.csr_array((0, 0)), {}, True, np.empty((0, 2), np.uint32))
    tasks = [
        Task(partial(_measure_group, measure, restrict, spacing, group), group.window, sources)
        for group in groups
    ]
    pairs, border_sizes, parts, pixel_counts = zip(*grid.run_tasks(tasks, "measuring"), strict=True)
    order = np.argsort(np.concatenate([group.labels for group in groups]))
    measurements: Measurements = {}
    all_pairs = np.concatenate(pairs)
    for key in parts[0]:
        values = np.concatenate([part[key] for part in parts])
        measurements[key] = values if key[0] == EDGE_MEASUREMENT else values[order]
    adjacency = make_adjacency_matrix(all_pairs, np.concatenate(border_sizes), len(order))
    return SegmentMeasurements(
        adjacency, measurements, sum(pixel_counts) < math.prod(grid.shape), all_pairs
    )
