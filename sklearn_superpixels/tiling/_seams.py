"""Segments that cross tile boundaries.

They are computed before the tiles, in stages: first in a window around each point where most
boundaries meet, last in a window along each single boundary. A window is segmented with the
segments of earlier stages masked out, and keeps the segments that touch its core. Windows of one
stage share no unassigned pixel, so their order does not matter. Each tile then segments only its
unassigned pixels.

A cell identifies a window by one index per axis: 2i for the span of tile i, and 2i + 1 for the
boundary after it.
"""

import itertools
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._core.regions import find_components
from .._engine import (
    NO_BOUNDS,
    AreaBounds,
    EngineInput,
    MetricSample,
    RunLengthLabels,
    SegmentationResult,
    SegmentationSettings,
    compute_component_sizes,
    enforce_area_bounds,
    measure_metric,
    overlay_runs,
    segment_images,
)
from .._utils.arrays import CountArray, ImageArray, LabelArray, MaskArray
from ._statistics import WindowReader
from ._tiles import Task, TileGrid
from ._windows import Source, Window, get_origin, get_shape, shift_window

type Cell = tuple[int, ...]

SEAM_MARGIN = 3.0  # The extent of a window past its core, in segment sides, if tiles allow it.
MIN_HEADROOM = 1.3  # The least maximum size of a seam's segments, in mean sizes.


class SeamWindow(NamedTuple):
    window: Window
    core: Window  # Relative to `window`.
    interior_faces: tuple[tuple[int, int], ...]  # (axis, 0 or -1) of each face inside a tile.


@dataclass(frozen=True)
class SeamSegments:
    """The segments that one window keeps, run-length encoded in raster order; -1 elsewhere."""

    window: Window
    run_labels: LabelArray
    run_lengths: CountArray
    n_segments: int

    @classmethod
    def encode(cls, window: Window, labels: LabelArray, lengths: CountArray) -> SeamSegments:
        """Join the consecutive runs that have equal `labels`."""
        starts = np.flatnonzero(np.r_[labels.size > 0, labels[1:] != labels[:-1]])
        joined_lengths = np.add.reduceat(lengths, starts, dtype=np.int32)
        return cls(window, labels[starts], joined_lengths, int(labels.max(initial=-1)) + 1)

    def offset_labels(self, offset: int) -> SeamSegments:
        run_labels = np.where(self.run_labels < 0, -1, self.run_labels + np.int32(offset))
        return replace(self, run_labels=run_labels)

    def overlay(self, values: ImageArray, window: Window, out: ImageArray) -> None:
        """Write a value for each run of a segment to `out`, which holds `window`."""
        origin, size = get_origin(shift_window(self.window, window)), get_shape(self.window)[-2:]
        volume = out if out.ndim == 3 else out[None]
        overlay_runs(self.run_labels, self.run_lengths, values, size, (0, *origin)[-3:], volume)


def exclude_seams(mask: MaskArray, window: Window, seams: Iterable[SeamSegments]) -> None:
    """Clear the `mask` of `window` where `seams` have segments."""
    for seam in seams:
        seam.overlay(np.zeros(len(seam.run_labels), bool), window, mask)


def paint_seams(labels: LabelArray, window: Window, seams: Iterable[SeamSegments]) -> LabelArray:
    """Write `seams` into the `labels` of `window`, and return those."""
    for seam in seams:
        seam.overlay(seam.run_labels, window, labels)
    return labels


@dataclass(frozen=True)
class WindowSegmenter:
    """Segments any window of one image with the same settings."""

    settings: SegmentationSettings
    reader: WindowReader
    mean_size: float  # Of a segment, in pixels.

    @property
    def open_bounds(self) -> AreaBounds:
        """The bounds of a segment that an undersized fragment may still join."""
        min_area, max_area = self.settings.bounds
        reduced = max(max_area - min_area + 1, 2 * min_area - 1, int(MIN_HEADROOM * self.mean_size))
        return AreaBounds(min_area, min(reduced, max_area))

    def prepare_window(
        self,
        window: Window,
        seams: Sequence[SeamSegments],
        values: ImageArray,
        n_segments: int | None,
        bounds: AreaBounds,
    ) -> tuple[SegmentationSettings, EngineInput]:
        """Select the unassigned pixels. If `n_segments` is None, `mean_size` sets the count."""
        pixels, shape = self.reader.read_pixels(values), get_shape(window)
        valid = np.ones(shape, bool) if pixels.valid is None else pixels.valid.reshape(shape).copy()
        exclude_seams(valid, window, seams)
        if n_segments is None:
            sizes = compute_component_sizes(valid)
            fewest, most = bounds.compute_count_limits(sizes)
            n_segments = round(np.maximum(np.minimum(sizes / self.mean_size, most), fewest).sum())
        image = self.reader.make_input(
            replace(pixels, valid=valid.reshape(pixels.values.shape[:3]))
        )
        return self.settings._replace(n_segments=max(1, n_segments), bounds=bounds), image

    def measure_window(self, window: Window, values: ImageArray) -> MetricSample:
        return measure_metric(*self.prepare_window(window, [], values, None, NO_BOUNDS))


def segment_window(settings: SegmentationSettings, image: EngineInput) -> SegmentationResult:
    return next(segment_images(settings, [image], with_centers=False))


def _segment_seam(
    segmenter: WindowSegmenter,
    seam: SeamWindow,
    earlier_seams: Sequence[SeamSegments],
    values: ImageArray,
) -> SeamSegments:
    prepare = partial(segmenter.prepare_window, seam.window, earlier_seams, values)
    result = segment_window(*prepare(None, bounds := segmenter.open_bounds))
    while (labels := enforce_area_bounds(result.labels, result.n_segments, bounds)) is None:
        if bounds.min_area > 1:  # Undersized segments are merged after the seams.
            bounds = bounds._replace(min_area=1)
        else:
            result = segment_window(*prepare(result.n_segments * 9 // 8 + 1, bounds))
    is_kept = np.zeros(result.n_segments + 1, bool)  # The last is for -1.
    is_kept[labels[seam.core]] = True
    # Segments that the kept ones disconnect from the rest of the tile are kept too.
    regions = RunLengthLabels(labels, result.n_segments)
    pairs = regions.edges.pairs
    components = find_components(pairs[~is_kept[pairs].any(axis=1)], len(is_kept))
    reaches_interior = np.zeros(len(is_kept), bool)
    for axis, index in seam.interior_faces:
        reaches_interior[components[labels.take(index, axis)]] = True
    is_kept |= ~reaches_interior[components]
    is_kept[-1] = False
    kept_labels = np.where(is_kept, np.cumsum(is_kept, dtype=np.int32) - 1, -1)
    return SeamSegments.encode(seam.window, kept_labels[regions.runs.ids], regions.run_lengths)


def _count_boundaries(cell: Cell) -> int:
    return sum(index % 2 for index in cell)


def list_cells(grid: TileGrid, n_boundaries: int) -> list[Cell]:
    """Return the cells that lie on exactly `n_boundaries` boundaries; with 0, the tiles."""
    cells = np.ndindex(*(2 * n_tiles - 1 for n_tiles in grid.grid_shape))
    return [cell for cell in cells if _count_boundaries(cell) == n_boundaries]


def _make_seam_window(grid: TileGrid, segment_sides: Sequence[float], cell: Cell) -> SeamWindow:
    window, core, interior_faces = [], [], []
    n_stages, n_boundaries = sum(size > 1 for size in grid.grid_shape), _count_boundaries(cell)
    for axis, (index, boundaries) in enumerate(zip(cell, grid.boundaries, strict=True)):
        if index % 2 == 0:
            window.append(slice(boundaries[index // 2], boundaries[index // 2 + 1]))
            core.append(slice(None))
            continue
        side, max_margin = segment_sides[axis], grid.tile_shape[axis] // (2 * max(n_stages, 2))
        margin = max(1, min(round(SEAM_MARGIN * side), max_margin))
        # The core contains every pixel that windows of the next stage share.
        boundary, core_radius = boundaries[index // 2 + 1], max(1, (n_boundaries - 1) * margin)
        # Without jitter, the grids of seeds and of blocks would align with the boundary.
        period = min(round(side), margin // 2)
        jitter = zlib.crc32(f"{cell}{axis}".encode()) % (period + 1)
        start = boundary - n_boundaries * margin + jitter
        stop = min(boundary + n_boundaries * margin - period + jitter, boundaries[-1])
        window.append(slice(start, stop))
        core.append(slice(boundary - core_radius - start, boundary + core_radius - start))
        interior_faces += [(axis, 0)] + [(axis, -1)] * (stop < boundaries[-1])
    return SeamWindow(tuple(window), tuple(core), tuple(interior_faces))


def find_adjacent_seams(cell: Cell, seams: Mapping[Cell, SeamSegments]) -> list[SeamSegments]:
    """Return the seams that may overlap the window of `cell`: those at the ends of its spans."""
    neighbors = itertools.product(*((i,) if i % 2 else (i - 1, i, i + 1) for i in cell))
    return [seams[neighbor] for neighbor in neighbors if neighbor in seams]


def segment_seams(
    segmenter: WindowSegmenter,
    grid: TileGrid,
    source: Source,
    valid_counts: CountArray,
    segment_sides: Sequence[float],
) -> dict[Cell, SeamSegments]:
    """Return the segments of each cell that has data. Their labels are consecutive from 0."""
    has_data, n_segments = valid_counts.reshape(grid.grid_shape) > 0, 0
    seams: dict[Cell, SeamSegments] = {}
    for n_boundaries in range(len(grid.shape), 0, -1):
        tasks = {}
        for cell in list_cells(grid, n_boundaries):
            if has_data[*(slice(i // 2, (i + 1) // 2 + 1) for i in cell)].any():
                seam = _make_seam_window(grid, segment_sides, cell)
                function = partial(_segment_seam, segmenter, seam, find_adjacent_seams(cell, seams))
                tasks[cell] = Task(function, seam.window, (source,))
        for cell, result in zip(tasks, grid.run_tasks([*tasks.values()], "seams"), strict=True):
            seams[cell] = result.offset_labels(n_segments)
            n_segments += result.n_segments
    return seams
