"""Transfer of pixels between regions, which keeps every region connected.

The time of each operation follows the areas of the regions that it touches, not that of the image.
"""

from typing import NamedTuple

import numpy as np

from ..._utils.arrays import CountArray, IndexArray, LabelArray
from ..jit import disable_unrolling, inline, kernel

MARKED = -2  # The temporary label of pixels that a flood fill has reached.
MAX_FAILED_PATHS = 3  # For one region in one pass.


class MutableRegions(NamedTuple):
    labels: LabelArray  # Flattened, with a border of -1.
    offsets: IndexArray  # To the face neighbors of a pixel.
    areas: CountArray
    seeds: IndexArray  # One pixel of each region.
    min_areas: CountArray
    max_area: int
    scratch: IndexArray  # (3, n_pixels): lists of pixels.


@kernel
def measure_areas(labels: LabelArray, areas: CountArray, seeds: IndexArray) -> None:
    """Add the pixel count of each label to `areas`, and write one of its indices to `seeds`."""
    disable_unrolling()
    start = 0
    for stop in range(1, len(labels) + 1):
        if stop == len(labels) or labels[stop] != labels[np.uintp(start)]:
            if labels[start] >= 0:
                areas[labels[start]] += stop - start
                seeds[labels[start]] = start
            start = stop


@inline
def _hash(first: int, second: int) -> int:
    mixed = (first * 0x2545F491 + second + 1) * 0x5851F42D4C957F2D
    return ((mixed ^ mixed >> 29) * 0x5851F42D4C957F2D >> 33) & 0x7FFFFFFF


@kernel
def _flood(
    regions: MutableRegions, label: int, new_label: int, pixels: IndexArray, count: int, limit: int
) -> int:
    """Extend the first `count` of `pixels` through `label`, breadth first, to about `limit`.

    They get `new_label`. Returns their number.
    """
    disable_unrolling()
    labels, offsets, head = regions.labels, regions.offsets, 0
    for i in range(count):
        labels[np.uintp(pixels[i])] = new_label
    while head < count < limit:
        for i in range(len(offsets)):
            neighbor = np.uintp(pixels[np.uintp(head)] + offsets[i])
            is_member = labels[neighbor] == label
            pixels[np.uintp(count)], count = neighbor, count + is_member
            labels[neighbor] = new_label if is_member else labels[neighbor]
        head += 1
    return count


@inline
def _assign(labels: LabelArray, pixels: IndexArray, count: int, label: int) -> None:
    for i in range(count):
        labels[np.uintp(pixels[i])] = label


@inline
def _mark_region(regions: MutableRegions, region: int) -> int:
    """Mark the pixels of `region`, and list them in the first scratch row."""
    regions.scratch[0, 0] = regions.seeds[region]
    return _flood(regions, region, MARKED, regions.scratch[0], 1, len(regions.labels))


@kernel
def _cut_region(regions: MutableRegions, donor: int, receiver: int, n_taken: int) -> int:
    """Relabel the donor's pixels, which the first scratch row lists, and return how many it loses.

    It loses the first `n_taken` of the second row, and all components of the rest but the largest.
    """
    labels, area, scratch = regions.labels, regions.areas[donor], regions.scratch
    _assign(labels, scratch[0], area, MARKED)
    _assign(labels, scratch[1], n_taken, receiver)
    largest = 0  # The third row lists that component, and after it the current one.
    for i in range(area):
        if labels[np.uintp(scratch[0, i])] == MARKED:
            scratch[2, largest] = scratch[0, i]
            size = _flood(regions, MARKED, receiver, scratch[2, largest:], 1, len(labels))
            for j in range(size if 0 < largest < size else 0):
                scratch[2, j] = scratch[2, largest + j]
            largest = max(largest, size)
    _assign(labels, scratch[2], largest, donor)
    regions.seeds[donor] = scratch[2, 0]
    return area - largest


@kernel
def transfer_pixels(
    regions: MutableRegions, donor: int, receiver: int, requested: int, attempt: int
) -> int:
    """Grow `receiver` into `donor` by about `requested` pixels, and return the number.

    It grows from the whole common border, or after the first `attempt` from a random pixel of it.
    An empty receiver starts at one end of the donor.
    """
    labels, areas = regions.labels, regions.areas
    members, order = regions.scratch[0], regions.scratch[1]
    area, n_sources = _mark_region(regions, donor), 0
    for i in range(area):
        touches = areas[receiver] == 0 and i == area - 1
        for offset in regions.offsets:
            touches |= labels[np.uintp(members[i] + offset)] == receiver
        order[np.uintp(n_sources)], n_sources = members[i], n_sources + touches
    amount = min(requested, area - 1)
    if amount == 0 or n_sources == 0:
        _assign(labels, members, area, donor)
        return 0
    if attempt % 2:
        order[0], n_sources = order[_hash(attempt, donor) % n_sources], 1
    _flood(regions, MARKED, receiver, order, n_sources, amount)

    # Pixels that the growth disconnects follow it, so bisect for a loss from `amount` to `limit`.
    limit = max(amount, min(area - regions.min_areas[donor], regions.max_area - areas[receiver]))
    low, low_loss, high = 0, 0, amount
    high_loss = _cut_region(regions, donor, receiver, high)
    n_taken, loss = high, high_loss
    while high_loss > limit and high - low > 1:
        n_taken = (low + high) // 2
        loss = _cut_region(regions, donor, receiver, n_taken)
        if loss < amount:
            low, low_loss = n_taken, loss
        else:
            high, high_loss = n_taken, loss
    best = high if high_loss - limit < amount - low_loss or attempt % 8 == 7 else low
    if best != n_taken:
        loss = _cut_region(regions, donor, receiver, best)
    if areas[receiver] == 0:
        regions.seeds[receiver] = order[0]
    areas[donor], areas[receiver] = area - loss, areas[receiver] + loss
    return loss


@kernel
def _list_neighbors(
    regions: MutableRegions, region: int, parents: LabelArray, queue: LabelArray, count: int
) -> int:
    """Append the neighbors of `region` without `parents` to `queue`; return its new length."""
    disable_unrolling()
    labels, members, area = regions.labels, regions.scratch[0], _mark_region(regions, region)
    for i in range(area):
        for offset in regions.offsets:
            neighbor = labels[np.uintp(members[i] + offset)]
            if neighbor >= 0 and parents[neighbor] < 0:
                parents[neighbor], queue[count], count = region, neighbor, count + 1
    _assign(labels, members, area, region)
    return count


@inline
def _get_deficit(regions: MutableRegions, region: int) -> int:
    """Return the area that a region lacks, or minus that which it has in excess."""
    area = regions.areas[region]
    return max(regions.min_areas[region] - area, 0) + min(regions.max_area - area, 0)


@inline
def _get_slack(regions: MutableRegions, region: int, is_donor: bool) -> int:
    area = regions.areas[region]
    return area - regions.min_areas[region] if is_donor else regions.max_area - area


@kernel
def balance_regions(regions: MutableRegions, attempt: int, max_visits: int) -> None:
    """Pass area between each region outside its bounds and the nearest one with slack.

    The search visits about `max_visits` regions. A later `attempt` skips some at random, since no
    pixel may be removable along some border.
    """
    count = len(regions.areas)
    parents, queue = np.empty(count, np.int32), np.empty(count, np.int32)
    for region in range(count):
        parents[region] = -1
    for origin in range(count):
        n_failures = 0
        while _get_deficit(regions, origin) and n_failures < MAX_FAILED_PATHS:
            deficit = _get_deficit(regions, origin)
            salt = _hash(attempt, n_failures) if attempt + n_failures else 0
            parents[origin] = queue[0] = origin
            head, length, amount, node = 0, 1, 0, origin
            while head < min(length, max_visits) and amount == 0:
                first = length
                length = _list_neighbors(regions, int(queue[head]), parents, queue, length)
                head += 1
                for i in range(first, length):
                    slack = _get_slack(regions, int(queue[i]), deficit > 0)
                    if slack > amount and (salt == 0 or _hash(salt, queue[i]) % 3):
                        amount, node = slack, int(queue[i])
            amount = min(amount, abs(deficit))
            while amount and node != origin:
                parent = int(parents[node])
                donor, receiver = (node, parent) if deficit > 0 else (parent, node)
                amount, node = (
                    min(amount, transfer_pixels(regions, donor, receiver, amount, salt)),
                    parent,
                )
            for i in range(length):
                parents[queue[i]] = -1
            n_failures += abs(_get_deficit(regions, origin)) >= abs(deficit)


@kernel
def relocate_region(regions: MutableRegions, source: int, target: int, attempt: int) -> None:
    """Dissolve `source` into its smallest neighbor, and restart it as half of `target`."""
    labels, areas, members = regions.labels, regions.areas, regions.scratch[0]
    if areas[target] < 2:
        return
    area, smallest = _mark_region(regions, source), source
    for i in range(area):
        for offset in regions.offsets:
            neighbor = int(labels[members[i] + offset])
            if neighbor >= 0 and (smallest == source or areas[neighbor] < areas[smallest]):
                smallest = neighbor
    _assign(labels, members, area, smallest)
    if smallest != source:
        areas[smallest], areas[source] = areas[smallest] + area, 0
        # This attempt accepts any loss, so `source` is not left empty.
        transfer_pixels(regions, target, source, areas[target] // 2, 8 * attempt + 7)
