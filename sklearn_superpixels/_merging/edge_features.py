"""The input features and the target of the regressor, for a pair of adjacent regions.

Every stored quantity is a mean over a region or a sum along a border, so a merge updates it
without reading pixels. Stored regressors depend on the order and meaning of the columns.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._core.regions import make_transition_matrix
from .._core.segmentation import Segmentation
from .._core.targets import count_overlaps
from .._engine import (
    N_FILTERS,
    MeanGraph,
    MergeContext,
    RegionGraph,
    add_rows,
    make_adjacency_matrix,
    make_pair_rows,
)
from .._utils.arrays import ClassArray, FloatArray, IndexArray
from . import object_features

N_SCALES = 3
GAPS = (0, 2)  # Contrast across a border is measured this many pixels beyond it.
WALK_STEPS = (0, 1, 3, 7)  # Diffusion steps after which adjacent regions are compared.
GUIDED_STEPS = (4, 12)  # Likewise, for diffusion that contrast impedes.
CONTRAST_DECAY = 2.5  # A border of mean contrast has the conductance exp(-CONTRAST_DECAY).
PALETTE_SIZE = 40
LEARNED_MERGE_FRACTION = 0.25
OBJECT_LATE_BIAS = 0.75  # From 0 to 1. The last merges, of large regions, decide the objects.
N_SHARED_COLUMNS, N_CHANNEL_COLUMNS = 85, 7  # Of a row: in all, and for each channel.
MIN_PREDICTION = 1e-5  # Added to predictions, so that area breaks ties.


class PairInputs(NamedTuple):
    """All that the features of the pairs of a graph are derived from."""

    n_channels: int
    areas: FloatArray
    centers: FloatArray
    means: FloatArray
    pairs: IndexArray
    border_sums: FloatArray
    initial_border_totals: FloatArray
    for_objects: bool  # Whether `means` and `border_sums` end in those of `object_features`.


class FeatureGraph(RegionGraph):
    """A region graph with the means and border sums from which pair features are derived."""

    border_sums: FloatArray

    def __init__(self, context: MergeContext, leaves: Segmentation, for_objects: bool) -> None:
        means, border_sums = _measure_leaves(context, leaves, for_objects)
        super().__init__(context, means, border_sums)
        self._totals, self._for_objects = np.einsum("ij->j", border_sums), for_objects

    @property
    def inputs(self) -> PairInputs:
        arrays = self.areas, self.centers, self.means, self.pairs, self.border_sums
        return PairInputs(len(self.context.names), *arrays, self._totals, self._for_objects)


def _sum_at_regions(pairs: IndexArray, values: FloatArray, n_regions: int) -> FloatArray:
    """Add the row of `values` of each edge to both of its regions."""
    first, second = pairs.T.astype(np.int32, order="C")
    return np.asarray(add_rows(values, first, n_regions) + add_rows(values, second, n_regions))


def _compute_color_cooccurrence(
    colors: FloatArray, pairs: IndexArray, sizes: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the frequency of each region's color, and the rarity of each edge's color pair.

    Colors that are often adjacent belong to one texture.
    """
    palette = colors[:: max(1, len(colors) // PALETTE_SIZE)][:PALETTE_SIZE]
    distances = (palette**2).sum(axis=1)[:, None] - 2 * np.einsum(
        "kc,cn->kn", palette, colors.T.copy()
    )
    nearest = distances.min(axis=0)
    width = 2 * max((nearest + (colors**2).sum(axis=1)).mean(), 0) + 1
    fractions = np.exp(np.maximum((nearest - distances) / width, -20))
    fractions = (fractions / fractions.sum(axis=0)).T.copy()
    borders = make_adjacency_matrix(pairs, sizes / (2 * sizes.sum()), len(colors)).astype(
        np.float32
    )
    cooccurrence = np.einsum("nk,nj->kj", fractions, borders @ fractions)
    frequency = np.einsum("nk,k->n", fractions, cooccurrence.sum(axis=1))
    a, b = pairs.T
    joint = np.einsum(
        "ek,ek->e", np.einsum("nk,kj->nj", fractions, cooccurrence).take(a, 0), fractions.take(b, 0)
    )
    ratios = np.array([joint / (frequency[a] * frequency[b] + 1e-12), joint * 1e3])
    return frequency, np.maximum(ratios, 1e-3) ** -0.5


def _compute_contrasts(context: MergeContext) -> list[FloatArray]:
    """Return the mean luminance and color difference across each border, at each of GAPS."""
    planes, n_luminance = context.planes.blur(1.0, context.spacing), context.n_luminance_channels
    return [
        row
        for gap in GAPS
        for row in context.regions.compute_border_contrast(planes, n_luminance, gap)
    ]


def _compute_diffused_differences(
    context: MergeContext, weights: FloatArray, others: FloatArray, steps: tuple[int, ...]
) -> list[FloatArray]:
    """Return the differences in luminance, color and `others` across each edge after diffusion."""
    pairs, n_luminance_channels, n = (
        context.regions.edges.pairs,
        context.n_luminance_channels,
        len(context.names),
    )
    walk = make_transition_matrix(
        make_adjacency_matrix(pairs, weights, context.regions.n_regions)
    ).astype(np.float32)
    values, edge_features = np.hstack([context.statistics.mean, others], dtype=np.float32), []
    first, second = pairs.T.astype(np.intp, order="C")
    for step in range(max(steps) + 1):
        if step in steps:
            difference = (values.take(first, 0) - values.take(second, 0)).T.copy()
            color = difference[n_luminance_channels if n_luminance_channels == 1 else 0 : n]
            edge_features += [np.abs(difference[:n_luminance_channels].mean(axis=0))]
            edge_features += [
                np.sqrt((part**2).sum(axis=0))
                for part in (color / n_luminance_channels**0.5, difference[n:])
            ]
        values = walk @ values if step else (walk @ values + values) / 2
    return edge_features


def _measure_leaves(
    context: MergeContext, leaves: Segmentation, for_objects: bool
) -> tuple[FloatArray, FloatArray]:
    """Return the leaves' means other than their channels, and the sums along their borders."""
    regions, n_luminance_channels, n = (
        context.regions,
        context.n_luminance_channels,
        len(context.names),
    )
    (pairs, sizes), (means, variances) = regions.edges, context.statistics[:2]
    responses = regions.compute_texture_responses(context.planes, n_luminance_channels, N_SCALES)
    horizontal, antidiagonal, vertical, diagonal, spot = responses.reshape(
        -1, N_SCALES, N_FILTERS
    ).T
    energy = (horizontal + antidiagonal + vertical + diagonal) / 4
    colors = means * np.where(np.arange(n) < n_luminance_channels, 1, 2) / np.sqrt(max(1, n / 3))
    frequency, rarity = _compute_color_cooccurrence(colors.astype(np.float32), pairs, sizes)

    edge_features = _compute_contrasts(context) + _compute_diffused_differences(
        context, sizes, 5 * np.log(energy.T + 0.5), WALK_STEPS
    )
    contrast = (
        edge_features[2] + 2 * edge_features[3] + np.hypot(edge_features[4], 2 * edge_features[5])
    )
    conductances = sizes * (np.exp(-CONTRAST_DECAY * contrast / (contrast.mean() + 1e-6)) + 1e-3)
    # Diffused positions diverge across a closed contour, even where its local contrast is low.
    positions = leaves.centers * context.spacing[-leaves.ndim :]
    positions *= 5 / (regions.areas.mean() * np.prod(context.spacing)) ** (1 / leaves.ndim)
    edge_features += [
        *_compute_diffused_differences(context, conductances, positions, GUIDED_STEPS),
        *rarity,
        *(object_features.measure_borders(context) if for_objects else ()),
    ]

    textures = np.vstack(
        [energy, spot, horizontal - vertical, antidiagonal - diagonal, np.log(frequency + 1e-4)]
    )
    borders = (np.array([np.ones(len(sizes)), *edge_features]) * sizes).T.astype(
        np.float32, order="C"
    )
    histograms = [object_features.compute_histograms(colors, energy.T)] if for_objects else []
    return np.hstack([variances + means**2, textures.T, *histograms]), borders


def has_object_columns(regressor: Any, context: MergeContext, default: bool) -> bool:
    """Return whether `regressor` was trained for objects, if its number of inputs shows that."""
    count = N_SHARED_COLUMNS + N_CHANNEL_COLUMNS * len(context.names)
    choices = {count: False, count + object_features.N_COLUMNS: True}
    return choices.get(getattr(regressor, "n_features_in_", 0), default)


def make_mean_graph(context: MergeContext, leaves: Segmentation, for_objects: bool) -> MeanGraph:
    """Return the values of a `FeatureGraph`; the first three means are the centers."""
    regions = context.regions
    extra_means, border_sums = _measure_leaves(context, leaves, for_objects)
    centers = np.pad(regions.centers, ((0, 0), (3 - leaves.ndim, 0)))
    means = np.hstack([centers, context.statistics.mean, extra_means], dtype=np.float32)
    return MeanGraph(np.array(regions.areas), means, regions.edges.pairs, border_sums)


def _describe_regions(graph: PairInputs, outlines: FloatArray) -> FloatArray:
    n, table = graph.n_channels, graph.means[:, : 2 * graph.n_channels + 4 * N_SCALES + 1].T.copy()
    means, squares, textures = table[:n], table[n : 2 * n], table[2 * n :]
    strengths, directions, frequency = np.split(textures, [2 * N_SCALES, 4 * N_SCALES])
    area, outline = graph.areas, outlines[:, 0] + 1e-3
    parts = [
        means,
        np.log(np.sqrt(np.maximum(squares - means**2, 0)) + 0.5),
        np.log(strengths + 0.3),
        directions / (np.tile(strengths[:N_SCALES], (2, 1)) + 0.5),
        frequency,
        np.log([area, outline / np.sqrt(area)]),
        np.log(outlines[:, 3:5].T / outline + 1),  # The mean contrast of the outline.
    ]
    return np.vstack(parts, dtype=np.float32).T.copy()


def describe_pairs(
    graph: PairInputs, edges: Any = slice(None)
) -> tuple[FloatArray, IndexArray, IndexArray]:
    """Return a feature row, the smaller region and the larger region for each of `edges`."""
    outlines = _sum_at_regions(graph.pairs, graph.border_sums, len(graph.means))
    first, second = graph.pairs[edges].T.astype(np.intp)
    areas, ys, xs = graph.areas, *graph.centers.T[1:].copy()
    swap = areas[first] > areas[second]
    small, large = np.where(swap, second, first), np.where(swap, first, second)
    borders, perimeters = graph.border_sums[edges], outlines[:, 0].copy()
    size, dy, dx = borders[:, 0].copy(), ys[small] - ys[large], xs[small] - xs[large]
    distance = np.sqrt(dy * dy + dx * dx) + 0.1
    regions, n_own = _describe_regions(graph, outlines), graph.n_channels
    means, deviations = regions[:, :n_own].T.copy(), np.exp(regions[:, n_own : 2 * n_own].T.copy())
    difference = np.abs(means.take(small, 1) - means.take(large, 1))
    whole_image = np.log(graph.initial_border_totals[1:5] / graph.initial_border_totals[0] + 1)
    extra_columns: list[Any] = [
        np.log([size, distance]),
        [size / perimeters[small], size / perimeters[large], np.abs(dy) / distance],
        np.log(difference / (deviations.take(small, 1) + deviations.take(large, 1)) + 0.1),
        np.log(np.sqrt((difference[1:] ** 2).sum(axis=0, keepdims=True)) + 0.5),
        np.broadcast_to(whole_image[:, None], (len(whole_image), len(size))),
    ]
    if graph.for_objects:
        histograms = graph.means[:, -object_features.N_WORDS :]
        extra_columns.append(object_features.compare_histograms(histograms, areas, small, large))
    return (
        make_pair_rows(regions, small, large, borders, np.vstack(extra_columns, dtype=np.float32)),
        small,
        large,
    )


def predict_differences(regressor: Any, graph: PairInputs, edges: Any = slice(None)) -> FloatArray:
    """Return how much the two regions of each of `edges` differ in their classes, above 0."""
    rows = describe_pairs(graph, edges)[0]
    fractions = np.asarray(regressor.predict(rows) if len(rows) else [], np.float32).reshape(
        len(rows)
    )
    if not np.isfinite(fractions).all():
        raise ValueError("The regressor predicted NaN or an infinite value.")
    return np.asarray(np.maximum(fractions, 0) + np.float32(MIN_PREDICTION))


def compute_learned_costs(regressor: Any, graph: FeatureGraph) -> FloatArray:
    """Return Ward's cost, with the predicted class difference as the squared distance."""
    a, b = graph.areas.take(graph.pairs.T)
    return np.asarray(predict_differences(regressor, graph.inputs) * (a * b / (a + b)))


def _compute_class_differences(
    memberships: list[sparse.csr_array],
    leaves: Segmentation,
    ground_truths: list[ClassArray],
    ignore_label: Any,
) -> FloatArray:
    """Return half the squared distance between two regions' class fractions; NaN if unlabeled.

    `memberships` give the leaves of the smaller and of the larger region of each pair.
    """
    sums, counts = np.zeros((2, memberships[0].shape[0]))
    for ground_truth in ground_truths:
        overlaps, _ = count_overlaps(leaves.labels, ground_truth, ignore_label, leaves.n_segments)
        tables = [membership @ overlaps for membership in memberships]
        labeled = [table.sum(axis=1) for table in tables]
        a, b = (
            sparse.diags_array(1 / np.maximum(s, 1)) @ t
            for t, s in zip(tables, labeled, strict=True)
        )
        is_labeled = np.minimum(*labeled) > 0
        sums += is_labeled * (a - b).power(2).sum(axis=1) / 2
        counts += is_labeled
    return np.where(counts > 0, np.minimum(sums / np.maximum(counts, 1), 1), np.nan)


def collect_examples(
    context: MergeContext,
    leaves: Segmentation,
    ground_truths: list[ClassArray],
    ignore_label: Any,
    n_values: float,
    for_objects: bool,
) -> tuple[FloatArray, FloatArray]:
    """Sample rows, about `n_values` values in all, from the pairs that Ward merging visits.

    For objects, later iterations supply more of their few pairs.
    """
    graph, rng = FeatureGraph(context, leaves, for_objects), np.random.default_rng(0)
    n_regions, late_bias = leaves.n_segments, OBJECT_LATE_BIAS * for_objects
    # All iterations together visit about six times the first iteration's edges.
    rate = n_values / (6 * len(graph.pairs) * describe_pairs(graph.inputs, slice(0))[0].shape[1])
    rows, memberships = [], []

    def sample_pairs(graph: FeatureGraph) -> FloatArray:
        weights = graph.areas[graph.pairs].min(axis=1) ** 0.75
        unit = weights.mean() ** (1 - late_bias) * (0.6 * context.regions.areas.mean()) ** (
            0.75 * late_bias
        )
        chosen = np.flatnonzero(rng.random(len(weights)) * unit < rate * weights)
        described, small, large = describe_pairs(graph.inputs, chosen)
        members = sparse.csr_array(
            (np.ones(n_regions), (graph.leaf_regions, np.arange(n_regions))), (n_regions, n_regions)
        )
        rows.append(described)
        memberships.append((members[small], members[large]))
        return graph.compute_ward_costs()

    graph.merge(
        max(1, min(context.n_segments, n_regions) // 2), sample_pairs, LEARNED_MERGE_FRACTION
    )
    stacked = [sparse.vstack(membership, "csr") for membership in zip(*memberships, strict=True)]
    targets = _compute_class_differences(stacked, leaves, ground_truths, ignore_label)
    is_labeled = ~np.isnan(targets)
    return np.vstack(rows)[is_labeled], targets[is_labeled]
