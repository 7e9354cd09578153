import naive
import numpy as np
import pytest
from helpers import make_random_labels
from pytest import approx  # noqa: PT013
from sklearn.metrics import accuracy_score
from sklearn.tree import DecisionTreeClassifier

from sklearn_superpixels import SuperpixelClassifier, metrics

COMPARISONS = [
    metrics.achievable_segmentation_accuracy,
    metrics.undersegmentation_error,
    metrics.intersection_over_union,
    metrics.boundary_recall,
]


def make_block_labels(rng, shape, side, count):
    coarse = make_random_labels(rng, [size // side + 1 for size in shape], count)
    return coarse[tuple(np.indices(shape) // side)]


@pytest.mark.parametrize("shape", [(40, 53), (14, 25, 19)])
def test_metrics_match_oracle(shape):
    rng = np.random.default_rng(0)
    labels, truths = (
        make_block_labels(rng, shape, 9, 20) * 7,
        [make_block_labels(rng, shape, 5, 4) for _ in range(2)],
    )
    expected = [naive.compute_quality(truth, labels) for truth in truths]
    assert [metric(truths[0], labels) for metric in COMPARISONS] == approx(expected[0])
    for multiple_truths in (truths, np.stack(truths)):
        assert [metric(multiple_truths, labels) for metric in COMPARISONS] == approx(
            np.mean(expected, 0)
        )


@pytest.mark.parametrize("metric", COMPARISONS)
def test_no_data_and_unlabeled_pixels_are_excluded(metric):
    rng = np.random.default_rng(1)
    labels, truth = make_block_labels(rng, (30, 40), 7, 9), make_block_labels(rng, (30, 40), 4, 3)
    expected = metric(truth[:, :28], labels[:, :28])
    outside = np.indices(truth.shape)[1] >= 28
    assert metric(truth, np.where(outside, -1, labels)) == approx(expected)
    unlabeled = metric(np.where(outside, 255, truth), labels, ignore_label=255)
    assert unlabeled == metric(np.where(outside, np.nan, truth), labels)
    assert unlabeled == metric(np.ma.masked_array(truth, outside), labels)
    assert np.isnan(metric(truth, np.full(truth.shape, -1)))
    with pytest.raises(ValueError, match=r"\(30, 39\).*\(30, 40\)"):
        metric(truth[:, 1:], labels)


def test_compactness():
    labels = make_random_labels(np.random.default_rng(2), (20, 35), 6, no_data_fraction=0.1)
    regions = [labels == k for k in range(6)]
    scores = [4 * np.pi * region.sum() / naive.compute_perimeter(region) ** 2 for region in regions]
    assert metrics.compactness(labels) == approx(
        np.average(scores, weights=np.sum(regions, (1, 2)))
    )
    assert metrics.compactness(np.zeros((5, 5), int)) == approx(np.pi / 4)
    assert metrics.compactness(np.zeros((5, 5, 5), int)) == approx(np.pi / 6)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_explained_variation(photo, offset):
    labels = make_block_labels(np.random.default_rng(3), photo.shape[:2], 9, 30)
    means = np.array([photo[labels == k].mean(axis=0) for k in range(30)])
    expected = means[labels].var(axis=(0, 1)).sum() / photo.var(axis=(0, 1)).sum()
    assert metrics.explained_variation(photo + np.float64(offset), labels) == approx(expected, 1e-5)


@pytest.mark.parametrize("metric", COMPARISONS)
def test_ignore_label_none_and_mistakes(metric):
    rng = np.random.default_rng(4)
    labels, binary = make_block_labels(rng, (30, 40), 7, 9), make_block_labels(rng, (30, 40), 4, 2)
    assert metric(2 * binary - 1, labels, ignore_label=None) == metric(binary, labels)
    with pytest.raises(ValueError, match="ignore_label=None"):
        metric(2 * binary - 1, labels)
    for ignore_label in ("255", [0, 255]):
        with pytest.raises(ValueError, match="ignore_label must be one value"):
            metric(binary, labels, ignore_label=ignore_label)


def test_scorer_counts_predictions_of_its_ignore_label():
    class Predictor:
        def predict(self, X):
            return [np.array([[0, 0, 1, -1]])]

    scorer = metrics.make_pixel_scorer(accuracy_score, ignore_label=0)
    assert scorer(Predictor(), [np.zeros((1, 4))], [np.array([[0, 1, 1, 1]])]) == 0.5


def test_explained_variation_skips_missing_values():
    rng = np.random.default_rng(5)
    labels = make_block_labels(rng, (30, 40), 9, 5)
    image = np.ma.masked_array(
        rng.normal(labels[..., None], 1, (30, 40, 2)), rng.random((30, 40, 2)) < 0.3
    )
    means = np.array([image[labels == k].mean(axis=0) for k in range(5)])
    residual, total = image - means[labels], image - image.mean(axis=(0, 1))
    expected = 1 - (residual**2).sum() / (total**2).sum()
    assert metrics.explained_variation(image, labels) == approx(expected, 1e-5)


@pytest.mark.parametrize("ignore_label", [-1, None])
@pytest.mark.parametrize("classes", [["a", "b"], [False, True]])
def test_scorer_excludes_no_data(ignore_label, classes):
    labels = np.array([[0, 0, 1, -1]])
    X, y = [(labels * 1.0, labels)], [np.array(classes)[[[0, 0, 1, 1]]]]
    model = SuperpixelClassifier(DecisionTreeClassifier(), ignore_label=ignore_label).fit(X, y)
    assert metrics.make_pixel_scorer(accuracy_score)(model, X, y) == 1
