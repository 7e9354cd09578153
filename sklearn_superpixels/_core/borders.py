"""Border pixels of a label map, and their neighborhood."""

import itertools
import math

import numpy as np

from .._utils.arrays import ClassArray, MaskArray


def find_borders(labels: ClassArray, labeled: MaskArray) -> MaskArray:
    """Return the pixels whose next neighbor on some axis has another label."""
    borders = np.zeros(labels.shape, bool)
    for axis in range(labels.ndim):
        current, following = (
            (*[slice(None)] * axis, slice(-1)),
            (*[slice(None)] * axis, slice(1, None)),
        )
        borders[current] |= (
            (labels[current] != labels[following]) & labeled[current] & labeled[following]
        )
    return borders


def dilate_by_ball(mask: MaskArray, radius: float) -> MaskArray:
    """Dilate by a ball: for each offset on the other axes, one shifted dilation of the rows."""
    max_offset = min(int(radius), max(mask.shape))
    row_dilations = [mask]
    for shift in range(1, max_offset + 1):
        row_dilation = row_dilations[-1].copy()
        row_dilation[..., shift:] |= mask[..., :-shift]
        row_dilation[..., :-shift] |= mask[..., shift:]
        row_dilations.append(row_dilation)
    dilated = np.zeros_like(mask)
    for offset in itertools.product(range(-max_offset, max_offset + 1), repeat=mask.ndim - 1):
        squared_half_width = radius**2 - sum(step**2 for step in offset)
        if squared_half_width >= 0:
            target = tuple(slice(step, None) if step >= 0 else slice(step) for step in offset)
            source = tuple(slice(-step, None) if step <= 0 else slice(-step) for step in offset)
            dilated[target] |= row_dilations[min(int(math.sqrt(squared_half_width)), max_offset)][
                source
            ]
    return dilated
