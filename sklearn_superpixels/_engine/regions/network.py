"""The forward pass of a network with one hidden layer.

BLAS would start threads of its own inside joblib's.
"""

import numpy as np

from ..._utils.arrays import FloatArray
from ..jit import kernel
from ..jit.vector import LANES, load, maximum, reduce_sum, store

HIDDEN_UNITS = 64


@kernel
def run_network(
    rows: FloatArray, hidden_weights: FloatArray, output_weights: FloatArray
) -> FloatArray:
    """Return ``output_weights @ relu(rows @ hidden_weights[:-1] + hidden_weights[-1]).T``."""
    count, n_inputs = rows.shape
    outputs, hidden = (
        np.empty((len(output_weights), count), np.float32),
        np.empty((2, HIDDEN_UNITS), np.float32),
    )
    for i in range(0, count, 2):  # Two rows by four vectors give eight independent sums.
        j = min(i + 1, count - 1)
        for u0 in range(0, HIDDEN_UNITS, 4 * LANES):
            u1, u2, u3 = u0 + LANES, u0 + 2 * LANES, u0 + 3 * LANES
            a0 = b0 = load(hidden_weights, (n_inputs, u0))
            a1 = b1 = load(hidden_weights, (n_inputs, u1))
            a2 = b2 = load(hidden_weights, (n_inputs, u2))
            a3 = b3 = load(hidden_weights, (n_inputs, u3))
            for c in range(n_inputs):
                a, b = rows[np.uintp(i), c], rows[np.uintp(j), c]
                w0, w1 = load(hidden_weights, (c, u0)), load(hidden_weights, (c, u1))
                w2, w3 = load(hidden_weights, (c, u2)), load(hidden_weights, (c, u3))
                a0, a1, a2, a3 = a0 + w0 * a, a1 + w1 * a, a2 + w2 * a, a3 + w3 * a
                b0, b1, b2, b3 = b0 + w0 * b, b1 + w1 * b, b2 + w2 * b, b3 + w3 * b
            for unit, for_i, for_j in ((u0, a0, b0), (u1, a1, b1), (u2, a2, b2), (u3, a3, b3)):
                store(hidden, (0, unit), maximum(for_i, 0.0))
                store(hidden, (1, unit), maximum(for_j, 0.0))
        for k in range(len(output_weights)):
            for side in range(2):
                sums = load(hidden, (side, 0)) * load(output_weights, (k, 0))
                for unit in range(LANES, HIDDEN_UNITS, LANES):
                    sums += load(hidden, (side, unit)) * load(output_weights, (k, unit))
                outputs[k, j if side else i] = reduce_sum(sums)
    return outputs
