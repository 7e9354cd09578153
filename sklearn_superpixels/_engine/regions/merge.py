"""One iteration of region merging: the cost of each edge, and the choice of merges."""

from typing import NamedTuple

import numpy as np

from ..._utils.arrays import FloatArray, IndexArray, LabelArray
from ..jit import disable_unrolling, inline, kernel
from ..jit.lanes import gather_quads
from ..jit.vector import (
    LANES,
    Vector,
    from_bits,
    get_lane_indices,
    load,
    maximum,
    minimum,
    prefetch,
    splat,
    sqrt,
    store,
    to_ints,
    where,
)
from ..layout import AREA, FIRST_CHANNEL, Metric, RegionTable
from .edges import CONTRAST, SIZE, EdgeList
from .tables import MID_SCALE, compute_distance, get_weights, log2

FREE, SURVIVOR, ABSORBED = range(3)
N_AREA_BINS = 256  # Eight for each doubling of the area.
MAX_COST_BINS = 4096
_NO_CANDIDATE = (1 << 63) - 1


class MergeCost(NamedTuple):
    """The cost of merging regions with areas a <= b: a product of powers of these quantities.

    Distance is between the means, and between the standard deviations of the first channel. Chroma
    is the part of the former in the other channels. Contrast is the mean step across the border,
    lightness is that of the darker region, and enclosure is ``border / a^side_power``.
    Each floor is added to its quantity. The defaults were chosen on BSDS500's training images.
    """

    small_area_power: float = 0.94
    large_area_power: float = 0.69
    distance_power: float = 0.83
    chroma_power: float = 0.09
    contrast_power: float = 0.59
    lightness_power: float = -0.92
    border_power: float = -0.49
    enclosure_gain: float = -0.59  # The factor is 2 to the power of this times enclosure.
    side_power: float = 0.5  # Converts an area to the size of one side.
    max_enclosure: float = 3.0  # A thin line would otherwise merge at no cost.
    spatial_gain: float = 0.03  # The factor on the spatial term of the distance.
    deviation_gain: float = 2.8  # That on the deviations, which only up to 3 channels have.
    lightness_discount: float = 0.47  # The fraction of the lightness term that is left out.
    distance_floor: float = 0.09
    chroma_floor: float = 0.5
    contrast_floor: float = 0.14
    lightness_floor: float = 6.0
    fragment_area: float = 0.1  # As a fraction of the mean segment area,
    max_fragment_area: float = 24.0  # and at most this many pixels or blocks, if it stands out.
    fragment_power: float = 1.0  # Added to the power of a below that area.
    sliver_area: float = 0.03  # As that fraction; a smaller region does not count as a segment.
    soft_max_area: float = 8.0  # As a multiple of the mean segment area.
    excess_power: float = 6.0  # The power of a + b above that area.


WARD_COST = MergeCost()
DISTANCE_COST = MergeCost._make([0.0] * len(WARD_COST))._replace(
    distance_power=1.0, spatial_gain=1.0
)


@inline
def _exp2(exponent: Vector) -> Vector:
    """Invert `log2`, within the finite positive floats."""
    return from_bits(to_ints((minimum(maximum(exponent, -120.0), 120.0) + 127.0) * 2.0**23))


@inline
def _scale(columns: tuple[Vector, ...], factor: Vector) -> tuple[Vector, ...]:
    return columns[0] * factor, columns[1] * factor, columns[2] * factor, columns[3] * factor


@inline
def _compute_deviation(means: tuple[Vector, ...]) -> Vector:
    """Return the standard deviation of the first channel, from a quad that ends in its square."""
    return sqrt(maximum(means[3] - (means[0] - MID_SCALE) * (means[0] - MID_SCALE), 0.0))


@kernel
def compute_merge_costs(
    start: int,
    stop: int,
    sums: RegionTable,
    metric: Metric,
    cost: MergeCost,
    mean_area: float,
    edges: EdgeList,
    costs: FloatArray,
) -> None:
    """Write the `cost` of the edges in some chunks to `costs`, and put the smaller region first."""
    disable_unrolling()
    pairs, borders, counts = edges
    log_sliver_area = log2(splat(cost.fragment_area * mean_area))
    log_speck_area = minimum(log_sliver_area, log2(splat(cost.max_fragment_area)))
    log_max_area = log2(splat(cost.soft_max_area * mean_area))
    for chunk in range(start, stop):
        for i in range(0, counts[chunk], LANES):
            in_use = get_lane_indices() < counts[chunk] - i
            a = where(in_use, load(pairs, (chunk, 0, i)), 0)
            b = where(in_use, load(pairs, (chunk, 1, i)), 0)
            geometry_a, geometry_b = gather_quads(sums, 0, a), gather_quads(sums, 0, b)
            area_a, area_b = geometry_a[AREA], geometry_b[AREA]
            inverse_a, inverse_b = 1.0 / area_a, 1.0 / area_b
            store(pairs, (chunk, 0, i), where(area_a < area_b, a, b))
            store(pairs, (chunk, 1, i), where(area_a < area_b, b, a))
            means_a, means_b = _scale(geometry_a, inverse_a), _scale(geometry_b, inverse_b)
            spatial = compute_distance(means_a, means_b, get_weights(metric, 0))
            distance = splat(0.0)
            for quad in range(len(sums) - 1, 0, -1):  # Ends with the lightness in `means`.
                means_a = _scale(gather_quads(sums, quad, a), inverse_a)
                means_b = _scale(gather_quads(sums, quad, b), inverse_b)
                distance += compute_distance(means_a, means_b, get_weights(metric, quad))
            step = means_a[0] - means_b[0]
            step *= step * metric[FIRST_CHANNEL]
            chroma = maximum(distance - step, 0.0)
            spread = _compute_deviation(means_a) - _compute_deviation(means_b)
            spread *= spread * metric[FIRST_CHANNEL] * cost.deviation_gain
            distance = chroma + step * (1 - cost.lightness_discount) + spread
            log_fragment_area = where(
                distance < cost.distance_floor, log_sliver_area, log_speck_area
            )
            distance += spatial * cost.spatial_gain + cost.distance_floor
            lightness = maximum(minimum(means_a[0], means_b[0]), 0.0) + cost.lightness_floor

            size = where(in_use, load(borders, (chunk, SIZE, i)), 1.0)
            contrast = where(in_use, load(borders, (chunk, CONTRAST, i)), 1.0) / size
            log_small, log_size = log2(minimum(area_a, area_b)), log2(size)
            enclosure = _exp2(log_size - log_small * cost.side_power)
            log_cost = (
                log_small * cost.small_area_power
                + minimum(log_small - log_fragment_area, 0.0) * cost.fragment_power
                + log2(maximum(area_a, area_b)) * cost.large_area_power
                + log2(distance) * cost.distance_power
                + log2(contrast + cost.contrast_floor) * cost.contrast_power
                + log2(lightness) * cost.lightness_power
                + log_size * cost.border_power
                + maximum(log2(area_a + area_b) - log_max_area, 0.0) * cost.excess_power
                + log2(chroma + cost.chroma_floor) * cost.chroma_power
                + minimum(enclosure, cost.max_enclosure) * cost.enclosure_gain
            )
            store(costs, (chunk, 0, i), _exp2(log_cost))


@kernel
def select_merges(
    sums: RegionTable,
    edges: EdgeList,
    costs: FloatArray,
    quota: int,
    min_area: float,
    reserved_area: float,
    allows_chains: bool,
    scratch: tuple[IndexArray, LabelArray],
    merges: LabelArray,
    merge_costs: FloatArray,
    label_mapping: LabelArray,
) -> int:
    """Choose up to ``len(merge_costs)`` merges among `quota` candidates; return their number.

    Each region is a candidate to join its cheapest larger neighbor. Regions below `min_area` come
    first, smallest first, and the others follow by cost. No region both absorbs and is absorbed;
    for each candidate below `reserved_area` that this rule skips, one merge is left unused,
    unless `allows_chains` exempts it from the rule.
    `merges` gets each absorbed region and its target, `merge_costs` their cost, and
    `label_mapping` the new index of every region.
    """
    disable_unrolling()
    count, (pairs, _, counts) = len(label_mapping), edges
    candidates = scratch[0]  # The bits of a cost, which sort like it, and a target.
    bins, queue, states = scratch[1][0], scratch[1][1], scratch[1][2]
    for k in range(count):
        candidates[k], states[k] = _NO_CANDIDATE, FREE
    lowest, highest = 1 << 31, 0
    for chunk in range(len(counts)):
        for i in range(counts[chunk]):
            bits = np.int64(np.float32(costs[chunk, 0, i]).view(np.int32))
            small = np.uint32(pairs[chunk, 0, i])
            candidates[small] = min(candidates[small], bits << 32 | pairs[chunk, 1, i])
            lowest, highest = min(lowest, bits), max(highest, bits)

    # A counting sort by the bits of a float, which rise like its logarithm: first bins by area,
    # then bins by cost, and one for the regions without a candidate.
    n_bins = min(count, MAX_COST_BINS) + 2 * N_AREA_BINS
    scale = ((n_bins - N_AREA_BINS) << 32) // max(highest - lowest + 1, 1)
    bin_starts = np.zeros(n_bins + 2, np.int32)
    for k in range(count):
        index = N_AREA_BINS + (((candidates[k] >> 32) - lowest) * scale >> 32)
        if sums[0, k, AREA] < min_area:
            index = (np.float32(sums[0, k, AREA]).view(np.int32) >> 20) - (127 << 3)
        bins[k] = index if candidates[k] != _NO_CANDIDATE else n_bins
        bin_starts[np.uintp(bins[k] + 1)] += 1
    for index in range(n_bins):
        bin_starts[index + 1] += bin_starts[index]
    n_candidates = int(bin_starts[n_bins])
    for k in range(count):
        index = np.uint32(bins[k])
        queue[np.uint32(bin_starts[index])] = k
        bin_starts[index] += 1

    n_merges, limit = 0, len(merge_costs)
    for i in range(min(quota, n_candidates)):
        if n_merges >= limit:
            break
        upcoming = np.uint32(queue[np.uintp(min(i + 24, count - 1))])
        prefetch(candidates, (upcoming,))
        prefetch(states, (upcoming,))
        prefetch(sums, (0, upcoming, 0))
        upcoming = np.uint32(queue[np.uintp(min(i + 8, count - 1))])
        prefetch(states, (np.uint32(candidates[upcoming]),))
        small = np.uint32(queue[i])
        large = np.uint32(candidates[small])
        merges[np.uintp(2 * n_merges)], merges[np.uintp(2 * n_merges + 1)] = small, large
        merge_costs[np.uintp(n_merges)] = np.int32(candidates[small] >> 32).view(np.float32)
        is_accepted = (states[small] | states[large] & ABSORBED) == FREE
        is_reserved = sums[0, small, AREA] < reserved_area
        is_accepted |= allows_chains & is_reserved
        states[small] |= ABSORBED * is_accepted
        states[large] |= SURVIVOR * is_accepted
        n_merges += is_accepted
        limit -= (not is_accepted) & is_reserved

    n_survivors = 0
    for k in range(count):
        label_mapping[k] = n_survivors
        n_survivors += states[k] < ABSORBED
    for i in range(n_merges):
        root = np.uint32(merges[2 * i + 1])
        while states[root] & ABSORBED:
            root = np.uint32(candidates[root])
        candidates[np.uint32(merges[2 * i])] = root
        label_mapping[np.uint32(merges[2 * i])] = label_mapping[root]
    return n_merges


@kernel
def compute_label_mapping(merges: LabelArray, count: int) -> tuple[LabelArray, IndexArray]:
    """Return each region's consecutive label after `merges`, and the surviving regions."""
    disable_unrolling()
    label_mapping, survivors = np.empty(count, np.int32), np.empty(count - len(merges), np.int32)
    for k in range(count):
        label_mapping[k] = 0
    for i in range(len(merges)):
        label_mapping[merges[i, 0]] = -1
    number = 0
    for k in range(count):
        if label_mapping[k] == 0:
            label_mapping[k], survivors[number] = number, k
            number += 1
    for i in range(len(merges) - 1, -1, -1):
        label_mapping[merges[i, 0]] = label_mapping[merges[i, 1]]
    return label_mapping, survivors


@kernel
def compose_mappings(start: int, stop: int, label_mapping: LabelArray, labels: LabelArray) -> None:
    """Replace a range of `labels` with their entries in `label_mapping`."""
    disable_unrolling()
    for k in range(np.uintp(start), np.uintp(stop)):
        labels[k] = label_mapping[np.uint32(labels[k])]
