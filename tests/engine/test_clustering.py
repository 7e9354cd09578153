"""Seeds, assignment, region tables and feature weights, against their oracles."""

import naive
import numpy as np
import pytest
from engine_arrays import from_padded, from_table, make_metric, make_noise, make_regions, to_table
from helpers import to_planes
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_superpixels._engine.jit.vector import LANES
from sklearn_superpixels._engine.layout import allocate_table, pad_labels, round_up_to_lanes
from sklearn_superpixels._engine.regions import adjacency, tables
from sklearn_superpixels._engine.segmentation import assign, seeds, weights
from sklearn_superpixels._engine.segmentation.grid import plan_seed_grid
from sklearn_superpixels._engine.segmentation.structure import make_unit_scales

UNVISITED = -7
with_channels = pytest.mark.parametrize("n_channels", [1, 4, 9])
with_row_sampling = pytest.mark.parametrize(("stride", "phase"), [(1, 0), (4, 3)])


def make_grid(shape, count, stagger=0.0):
    n_pixels = int(np.prod(shape))
    grid = plan_seed_grid(shape, (1.0, 1.0, 1.0), n_pixels, min(count, n_pixels), 1.0, 1, False)
    return grid._replace(stagger=stagger)


def make_seeds(grid, density):
    """Return the seed positions, and the two arrays that index them by line and by column."""
    line_starts, mass = seeds.distribute_seeds(grid, density)
    centers = allocate_table(int(line_starts[-1]), 1)
    next_seeds = np.empty((len(mass), 1, round_up_to_lanes(grid.shape[2]) + 2 * LANES), np.int32)
    seeds.place_seeds(0, len(mass), grid, line_starts, mass, density.cell[2], centers, next_seeds)
    return centers[0, :-1, :3], line_starts, next_seeds


def make_row_mask(shape, stride, phase):
    z, y, _ = np.indices(shape)
    return (y + z + phase) % stride == 0


def test_scales_shrink_with_structure(rng, shape):
    structure = make_noise(rng, shape, 1)
    normalized = structure[..., 0] / np.nanmax(structure)
    expected = np.nan_to_num(np.exp(1.5 * (np.nanmean(normalized) - normalized)), nan=1)
    actual = seeds.compute_scales(to_planes(structure), 1.5)
    assert_allclose(actual[..., : shape[2]], expected, 1e-5)


@pytest.mark.parametrize("stagger", [0.0, 0.5])
def test_uniform_seeds_form_a_grid(stagger):
    positions, _, _ = make_seeds(make_grid((20, 30, 40), 24, stagger), make_unit_scales())
    expected = np.argwhere(np.ones((2, 3, 4))).astype(float)
    expected[:, 2] += stagger * (expected[:, :2].sum(axis=1) % 2 - 0.5)
    assert_allclose(positions, 10 * expected + 4.5)


@pytest.mark.parametrize("axis", [1, 2])
def test_seeds_follow_density(axis):
    scales = np.moveaxis(np.float32([[[1, 2]]]), 2, axis).copy()
    density = seeds.ScaleMap(scales, (1.0, 50.0, 50.0))
    positions, _, _ = make_seeds(make_grid((1, 100, 100), 100), density)
    assert_array_equal(np.unique(positions[:, 1]), np.arange(4.5, 100, 10))
    assert np.bincount(positions[:, axis] > 49.5).tolist() == [80, 20]


def test_centers_start_on_the_nearest_valid_pixel(rng):
    values = make_noise(rng, (3, 20, 21), 5, 0)
    values[:, :, 10:] = np.nan
    rows = np.zeros((3, 9))
    rows[:, :3] = [[1, 4.4, 6.6], [2, 7.2, 11], [0, 7, 18]]
    centers = to_table(rows)
    seeds.initialize_centers(0, 4, to_planes(values), (4.0, 4.0, 4.0), centers)
    actual = from_table(centers, 5)
    assert_allclose(actual[:2, :3], [[1, 4.4, 6.6], [2, 7, 9]], 1e-6)
    assert_array_equal(actual[:2, 4:], [values[1, 4, 7], values[2, 7, 9]])
    assert_allclose(np.delete(actual[2], 3), seeds.INACTIVE, 1e-6)
    assert_array_equal(centers[:, -1], centers[:, 2])


@with_channels
@with_row_sampling
@pytest.mark.parametrize(("count", "stagger"), [(1, 0.0), (23, 0.5)])
def test_grid_assignment(rng, shape, n_channels, stride, phase, count, stagger):
    values, grid = make_noise(rng, shape, n_channels), make_grid(shape, count, stagger)
    scale_map = seeds.ScaleMap(np.full((1, 1, 1), 0.25, np.float32), (99.0, 99.0, 99.0))
    positions, line_starts, next_seeds = make_seeds(grid, scale_map)
    centers = rng.uniform(0, 30, (len(positions), 4 + n_channels))
    centers[:, :3] = positions + rng.normal(size=positions.shape) * (shape[0] > 1, 1, 1)
    factors, metric = make_metric(rng, n_channels)
    padded_labels = pad_labels(np.full(shape, UNVISITED))
    for band in range(grid.rows + 1):
        assign.assign_on_grid(
            band, band + 1, to_planes(values), to_table(centers), metric, grid, scale_map,
            stride, phase, line_starts, next_seeds, padded_labels,
        )  # fmt: skip

    factors[:3] /= 0.25**2
    expected, points = np.full(shape, UNVISITED), naive.make_points(values)
    for position in map(tuple, np.argwhere(make_row_mask(shape, stride, phase))):
        candidates = naive.find_surrounding_seeds(positions, position)
        distances = (points[position] - centers[candidates]) ** 2 @ factors
        expected[position] = -1 if np.isnan(distances[0]) else candidates[distances.argmin()]
    assert_array_equal(from_padded(padded_labels, shape[2]), expected)


@with_channels
@with_row_sampling
@pytest.mark.parametrize("local_compactness", [False, True])
def test_window_assignment(rng, shape, n_channels, stride, phase, local_compactness):
    values, count, radius = make_noise(rng, shape, n_channels), 9, (1.5, 3.0, 5.0)
    centers = rng.uniform(0, 30, (count, 4 + n_channels))
    centers[:, :3] = rng.random((count, 3)) * np.subtract(shape, 1)
    scales = rng.uniform(0.5, 2, shape).astype(np.float32)
    factors, metric = make_metric(rng, n_channels)
    padded_labels = pad_labels(np.full(shape, UNVISITED))
    for rows in ((0, shape[1] // 2), (shape[1] // 2, shape[1])):
        assign.assign_in_windows(
            *rows, to_planes(values), to_table(centers), metric, radius,
            seeds.ScaleMap(scales, (1.0, 1.0, 1.0)), stride, phase, local_compactness,
            padded_labels,
        )  # fmt: skip

    center_scales = scales[*(centers[:, :3] + 0.5).astype(int).T][:, None]
    offsets = naive.make_points(values)[..., None, :] - centers
    in_window = (np.abs(offsets[..., :3]) <= center_scales * radius).all(axis=-1)
    offsets[..., :3] /= center_scales if local_compactness else 1
    distances = np.where(in_window, offsets**2 @ factors, np.inf)
    expected = np.where(in_window.any(axis=-1), distances.argmin(axis=-1), count)
    expected[np.isnan(values[..., 0])] = -1
    expected[~make_row_mask(shape, stride, phase)] = UNVISITED
    assert_array_equal(from_padded(padded_labels, shape[2]), expected)


@with_channels
def test_sums_and_means(rng, shape, n_channels):
    values, labels, count = make_regions(rng, shape, n_channels)
    sums = adjacency.sum_regions(to_planes(values), pad_labels(labels), count + 1, n_channels)
    expected = naive.sum_regions(values, labels, count + 1)
    assert_allclose(from_table(sums, n_channels), expected, atol=1e-3)
    assert tables.count_regions(sums, 3.0) == (expected[:, 3] >= 3).sum()

    means = np.full_like(sums, 7)
    tables.update_means(0, count + 1, sums, means)
    expected = naive.compute_means(values, labels, count)
    assert_allclose(from_table(means, n_channels)[:count], expected, atol=1e-3)
    assert (means[:, count] == 7).all()  # An empty cluster keeps its center.
    assert not sums[:, :-1].any()


@pytest.mark.parametrize("extra_width", [-1, 0, 1, tables.SPAN + 9])
def test_sums_of_rows_wider_than_a_span(rng, extra_width):
    values, labels, count = make_regions(rng, (1, 4, tables.SPAN + extra_width), 5)
    labels[0, 0] = np.arange(labels.shape[2]) % 2  # The most runs, and then the longest.
    labels[0, 1], values[0, :2] = 2, rng.random(values[0, :2].shape)
    sums = adjacency.sum_regions(to_planes(values), pad_labels(labels), count, 5)
    assert_allclose(from_table(sums, 5), naive.sum_regions(values, labels, count), 1e-4, 1e-2)


@with_row_sampling
def test_sums_of_alternate_bands(rng, stride, phase):
    shape = (3, 23, 19)
    values, labels, count = make_regions(rng, shape)
    sums = allocate_table(count, 2)
    tables.add_to_sums(
        0, 3, (1, 5, 10), stride, phase, True, to_planes(values), pad_labels(labels), sums
    )
    in_band = np.isin(np.indices(shape)[1], np.r_[1:6, 11:16, 21:23])
    labels[~(in_band & make_row_mask(shape, stride, phase))] = -1
    assert_allclose(from_table(sums, 2), naive.sum_regions(values, labels, count), atol=1e-3)
    squares = naive.sum_regions((values - tables.MID_SCALE) ** 2, labels, count)[:, 4]
    assert_allclose(sums[1, :-1, 3], squares, atol=0.05)


@with_channels
@with_row_sampling
def test_variances(rng, shape, n_channels, stride, phase):
    values, labels, count = make_regions(rng, shape, n_channels)
    means = naive.compute_means(values, labels, count)
    labels[labels == 1] = count  # The label of pixels outside every window.
    table = to_table(means)
    variances = np.empty((2, 4 * len(table)))
    tables.measure_variances(
        to_planes(values), pad_labels(labels), table, (stride, phase, 1), variances
    )
    is_measured = make_row_mask(shape, stride, phase) & (labels >= 0) & (labels < count)
    squares = (naive.make_points(values)[is_measured] - means[labels[is_measured]]) ** 2
    expected = squares.sum(axis=0) / max(len(squares), 1)
    assert_allclose(np.delete(variances[0, : len(expected)], 3), np.delete(expected, 3), 1e-4, 1e-6)
    for actual, column in zip(variances[1, 4:], squares.T[4:], strict=False):
        logarithms = [naive.approximate_log2(each) for each in column[column > tables.MIN_SQUARE]]
        assert actual == pytest.approx(2 ** np.mean(logarithms) if logarithms else 0, rel=1e-2)


def test_sampled_variances_estimate_the_whole(rng):
    values, labels = make_noise(rng, (5, 60, 40), 1, 0), np.zeros((5, 60, 40), int)
    means, variances = to_table(naive.compute_means(values, labels, 1)), np.empty((2, 8))
    tables.measure_variances(to_planes(values), pad_labels(labels), means, (2, 1, 4), variances)
    expected = naive.make_points(values).var(axis=(0, 1, 2))
    assert_allclose(variances[0, [0, 1, 2, 4]], expected[[0, 1, 2, 4]], 0.1)


def test_ranges(rng, shape):
    values = make_noise(rng, shape, 3) * (1, -1, weights.MIN_RANGE / 60)
    values[0, 0, 0] = 0
    extremes, ranges = np.empty((shape[1], 3, 2), np.float32), np.empty(4)
    weights.find_row_extremes(0, shape[1], to_planes(values), extremes)
    weights.combine_extremes(extremes, ranges)
    expected = np.ptp(values[~np.isnan(values[..., 0])], axis=0)
    assert_allclose(ranges[:3], expected * (1, 1, 0), 1e-5)


@pytest.mark.parametrize("adapt_weights", [False, True])
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize(("n_channels", "adapts_to_noise"), [(3, False), (9, True)])
@pytest.mark.parametrize("spread", [2, 12, 500])
def test_weights_and_metric(rng, adapt_weights, normalize, n_channels, adapts_to_noise, spread):
    gains, ranges, initial = rng.uniform(1, 50, (3, n_channels + 1))
    spacing, beta, n_sharp, reference_count = (3.0, 1.0, 0.5), 7.0, n_channels - 2, 5
    metric = make_metric(rng, n_channels)[1]
    variances, actual = rng.uniform(0, 9, len(metric)), initial.copy()
    options = weights.MetricOptions(
        gains, beta, normalize, reference_count, n_sharp, 2, adapts_to_noise, 3.0
    )
    both = np.array([variances, (variances + weights.VARIANCE_FLOOR) / spread])
    weights.update_metric(options, spacing, ranges, both, adapt_weights, actual, metric)

    scatter = np.r_[variances[4:][:n_channels], variances[:3] @ np.square(spacing)]
    scatter += weights.VARIANCE_FLOOR
    relative = scatter / ranges**2  # Eq. 14
    adapted = 1 / ((relative[:, None] / relative) ** (1 / (beta - 1))).sum(axis=1)  # Eq. 21
    assert_allclose(actual, adapted if adapt_weights else initial)
    factors = gains * actual**beta / (ranges**2 if normalize else 1)
    factors[-1] *= max(1, n_channels / reference_count)
    factors /= factors[:n_sharp] @ scatter[:n_sharp] + 1e-12 * factors.max()
    factors /= options.rigidity
    if adapts_to_noise:
        excess, variance = max(spread / weights.PHOTO_SPREAD, 1), scatter[:2].mean()
        gain = np.clip(weights.MAX_TYPICAL_VARIANCE / (variance / spread), 1, excess**2)
        factors *= np.sqrt(excess)
        factors[-1] /= gain
        factors[:-1] /= 1 + weights.FAINT_VARIANCE / (variance * gain + weights.VARIANCE_OFFSET)
    expected = np.r_[factors[-1] * np.square(spacing), 0, factors[:-1]]
    assert_allclose(metric, np.pad(expected, (0, -n_channels % 4)), 1e-5)


@pytest.mark.parametrize("n_luminance_channels", [1, 2])
def test_noisy_channels_are_damped(rng, shape, n_luminance_channels):
    values = make_noise(rng, shape, 5) * (1, 0.5, 0.01, 3, 9)
    factors, metric = make_metric(rng, 5)
    actual = weights.damp_noisy_channels(
        weights.sum_steps(to_planes(values), 5), metric, n_luminance_channels
    )

    rows = values.reshape(-1, shape[2], 5)
    steps = np.diff(rows[:: len(rows) // weights.NOISE_ROWS + 1], axis=1).reshape(-1, 5)
    steps = steps[~np.isnan(steps[:, 0])]
    noise = 1 + 5 * factors[4:] * (steps**2).sum(axis=0) / (2 * len(steps) + 1)
    gains = np.minimum(1, noise[:n_luminance_channels].mean() / noise)
    gains[:n_luminance_channels] = 1
    mean_steps = np.abs(steps).sum(axis=0) / (len(steps) + 0.5)
    unit = max(1, (factors[4:] * mean_steps**2)[:n_luminance_channels].mean())
    assert_allclose(actual, metric * np.pad(gains, (4, 3), constant_values=1) / unit, 1e-5)
