"""Images of several strips: the joined graph, threads, and the absence of seams."""

from unittest.mock import Mock

import naive
import numpy as np
import pytest
from engine_arrays import assert_edges_equal, from_table
from helpers import assert_valid_labels
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from sklearn_superpixels import cas
from sklearn_superpixels._engine.regions import adjacency
from sklearn_superpixels._engine.regions.edges import MAX_STEP_RATIO, OUTER_WEIGHT
from sklearn_superpixels._engine.segmentation import segment, strips
from sklearn_superpixels.metrics import achievable_segmentation_accuracy

SHAPES = [(131, 75), (64, 9), (12, 67, 60)]


@pytest.fixture
def get_strip_rows(monkeypatch):
    """Make strips short. Returns a function that gives those of the last image."""
    monkeypatch.setattr(strips, "STRIP_PIXELS", 1)
    monkeypatch.setattr(strips, "MIN_STRIP_ROWS", 32)
    monkeypatch.setattr(segment, "MIN_THREADED_VALUES", 0)
    plan_strips = segment.plan_strips
    monkeypatch.setattr(segment, "plan_strips", spy := Mock(wraps=plan_strips))
    return lambda: plan_strips(*spy.call_args.args)


def make_mask(rng, shape, is_masked):
    """Return a connected mask with holes and, in a tall image, a strip without data."""
    mask = rng.random(shape) >= 0.05 * is_masked
    mask[..., 90:, :] = not is_masked
    islands, _ = ndimage.label(mask)
    return islands == np.bincount(islands[mask]).argmax()


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 47, 10**6), (1, 4001, 999), (300, 300, 300)])
@pytest.mark.parametrize("halo", [1, 20])
def test_strips_cover_the_rows_and_start_on_cells(shape, halo):
    tops, bottoms = np.transpose(strips.plan_strips(shape, halo))
    assert_array_equal([*tops, shape[1]], [0, *bottoms])
    assert not (tops % 4).any()
    assert len(tops) == 1 or len(tops) % 2 == 0
    assert (bottoms - tops >= min(4 * halo, shape[1])).all()


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("segment_size", [20, 1500])
@pytest.mark.parametrize("is_masked", [False, True])
def test_joined_graph_equals_oracle(
    rng, monkeypatch, get_strip_rows, shape, segment_size, is_masked
):
    image = ndimage.uniform_filter(rng.uniform(0, 100, (*shape, 5)), (3,) * len(shape) + (1,))
    mask, spacing = make_mask(rng, shape, is_masked), (2.0, 1.5, 1.0)
    measure_pixels, measured = strips.StripRunner.measure_pixels, []

    def record_graph(runner, blocks, state, grid_side, out):
        graph, label_mapping = measure_pixels(runner, blocks, state, grid_side, out)
        runner.write_labels(label_mapping, 0, labels := out.copy())
        edges = type(graph.edges)(*map(np.copy, graph.edges))
        measured.append((graph.sums, edges, labels, state.metric, runner._plan))
        return graph, label_mapping

    monkeypatch.setattr(strips.StripRunner, "measure_pixels", record_graph)
    monkeypatch.setattr(adjacency, "MAX_BLOCK_REGIONS", 50)
    options = {"channel_axis": -1, "value_range": (0, 100), "spacing": spacing[-len(shape) :]}
    cas(image, max(2, int(mask.sum()) // segment_size), mask=mask, **options)
    assert len(get_strip_rows()) > 1

    sums, edges, labels, metric, plan = measured[-1]
    values = np.where(mask[..., None], image, np.nan).reshape(*labels.shape, 5)
    count, n = sums.shape[1] - 1, plan.n_luminance_channels
    assert_valid_labels(labels, count, mask.reshape(labels.shape))
    assert_allclose(from_table(sums, 5), naive.sum_regions(values, labels, count), 1e-4, 1e-2)

    luminance = values[..., :n] @ np.sqrt(metric[4:][:n] / n)
    faces = adjacency.compute_face_sizes(plan.grid.pixel_spacing)
    cuts = [bottom for _, bottom in get_strip_rows()[:-1]]
    expected = naive.measure_edges(luminance, labels, faces, OUTER_WEIGHT, MAX_STEP_RATIO, cuts)
    assert_edges_equal(edges, expected)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("n_segments", [3, 150])
@pytest.mark.parametrize(("is_masked", "sigma"), [(False, 0), (True, 0), (True, 1.0)])
def test_labels_do_not_depend_on_threads_or_kept_planes(
    rng, method, photos, monkeypatch, get_strip_rows, shape, n_segments, is_masked, sigma
):
    image = np.resize(photos[1][100:, 200:][: shape[-2], : shape[-1]], (*shape, 3))
    options = {"channel_axis": -1, "mask": make_mask(rng, shape, is_masked), "sigma": sigma}
    labels = method(image, n_segments, **options)
    assert len(get_strip_rows()) > 1
    assert_valid_labels(labels, n_segments, options["mask"])
    monkeypatch.setattr(strips, "MAX_KEPT_BYTES", 0)
    for n_jobs in (2, 5):
        assert_array_equal(method(image, n_segments, n_jobs=n_jobs, **options), labels)


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize("n_segments", [3, 400, 2000])
def test_approximated_blocks_give_valid_labels_on_any_threads(
    rng, method, photos, monkeypatch, get_strip_rows, is_masked, n_segments
):
    monkeypatch.setattr(strips, "MIN_APPROXIMATED_PIXELS", 0)
    image, mask = photos[1][100:231, 200:375], make_mask(rng, (131, 175), is_masked)
    labels = method(image, n_segments, mask=mask)
    assert_valid_labels(labels, n_segments, mask)
    assert_array_equal(method(image * mask[..., None], n_segments, mask=mask, n_jobs=3), labels)


@pytest.mark.parametrize("n_segments", [60, 600, 6000])
def test_strips_leave_no_seam(method, photos, request, n_segments):
    image = np.ascontiguousarray(photos[0][:, :400])
    whole = method(image, n_segments)
    get_strip_rows = request.getfixturevalue("get_strip_rows")
    labels = method(image, n_segments)
    cuts = np.array([bottom for _, bottom in get_strip_rows()[:-1]])
    assert len(cuts) > 5
    for offset in (-1, 0, 1):
        rows = cuts + offset
        actual, expected = ((one[rows] != one[rows - 1]).mean() for one in (labels, whole))
        assert actual == pytest.approx(expected, rel=0.15, abs=0.025)  # One seam would add 0.08.
    assert achievable_segmentation_accuracy(whole, labels) > 0.8


def test_constant_image_is_split_across_strips(method, get_strip_rows):
    labels = method(np.zeros((130, 40)), 2600)
    assert len(get_strip_rows()) > 1
    assert_valid_labels(labels, 2600)
