"""The harmonic function on a region graph, with fixed labels and a prior."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import cg

from .._utils.arrays import FloatArray, IndexArray
from .._utils.parallel import map_images

PRIOR_DISTANCE = 4  # The prior has its full weight from this many edges away from any label.
LABEL_GAIN = 3.0  # The factor on edges to labeled nodes, without which few labels act as spikes.
TOLERANCE = 1e-5


def solve_harmonic(
    graph: sparse.csr_array,
    prior: FloatArray,
    prior_weight: float,
    rows: IndexArray,
    labels: FloatArray,
    n_jobs: int | None,
) -> FloatArray:
    """Return probabilities that are each the weighted mean of their neighbors' and of `prior`.

    `graph` is symmetric. The nodes `rows` are fixed at `labels`. `prior` (n_nodes, n_classes) is
    overwritten with the result.
    """
    is_free = np.ones(len(prior), bool)
    is_free[rows] = False
    prior[rows] = labels
    if not is_free.any():
        return prior
    # Near a label, the path to it is better evidence than the prior.
    distances = dijkstra(graph, indices=rows, unweighted=True, limit=PRIOR_DISTANCE, min_only=True)
    weights = prior_weight * np.minimum(distances[is_free] / PRIOR_DISTANCE, 1) ** 2
    graph = graph[is_free]
    to_labels, to_free = LABEL_GAIN * graph[:, rows], graph[:, is_free]
    degrees = to_free.sum(axis=1) + to_labels.sum(axis=1) + weights
    scale = sparse.diags_array(degrees**-0.5)  # Jacobi preconditioning.
    system = sparse.csr_array(sparse.eye_array(len(degrees)) - scale @ to_free @ scale)

    def solve_class(column: int) -> FloatArray:
        start = prior[is_free, column]
        right_side = scale @ (weights * start + to_labels @ labels[:, column])
        solution, _ = cg(system, right_side, start * np.sqrt(degrees), rtol=TOLERANCE)
        return np.maximum(scale @ solution, 0, dtype=np.float32)

    for column, solution in enumerate(
        map_images(solve_class, range(prior.shape[1]), n_jobs=n_jobs)
    ):
        prior[is_free, column] = solution
    prior /= prior.sum(axis=1, keepdims=True)
    return prior
