"""Connected components, relabeling and run-length encoding, against their oracles."""

import naive
import numpy as np
import pytest
from engine_arrays import from_padded, make_regions
from helpers import make_random_labels
from numpy.testing import assert_array_equal
from scipy import ndimage, sparse

from sklearn_superpixels._core.regions import find_components
from sklearn_superpixels._engine import RunLengthLabels, label_mask
from sklearn_superpixels._engine.jit.vector import LANES
from sklearn_superpixels._engine.layout import get_interior, pad_labels
from sklearn_superpixels._engine.regions import adjacency, components
from sklearn_superpixels._engine.regions.sweep import OUTLIER_FLAG


def assert_components_equal_oracle(labels):
    actual, count = adjacency.label_components(pad_labels(labels))
    expected = naive.label_components(labels)
    assert count == expected.max() + 1
    assert_array_equal(get_interior(actual), get_interior(pad_labels(expected)))


@pytest.mark.parametrize("no_data_fraction", [0, 0.3, 1])
@pytest.mark.parametrize("n_labels", [1, 3, 1000])
def test_components(rng, shape, n_labels, no_data_fraction):
    assert_components_equal_oracle(make_random_labels(rng, shape, n_labels, no_data_fraction))


@pytest.mark.parametrize("shape", [(1, 200, 203), (30, 31, 48)], ids=str)
def test_branching_components_and_the_most_links(rng, shape):
    assert_components_equal_oracle((rng.random(shape) < 0.6).astype(int))
    assert_components_equal_oracle(np.indices(shape)[2])


@pytest.mark.parametrize("n_links", [0, 100, 400])
def test_join_nodes(rng, n_links):
    later = rng.integers(1, 300, n_links, np.int32)
    earlier, groups = rng.integers(0, later, n_links, np.int32), np.empty(300, np.int32)
    graph = sparse.coo_array((np.ones(n_links), (earlier, later)), (300, 300))
    count, expected = sparse.csgraph.connected_components(graph, directed=False)
    assert components.join_nodes(earlier, later, n_links, groups) == count
    assert_array_equal(groups, expected)


@pytest.mark.parametrize("n_edges", [0, 100, 400])
def test_find_components_accepts_loops_and_either_order(rng, n_edges):
    pairs = rng.integers(300, size=(n_edges, 2))
    pairs[::7, 0] = pairs[::7, 1]
    graph = sparse.coo_array((np.ones(n_edges), pairs.T), (300, 300))
    expected = sparse.csgraph.connected_components(graph, directed=False)[1]
    assert_array_equal(find_components(pairs, 300), expected)


@pytest.mark.parametrize("size", [0, 1, 67])
def test_offset_labels_keeps_no_data(rng, size):
    labels = rng.integers(-1, 3, size, np.int32)
    expected = np.where(labels < 0, -1, labels + 2**30)
    components.offset_labels(labels, np.int32(2**30))
    assert_array_equal(labels, expected)


def test_splitting_along_a_grid_keeps_outliers_apart():
    padded_labels = pad_labels(np.array([[[3, 3 + OUTLIER_FLAG, 3, 3]]]))
    components.split_along_grid(padded_labels, 0, 3)
    assert adjacency.label_components(padded_labels)[1] == 4


def test_relabeling(rng, shape):
    _, labels, count = make_regions(rng, shape)
    label_mapping, out = np.int32([-1, *rng.permutation(count)]), np.empty(shape, np.int32)
    components.relabel_rows(0, shape[1], pad_labels(labels), (1, LANES), label_mapping, out)
    assert_array_equal(out, label_mapping[labels + 1])


@pytest.mark.parametrize("side", [1, 3])
def test_splitting_along_a_grid(rng, shape, side):
    _, labels, _ = make_regions(rng, shape)
    padded_labels, top = pad_labels(labels), 4
    components.split_along_grid(padded_labels, top, side)
    z, y, x = np.indices(shape)
    cells = np.ravel_multi_index((labels + 1, z // side, (y + top) // side, x // side), [999] * 4)
    assert_array_equal(
        naive.label_components(from_padded(padded_labels, shape[2])),
        naive.label_components(np.where(labels < 0, -1, cells)),
    )


def test_run_length_labels(rng, shape):
    _, labels, count = make_regions(rng, shape)
    encoded = RunLengthLabels(labels, count, (2.0, 0.5, 4.0))
    assert_array_equal(encoded.decode(), labels)
    pairs, sizes = encoded.edges
    expected = naive.measure_borders(labels, (2.0, 8.0, 1.0))
    assert len(pairs) == len(expected)
    assert dict(zip(map(tuple, pairs), sizes, strict=True)) == expected


@pytest.mark.parametrize(
    "shape", [(1, 1), (1, 9), (9, 1), (23, 31), (1, 4, 5), (5, 1, 6), (6, 7, 8)]
)
@pytest.mark.parametrize("fraction", [0, 0.3, 0.6, 1])
def test_label_mask_equals_scipy(shape, fraction):
    mask = np.random.default_rng(0).random(shape) < fraction
    expected, actual = ndimage.label(mask)[0], label_mask(mask)
    assert_array_equal(actual.decode(tuple(slice(0, size) for size in shape)), expected - 1)
    assert_array_equal(actual.sizes, np.bincount(expected.ravel())[1:])
