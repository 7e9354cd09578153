"""Slow, obvious versions of the kernels and of both papers, written from the equations."""

import itertools
from collections import Counter, defaultdict
from functools import partial

import numpy as np
from scipy import ndimage
from skimage.color import rgb2lab
from skimage.measure import label

FACES = [(0, -1, 0), (0, 1, 0), (0, 0, -1), (0, 0, 1), (-1, 0, 0), (1, 0, 0)]
RING = [(0, dy, dx) for dy in (-1, 0, 1) for dx in (-1, 0, 1) if dy or dx]


def subtract_from_neighbor(luminance, dy, dx):
    """The neighbor minus the pixel; 0 where the neighbor is outside or no-data."""
    padded = np.pad(luminance, 16, constant_values=np.nan)
    height, width = luminance.shape
    neighbor = padded[16 + dy : 16 + dy + height, 16 + dx : 16 + dx + width]
    return np.where(np.isnan(neighbor), luminance, neighbor) - luminance


def compute_gradient(luminance):
    return np.hypot(
        subtract_from_neighbor(luminance, 1, 0) - subtract_from_neighbor(luminance, -1, 0),
        subtract_from_neighbor(luminance, 0, 1) - subtract_from_neighbor(luminance, 0, -1),
    )


def compute_contour(luminance):
    return np.clip(compute_gradient(luminance), 5, 15) - 5


def compute_texture(luminance):
    return np.arctan(
        sum(subtract_from_neighbor(luminance, dy, dx) for _, dy, dx in RING) / (luminance + 1)
    )


def blur(values, sigmas):
    """A Gaussian mean over the data, one axis after the other."""
    valid = ~np.isnan(values)
    for axis, sigma in enumerate(sigmas):
        sums, weights = (
            ndimage.gaussian_filter1d(part, sigma, axis, mode="constant", truncate=3)
            for part in (np.where(valid, values, 0.0), valid.astype(float))
        )
        values = np.divide(sums, weights, out=np.full(valid.shape, np.nan), where=valid)
    return values


def downsample(features, thickness):
    blocks = (thickness, 2, 2)
    shape = [-(-size // block) for size, block in zip(features.shape, blocks, strict=False)]
    out = np.full((*shape, features.shape[3]), np.nan)
    for index in np.ndindex(*shape):
        block = features[tuple(slice(i * b, i * b + b) for i, b in zip(index, blocks, strict=True))]
        data = block[~np.isnan(block[..., 0])]
        if len(data):
            out[index] = data.mean(axis=0)
    return out


def label_components(labels):
    return label(labels + 1, connectivity=1) - 1


def measure_borders(labels, faces=(1, 1, 1)):
    """{(lower, higher): the size of their border}."""
    sizes = Counter()
    for axis, face in enumerate(faces[-labels.ndim :]):
        lines = np.moveaxis(labels, axis, 0)
        for a, b in zip(lines[:-1].ravel(), lines[1:].ravel(), strict=True):
            if a != b and min(a, b) >= 0:
                sizes[min(a, b), max(a, b)] += face
    return dict(sizes)


def compute_perimeter(region):
    padded = np.pad(region, 1)
    return sum(np.diff(padded, axis=axis).sum() for axis in range(region.ndim))


def get_label(labels, position, offset):
    index = tuple(i + step for i, step in zip(position, offset, strict=True))
    is_inside = all(0 <= i < size for i, size in zip(index, labels.shape, strict=True))
    return int(labels[index]) if is_inside else -1


def make_points(values):
    """(z, y, x, 1, *channels) for each pixel, whose sum over a region has its area."""
    shape = values.shape[:3]
    return np.concatenate([np.stack(np.indices(shape), -1), np.ones((*shape, 1)), values], axis=-1)


def sum_regions(values, labels, count):
    points = make_points(values)
    sums = np.zeros((count, points.shape[-1]))
    np.add.at(sums, labels[labels >= 0], points[labels >= 0])
    return sums


def compute_means(values, labels, count):
    sums = sum_regions(values, labels, count)
    return sums / np.maximum(sums[:, 3:4], 1)


def find_surrounding_seeds(seeds, position):
    """The nearest seeds on both sides of a pixel: first across layers, then rows, then columns."""
    groups = [np.arange(len(seeds))]
    for axis, coordinate in enumerate(position):
        narrowed = []
        for group in groups:
            lines = np.unique(seeds[group, axis])
            nearest = [*lines[lines < coordinate][-1:], *lines[lines >= coordinate][:1]]
            narrowed += [group[seeds[group, axis] == line] for line in nearest]
        groups = narrowed
    return np.concatenate(groups)


def measure_edges(luminance, labels, faces, outer_weight, max_step_ratio, cuts=()):
    """{(lower, higher): the size of their border, and the contrast integrated over it}.

    Strips end at the rows `cuts`, and a face inside a strip sees no row of another.
    """
    edges = defaultdict(lambda: np.zeros(2))
    for axis, face in enumerate(faces):
        ends = {0, labels.shape[axis], *(cuts if axis == 1 else ())}
        lines = (np.moveaxis(a, axis, -1).reshape(-1, a.shape[axis]) for a in (labels, luminance))
        for line, values in zip(*lines, strict=True):
            for i, (a, b) in enumerate(itertools.pairwise(line.tolist()), 1):
                if a == b or min(a, b) < 0:
                    continue
                # A row ends in no-data, whereas the first and the last row or slice repeat.
                first, last = (np.nan, np.nan) if axis == 2 else values[i - 1 : i + 1]
                before = first if i - 1 in ends else values[i - 2]
                after = last if i + 1 in ends else values[i + 1]
                inner, outer = values[i] - values[i - 1], after - before
                step = inner + outer_weight * (inner if np.isnan(outer) else outer)
                contrast = min(abs(step), max_step_ratio * abs(inner))
                edges[min(a, b), max(a, b)] += (face, face * contrast)
    return dict(edges)


def contract_edges(edges, label_mapping):
    contracted = defaultdict(lambda: np.zeros(2))
    for pair, border in edges.items():
        a, b = sorted(label_mapping[list(pair)].tolist())
        if a != b:
            contracted[a, b] += border
    return dict(contracted)


def approximate_log2(value):
    """The logarithm, interpolated linearly between powers of two."""
    return np.interp(value, 2.0 ** np.arange(-127, 128), np.arange(-127, 128))


def approximate_exp2(exponent):
    return np.interp(exponent, np.arange(-120, 121), 2.0 ** np.arange(-120, 121))


def compute_merge_cost(sums, border, factors, cost, mean_area):
    """The product that `MergeCost` documents, for the two regions with `sums`."""
    (small, large), means, (size, contrast) = sorted(sums[:, 3]), sums / sums[:, 3:4], border
    squares = factors * (means[0] - means[1]) ** 2
    fourth = means[:, 7] if means.shape[1] > 7 else 0
    deviations = np.sqrt(np.maximum(fourth - (means[:, 4] - 50) ** 2, 0))
    squares[4] *= 1 - cost.lightness_discount
    squares[4] += cost.deviation_gain * factors[4] * np.ptp(deviations) ** 2
    distance = cost.spatial_gain * squares[:3].sum() + squares[4:].sum()
    cap = np.inf if squares[4:].sum() < cost.distance_floor else cost.max_fragment_area
    terms = [
        (small, cost.small_area_power + cost.fragment_power),
        (
            max(small, min(cost.fragment_area * mean_area, cap)),
            -cost.fragment_power,
        ),
        (large, cost.large_area_power),
        (max(small + large, cost.soft_max_area * mean_area), cost.excess_power),
        (cost.soft_max_area * mean_area, -cost.excess_power),
        (squares[5:].sum() + cost.chroma_floor, cost.chroma_power),
        (distance + cost.distance_floor, cost.distance_power),
        (contrast / size + cost.contrast_floor, cost.contrast_power),
        (max(means[:, 4].min(), 0) + cost.lightness_floor, cost.lightness_power),
        (size, cost.border_power),
    ]
    enclosure = approximate_exp2(approximate_log2(size) - cost.side_power * approximate_log2(small))
    logarithm = sum(power * approximate_log2(base) for base, power in terms)
    return approximate_exp2(logarithm + cost.enclosure_gain * min(enclosure, cost.max_enclosure))


def select_merges(areas, costs, quota, limit, min_area, reserved_area, allows_chains):
    """[(absorbed, survivor)] for one iteration, given {(smaller, larger): cost}."""
    candidates = {}
    for (small, large), cost in costs.items():
        candidates[small] = min(candidates.get(small, (np.inf, 0)), (cost, large))
    queue = sorted(
        candidates, key=lambda k: (0, areas[k]) if areas[k] < min_area else (1, candidates[k][0])
    )
    merges = []
    for small in queue[:quota]:
        if len(merges) >= limit:
            break
        large = candidates[small][1]
        is_exempt = allows_chains and areas[small] < reserved_area
        if not is_exempt and any(small == b or large == a for a, b in merges):
            limit -= areas[small] < reserved_area
        else:
            merges.append((small, large))
    return merges


def run_sweep(values, labels, means, factors, penalties, retry_residual, lanes):
    """One sweep that may split regions, a row at a time. Returns the labels and the residuals.

    A group of `lanes` pixels tries one neighbor after another as long as a residual exceeds
    `retry_residual`. The first such pixel must have moved or lie at a junction.
    """
    labels, residuals = labels.copy(), np.empty(labels.shape)

    def get_neighbors(position):
        """The labels of FACES. No-data counts as the pixel's label, and a missing slice as none."""
        neighbors = [get_label(labels, position, step) for step in FACES]
        neighbors = [labels[position] if k < 0 else k for k in neighbors]
        neighbors[4:] = [
            k if 0 <= position[0] + dz < len(labels) else None
            for k, dz in zip(neighbors[4:], (-1, 1), strict=True)
        ]
        return neighbors

    def list_rivals(position):
        north, south, west, east, *across = get_neighbors(position)
        return [k for k in (west, east, north, south, *across) if k not in (labels[position], None)]

    def compute_distance(position, k):
        return (values[position] - means[k, 4:]) ** 2 @ factors[4:]

    def compute_cost(position, k):
        neighbors = get_neighbors(position)
        corners = [get_label(labels, position, step) for step in RING if step not in FACES]
        votes = (neighbors[:4] + corners).count(k), neighbors[4:].count(k)
        return compute_distance(position, k) - np.dot(penalties, votes)

    def choose_label(position, face):
        own = labels[position]
        rivals = list_rivals(position)[:1] if face is None else [get_neighbors(position)[face]]
        options = [own, *(k for k in rivals if k is not None)]
        return min(options, key=partial(compute_cost, position)) if own >= 0 else -1

    columns = np.arange(labels.shape[2])
    for z, y in np.ndindex(labels.shape[:2]):
        active, before = columns, labels[z, y].copy()
        is_junction = np.array([len(set(list_rivals((z, y, x)))) > 1 for x in columns])
        for face in (None, 0, 1, 3, 2, 4, 5):
            labels[z, y, active] = [choose_label((z, y, x), face) for x in active]
            residuals[z, y] = [compute_distance((z, y, x), labels[z, y, x]) for x in columns]
            retries = residuals[z, y] > retry_residual
            if face is None:
                retries &= is_junction | (labels[z, y] != before)
            active = active[np.isin(active // lanes, columns[retries] // lanes)]
    return labels, residuals


def find_outliers(residuals, ratio, floor, min_support):
    """The outliers of a volume whose width is a multiple of 8. No-data counts as 0."""
    residuals, outliers = np.nan_to_num(residuals), np.zeros(residuals.shape, bool)
    (depth, height, width), neighborhood = residuals.shape, np.zeros((3, 3, 3))
    neighborhood[1] = neighborhood[:, 1, 1] = 1
    for z, top, left in itertools.product(range(depth), range(0, height, 8), range(0, width, 8)):
        rows, starts = residuals[z, max(top - 4, 0) : top + 12], np.add(left, (-8, 0, 0, 8))
        mean = np.mean([rows[:, x : x + 8] for x in starts.clip(0, width - 8)])
        exceeds = residuals > ratio * mean + floor
        support = ndimage.correlate(exceeds.astype(int), neighborhood, mode="constant")
        tile = np.s_[z, top : top + 8, left : left + 8]
        outliers[tile] = (exceeds & (support >= min_support))[tile]
    return outliers


def compare_partitions(a, b):
    """The fraction of pixels in their segment's best match; the minimum of both directions."""
    table = Counter(zip(a.ravel().tolist(), b.ravel().tolist(), strict=True))
    fractions = []
    for side in (0, 1):
        best = Counter()
        for pair, size in table.items():
            best[pair[side]] = max(best[pair[side]], size)
        fractions.append(best.total() / a.size)
    return min(fractions)


def local_kmeans(features, step, compute_factors, radius=None):
    """Ten iterations of Algorithm 1. `compute_factors(scatter)` gives the factors of Eq. 12."""
    height, width, _ = features.shape
    points = np.dstack([features, *np.indices((height, width))])
    grid = itertools.product(*(np.arange(step / 2 - 0.5, size, step) for size in (height, width)))
    centers = np.array([[*features[int(y + 0.5), int(x + 0.5)], y, x] for y, x in grid])
    factors = compute_factors(None)
    for _ in range(10):
        nearest, labels = np.full((height, width), np.inf), np.full((height, width), len(centers))
        for k, center in enumerate(centers):
            search_radius = (
                step if radius is None else step * radius[tuple((center[-2:] + 0.5).astype(int))]
            )
            in_window = (np.abs(points[..., -2:] - center[-2:]) <= search_radius).all(axis=-1)
            distance = (points - center) ** 2 @ np.r_[factors, factors[-1]]
            is_closer = in_window & (distance < nearest)
            nearest[is_closer], labels[is_closer] = distance[is_closer], k
        reached = labels < len(centers)
        for k in np.unique(labels[reached]):
            centers[k] = points[labels == k].mean(axis=0)  # Eq. 20
        scatter = ((points[reached] - centers[labels[reached]]) ** 2).mean(axis=0)  # Eq. 13
        factors = compute_factors(np.r_[scatter[:-2], scatter[-2:].sum()])
    return label_components(labels)


def cas(image, step, beta=7):
    """The CAS paper, up to its last line. Returns the connected components and the weights."""
    lab = blur(rgb2lab(image), (0.5, 0.5))
    features = np.dstack([lab, compute_contour(lab[..., 0]), compute_texture(lab[..., 0])])
    ranges = np.r_[np.ptp(features, axis=(0, 1)), 2 * step]
    weights = np.full(6, 1 / 6)

    def compute_factors(scatter):
        if scatter is not None:
            spread = (scatter + 0.05) / ranges**2  # Eq. 14, with the documented floor
            weights[:] = [
                1 / ((own / spread) ** (1 / (beta - 1))).sum() for own in spread
            ]  # Eq. 21
        return weights**beta

    return local_kmeans(features, step, compute_factors), weights


def dslic(image, step, strength=1.0, m=20):
    lab = rgb2lab(image)
    structure = blur(np.minimum(compute_gradient(lab[..., 0] / 100) / 2, 2 / 255), (20, 20))
    structure /= structure.max()
    radius = np.exp(strength * (structure.mean() - structure))
    return local_kmeans(lab, step, lambda _: np.array([1, 1, 1, (m / step) ** 2]), radius)


def compute_quality(truth, labels):
    """ASA, UE, IoU and BR by Eqs. 22 to 27."""
    segments = [labels == k for k in np.unique(labels)]
    regions = [truth == k for k in np.unique(truth)]
    overlaps = np.array([[(s & g).sum() for g in regions] for s in segments])
    leak = sum(s.sum() for s in segments for g in regions if (s & g).sum() > 0.05 * s.sum())
    iou = 0
    for t, region in enumerate(regions):
        merged = np.isin(labels, np.unique(labels)[overlaps.argmax(axis=1) == t])
        iou += region.mean() * (merged & region).sum() / (merged | region).sum()

    def boundary(of):
        steps = [np.diff(of, axis=a, append=of.take([-1], a)) != 0 for a in range(of.ndim)]
        return np.any(steps, axis=0)

    recall = (ndimage.distance_transform_edt(~boundary(labels))[boundary(truth)] <= 2).mean()
    return overlaps.max(axis=1).sum() / truth.size, leak / truth.size - 1, iou, recall


def compute_oriented_texture(luminance, n_scales):
    """Each scale's five filter responses, on one slice."""
    responses = []
    for step in 2 ** np.arange(n_scales):
        near = {
            (dy, dx): subtract_from_neighbor(luminance, dy * step, dx * step)
            for dy in (-1, 0, 1)
            for dx in (-1, 0, 1)
        }
        ring = sum(
            difference / 2 ** (2 + abs(dy) + abs(dx)) for (dy, dx), difference in near.items()
        )
        directions = [(0, 1), (-1, 1), (1, 0), (1, 1)]
        responses += [abs(near[dy, dx] - near[-dy, -dx]) for dy, dx in directions] + [abs(ring)]
        luminance = luminance + ring
    return np.stack(responses, axis=-1)
