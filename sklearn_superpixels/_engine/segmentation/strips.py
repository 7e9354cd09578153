"""The route of larger images: threads measure strips independently, and one merge joins them.

Strips depend on the shape alone, so threads change no result.
"""

import itertools
from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from ..._utils.arrays import FloatArray, LabelArray
from ..._utils.threads import run_in_threads, use_threads
from ..filters.features import allocate_downsampled
from ..filters.neighborhood import downsample_rows
from ..jit.vector import LANES
from ..layout import AREA, Metric, PaddedLabels, Planes, RegionTable, Y, slice_rows
from ..regions.adjacency import (
    MergeTarget,
    RegionAdjacencyGraph,
    compute_face_sizes,
    contract_regions,
    merge_regions,
)
from ..regions.components import join_nodes, relabel_rows
from ..regions.edges import (
    CHUNK,
    EdgeList,
    StripBoundary,
    allocate_edges,
    copy_boundary,
    measure_seam,
)
from .grid import Shape
from .plan import SegmentationPlan
from .source import FeatureSource
from .stages import (
    SegmentationState,
    StripRegions,
    choose_grid_side,
    cluster_blocks,
    compute_means,
    count_block_channels,
    make_merge_target,
    make_sharp_metric,
    measure_blocks,
    measure_pixels,
    merge_graph,
)
from .weights import sum_steps

type Rows = tuple[int, int]

STRIP_PIXELS = 2**18
MIN_STRIP_ROWS = 64
MIN_THREADED_REGIONS = 2**16  # With fewer, a step of merging is too short to wake a thread.
# Larger planes are computed twice. That is faster than faulting in the pages that glibc returns
# to the system after each call, once about 60 MB are free.
MAX_KEPT_BYTES = 45 << 20
MIN_APPROXIMATED_PIXELS = 3_500_000  # From here on, a photo has CIELAB computed once.


def plan_strips(shape: Shape, halo: int) -> list[Rows]:
    """Return the strips of an image, at multiples of 4 rows and much taller than `halo`."""
    depth, height, width = shape
    exact = height / max(STRIP_PIXELS / (depth * width), MIN_STRIP_ROWS, 8 * halo)
    multiple = 4 if exact > 7 else 2 if exact > 1.5 else 1  # Threads then get equal shares.
    count = max(1, round(exact / multiple)) * multiple
    return list(itertools.pairwise([*(height * i // count & -4 for i in range(count)), height]))


def _merge(
    graph: RegionAdjacencyGraph, metric: Metric, target: MergeTarget, label_mapping: LabelArray
) -> RegionTable:
    if graph.sums.shape[1] < MIN_THREADED_REGIONS:
        return merge_graph(graph, metric, target, label_mapping)
    return merge_regions(graph, metric, target, label_mapping, None, None)


class _Strip(NamedTuple):
    graph: RegionAdjacencyGraph
    boundary: StripBoundary


class StripRunner:
    """Runs the stages on the strips of an image; `rows` has the range of each."""

    def __init__(self, source: FeatureSource, plan: SegmentationPlan, rows: list[Rows]) -> None:
        self._source, self._plan, self.rows = source, plan, rows
        side = plan.grid.block_shape[1]
        self._block_rows = [(top // side, -(-bottom // side)) for top, bottom in self.rows]
        self._offsets = np.zeros(1, np.int32)  # Of each strip's components, then their total.
        self._planes: Planes | None = None  # Of the whole image, if it is small enough to keep.
        self._steps = np.zeros((len(rows), 3, plan.n_sharp_channels))  # `sum_steps` of each strip.

    def segment(
        self, seeds: FloatArray | None, out: LabelArray
    ) -> tuple[RegionTable, FloatArray, FloatArray]:
        """Do what `segment_whole` does. `seeds` is as for `cluster_pixels`."""
        plan, blocks = self._plan, self.load_blocks()
        state, weights, ranges = cluster_blocks(blocks, plan, seeds)
        if plan.ward:
            graph, regions, padded_labels = self.measure_blocks(blocks, state)
            sums = _merge(graph, state.metric, make_merge_target(plan, False), regions[1:])
            self.write_labels(regions, 1, padded_labels)
            state = SegmentationState(padded_labels, (1, 1), compute_means(sums), state.metric)
        graph, regions = self.measure_pixels(blocks, state, grid_side := 0, out)
        while grid_side := choose_grid_side(graph.sums, grid_side, plan):
            graph, regions = self.measure_pixels(blocks, state, grid_side, out)
        metric = make_sharp_metric(state.metric, plan.n_sharp_channels, plan.grid.block_shape)
        sums = _merge(graph, metric, make_merge_target(plan, True), regions[1:])
        self.write_labels(regions, 0, out)
        return sums, weights, ranges

    def load_planes(self, index: int) -> Planes:
        """Return the full-resolution planes of a strip, without derived features."""
        if self._planes is not None:
            return slice_rows(self._planes, *self.rows[index])
        return self._source.load_rows(self.rows[index], self._source.n_loaded)

    def load_blocks(self) -> Planes:
        """Return the planes of the blocks, whose derived features are uninitialized."""
        (depth, height, width), (thickness, side) = (
            self._plan.grid.shape,
            self._plan.grid.block_shape,
        )
        if side == 1:
            planes = self._source.load_rows(
                (0, height), len(self._source.features.names), derive=False
            )
            self._steps[0] = sum_steps(planes, self._plan.n_sharp_channels)
            return planes
        source, n_channels = self._source, count_block_channels(self._plan)
        blocks = allocate_downsampled(depth, height, width, n_channels, thickness > 1)
        is_approximated = source.is_plain_photo and height * width >= MIN_APPROXIMATED_PIXELS
        n_bytes = 4 * depth * height * width * source.n_loaded
        if not is_approximated and (len(self.rows) == 1 or n_bytes <= MAX_KEPT_BYTES):
            self._planes = source.load_planes(source.n_loaded)  # One array, for huge pages.

        def downsample_strip(index: int) -> None:
            (top, bottom), (first, last) = self.rows[index], self._block_rows[index]
            if is_approximated:
                source.load_photo_blocks((top, bottom), blocks[:, first:last])
                middle = (top + bottom) // 2  # Two rows of each strip suffice for the noise.
                planes = source.load_rows((middle, middle + 2), source.n_loaded)
            else:
                planes = self.load_planes(index)
                downsample_rows(first, last, planes, top, blocks)
            self._steps[index] = sum_steps(planes, self._plan.n_sharp_channels)

        run_in_threads(downsample_strip, range(len(self.rows)))
        return blocks

    def measure_blocks(
        self, blocks: Planes, state: SegmentationState
    ) -> tuple[RegionAdjacencyGraph, LabelArray, PaddedLabels]:
        """Return the graph and regions of `_measure`, and the components of the blocks."""
        depth, height, _, pitch = blocks.shape
        out = np.empty((depth, height + 2, LANES + pitch), np.int32)
        out[:, 0] = out[:, -1] = -1

        def measure_strip(index: int) -> StripRegions:
            top, bottom = self._block_rows[index]
            strip = measure_blocks(slice_rows(blocks, top, bottom), top, state, self._plan)
            out[:, top + 1 : bottom + 1] = strip.components[:, 1:-1]
            return strip

        return *self._measure(measure_strip, self._block_rows), out

    def measure_pixels(
        self, blocks: Planes, state: SegmentationState, grid_side: int, out: LabelArray
    ) -> tuple[RegionAdjacencyGraph, LabelArray]:
        """Write the components of the pixels to `out`; return the result of `_measure`."""
        steps = self._steps.sum(axis=0)

        def measure_strip(index: int) -> StripRegions:
            (top, bottom), plan = self.rows[index], self._plan
            strip_blocks = slice_rows(blocks, *self._block_rows[index])
            planes = self.load_planes(index) if plan.grid.block_shape[1] > 1 else strip_blocks
            strip = measure_pixels(planes, strip_blocks, top, state, steps, grid_side, plan)
            out[:, top:bottom] = strip.components[:, 1:-1, LANES : LANES + out.shape[2]]
            return strip

        return self._measure(measure_strip, self.rows)

    def write_labels(self, regions: LabelArray, margin: int, out: LabelArray) -> None:
        """Replace the components in `out` with their `regions`; blocks have a `margin` of 1."""

        def relabel_strip(index: int) -> None:
            top, bottom = (self._block_rows if margin else self.rows)[index]
            label_mapping = regions[self._offsets[index] : self._offsets[index + 1] + 1].copy()
            label_mapping[0] = -1
            relabel_rows(top + margin, bottom + margin, out, (0, 0), label_mapping, out)

        run_in_threads(relabel_strip, range(len(self.rows)))

    def _measure(
        self, measure_strip: Callable[[int], StripRegions], rows: list[Rows]
    ) -> tuple[RegionAdjacencyGraph, LabelArray]:
        """Return the graph of the whole image, and -1 followed by the region of each component."""
        strips: dict[int, _Strip] = {}

        def summarize_strip(index: int) -> None:
            strip = measure_strip(index)
            geometry = strip.graph.sums[0]
            geometry[:, Y] += rows[index][0] * geometry[:, AREA]
            boundary = copy_boundary(
                strip.planes, strip.components, strip.padded_labels, strip.metric,
                self._plan.n_luminance_channels,
            )  # fmt: skip
            strips[index] = _Strip(strip.graph, boundary)

        run_in_threads(summarize_strip, range(len(rows)))
        counts = [strips[index].graph.sums.shape[1] - 1 for index in range(len(rows))]
        self._offsets = np.cumsum([0, *counts], dtype=np.int32)
        return self._join([strips.pop(index) for index in range(len(rows))], self._offsets)

    def _join(
        self, strips: list[_Strip], offsets: LabelArray
    ) -> tuple[RegionAdjacencyGraph, LabelArray]:
        n_faces = strips[0].boundary.labels[:, 0].size
        n_seam_chunks = 2 * n_faces // CHUNK + 1
        bounds = np.cumsum([0, *(len(s.graph.edges.counts) + n_seam_chunks for s in strips)])
        edges = allocate_edges(bounds[-1] - n_seam_chunks)
        sums = np.empty((len(strips[0].graph.sums), offsets[-1] + 1, 4), np.float32)
        links = [np.empty((2, 0), np.int32)] * len(strips)
        face_size = compute_face_sizes(self._source.spacing)[1]

        def copy_strip(i: int) -> None:
            graph, seam = strips[i].graph, slice(bounds[i + 1] - n_seam_chunks, bounds[i + 1])
            sums[:, offsets[i] : offsets[i + 1]] = graph.sums[:, :-1]
            pairs, borders, counts = (array[bounds[i] : seam.start] for array in edges)
            np.add(graph.edges.pairs, offsets[i], out=pairs)
            borders[:], counts[:] = graph.edges.borders, graph.edges.counts
            if i + 1 < len(strips):
                boundaries, buffer = (
                    (strips[i].boundary, strips[i + 1].boundary),
                    np.empty((2, n_faces), np.int32),
                )
                seam_edges = EdgeList(*(array[seam] for array in edges))
                seam_edges.counts[:] = 0
                n_links = measure_seam(
                    *boundaries,
                    (int(offsets[i]), int(offsets[i + 1])),
                    face_size,
                    seam_edges,
                    buffer,
                )
                links[i] = buffer[:, :n_links]

        run_in_threads(copy_strip, range(len(strips)))
        strips.clear()
        (earlier, later), regions = np.hstack(links).copy(), np.empty(offsets[-1] + 1, np.int32)
        regions[0], count = -1, join_nodes(earlier, later, len(earlier), regions[1:])
        with use_threads(1) if count < MIN_THREADED_REGIONS else nullcontext():
            return contract_regions(RegionAdjacencyGraph(sums, edges), regions[1:], count), regions
