"""Structure finer than a block survives, and sharp edges create no slivers."""

import numpy as np
import pytest
from scipy import ndimage

from sklearn_superpixels._engine.segmentation import strips
from sklearn_superpixels.metrics import achievable_segmentation_accuracy

pytestmark = pytest.mark.no_bounds_check


@pytest.fixture(autouse=True, params=[2**30, 1], ids=["one_strip", "several_strips"])
def strip_pixels(request, monkeypatch):
    monkeypatch.setattr(strips, "STRIP_PIXELS", request.param)
    monkeypatch.setattr(strips, "MIN_STRIP_ROWS", 32)


def compute_recall(labels, mask):
    """Return the fraction of `mask` whose segment lies mostly in `mask`."""
    fractions = ndimage.mean(mask, labels, np.arange(labels.max() + 1))
    return (fractions[labels[mask]] > 0.5).mean()


def render_dark_structure(rng, mask, noise):
    """Return `mask`, 70 gray levels darker than a shaded background."""
    shading = 20 * np.sin(np.indices(mask.shape).sum(axis=0) / 50)
    return (160 + shading - 70 * mask + rng.normal(0, noise, mask.shape)).astype(np.uint8)


def make_waves(shape, width):
    """Return face-connected sine curves that cross the rows at every slope."""
    y, x = np.indices(shape)
    bands = (x + 25 * np.sin(y / 17)) // 83
    is_edge = ndimage.maximum_filter(bands, 2) != ndimage.minimum_filter(bands, 2)
    return ndimage.maximum_filter(is_edge, width)


@pytest.mark.parametrize("noise", [0, 5])
@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(("width", "min_recall"), [(1, 0.85), (2, 0.95)])
def test_thin_curves_survive(rng, method, noise, is_transposed, width, min_recall):
    mask = make_waves((320, 330), width)
    mask = mask.T if is_transposed else mask
    assert compute_recall(method(render_dark_structure(rng, mask, noise), 250), mask) >= min_recall


def test_thin_curves_survive_among_large_segments(rng, method):
    mask = make_waves((512, 512), 1)
    assert compute_recall(method(render_dark_structure(rng, mask, 5), 100), mask) >= 0.75


@pytest.mark.parametrize("offset", [-2, -1, 0, 1])
def test_lines_along_strip_boundaries_survive(rng, method, offset):
    mask = np.zeros((256, 200), bool)
    mask[64 + offset : 250 : 64] = True
    assert compute_recall(method(render_dark_structure(rng, mask, 3), 200), mask) >= 0.95


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize(("kind", "min_recall"), [("sheet", 0.95), ("fibers", 0.9)])
def test_thin_structure_in_a_volume_survives(rng, method, axis, kind, min_recall):
    z, y, x = np.indices((64, 64, 64))
    mask = z == 31 if kind == "sheet" else (y % 29 == 15) & (x % 31 == 16)
    mask = np.moveaxis(mask, 0, axis)
    labels = method(render_dark_structure(rng, mask, 3), 400, channel_axis=None)
    assert compute_recall(labels, mask) >= min_recall


@pytest.mark.parametrize("shape", [(240, 250), (48, 64, 60)], ids=str)
@pytest.mark.parametrize("n_segments", [50, 400])
def test_sharp_ball_creates_no_slivers(method, shape, n_segments):
    ball = 0.4 * shape[0] > np.linalg.norm(np.indices(shape).T - np.divide(shape, 2.1), axis=-1).T
    labels = method(ball.astype(np.uint8), n_segments, channel_axis=None)
    assert np.bincount(labels.ravel()).min() >= 0.08 * labels.size / n_segments
    assert achievable_segmentation_accuracy(ball.astype(int), labels) >= 0.999


def make_orthants(shape, corner):
    """Return an image that is constant in each orthant around `corner`, and their labels."""
    sides = [index >= start for index, start in zip(np.indices(shape), corner, strict=True)]
    orthants = np.ravel_multi_index(sides, (2,) * len(shape))
    return np.array([0.3, 0.7, 0.0, 1.0, 0.85, 0.15, 0.55, 0.42])[orthants], orthants


@pytest.mark.parametrize(
    ("shape", "corner"),
    [
        ((50, 50), (25, 25)),
        ((128, 120), (64, 60)),
        ((130, 141), (63, 70)),
        ((300, 310), (161, 147)),
    ],
    ids=str,
)
def test_constant_quadrants_are_exact(method, shape, corner):
    image, quadrants = make_orthants(shape, corner)
    assert achievable_segmentation_accuracy(quadrants, method(image, 4)) == 1


@pytest.mark.parametrize(("corner", "min_accuracy"), [((20, 32, 24), 1), ((19, 33, 25), 0.98)])
@pytest.mark.parametrize("n_segments", [8, 30])
def test_segments_stay_within_constant_octants(method, corner, min_accuracy, n_segments):
    image, octants = make_orthants((40, 64, 48), corner)
    labels = method(image, n_segments, channel_axis=None)
    assert achievable_segmentation_accuracy(octants, labels) >= min_accuracy
