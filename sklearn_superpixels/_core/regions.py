"""Derived measures of regions, which metrics, tables and classifiers share."""

import numpy as np
from scipy import sparse

from .._utils.arrays import FloatArray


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
