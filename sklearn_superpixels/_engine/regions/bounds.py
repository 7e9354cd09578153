"""The guarantee of a minimum and a maximum area, at a fixed number of connected regions.

Area passes between neighbors. Where that cannot succeed, a small region is dissolved and a large
one is split. Both ignore the image, so they are meant for the few regions that merging leaves.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._utils.arrays import CountArray, IndexArray, LabelArray, MaskArray
lazy from .islands import label_mask
lazy from .transfer import MutableRegions, balance_regions, measure_areas, relocate_region

NO_MAX_AREA = 2**40
FIRST_VISITS = 32  # The regions that a search for slack visits. Each pass doubles them.
RELOCATION_PERIOD = 3  # In passes.
MAX_STALLED_PASSES = 300  # Without a decrease in the area outside the bounds.


class AreaBounds(NamedTuple):
    """In pixels. A whole island may be smaller than `min_area`."""

    min_area: int = 1
    max_area: int = NO_MAX_AREA

    def compute_count_limits(self, island_sizes: CountArray) -> tuple[CountArray, CountArray]:
        """Return the fewest and the most regions of each island."""
        return -(-island_sizes // self.max_area), np.maximum(island_sizes // self.min_area, 1)


NO_BOUNDS = AreaBounds()


def _find_islands(labels: LabelArray, seeds: IndexArray) -> tuple[IndexArray, CountArray]:
    """Return the island of each pixel of `seeds`, and the islands' sizes."""
    if labels.min() >= 0:
        return np.zeros(len(seeds), np.intp), np.array([labels.size])
    components = label_mask(labels >= 0)
    runs = components.bounds.searchsorted(seeds + seeds // labels.shape[-1], "right") // 2
    return components.run_components[runs].astype(np.intp), components.sizes


def _allocate_counts(
    counts: CountArray, sizes: CountArray, fewest: CountArray, most: CountArray
) -> CountArray:
    """Return counts within the limits of each island, near `counts` and with their sum."""
    allocated = np.clip(counts, fewest, most)
    while surplus := int(allocated.sum() - counts.sum()):
        step = 1 if surplus < 0 else -1
        candidates = np.flatnonzero(allocated != (most if step > 0 else fewest))
        order = np.argsort(-step * sizes[candidates] / (allocated[candidates] + step / 2))
        allocated[candidates[order[: abs(surplus)]]] += step
    return allocated


def _select_lowest(keys: np.ndarray, islands: IndexArray, quotas: CountArray) -> IndexArray:
    """Return the regions with the lowest `keys` on each island, as many as its quota."""
    order = np.lexsort((keys, islands))
    ordered = islands[order]
    return order[np.arange(len(order)) - ordered.searchsorted(ordered) < quotas[ordered]]


def _select_relocations(
    areas: CountArray,
    islands: IndexArray,
    changes: CountArray,
    is_stalled: MaskArray,
    rng: np.random.Generator,
) -> tuple[IndexArray, IndexArray]:
    """Return regions to dissolve and to split, which move the islands' counts by `changes`."""
    n_inner = (np.bincount(islands, is_stalled, len(changes)).astype(int) + 3) // 4
    keys = areas * rng.lognormal(0, 0.3 * is_stalled.any(), len(areas))
    sources = _select_lowest(keys, islands, n_inner + np.maximum(-changes, 0))
    targets = _select_lowest(-keys, islands, n_inner + np.maximum(changes, 0))
    return sources[: len(targets)], targets[: len(sources)]


def enforce_area_bounds(labels: LabelArray, count: int, bounds: AreaBounds) -> LabelArray | None:
    """Return `labels` if its `count` regions lie within `bounds`, or else a copy in which they do.

    Returns None if no such regions are found.
    """
    if bounds == NO_BOUNDS or count == 0:
        return labels
    areas, seeds = np.zeros((2, count), np.int64)
    measure_areas(np.require(labels, np.int32, ["C", "W"]).reshape(-1), areas, seeds)
    if areas.min() >= bounds.min_area and areas.max() <= bounds.max_area:
        return labels
    islands, sizes = _find_islands(labels, seeds)
    fewest, most = bounds.compute_count_limits(sizes)
    if (fewest > most).any() or not fewest.sum() <= count <= most.sum():
        return None

    interior = (slice(1, -1),) * labels.ndim
    padded = np.full(np.add(labels.shape, 2), -1, np.int32)
    padded[interior] = labels
    positions = tuple(axis + 1 for axis in np.unravel_index(seeds, labels.shape))
    regions = MutableRegions(
        padded.reshape(-1),
        np.outer(padded.strides[::-1], (1, -1)).ravel() // padded.itemsize,
        areas,
        np.ravel_multi_index(positions, padded.shape),
        np.minimum(sizes, bounds.min_area)[islands],
        bounds.max_area,
        np.empty((3, sizes.max() + 1), np.int64),
    )
    counts = np.bincount(islands)
    allocated, is_stalled = _allocate_counts(counts, sizes, fewest, most), np.zeros(count, bool)
    attempt, least_error, last_progress = 0, math.inf, 0
    while attempt - last_progress < MAX_STALLED_PASSES:
        if is_stalled.any() or (allocated != counts).any():
            rng = np.random.default_rng(attempt)
            relocations = _select_relocations(areas, islands, allocated - counts, is_stalled, rng)
            for source, target in zip(*(each.tolist() for each in relocations), strict=True):
                if counts[islands[source]] > 1 and source != target and areas[target] > 1:
                    relocate_region(regions, source, target, attempt)
                    counts[islands[source]] -= 1
                    counts[islands[target]] += 1
                    islands[source] = islands[target]
                    regions.min_areas[source] = regions.min_areas[target]
        if (allocated == counts).all():
            balance_regions(regions, attempt, FIRST_VISITS << min(attempt, 24))
        errors = np.maximum(regions.min_areas - areas, 0) + np.minimum(bounds.max_area - areas, 0)
        if not errors.any():
            return padded[interior].copy()
        attempt += 1
        if (error := int(np.abs(errors).sum())) < least_error:
            least_error, last_progress = error, attempt
        is_relocating = (attempt - last_progress) % RELOCATION_PERIOD == RELOCATION_PERIOD - 1
        is_stalled = (errors != 0) & is_relocating
        if (attempt - last_progress) % (4 * RELOCATION_PERIOD) == 4 * RELOCATION_PERIOD - 1:
            # The shape of an island may allow fewer counts than its area does.
            signs = np.sign(np.bincount(islands, errors)).astype(int)
            preferred = np.clip(counts - signs, fewest, most)
            limits = [np.where(signs, preferred, each) for each in (fewest, most)]
            if limits[0].sum() <= count <= limits[1].sum():
                allocated = _allocate_counts(counts, sizes, *limits)
    return None
