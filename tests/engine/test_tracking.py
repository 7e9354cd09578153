"""The kernels that carry regions to the next video frame, and that overlay seams."""

import numpy as np
from helpers import make_random_labels
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_superpixels._engine import (
    RunLengthLabels,
    compute_log_residual,
    match_ids,
    move_regions,
)
from sklearn_superpixels._engine.regions import matching, tracking
from sklearn_superpixels._engine.regions.edges import allocate_edges
from sklearn_superpixels.tiling._seams import SeamSegments, paint_seams
from sklearn_superpixels.tiling._windows import get_shape, make_window

GENERATORS = st.integers(0, 999).map(np.random.default_rng)
SHAPES = st.sampled_from([(9, 7), (4, 61), (3, 5, 20)])


@given(GENERATORS, SHAPES)
def test_moved_regions_match_a_loop_over_pixels(rng, shape):
    labels = make_random_labels(rng, shape, 5, 0.1)
    shifts = rng.integers(-4, 5, (2, len(shape)))[rng.integers(2, size=5)]
    expected = np.full(shape, -1)
    for position in sorted(
        np.argwhere(labels >= 0), key=lambda p: (shifts[labels[*p]] != shifts[0]).any()
    ):
        target = position + shifts[labels[*position]]
        if ((target >= 0) & (target < shape)).all():
            expected[*target] = labels[*position]
    assert_array_equal(move_regions(labels, shifts[0], shifts), expected)


@given(GENERATORS)
def test_ids_follow_the_largest_overlaps(rng):
    groups, previous = rng.integers([[0], [-1]], [[6], [8]], (2, 20), np.int32)
    areas, overlaps = rng.uniform(1, 9, 20), np.zeros((6, 9))
    np.add.at(overlaps, (groups, previous), areas)
    overlaps, expected = overlaps[:, :6], np.full(6, -1)
    while overlaps.any():
        group, best = np.unravel_index(overlaps.argmax(), overlaps.shape)
        expected[group], overlaps[group], overlaps[:, best] = best, 0, 0
    expected[expected < 0] = np.setdiff1d(np.arange(6), expected)
    assert_array_equal(match_ids(groups, previous, areas, 6), expected)


@given(GENERATORS)
def test_log_residual_matches_a_loop_over_groups(rng):
    (means, variances), groups = (
        rng.uniform(0, 9, (2, 20, 3)),
        np.arange(20, dtype=np.int32) % 5 - 1,
    )
    areas, residuals = rng.integers(1, 9, 20) * (groups >= 0.0) * 1.0, np.ones(20)
    for members in groups == np.arange(4)[:, None]:
        deviations = means[members] - np.average(means[members], 0, areas[members])
        residuals[members] += (variances[members] + deviations**2).sum(axis=1)
    expected = np.average(np.log(residuals), weights=areas)
    assert_allclose(compute_log_residual(means, variances, areas, groups, 1.0), expected)


def test_hysteresis_scales_costs_and_follows_merges():
    edges, costs = allocate_edges(1), np.ones((1, 1, 4), np.float32)
    edges.counts[0], edges.pairs[0, :, :4] = 4, [[0, 1, 2, 3], [1, 2, 3, 4]]
    groups = np.array([5, 5, 6, -1, -1], np.int32)
    tracking.apply_hysteresis(tracking.Hysteresis(groups, 9.0), edges, costs)
    assert_array_equal(costs.ravel(), [1, 9, 3, 1])
    tracking.drop_absorbed(np.array([0, 1, 4, 3], np.int32), 2, 5, groups)
    assert_array_equal(groups[:3], [5, 6, -1])


@given(GENERATORS)
def test_bounded_losses_match_their_formula(rng):
    costs, counts = rng.uniform(0, 4, (5, 21)).astype(np.float32), rng.integers(1, 9, 5)
    minima, bounds = costs.min(axis=1), np.column_stack([counts, 2 * counts])
    expected = np.average(np.minimum((costs + 2) / (minima[:, None] + 2), 1.5) - 1, 0, counts)
    assert_allclose(
        matching.sum_bounded_losses(costs, minima, bounds, 2.0, 1.5), expected, atol=1e-6
    )


@given(GENERATORS, SHAPES)
def test_painted_seams_match_slices(rng, shape):
    labels, starts = make_random_labels(rng, shape, 3, 0.3), rng.integers(6, size=(2, len(shape)))
    seam_window, window = (make_window(start, start + shape) for start in starts)
    expected = np.full(np.add(shape, 6), 9)
    expected[seam_window] = np.where(labels < 0, 9, labels)
    out = np.full(get_shape(window), 9, np.int32)
    regions = RunLengthLabels(labels, None)
    run_labels = np.append(regions.original_labels, -1)[regions.runs.ids].astype(np.int32)
    paint_seams(out, window, [SeamSegments.encode(seam_window, run_labels, regions.run_lengths)])
    assert_array_equal(out, expected[window])
