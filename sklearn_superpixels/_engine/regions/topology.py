"""Label changes that keep every region connected. Rows and columns are those of padded labels."""

import numpy as np

from ..._utils.arrays import IndexArray, LabelArray
from ..jit import disable_unrolling, inline
from ..jit.vector import LANES, Vector, get_lane_indices, load, store, to_bitmask, where
from ..layout import PaddedLabels


@inline
def _is_simple_point(
    padded_labels: PaddedLabels,
    z: int,
    row: int,
    column: int,
    own: Vector,
    west: Vector,
    east: Vector,
) -> Vector:
    """Whether removing a pixel leaves its region connected and non-empty."""
    n, s = (
        load(padded_labels, (z, row - 1, column)) == own,
        load(padded_labels, (z, row + 1, column)) == own,
    )
    w, e = west == own, east == own
    # A face neighbor ends an arc of the region unless the corner links it to the next one.
    end_n = n & ~(e & (load(padded_labels, (z, row - 1, column + 1)) == own))
    end_e = e & ~(s & (load(padded_labels, (z, row + 1, column + 1)) == own))
    end_s = s & ~(w & (load(padded_labels, (z, row + 1, column - 1)) == own))
    end_w = w & ~(n & (load(padded_labels, (z, row - 1, column - 1)) == own))
    several_arcs = (end_n & end_e) | (end_s & end_w) | ((end_n | end_e) & (end_s | end_w))
    in_slice = n | e | s | w
    safe = in_slice & ~several_arcs
    if padded_labels.shape[0] > 1:
        is_endpoint = own != own
        for other in range(z - 1, z + 2, 2):
            if 0 <= other < padded_labels.shape[0]:
                stacked = load(padded_labels, (other, row, column)) == own
                bridged = (
                    (n & (load(padded_labels, (other, row - 1, column)) == own))
                    | (s & (load(padded_labels, (other, row + 1, column)) == own))
                    | (w & (load(padded_labels, (other, row, column - 1)) == own))
                    | (e & (load(padded_labels, (other, row, column + 1)) == own))
                )
                safe &= bridged | ~stacked
                is_endpoint = is_endpoint ^ stacked
        safe |= is_endpoint & ~in_slice
    return safe


@inline
def apply_connected_moves(
    padded_labels: PaddedLabels,
    z: int,
    row: int,
    border_columns: IndexArray,
    best: LabelArray,
    intermediate_row: LabelArray,
) -> None:
    """Apply the moves that split no region: even columns first, so no neighbors move together."""
    disable_unrolling()
    even = (get_lane_indices() & 1) == 0
    for column in range(0, padded_labels.shape[2], LANES):
        store(intermediate_row, (column,), load(padded_labels, (z, row, column)))
    n_moving = 0
    for column in border_columns:
        border_columns[np.uintp(n_moving)] = column
        n_moving += to_bitmask(load(best, (column,)) != load(padded_labels, (z, row, column))) != 0
    for column in border_columns[:n_moving]:
        own = load(padded_labels, (z, row, column))
        west, east = (
            load(padded_labels, (z, row, column - 1)),
            load(padded_labels, (z, row, column + 1)),
        )
        moves = even & _is_simple_point(padded_labels, z, row, column, own, west, east)
        store(intermediate_row, (column,), where(moves, load(best, (column,)), own))
    for column in border_columns[:n_moving]:
        own, best_label = load(intermediate_row, (column,)), load(best, (column,))
        west, east = load(intermediate_row, (column - 1,)), load(intermediate_row, (column + 1,))
        touches = (best_label == west) | (best_label == east)
        touches |= best_label == load(padded_labels, (z, row - 1, column))
        touches |= best_label == load(padded_labels, (z, row + 1, column))
        if z > 0:
            touches |= best_label == load(padded_labels, (z - 1, row, column))
        if z + 1 < padded_labels.shape[0]:
            touches |= best_label == load(padded_labels, (z + 1, row, column))
        moves = ~even & touches & _is_simple_point(padded_labels, z, row, column, own, west, east)
        store(padded_labels, (z, row, column), where(moves, best_label, own))
