"""Merging and boundary refinement of an existing label map."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from ..._utils.arrays import FloatArray, IndexArray, LabelArray, MaskArray
from ..filters.planes import FeaturePlanes
from ..jit import driver
from ..layout import FIRST_CHANNEL, Metric, compute_centers, pad_labels, unpad_labels
from ..regions.adjacency import (
    MERGE_FRACTION,
    MergeTarget,
    RegionAdjacencyGraph,
    measure_edges,
    merge_regions,
    sum_regions,
)
from ..regions.edges import CHUNK
from ..regions.graphs import add_rows
from ..regions.merge import compute_merge_costs
from ..regions.run_length import RunLengthLabels
from ..regions.sweep import sweep_borders
from ..regions.tables import update_means
from ..regions.tracking import Hysteresis
from .clustering import measure_ranges
from .plan import make_plan
from .settings import SegmentationSettings, count_sharp_channels
from .source import EngineInput, FeatureSource
from .stages import compute_penalties, make_merge_target, make_sharp_metric
from .weights import update_metric

GREEDY_LOOKAHEAD = 0.7  # Candidates per remaining merge: below 1, merges nearly follow their cost.


@driver
def _merge_with_hysteresis(
    graph: RegionAdjacencyGraph,
    metric: Metric,
    target: MergeTarget,
    label_mapping: LabelArray,
    hysteresis: Hysteresis,
) -> None:
    merge_regions(graph, metric, target, label_mapping, None, hysteresis)


class MergeContext:
    """The features of a segmented image, and the metric for ``settings.n_segments`` segments.

    `regions` are the leaves from which merging starts. `sharp_only` omits contour and texture.
    The unit of distances is the mean distance of a pixel to its leaf.
    """

    def __init__(
        self,
        settings: SegmentationSettings,
        image: EngineInput,
        regions: RunLengthLabels,
        sharp_only: bool = False,
    ) -> None:
        source = FeatureSource(settings, image)
        features = source.features
        features = (
            features.take_first(count_sharp_channels(features.roles)) if sharp_only else features
        )
        names = features.names
        n_valid = int(regions.areas.sum())
        self._plan = plan = make_plan(settings, features, regions.shape, n_valid)
        self.roles = features.roles
        self.names, self.regions, self.spacing = names, regions, source.spacing
        self.n_segments, self.n_luminance_channels = plan.grid.n_segments, plan.n_luminance_channels
        self.planes = FeaturePlanes(source.load_planes(len(names)), regions.shape)
        self.statistics = regions.compute_statistics(self.planes)

        metric = np.empty(len(names) + 7 & -4, np.float32)
        variances = np.zeros((2, len(metric)))
        variances[0, 0] = len(regions.shape) * (plan.grid.step / self.spacing[0]) ** 2 / 8
        variances[0, FIRST_CHANNEL:][: len(names)] = (
            np.einsum("k,kc", regions.areas, self.statistics.variance) / n_valid
        )
        ranges, weights = measure_ranges(self.planes.data, plan), plan.weights.copy()
        options, is_adaptive = plan.metric_options, plan.adapt_weights
        update_metric(options, self.spacing, ranges, variances, is_adaptive, weights, metric)
        self._metric = make_sharp_metric(metric, plan.n_sharp_channels, (1, 1))

    def compute_distances(
        self, merged: RunLengthLabels, leaves: IndexArray, targets: IndexArray
    ) -> FloatArray:
        """Return the squared distance between the means of `leaves` and of `targets` in `merged`.

        The two index arrays are broadcast against each other.
        """
        n = self._plan.n_sharp_channels
        means = merged.compute_statistics(self.planes).mean[:, :n]
        differences = self.statistics.mean[leaves, :n] - means[targets]
        return np.asarray(np.einsum("...c,c", differences**2, self._metric[FIRST_CHANNEL:][:n]))

    def measure_leaves(self) -> RegionAdjacencyGraph:
        """Return the engine's graph of the leaves."""
        plan, planes, count = self._plan, self.planes.data, self.regions.n_regions
        padded_labels = self.regions.decode_padded()
        edges = measure_edges(
            planes, padded_labels, count, self._metric, plan.n_luminance_channels, self.spacing
        )
        sums = sum_regions(planes, padded_labels, count, plan.n_sharp_channels)
        return RegionAdjacencyGraph(sums, edges)

    def merge_with_hysteresis(self, groups: LabelArray, factor: float) -> LabelArray:
        """Merge the leaves to `n_segments`, and return the region of each.

        A merge of different `groups` costs `factor` times as much, and one with the group -1 the
        square root of that. A merged region has the group of its larger part.
        """
        graph, regions = self.measure_leaves(), np.arange(len(groups), dtype=np.int32)
        target = make_merge_target(self._plan, True)._replace(
            cost=self._plan.cost._replace(excess_power=0.0),  # It would split a stable segment.
            lookahead=GREEDY_LOOKAHEAD,
            min_area=0.0,
            reserved_area=0.0,
        )
        hysteresis = Hysteresis(groups.astype(np.int32), factor)
        _merge_with_hysteresis(graph, self._metric, target, regions, hysteresis)
        return regions

    def refine_boundaries(
        self,
        labels: LabelArray,
        count: int,
        frozen: MaskArray,
        n_sweeps: int,
        smoothness: float,
    ) -> tuple[LabelArray, FloatArray]:
        """Return `labels` after sweeps that keep `count` regions connected, and the new centers.

        The `frozen` pixels keep their label.
        """
        padded_labels = pad_labels(labels)
        planes, residuals = self.planes.data.copy(), np.empty(padded_labels.shape, np.float32)
        sums = sum_regions(planes, padded_labels, count, self._plan.n_sharp_channels)
        update_means(0, count, sums, means := np.zeros_like(sums))
        np.copyto(planes[:, :, 0, : labels.shape[-1]], np.nan, where=frozen)
        penalties = compute_penalties(smoothness, self.spacing)
        for _ in range(n_sweeps):
            sweep_borders(
                planes, means, self._metric, penalties, True, False, padded_labels, residuals
            )
        geometry = sum_regions(planes, padded_labels, count, 0)[0, :-1]
        return unpad_labels(padded_labels, labels.shape), compute_centers(geometry, labels.ndim)


class _Borders(NamedTuple):
    pairs: IndexArray
    sizes: FloatArray
    sums: FloatArray | None


class RegionGraph:
    """The region adjacency graph of a `MergeContext` while its regions merge.

    Regions keep their leaf's index; `leaf_regions` gives each leaf's current region. Each region
    has `areas`, `centers` (z, y, x), and the `means` of the context's channels and of
    `extra_means` (count, n_extra). Each edge has `pairs`, `sizes` and `border_sums`
    (n_edges, n_sums), which add up when edges are joined. `border_sums` is given in the order of
    the leaves' edges.
    """

    def __init__(
        self,
        context: MergeContext,
        extra_means: FloatArray | None = None,
        border_sums: FloatArray | None = None,
    ) -> None:
        leaves, plan = context.regions, context._plan
        self.context, count = context, leaves.n_regions
        self._borders = _Borders(*leaves.edges, border_sums)
        self._graph = context.measure_leaves()
        self._target = make_merge_target(plan, True)._replace(
            min_area=0.0, reserved_area=0.0, lookahead=np.inf
        )
        self._compute_costs: Callable[[Any], FloatArray] | None = None
        self._merges: list[tuple[LabelArray, FloatArray]] = []
        # The engine renumbers its regions in each iteration: these map leaves to those and back.
        self._indices, self._survivors = np.tile(np.arange(count, dtype=np.int32), (2, 1))

        self.areas = leaves.areas.astype(np.float32)
        centers = compute_centers(self._graph.sums[0, :-1], 3)
        columns = [
            centers,
            context.statistics.mean,
            *([] if extra_means is None else [extra_means]),
        ]
        self._table = np.hstack(columns, dtype=np.float32)
        self._leaf_sums = np.column_stack([self._table * self.areas[:, None], self.areas])
        self._update_attributes()

    @property
    def n_regions(self) -> int:
        return len(self._survivors)

    @property
    def centers(self) -> FloatArray:
        return self._current_table[:, :3]

    @property
    def means(self) -> FloatArray:
        return self._current_table[:, 3:]

    @property
    def sizes(self) -> FloatArray:
        return self._current_borders.sizes

    @property
    def border_sums(self) -> FloatArray | None:
        return self._current_borders.sums

    def _update_attributes(self) -> None:
        """Derive the public arrays from the engine's graph; those that few costs need, on use."""
        self.leaf_regions = self._survivors.take(self._indices)
        self.areas = self.areas.copy()
        self.areas[self._survivors] = np.bincount(self._indices, self.context.regions.areas)
        pairs, _, counts = self._graph.edges
        self._is_used = np.arange(CHUNK) < counts[:, None]
        ends = [self._survivors.take(pairs[:, side][self._is_used]) for side in (0, 1)]
        self.pairs = np.column_stack(ends).view(np.uint32)
        for name in ("_current_table", "_current_borders"):
            vars(self).pop(name, None)

    @cached_property
    def _current_table(self) -> FloatArray:
        sums = add_rows(self._leaf_sums, self._indices, self.n_regions)
        self._table[self._survivors] = sums[:, :-1] / sums[:, -1:]
        return self._table

    @cached_property
    def _current_borders(self) -> _Borders:
        """Add up the borders, as of their last use, into the current edges."""
        pairs, sizes, sums = self._borders
        keys, previous = _encode_pairs(*self.pairs.T), self.leaf_regions[pairs.T]
        order, is_kept = np.argsort(keys), previous[0] != previous[1]
        edge_indices = np.full(len(pairs), -1, np.int32)
        edge_indices[is_kept] = order[keys[order].searchsorted(_encode_pairs(*previous)[is_kept])]
        self._borders = _Borders(
            self.pairs,
            np.bincount(edge_indices + 1, sizes, len(keys) + 1)[1:],
            None if sums is None else add_rows(sums, edge_indices, len(keys)),
        )
        return self._borders

    def compute_ward_costs(self) -> FloatArray:
        """Return the engine's own cost of each edge."""
        (sums, edges), target = self._graph, self._target
        costs = np.empty((len(edges.counts), 1, CHUNK), np.float32)
        compute_merge_costs(
            0, len(costs), sums, self.context._metric, target.cost, target.mean_area, edges, costs
        )
        return costs[:, 0][self._is_used]

    def replace_costs(self, costs: FloatArray) -> None:
        if self._compute_costs and len(self.pairs):
            costs[:, 0][self._is_used] = self._compute_costs(self)

    def record_iteration(
        self, graph: RegionAdjacencyGraph, merges: LabelArray, costs: FloatArray
    ) -> None:
        self._graph = graph
        self._merges.append((self._survivors[merges].reshape(-1, 2), costs))
        self._survivors = np.delete(self._survivors, merges[::2])
        if self._compute_costs:
            self._update_attributes()

    def merge(
        self,
        n_segments: int,
        compute_costs: Callable[[Self], FloatArray] | None = None,
        fraction: float = MERGE_FRACTION,
    ) -> tuple[LabelArray, FloatArray]:
        """Merge to `n_segments`; return the pairs (absorbed, survivor) and their costs.

        `compute_costs` gives a cost for each edge, in place of the engine's own. Each iteration
        considers `fraction` of the regions. A later call continues the merging.
        """
        self._compute_costs = compute_costs
        self._merges = [(np.empty((0, 2), np.int32), np.empty(0, np.float32))]
        target = self._target._replace(n_regions=n_segments, fraction=fraction)
        merge_regions(self._graph, self.context._metric, target, self._indices, self, None)
        if not compute_costs:
            self._update_attributes()
        merges, costs = map(np.concatenate, zip(*self._merges, strict=True))
        return merges, costs


def _encode_pairs(first: IndexArray, second: IndexArray) -> IndexArray:
    return np.minimum(first, second).astype(np.int64) << 32 | np.maximum(first, second)
