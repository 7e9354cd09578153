"""The overlaps of regions with the classes of a run-length encoded mask."""

import numpy as np

from ..._utils.arrays import IndexArray, LabelArray
from ..jit import disable_unrolling, inline, kernel
from ..jit.vector import LANES, count_trailing_zeros, load, to_bitmask

BLOCK = 4 * LANES  # The loop over a word's bits mispredicts once a word.


@inline
def _find_run_ends(labels: LabelArray, start: int, stop: int) -> int:
    """Return a bit for each of up to BLOCK pixels from `start` that ends a run before `stop`."""
    ends = 0
    if start + BLOCK < len(labels):
        for x in range(0, BLOCK, LANES):
            ends |= to_bitmask(load(labels, (start + x,)) != load(labels, (start + x + 1,))) << x
    else:
        ends = (1 << BLOCK) - 1
    if stop - start > BLOCK:
        return ends
    last = 1 << (stop - start - 1)
    return ends & (last - 1) | last


@kernel
def sum_overlaps(
    labels: LabelArray, runs: IndexArray, latest: IndexArray, overlaps: IndexArray
) -> int:
    """Write the rows (label, class, pixel count) to `overlaps`, and return their number.

    `runs` has the rows (start, stop, class) in the flat `labels`, sorted by class. `latest` is -1
    for each label. The result is -1 if a label is beyond it.
    """
    disable_unrolling()
    count = first = 0  # The overlaps from `first` on are those of the current class.
    for run in range(len(runs)):
        start, stop, column = runs[run, 0], runs[run, 1], runs[run, 2]
        if run and column != runs[run - 1, 2]:
            first = count
        for block in range(runs[run, 0], stop, BLOCK):
            ends = _find_run_ends(labels, block, stop)
            while ends:
                end = block + count_trailing_zeros(ends) + 1
                label = labels[np.uintp(end - 1)]
                if label >= len(latest):
                    return -1
                if label >= 0:
                    if latest[np.uintp(label)] < first:
                        overlaps[count, 0], overlaps[count, 1] = label, column
                        overlaps[count, 2] = 0
                        latest[np.uintp(label)], count = count, count + 1
                    overlaps[np.uintp(latest[np.uintp(label)]), 2] += end - start
                start, ends = end, ends & (ends - 1)
    return count
