"""Derived measures of regions, which metrics, tables and classifiers share."""

from typing import Any

import numpy as np
from scipy import sparse

from .._engine import join_nodes
from .._utils.arrays import ClassArray, FloatArray, IndexArray, LabelArray


def compute_roundness(areas: FloatArray, perimeters: FloatArray, ndim: int) -> FloatArray:
    """Compute the isoperimetric quotient, which is 1 for a disc or ball."""
    if ndim == 2:
        return np.asarray(4 * np.pi * areas / perimeters**2)
    return np.asarray(36 * np.pi * areas**2 / perimeters**3)


def make_transition_matrix(adjacency: sparse.csr_array) -> sparse.csr_array:
    """Normalize each row of `adjacency` to sum to 1. An isolated region gets a self-loop."""
    degrees, transitions = adjacency @ np.ones(adjacency.shape[0]), adjacency.copy()
    transitions.data /= np.repeat(degrees, np.diff(adjacency.indptr))
    if degrees.all():
        return transitions
    return (transitions + sparse.diags_array(1.0 * (degrees == 0))).tocsr()


def find_components(pairs: IndexArray, n_nodes: int) -> LabelArray:
    """Return the connected component of each node of the graph with the edges `pairs`."""
    earlier, later = (function(*pairs.T).astype(np.int32) for function in (np.minimum, np.maximum))
    components = np.empty(n_nodes, np.int32)
    join_nodes(earlier, later, len(pairs), components)
    return components


def group_equal_neighbors(
    pairs: IndexArray, count: int, values: Any
) -> tuple[LabelArray, ClassArray]:
    """Return the group of each of `count` regions, and the value of each group.

    Regions join if `pairs` makes them adjacent and their `values` are equal, or both NaN or masked.
    """
    values = np.asanyarray(values)
    if values.shape[:1] != (count,):
        raise ValueError(
            f"values must have a row for each of {count} segments; got {values.shape}."
        )
    first, second = (values[side] for side in pairs.T)
    is_equal = np.ma.filled((first == second) | ((first != first) & (second != second)), False)
    is_equal |= np.ma.getmaskarray(first) & np.ma.getmaskarray(second)
    groups = find_components(pairs[is_equal.all(axis=tuple(range(1, values.ndim)))], count)
    return groups, values[np.unique(groups, return_index=True)[1]]
