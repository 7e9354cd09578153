import copy
import itertools
import pickle

import numpy as np
import pytest
from helpers import make_disc_mask, make_random_labels
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, sparse
from scipy.sparse.csgraph import shortest_path
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from sklearn_superpixels import (
    CASSegmenter,
    Segmentation,
    SuperpixelFeatures,
    SuperpixelPropagation,
    datasets,
)
from sklearn_superpixels._classification import harmonic, links
from sklearn_superpixels._classification.contrast import ImageGraph, compute_similarities
from sklearn_superpixels.graph import adjacency


@pytest.fixture(scope="module")
def scenes():
    images, masks = datasets.make_scenes(6, n_classes=3, random_state=0)
    scribbles = [np.where(np.indices(mask.shape)[0] % 12 == 0, mask, -1) for mask in masks]
    return images, CASSegmenter(120).fit_transform(images), masks, scribbles


@pytest.mark.parametrize("label_count", [0, 3, 40])
def test_solver_matches_dense_solution(label_count):
    rng = np.random.default_rng(0)
    graph = sparse.random_array((40, 40), density=0.03, rng=rng).toarray() * (1 - np.eye(40))
    graph += graph.T
    prior, labels = rng.dirichlet([1, 1, 1], 40), rng.dirichlet([1, 1, 1], label_count)
    distances = shortest_path(graph, unweighted=True)[:label_count].min(axis=0, initial=np.inf)
    weights = 0.3 * np.minimum(distances / harmonic.PRIOR_DISTANCE, 1) ** 2
    edges = graph * np.where(np.arange(40) < label_count, harmonic.LABEL_GAIN, 1)
    matrix, right_side = np.diag(edges.sum(axis=1) + weights) - edges, weights[:, None] * prior
    matrix[:label_count], right_side[:label_count] = np.eye(40)[:label_count], labels
    actual = harmonic.solve_harmonic(
        sparse.csr_array(graph), prior, 0.3, np.arange(label_count), labels, None
    )
    assert_allclose(actual, np.linalg.solve(matrix, right_side), atol=1e-3)


def test_similarities_are_symmetric_and_ignore_units():
    rng = np.random.default_rng(0)
    graph = adjacency(make_random_labels(rng, (20, 20), 30))
    means = rng.random((graph.shape[0], 4))
    graph.data = compute_similarities(ImageGraph(graph, means))
    assert_allclose(graph.toarray(), graph.toarray().T)
    assert_allclose(compute_similarities(ImageGraph(graph, means * [1e-9, 1, 5, 1e9])), graph.data)


def test_labels_stop_at_edges():
    image = make_disc_mask() + np.random.default_rng(0).normal(0, 0.1, (64, 64))
    points = np.full((64, 64), -1)
    points[30, 14], points[30, 3] = 1, 0
    [mask] = make_pipeline(CASSegmenter(100), SuperpixelPropagation()).fit_predict(
        [image], [points]
    )
    assert (mask == make_disc_mask()).mean() > 0.98


def test_cosegmentation(scenes):
    _, segmentations, masks, scribbles = scenes
    model = SuperpixelPropagation()
    predicted = model.fit_predict(segmentations, scribbles[:3] + [None] * 3)
    restored = pickle.loads(pickle.dumps(model))
    assert restored.score(segmentations[3:], masks[3:]) > 0.9
    for actual, expected in zip(restored.predict(segmentations), predicted, strict=True):
        assert (actual == expected).mean() > 0.98
    [probabilities] = model.predict_proba(segmentations[5:])
    assert_allclose(probabilities.sum(axis=-1), 1, rtol=1e-5)
    assert_array_equal(probabilities.argmax(axis=-1), model.predict(segmentations[5:])[0])


def test_results_do_not_depend_on_jobs_or_chunks(scenes, monkeypatch):
    _, segmentations, _, scribbles = scenes
    expected = (
        SuperpixelPropagation().fit(segmentations[:2], scribbles[:2]).predict_proba(segmentations)
    )
    monkeypatch.setattr(links, "CHUNK_ROWS", 100)
    model = SuperpixelPropagation(n_jobs=2).fit(segmentations[:2], scribbles[:2])
    assert_allclose(model.predict_proba(segmentations)[3], expected[3], atol=1e-4)


def test_references_are_limited_and_keep_rare_classes(scenes, monkeypatch):
    _, segmentations, masks, _ = scenes
    monkeypatch.setattr(links, "MAX_REFERENCES", 100)
    masks = [mask.copy() for mask in masks]
    masks[2][5, 5] = 9
    model = SuperpixelPropagation().fit(segmentations, masks)
    assert len(model.references_) < 200
    assert (model.reference_probabilities_.sum(axis=0) > 0).all()


def test_grid_search(scenes):
    images, _, _, scribbles = scenes
    model = make_pipeline(CASSegmenter(60), SuperpixelPropagation())
    grid = {"superpixelpropagation__features__groups": ["position", "color"]}
    search = GridSearchCV(model, grid, cv=2).fit(images, [None, *scribbles[1:]])
    assert search.best_params_ == {"superpixelpropagation__features__groups": "color"}


def test_constant_volume_is_split_by_distance():
    labels = np.arange(10).repeat(3) + np.zeros((2, 2, 1), int)
    points = np.full(labels.shape, -1)
    points[0, 0, 0], points[0, 0, -1] = 4, 7
    segmentation = Segmentation.from_labels(labels, np.ones(labels.shape))
    [mask] = SuperpixelPropagation().fit_predict([segmentation], [points])
    assert_array_equal(mask, np.where(labels < 5, 4, 7))


@pytest.mark.parametrize("name", ["n_neighbors", "link_weight", "edge_sensitivity"])
def test_invalid_parameter_raises(scenes, name):
    with pytest.raises(ValueError, match=name):
        SuperpixelPropagation(**{name: -1}).fit(scenes[1], scenes[3])


def test_many_labels_of_one_class_do_not_take_the_links(rng):
    table = rng.normal(size=(400, 2))
    segmentation = Segmentation.from_labels(np.arange(400).reshape(20, 20))
    clicks = np.full((20, 20), -1)
    clicks[:8], clicks[8, ::4] = 0, 1  # The features say nothing about the class.
    model = SuperpixelPropagation("precomputed").fit([(segmentation, table)], [clicks])
    X = [(segmentation, rng.normal(size=(400, 2)))]
    balanced = model.predict_segment_proba(X)[0][:, 1].mean()
    assert_allclose(model.class_weights_, [7.5 / 160, 1])
    model.class_weights_[:] = 1
    assert 2 * model.predict_segment_proba(X)[0][:, 1].mean() < balanced < 0.5


@pytest.mark.parametrize(("segment_size", "min_accuracy"), [(100, 0.96), (400, 0.9)])
def test_tissues_that_differ_in_the_density_of_nuclei(rng, segment_size, min_accuracy):
    truth = np.indices((512, 512))[1] // 256
    centers = rng.random(truth.shape) < np.where(truth, 0.4, 0.05) / 110
    nuclei = ndimage.gaussian_filter((ndimage.distance_transform_edt(~centers) < 6) * 1.0, 0.8)
    image = np.add((230, 170, 200), nuclei[..., None] * np.array([-140, -110, -50]))
    image, annotations = (
        rng.normal(image, 8).clip(0, 255).astype(np.uint8),
        np.full(truth.shape, -1),
    )
    for top, left in itertools.product((40, 230, 420), (90, 370)):
        annotations[top : top + 40, left : left + 40] = truth[top, left]
    model, X = (
        SuperpixelPropagation(),
        CASSegmenter(segment_size=segment_size).fit_transform([image]),
    )
    assert (model.fit_predict(X, [annotations])[0] == truth).mean() > min_accuracy
    assert model.link_gain_ > 1


def test_precomputed_graphs_follow_edited_images():
    [image], [mask] = datasets.make_scenes(1, random_state=0)
    [segmentation] = CASSegmenter(100).fit_transform([image])
    X = [(segmentation, SuperpixelFeatures("color").fit_transform([segmentation]))]
    clicks = np.where(np.indices(mask.shape).sum(axis=0) == 60, mask, -1)
    model = SuperpixelPropagation("precomputed").fit(X, [clicks])
    [before] = model.predict_segment_proba(X)
    image[:] = image[::-1]
    [after], [expected] = map(model.predict_segment_proba, (X, copy.deepcopy(X)))
    assert np.array_equal(after, expected)
    assert not np.array_equal(after, before)
