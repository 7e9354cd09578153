"""The cost that merges segments into objects, from colors, a regressor and a feature table.

It is a difference between two regions, times a power of ``a·b / (a + b)`` for areas a and b. That
power is low, so a sky stays whole before two small objects join. The constants were chosen on
BSDS500's training images.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from .._core.segmentation import Segmentation
from .._engine import (
    FULL_SCALE,
    MeanGraph,
    MergeContext,
    agglomerate,
    count_luminance_channels,
)
from .._utils.arrays import FloatArray, IndexArray, LabelArray
from .edge_features import PairInputs, has_object_columns, make_mean_graph, predict_differences
from .tables import compute_feature_factors

type EdgeCosts = Callable[[MeanGraph, IndexArray], FloatArray]

REFERENCE_AREA = 1000.0  # In pixels.
COLOR_AREA_POWER, LEARNED_AREA_POWER = 0.34, 0.05
MERGE_FRACTION = 0.25  # Of the regions that an iteration considers.
CONTRAST_SIGMA, CONTRAST_GAP = 1.0, 2
MARGIN = 6  # The pixels beyond a border that its contrast depends on.
CHROMA_WEIGHT, CHROMA_CONTRAST_WEIGHT = 5.0, 0.5  # Shading changes chroma less than lightness.
# Texture is the standard deviation of luminance within the segments.
TEXTURE_WEIGHT, TEXTURE_FLOOR = 3000.0, 2.0  # On the squared log ratio of textures; added to them.
TEXTURE_AREA = 600.0  # In pixels.
# Of the value range. A higher floor on the distance would split large uniform objects.
DISTANCE_FLOOR, CONTRAST_FLOOR = 1e-3, 0.006
ENCLOSURE_POWER, AREA_RATIO_POWER = -0.29, 0.1
# A segment is a transition fully up to the first value, and not at all from the second.
TRANSITION_WIDTHS, TRANSITION_OFFSETS = (2.5, 4.0), (0.5, 1.0)
TRANSITION_DISCOUNT = 0.9


def measure_colors(context: MergeContext) -> MeanGraph:
    """Return the graph of mean channels and texture, and of border size and contrast."""
    regions, count = context.regions, context.n_luminance_channels
    blurred, (pairs, sizes) = context.planes.blur(CONTRAST_SIGMA, context.spacing), regions.edges
    luminance, color = regions.compute_border_contrast(blurred, count, CONTRAST_GAP)
    color_weight = CHROMA_CONTRAST_WEIGHT if "chroma" in context.roles else 1.0
    contrasts = color if count > 1 else luminance + color_weight * color
    sizes = sizes / np.prod(regions.spacing) ** (1 - 1 / len(regions.shape))  # In pixels.
    border_sums = np.column_stack([sizes, contrasts * sizes]).astype(np.float32)
    textures = np.sqrt(context.statistics.variance[:, :count].mean(axis=1)) + TEXTURE_FLOOR
    means = np.column_stack([context.statistics.mean, textures]).astype(np.float32)
    return MeanGraph(np.array(regions.areas), means, pairs, border_sums)


def measure_transitions(graph: MeanGraph, channels: FloatArray) -> FloatArray:
    """Return how far each region, from 0 to 1, is only the mixed pixels along a blurred edge.

    Such a region is thin, and its `channels` lie between those of its neighbors, unlike a road's.
    """
    count, squares = len(channels), np.einsum("ij,ij->i", channels, channels, dtype=float)
    borders = sparse.coo_array((graph.border_sums[:, 0], graph.pairs.T), (count, count))
    columns = np.column_stack([np.ones(count), squares, channels])
    sums = borders @ columns + borders.T @ columns
    perimeters = np.maximum(sums[:, 0], 1e-9)
    means = sums[:, 2:] / perimeters[:, None]
    variances = sums[:, 1] / perimeters - np.einsum("ij,ij->i", means, means)
    offsets = np.square(channels - means).sum(axis=1) / (variances + 1e-3)
    is_thin = np.interp(2 * graph.areas / perimeters, TRANSITION_WIDTHS, (1, 0))
    return np.asarray(is_thin * np.interp(offsets, TRANSITION_OFFSETS, (1, 0)), np.float32)


def _compute_area_factors(graph: MeanGraph, edges: IndexArray, power: float) -> FloatArray:
    a, b = graph.areas.take(graph.pairs.take(edges, axis=0).T)
    return np.asarray((a * b / ((a + b) * REFERENCE_AREA)) ** power)


def _compute_color_costs(
    weights: FloatArray, ndim: int, graph: MeanGraph, edges: IndexArray
) -> FloatArray:
    """Take the geometric mean of the distance between the means and of the border's contrast."""
    ends, (sizes, contrasts) = graph.pairs.take(edges, axis=0).T, graph.border_sums[edges].T
    (first, second), (a, b) = graph.means.take(ends, axis=0), graph.areas.take(ends)
    small = np.minimum(a, b)
    differences, ratios = first - second, first[:, -2] / second[:, -2]
    # The texture of a small region is mostly that of the edges around it.
    differences[:, -2] = np.log(ratios) * small / (small + TEXTURE_AREA)
    distances = np.sqrt(np.einsum("ij,j->i", np.square(differences), weights))
    squares = distances / FULL_SCALE + DISTANCE_FLOOR
    squares *= contrasts / (sizes * FULL_SCALE) + CONTRAST_FLOOR
    shapes = (sizes / small ** (1 - 1 / ndim)) ** ENCLOSURE_POWER
    shapes *= (np.maximum(a, b) / small) ** AREA_RATIO_POWER
    shapes *= 1 - TRANSITION_DISCOUNT * np.abs(differences[:, -1]) ** 3
    return np.sqrt(squares) * shapes * _compute_area_factors(graph, edges, COLOR_AREA_POWER)


def _compute_learned_costs(
    regressor: Any,
    n_channels: int,
    totals: FloatArray,
    for_objects: bool,
    graph: MeanGraph,
    edges: IndexArray,
) -> FloatArray:
    areas, table, pairs, border_sums = graph
    inputs = PairInputs(
        n_channels, areas, table[:, :3], table[:, 3:], pairs, border_sums, totals, for_objects
    )
    differences = predict_differences(regressor, inputs, edges)
    return differences * _compute_area_factors(graph, edges, LEARNED_AREA_POWER)


def _apply_features(
    compute_costs: EdgeCosts, n_own: int, graph: MeanGraph, edges: IndexArray
) -> FloatArray:
    rows = graph.means.take(graph.pairs.take(edges, axis=0).T, axis=0)[..., n_own:]
    own_costs = compute_costs(graph._replace(means=graph.means[:, :n_own].copy()), edges)
    return own_costs * compute_feature_factors(*rows)


class ObjectGraph(NamedTuple):
    """The segments of one image, and how they merge into objects."""

    graph: MeanGraph
    compute_costs: EdgeCosts
    colors: slice  # The columns of the graph's means that hold the channels.
    min_area: int

    @classmethod
    def from_colors(cls, graph: MeanGraph, roles: Sequence[Any], ndim: int, min_area: int) -> Self:
        """Take the graph of `measure_colors`, whose channels have `roles`."""
        channel_weights = (CHROMA_WEIGHT if role == "chroma" else 1 for role in roles)
        weights = np.array([*channel_weights, TEXTURE_WEIGHT, 0], np.float32)
        count = count_luminance_channels(roles)
        weights[:count] /= count
        compute_costs = partial(_compute_color_costs, weights, ndim)
        transitions = measure_transitions(graph, graph.means[:, :-1])
        graph = graph._replace(means=np.column_stack([graph.means, transitions]))
        return cls(graph, compute_costs, slice(len(roles)), min_area)

    @classmethod
    def from_regressor(
        cls, context: MergeContext, leaves: Segmentation, regressor: Any, min_area: int
    ) -> Self:
        for_objects, n_channels = has_object_columns(regressor, context, True), len(context.names)
        graph = make_mean_graph(context, leaves, for_objects)
        totals = np.einsum("ij->j", graph.border_sums)
        compute_costs = partial(_compute_learned_costs, regressor, n_channels, totals, for_objects)
        return cls(graph, compute_costs, slice(3, 3 + n_channels), min_area)

    def add_features(self, table: FloatArray) -> Self:
        """Return a graph whose costs include the distance of the standardized `table`."""
        means = self.graph.means
        return self._replace(
            graph=self.graph._replace(means=np.hstack([means, table])),
            compute_costs=partial(_apply_features, self.compute_costs, means.shape[1]),
        )

    def merge(self, max_height: float = np.inf) -> tuple[LabelArray, FloatArray]:
        """Return the merges and heights of `agglomerate`."""
        return agglomerate(
            self.graph, self.compute_costs, MERGE_FRACTION, max_height, self.min_area
        )
