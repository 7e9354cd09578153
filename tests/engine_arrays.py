"""Random inputs for the engine's tests, and conversions between plain arrays and its layouts."""

import naive
import numpy as np
from helpers import make_random_labels
from numpy.testing import assert_allclose

from sklearn_superpixels._engine.layout import allocate_table, get_interior
from sklearn_superpixels._engine.regions.edges import CHUNK, CONTRAST, SIZE, allocate_edges


def make_noise(rng, shape, n_channels=2, no_data_fraction=0.15):
    values = rng.uniform(0, 30, (*shape, n_channels)).astype(np.float32).astype(float)
    values[rng.random(shape) < no_data_fraction] = np.nan
    return values


def make_regions(rng, shape, n_channels=2, no_data_fraction=0.1):
    """Return random values, random connected regions with the same no-data, and their number."""
    labels = naive.label_components(make_random_labels(rng, shape, 5, no_data_fraction))
    values = make_noise(rng, shape, n_channels, 0)
    values[labels < 0] = np.nan
    return values, labels, int(labels.max()) + 1


def make_metric(rng, n_channels):
    """Return random factors for (z, y, x, area, *channels), and the same padded as a metric."""
    factors = rng.uniform(0.5, 2, 4 + n_channels).astype(np.float32)
    factors[3] = 0
    return factors, np.pad(factors, (0, -n_channels % 4))


def to_table(rows):
    """Return the region table for `rows` of (z, y, x, area, *channels)."""
    table = allocate_table(len(rows), rows.shape[1] - 4)
    for column, values in enumerate(rows.T):
        table[column // 4, :-1, column % 4] = values
    return table


def from_table(table, n_channels):
    return np.hstack(table)[:-1, : 4 + n_channels]


def from_padded(padded_labels, width):
    return get_interior(padded_labels)[..., :width]


def to_edge_list(borders, chunk_size=CHUNK):
    """Return the edges of {pair: (size, contrast)}. Unused entries hold invalid regions."""
    edges = allocate_edges(len(borders) // chunk_size + 1)
    edges.pairs[:], edges.borders[:], edges.counts[:] = 2**31 - 1, np.nan, 0
    for index, (pair, border) in enumerate(borders.items()):
        chunk, i = divmod(index, chunk_size)
        edges.pairs[chunk, :, i], edges.borders[chunk, [SIZE, CONTRAST], i] = pair, border
        edges.counts[chunk] += 1
    return edges


def get_used_entries(edges, array):
    """Return the (n_edges, n) entries in use of an `array` (n_chunks, n, CHUNK)."""
    return array.swapaxes(1, 2)[np.arange(CHUNK) < edges.counts[:, None]]


def assert_edges_equal(edges, expected):
    """Assert that `edges` hold each of {(lower, higher): (size, contrast)} exactly once."""
    pairs = list(map(tuple, np.sort(get_used_entries(edges, edges.pairs)).tolist()))
    assert sorted(pairs) == sorted(expected)
    borders = get_used_entries(edges, edges.borders)[:, [SIZE, CONTRAST]]
    assert_allclose(borders, np.reshape([expected[pair] for pair in pairs], (-1, 2)), 1e-4, 1e-2)
