"""The last resort for a minimum segment area: moving area between regions, at a fixed count.

It ignores the image, so it is meant for the small regions that merging leaves.
"""

import itertools
import math

import numpy as np
lazy from scipy.sparse import csgraph

from ..._utils.arrays import CountArray, IndexArray, LabelArray
from .growth import seed_regions, transfer_pixels
from .run_length import RunLengthLabels, make_adjacency_matrix

RELOCATION_PERIOD = 8  # In iterations.
MAX_STALLED_ITERATIONS = 200  # Without a decrease in the missing area.


def _route_demands(
    regions: RunLengthLabels, surpluses: CountArray, rng: np.random.Generator
) -> tuple[IndexArray, CountArray]:
    """Return each region's neighbor toward the nearest surplus, and the area that it must take.

    That area is the deficit of the region and of those behind it. Random edge lengths vary the
    routes, since no pixel may be removable along some border.
    """
    pairs, border_sizes = regions.edges
    lengths = rng.lognormal(size=len(pairs)) / border_sizes
    distances, donors, _ = csgraph.dijkstra(
        make_adjacency_matrix(pairs, lengths, regions.n_regions),
        indices=np.flatnonzero(surpluses > 0),
        return_predecessors=True,
        min_only=True,
    )
    donors = np.where(donors < 0, -1, donors)
    demands, donor_list = [*np.maximum(-surpluses, 0).tolist(), 0], donors.tolist()
    for region in np.argsort(-distances).tolist():
        demands[donor_list[region]] += demands[region]
    return np.append(donors, -1), np.array(demands)


def _select_relocations(
    surpluses: CountArray,
    islands: IndexArray,
    min_area: int,
    is_stalled: bool,
    rng: np.random.Generator,
) -> tuple[IndexArray, IndexArray]:
    """Return small regions to dissolve, and for each a region in which it restarts."""
    island_surpluses = np.bincount(islands, surpluses)
    sources = rng.permutation(np.flatnonzero(surpluses < 0))
    # Growth cannot help an island that has more regions than it can hold.
    exceeds_capacity = island_surpluses[islands[sources]] < 0
    is_candidate = (surpluses > 0) & (island_surpluses[islands] >= min_area)
    if exceeds_capacity.any():
        sources = sources[exceeds_capacity]
        sources = sources[np.unique(islands[sources], return_index=True)[1]]
    elif is_stalled:
        sources = sources[: 1 + len(sources) // 8]
        is_candidate |= (surpluses > 0) & (islands == islands[sources[0]])
    else:
        is_candidate &= surpluses >= min_area
    targets = np.flatnonzero(is_candidate)
    targets = targets[np.argsort(-surpluses[targets] * rng.lognormal(0, 0.5, len(targets)))]
    return sources[: len(targets)], targets[: len(sources)]


def _relocate_regions(
    padded: LabelArray,
    strides: tuple[int, ...],
    regions: RunLengthLabels,
    sources: IndexArray,
    targets: IndexArray,
) -> None:
    """Dissolve each of `sources` into a neighbor, and restart it from a pixel of its target."""
    pairs = np.vstack([regions.edges.pairs, regions.edges.pairs[:, ::-1]])
    pairs = pairs[np.isin(pairs[:, 0], sources)]
    pairs = pairs[np.argsort(-regions.areas[pairs[:, 1]], kind="stable")]
    mapping = np.append(np.arange(regions.n_regions), -1).astype(np.int32)
    mapping[pairs[:, 0]] = pairs[:, 1]  # The smallest neighbor is written last.
    # A source that absorbs another one stays. Of two that absorb each other, the lower stays.
    is_mutual = (mapping[mapping[sources]] == sources) & (sources < mapping[sources])
    mapping[sources[is_mutual]] = sources[is_mutual]
    receivers = mapping[sources]
    mapping[receivers] = receivers
    is_dissolved = mapping[sources] != sources
    new_ids = np.full(len(mapping), -1, np.int32)
    new_ids[targets[is_dissolved]] = sources[is_dissolved]
    relocated = mapping[padded]
    seed_regions(relocated.reshape(-1), strides, new_ids)
    if new_ids.max() < 0:
        padded[...] = relocated


def grow_small_regions(labels: LabelArray, count: int, min_area: int) -> LabelArray | None:
    """Return `labels` with every region that is not a whole island grown to `min_area` pixels.

    Area passes from region to region, starting at those above `min_area`. A region that stays
    small restarts inside a large one. Returns `labels` itself if none is small, None on failure.
    """
    rng, min_deficit, last_progress = np.random.default_rng(0), math.inf, 0
    for iteration in itertools.count(1):
        regions = RunLengthLabels(labels, count)
        surpluses = regions.areas.astype(np.int64) - min_area
        if (surpluses >= 0).all():
            break
        _, islands = csgraph.connected_components(regions.adjacency, directed=False)
        is_island = np.bincount(islands)[islands] == 1
        surpluses[is_island] = np.maximum(surpluses[is_island], 0)
        if (deficit := int(-surpluses[surpluses < 0].sum())) == 0:
            break
        if deficit < min_deficit:
            min_deficit, last_progress = deficit, iteration
        capacity = np.maximum(np.bincount(islands, regions.areas) // min_area, 1).sum()
        if capacity < count or iteration - last_progress > MAX_STALLED_ITERATIONS:
            return None
        padded = np.pad(np.ascontiguousarray(labels), 1, constant_values=-1)
        strides = (0, *(stride // padded.itemsize for stride in padded.strides))[-3:]
        if iteration % RELOCATION_PERIOD == 0:
            is_stalled = iteration - last_progress >= RELOCATION_PERIOD - 1
            relocations = _select_relocations(surpluses, islands, min_area, is_stalled, rng)
            _relocate_regions(padded, strides, regions, *relocations)
        else:
            donors, demands = _route_demands(regions, surpluses, rng)
            transfer_pixels(padded.reshape(-1), strides, donors, demands, np.append(surpluses, 0))
        labels = padded[(slice(1, -1),) * labels.ndim].copy()
    return labels
