"""The face-connected components of a mask, from its runs."""

import math
from typing import NamedTuple

import numpy as np

from ..._utils.arrays import CountArray, IndexArray, LabelArray, MaskArray
from ..jit import kernel
from .components import join_nodes


class MaskComponents(NamedTuple):
    """Components in raster order. Runs lie in rows with one more column, which is never set."""

    shape: tuple[int, ...]
    bounds: IndexArray  # The flat start and stop of each run, in turn.
    run_components: LabelArray
    sizes: CountArray

    def encode(self, window: tuple[slice, ...]) -> tuple[LabelArray, CountArray]:
        """Return the labels and lengths of flat runs that cover `window`; -1 outside components.

        In a volume, they cover all rows of the window's slices.
        """
        pitch, columns = self.shape[-1] + 1, window[-1]
        row_indices, x = np.divmod(self.bounds, pitch)
        width = columns.stop - columns.start
        bounds = row_indices * width + np.clip(x - columns.start, 0, width)
        step = math.prod(self.shape[1:-1]) * width
        first, last = window[0].start * step, window[0].stop * step
        labels = np.full(len(bounds) + 1, -1, np.int32)
        labels[1::2] = self.run_components
        return labels, np.diff(np.clip(bounds, first, last), prepend=first, append=last)

    def decode(self, window: tuple[slice, ...]) -> LabelArray:
        """Return the component of each pixel in `window`, or -1."""
        shape = -1, *self.shape[1:-1], window[-1].stop - window[-1].start
        return np.repeat(*self.encode(window)).reshape(shape)[:, *window[1:-1]]


@kernel
def _link_overlapping_runs(
    bounds: IndexArray, step: int, period: int, links: LabelArray, n_links: int
) -> int:
    """Append each pair of runs that overlap `step` apart, within a block of `period` pixels."""
    earlier = 0
    for later in range(len(bounds) // 2):
        start, stop = bounds[2 * later] - step, bounds[2 * later + 1] - step
        if bounds[2 * later] % period >= step:
            while bounds[2 * earlier + 1] <= start:
                earlier += 1
            other = earlier
            while bounds[2 * other] < stop:
                links[0, n_links], links[1, n_links] = other, later
                n_links, other = n_links + 1, other + 1
    return n_links


def label_mask(mask: MaskArray) -> MaskComponents:
    depth, height, width = (1, *mask.shape)[-3:]
    is_bound = np.empty((*mask.shape[:-1], width + 1), bool)
    is_bound[..., 0], is_bound[..., -1] = mask[..., 0], mask[..., -1]
    np.not_equal(mask[..., 1:], mask[..., :-1], out=is_bound[..., 1:-1])
    bounds, slice_size = np.flatnonzero(is_bound), height * (width + 1)
    links = np.empty((2, len(bounds) * min(depth, 2)), np.int32)
    n_links = _link_overlapping_runs(bounds, width + 1, slice_size, links, 0)
    if depth > 1:
        n_links = _link_overlapping_runs(bounds, slice_size, is_bound.size, links, n_links)
    components = np.empty(len(bounds) // 2, np.int32)
    count = join_nodes(links[0], links[1], n_links, components)
    sizes = np.bincount(components, bounds[1::2] - bounds[::2], count).astype(np.int64)
    return MaskComponents(mask.shape, bounds, components, sizes)


def compute_component_sizes(mask: MaskArray) -> CountArray:
    """Return the pixel count of each face-connected component of `mask`, in raster order."""
    return label_mask(mask).sizes
