"""Measuring, contracting and merging a region adjacency graph, against their oracles."""

from unittest.mock import Mock

import naive
import numpy as np
import pytest
from engine_arrays import (
    assert_edges_equal,
    from_table,
    get_used_entries,
    make_metric,
    make_noise,
    make_regions,
    to_edge_list,
    to_table,
)
from helpers import assert_valid_labels, to_planes
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_superpixels._engine.layout import pad_labels
from sklearn_superpixels._engine.regions import adjacency, merge
from sklearn_superpixels._engine.regions.edges import CHUNK, MAX_STEP_RATIO, OUTER_WEIGHT
from sklearn_superpixels._engine.regions.merge import DISTANCE_COST, WARD_COST
from sklearn_superpixels._utils.threads import use_threads

MEAN_AREA = 40.0


def measure_edges(luminance, labels, faces=(1, 1, 1)):
    return naive.measure_edges(luminance, labels, faces, OUTER_WEIGHT, MAX_STEP_RATIO)


def make_graph(values, labels, chunk_size=CHUNK):
    """Return the engine's graph, with the oracle's sums and borders that it holds."""
    sums = naive.sum_regions(values, labels, labels.max() + 1)
    borders = measure_edges(values[..., 0], labels)
    graph = adjacency.RegionAdjacencyGraph(to_table(sums), to_edge_list(borders, chunk_size))
    return graph, sums, borders


def merge_labels(values, labels, metric, count, **options):
    """Return the merged labels and their sums."""
    defaults = {"min_area": 0.0, "reserved_area": 0.0, "fraction": 0.4, "lookahead": 1.5}
    target = adjacency.MergeTarget(count, WARD_COST, MEAN_AREA, **defaults | options)
    label_mapping = np.arange(-1, labels.max() + 1, dtype=np.int32)
    graph, _, _ = make_graph(values, labels)
    sums = adjacency.merge_regions(graph, metric, target, label_mapping[1:], None, None)
    return label_mapping[labels + 1], from_table(sums, values.shape[3])


def assert_edges_equal_oracle(rng, values, labels):
    n, spacing = values.shape[3], (2.0, 0.5, 4.0)
    factors, metric = make_metric(rng, n)
    planes, count = to_planes(values), int(labels.max()) + 1
    edges = adjacency.measure_edges(planes, pad_labels(labels), count, metric, n, spacing)
    faces = np.array(adjacency.compute_face_sizes(spacing))
    assert_allclose(faces / faces[2], (2, 8, 1))
    assert_edges_equal(edges, measure_edges(values @ np.sqrt(factors[4:] / n), labels, faces))


@pytest.mark.parametrize("n_channels", [1, 5])
def test_edges(rng, shape, n_channels):
    assert_edges_equal_oracle(rng, *make_regions(rng, shape, n_channels)[:2])


def test_dense_edges_overflow_the_hash_table_and_are_measured_again(rng, monkeypatch):
    # Bars along x in one slice cross those along y in the next: a complete bipartite graph.
    z, y, x = np.indices((2, 90, 90))
    monkeypatch.setattr(adjacency, "measure_borders", spy := Mock(wraps=adjacency.measure_borders))
    assert_edges_equal_oracle(rng, make_noise(rng, z.shape, 1, 0), np.where(z, 90 + x, y))
    assert spy.call_count > 1


def test_face_sizes_do_not_depend_on_the_order_of_axes():
    z, y, x = adjacency.compute_face_sizes((5.0, 4.0, 1.0))
    assert adjacency.compute_face_sizes((5.0, 1.0, 4.0)) == pytest.approx((z, x, y))


@pytest.mark.parametrize("max_block_regions", [1, 37, adjacency.MAX_BLOCK_REGIONS])
@pytest.mark.parametrize("group_size", [1, 3, 10**6])
@pytest.mark.parametrize("is_local", [False, True])
def test_contraction(rng, monkeypatch, max_block_regions, group_size, is_local):
    monkeypatch.setattr(adjacency, "MAX_BLOCK_REGIONS", max_block_regions)
    values, labels, count = make_regions(rng, (3, 24, 30), 5)
    graph, _, borders = make_graph(values, labels, CHUNK if is_local else 99)
    order = np.arange(count) if is_local else rng.permutation(count)
    label_mapping = (order // group_size).astype(np.int32)
    n_groups = int(label_mapping.max()) + 1
    with use_threads(2):
        sums, edges = adjacency.contract_regions(graph, label_mapping, n_groups)
    expected = naive.sum_regions(values, np.r_[label_mapping, -1][labels], n_groups)
    assert_allclose(from_table(sums, 5), expected, 1e-5)
    assert_edges_equal(edges, naive.contract_edges(borders, label_mapping))


@pytest.mark.parametrize("cost", [WARD_COST, DISTANCE_COST], ids=["ward", "distance"])
@pytest.mark.parametrize(("n_channels", "mean_area"), [(1, 40.0), (9, 4000.0)])
def test_merge_costs(rng, shape, cost, n_channels, mean_area):
    values, labels, _ = make_regions(rng, shape, n_channels)
    values = values - 9
    values[..., 3:4] = (
        values[..., :1] - 50
    ) ** 2 + 9  # As `sum_regions` adds it to fewer channels.
    (table, edges), sums, borders = make_graph(values, labels, 13)
    factors, metric = make_metric(rng, n_channels)
    costs = np.empty((len(edges.counts), 1, CHUNK), np.float32)
    merge.compute_merge_costs(0, len(costs), table, metric, cost, mean_area, edges, costs)
    expected = [
        naive.compute_merge_cost(sums[list(pair)], border, factors, cost, mean_area)
        for pair, border in borders.items()
    ]
    assert_allclose(get_used_entries(edges, costs)[:, 0], expected, 1e-3)
    pairs = get_used_entries(edges, edges.pairs)
    assert_array_equal(np.sort(pairs), np.reshape(list(borders), (-1, 2)))
    assert (np.diff(sums[pairs, 3]) >= 0).all()


@pytest.mark.parametrize(("quota", "limit"), [(1, 1), (30, 30), (99, 25), (99, 99)])
@pytest.mark.parametrize(("min_area", "reserved_area"), [(0, 0), (9, 0), (9, 30), (np.inf, 0)])
@pytest.mark.parametrize("allows_chains", [False, True])
def test_merge_selection(rng, quota, limit, min_area, reserved_area, allows_chains):
    # Areas and costs lie so far apart that the kernel's counting sort is exact.
    count = 100
    sums = np.zeros((count, 5))
    sums[:, 3] = areas = 1.15 ** rng.permutation(count)
    pairs = {tuple(sorted(rng.choice(count, 2, False), key=areas.item)) for _ in range(140)}
    costs = dict(zip(pairs, np.float32(1.1 ** rng.permutation(len(pairs))), strict=True))
    edges = to_edge_list({pair: (cost, cost) for pair, cost in costs.items()}, 33)
    merges, merge_costs = np.empty(2 * limit, np.int32), np.empty(limit, np.float32)
    label_mapping = np.empty(count, np.int32)
    scratch = np.full(count, -1, np.int64), np.full((3, count), -1, np.int32)
    n_merges = merge.select_merges(
        to_table(sums), edges, edges.borders[:, :1].copy(), quota, float(min_area),
        float(reserved_area), allows_chains, scratch, merges, merge_costs, label_mapping,
    )  # fmt: skip

    expected = naive.select_merges(
        areas, costs, quota, limit, min_area, reserved_area, allows_chains
    )
    merges = merges.reshape(-1, 2)[:n_merges]
    assert_array_equal(merges, expected)
    assert_array_equal(merge_costs[:n_merges], [costs[pair] for pair in expected])
    survivors = np.arange(count)
    survivors[merges[:, 0]] = merges[:, 1]
    while (survivors != survivors[survivors]).any():
        survivors = survivors[survivors]
    assert_array_equal(label_mapping, np.unique(survivors, return_inverse=True)[1])


def test_label_mapping_follows_chains_of_merges():
    label_mapping, survivors = merge.compute_label_mapping(np.int32([[0, 3], [4, 1], [3, 5]]), 6)
    assert_array_equal(survivors, [1, 2, 5])
    assert_array_equal(label_mapping, [2, 0, 1, 2, 0, 2])


def test_merging_one_pair_per_iteration_is_greedy(rng):
    values, labels, _ = make_regions(rng, (1, 9, 10), no_data_fraction=0)
    factors, metric = make_metric(rng, 2)
    actual, _ = merge_labels(values, labels, metric, 5, fraction=0.0)
    while labels.max() >= 5:
        _, sums, borders = make_graph(values, labels)
        costs = {
            pair: naive.compute_merge_cost(sums[list(pair)], border, factors, WARD_COST, MEAN_AREA)
            for pair, border in borders.items()
        }
        a, b = min(costs, key=costs.get)
        labels = naive.label_components(np.where(labels == b, a, labels))
    assert naive.compare_partitions(actual, labels) == 1


@pytest.mark.parametrize("count", [1, 7])
@pytest.mark.parametrize("min_area", [0.0, 4.0, np.inf])
def test_merging_reaches_the_count_or_the_islands(rng, shape, count, min_area):
    values, labels, n_regions = make_regions(rng, shape)
    metric, n_islands = make_metric(rng, 2)[1], naive.label_components(labels.clip(max=0)).max() + 1
    actual, sums = merge_labels(values, labels, metric, count, min_area=min_area, reserved_area=4.0)
    expected_count = min(max(count, n_islands), n_regions)
    assert_valid_labels(actual, expected_count, labels >= 0)
    assert_allclose(sums, naive.sum_regions(values, actual, expected_count), 1e-5)
