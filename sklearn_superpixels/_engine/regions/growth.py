"""Transfer of pixels between adjacent regions, which keeps every region connected."""

import numpy as np

from ..._utils.arrays import CountArray, IndexArray, LabelArray
from ..jit import inline, kernel

# Bit 9 * z + 3 * y + x stands for a position in a 3x3x3 neighborhood.
_CENTER = 1 << 13
_FACES = sum(1 << bit for bit in (4, 10, 12, 14, 16, 22))
_HAS_EAST = sum(1 << bit for bit in range(27) if bit % 3 < 2)
_HAS_SOUTH = sum(1 << bit for bit in range(27) if bit // 3 % 3 < 2)


@inline
def _can_remove(labels: LabelArray, index: int, strides: tuple[int, int, int]) -> bool:
    """Whether a pixel has face neighbors in its region, and they are connected around it."""
    members = 0
    for bit in range(27) if strides[0] else range(9, 18):
        offset = (bit // 9 - 1) * strides[0] + (bit // 3 % 3 - 1) * strides[1] + bit % 3 - 1
        members |= (labels[index + offset] == labels[index]) << bit
    members &= ~_CENTER
    faces = members & _FACES
    reached, previous = faces & -faces, 0
    while reached != previous:
        previous = reached
        reached |= (previous & _HAS_EAST) << 1 | (previous >> 1) & _HAS_EAST
        reached |= (previous & _HAS_SOUTH) << 3 | (previous >> 3) & _HAS_SOUTH
        reached = (reached | previous << 9 | previous >> 9) & members
    return faces != 0 and reached & faces == faces


@kernel
def transfer_pixels(
    labels: LabelArray,
    strides: tuple[int, int, int],
    donors: IndexArray,
    demands: CountArray,
    surpluses: CountArray,
) -> None:
    """Grow region k into region ``donors[k]``, breadth first, by up to ``demands[k]`` pixels.

    `labels` is a flattened map with a border of -1; the first of its `strides` is 0 in 2-D. A donor
    gives up to its entry of `surpluses`. Both counts are updated, and end with an entry for -1.
    """
    offsets = (1, -1, strides[1], -strides[1], strides[0], -strides[0])
    queue, head, tail = np.empty(len(labels), np.int64), 0, 0
    is_queued = np.empty(len(labels), np.bool_)
    for index in range(len(labels)):
        is_queued[index] = False
        if surpluses[labels[index]] > 0:
            for offset in offsets:
                is_queued[index] |= donors[labels[index + offset]] == labels[index]
            queue[tail] = index
            tail += is_queued[index]
    while head < tail:
        index, head = queue[head], head + 1
        donor = receiver = labels[index]
        for offset in offsets:
            neighbor = labels[index + offset]
            receiver = neighbor if donors[neighbor] == donor and demands[neighbor] > 0 else receiver
        if receiver == donor or surpluses[donor] <= 0 or not _can_remove(labels, index, strides):
            continue
        labels[index] = receiver
        demands[receiver] -= 1
        surpluses[receiver] += 1
        surpluses[donor] -= 1
        for offset in offsets:
            if labels[index + offset] == donor and not is_queued[index + offset]:
                queue[tail], is_queued[index + offset] = index + offset, True
                tail += 1


@kernel
def seed_regions(labels: LabelArray, strides: tuple[int, int, int], new_ids: IndexArray) -> None:
    """Relabel one pixel of each region k as ``new_ids[k]``, unless that is -1, and reset it to -1.

    The arguments are as for `transfer_pixels`.
    """
    for index in range(len(labels)):
        donor = labels[index]
        if new_ids[donor] >= 0 and _can_remove(labels, index, strides):
            labels[index], new_ids[donor] = new_ids[donor], -1
