import pickle

import naive
import numpy as np
import pytest
from helpers import assert_valid_labels, make_disc, make_random_labels, to_planes
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage
from scipy.cluster import hierarchy
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import sklearn_superpixels as sp
from sklearn_superpixels._engine import FeaturePlanes, RunLengthLabels, add_rows, make_pair_rows
from sklearn_superpixels.metrics import achievable_segmentation_accuracy as asa


def make_low_contrast_scene(seed):
    """Low-contrast class regions under high-contrast, irrelevant illumination patches."""
    [_], [mask] = sp.datasets.make_scenes(1, (80, 96), n_classes=2, random_state=seed)
    field = np.random.default_rng(seed).normal(size=mask.shape)
    luminance = 70 + 110 * (ndimage.gaussian_filter(field, 3) > 0)
    return (luminance[..., None] + mask[..., None] * [9, -3, 0] + 2 * field[..., None]).astype(
        "u1"
    ), mask


@pytest.fixture(scope="module")
def scenes():
    return list(map(list, zip(*map(make_low_contrast_scene, range(12)), strict=True)))


@pytest.mark.no_bounds_check
@pytest.mark.parametrize(
    "regressor", [sp.MergeNetwork(), HistGradientBoostingRegressor(max_iter=20)]
)
def test_learned_cost_beats_the_default_cost(scenes, regressor):
    images, masks = scenes
    steps = sp.make_learned_segmenter(12).set_params(regionmerger__regressor=regressor)
    plain = make_pipeline(steps[0], sp.RegionMerger(12)).fit(images)
    learned = steps.fit(images[:8], masks[:8]).score(images[8:], masks[8:])
    assert learned > plain.score(images[8:], masks[8:]) + 0.08
    loaded = pickle.loads(pickle.dumps(steps))
    assert_array_equal(loaded.transform(images[:1]), steps.transform(images[:1]))


@pytest.mark.no_bounds_check
def test_the_learned_pipeline_composes(scenes):
    images, masks = scenes
    steps = make_pipeline(
        sp.make_learned_segmenter(12), sp.SuperpixelClassifier(DecisionTreeClassifier())
    )
    search = GridSearchCV(steps, {"pipeline__regionmerger__n_segments": [1, 20]}, cv=2)
    assert search.fit(images[:6], masks[:6]).best_params_ == {
        "pipeline__regionmerger__n_segments": 20
    }
    with pytest.raises(ValueError, match="requires y"):
        sp.make_learned_segmenter(12).fit(images)


class RecordingRegressor(DummyRegressor):
    def fit(self, X, y):
        self.targets_ = y
        return super().fit(X, y)


def test_targets_average_over_truths_and_skip_unlabeled_pixels():
    labels = [[0, 0, 1, 1, 1]]
    ground_truths = [[[4, 4, 4, 7, 9]], [[1, 9, 2, 2, 2]], [[9, 9, 3, 5, 5]]]
    merger = sp.RegionMerger(1, RecordingRegressor(), ignore_label=9).fit(
        [(np.ones((1, 5)), labels)], [ground_truths]
    )
    assert_allclose(merger.regressor_.targets_, [(0.25 + 1) / 2])
    with pytest.raises(ValueError, match="nothing to learn"):
        merger.fit([(np.ones((1, 5)), labels)], [ground_truths[2]])
    with pytest.raises(ValueError, match="channels are"):
        merger.transform([(np.ones((1, 5, 7)), labels)])


@settings(max_examples=60)
@given(
    shape=st.sampled_from([(1, 40), (17, 1), (20, 33), (5, 9, 16)]),
    n_channels=st.sampled_from([1, 2, 3, 9]),
    no_data_fraction=st.sampled_from([0, 0.1, 0.5]),
    scale=st.sampled_from([0, 1]),
    n_segments=st.integers(1, 40),
    regressor=st.sampled_from([None, Ridge(1e3, solver="svd")]),
    seed=st.integers(0, 99),
)
@pytest.mark.filterwarnings("ignore:n_segments")
def test_any_input_merges_to_valid_nested_labels(
    shape, n_channels, no_data_fraction, scale, n_segments, regressor, seed
):
    rng = np.random.default_rng(seed)
    labels = naive.label_components(make_random_labels(rng, shape, 5, no_data_fraction))
    labels.flat[:2] = labels.max() + np.array([1, 2])
    fine = [
        sp.Segmentation.from_labels(
            naive.label_components(labels), rng.random((*shape, n_channels)) * scale
        )
    ]
    merger = sp.RegionMerger(n_segments, regressor).fit(fine, [make_random_labels(rng, shape, 2)])
    count = max(min(n_segments, fine[0].n_segments), ndimage.label(labels >= 0)[1])
    [seg], [tree] = merger.transform(fine), merger.merge_trees(fine)
    assert_valid_labels(seg, count, labels >= 0)
    assert_array_equal(merger.set_params(n_sweeps=0).transform(fine)[0], tree.cut(n_segments))
    assert asa(tree.cut(n_segments), fine[0]) == 1
    assert hierarchy.is_valid_linkage(tree.linkage)


def test_cuts_agree_with_scipy(photo):
    fine = sp.DSLICSegmenter(200).fit_transform([photo])
    [tree] = sp.RegionMerger(30).fit(fine).merge_trees(fine)
    assert hierarchy.is_monotonic(tree.linkage)
    for count in (1, 2, 17, 199, 200):
        seg = tree.cut(count)
        assert_valid_labels(seg, count)
        assert_allclose(seg.centers, sp.Segmentation.from_labels(seg).centers, atol=1e-3)
        groups = hierarchy.cut_tree(tree.linkage, count).ravel()
        assert naive.compare_partitions(seg.labels, fine[0].paint(groups)) == 1
    with pytest.warns(UserWarning, match="200 segments to start from"):
        assert tree.cut(201).n_segments == 200


def test_an_image_without_data():
    fine = sp.CASSegmenter().fit_transform([make_disc() * np.nan])
    merger = sp.RegionMerger().fit(fine)
    assert (
        merger.transform(fine)[0].n_segments == merger.merge_trees(fine)[0].cut(3).n_segments == 0
    )
    assert merger.merge_trees(fine)[0].linkage.shape == (0, 4)


def test_memory_detects_an_edited_mask(tmp_path):
    steps = (sp.CASSegmenter(30), sp.RegionMerger(5, DummyRegressor()), "passthrough")
    learned = []
    for mask in (make_disc(), make_disc() * 0):
        Image.fromarray(mask).save(tmp_path / "mask.png")
        cached = make_pipeline(*steps, memory=str(tmp_path)).fit(
            [make_disc()], [tmp_path / "mask.png"]
        )
        learned.append(cached[1].regressor_.constant_.item())
    assert learned[0] > 1e-9 > learned[1]


def test_the_network_against_numpy():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(50, 9, (3001, 2)), np.ones(3001)]
    y = np.clip(X[:, 0] - X[:, 1], 0, 20) / 20
    network = sp.MergeNetwork().fit(X, y)
    hidden = np.maximum(np.c_[X, np.ones(len(X))] @ network.hidden_weights_, 0)
    logits = hidden @ network.output_weights_.swapaxes(1, 2) + network.output_biases_[:, None]
    assert_allclose(network.predict(X), (1 / (1 + np.exp(-logits))).mean(axis=(0, 2)), atol=1e-4)
    assert network.score(X, y) > 0.9


@pytest.mark.parametrize("gap", [0, 2])
@pytest.mark.parametrize("shape", [(1, 1, 9), (1, 12, 17), (3, 4, 16)])
def test_border_contrast(shape, gap):
    rng = np.random.default_rng(0)
    seg, values = (
        sp.Segmentation.from_labels(make_random_labels(rng, shape, 4)),
        rng.random((*shape, 3)),
    )
    regions = RunLengthLabels(seg.labels, seg.n_segments)
    edges = list(map(tuple, regions.edges[0]))
    planes = FeaturePlanes(to_planes(values), shape)
    actual = (regions.compute_border_contrast(planes, 1, gap) * regions.edges.border_sizes).T
    expected = np.zeros((len(edges), 2))
    for axis, step in enumerate(np.eye(3, dtype=int)):
        for here in np.ndindex(*(shape - step)):
            if (pair := tuple(sorted((seg[here], seg[*(here + step)])))) in edges:
                offset = step * gap * (axis > 0)
                p, q = np.clip([here - offset, here + step + offset], 0, np.subtract(shape, 1))
                difference = values[*p] - values[*q]
                expected[edges.index(pair)] += abs(difference[0]), np.hypot(*difference[1:])
    assert_allclose(actual, expected, rtol=1e-5)


def test_row_kernels():
    table, (a, b) = np.random.default_rng(0).random((3, 4), "f4"), np.array([[0, 2, 1], [1, 0, 2]])
    assert_allclose(add_rows(table, np.int32([1, -1, 1]), 2), [table[0] * 0, table[0] + table[2]])
    roots = np.sqrt(np.c_[abs(table[a] - table[b]), table[:, 1:] / table[:, :1]])
    assert_allclose(
        make_pair_rows(table, a, b, table, table.T.copy()),
        np.c_[table[a], table[b], roots, table],
        1e-6,
    )


@pytest.mark.no_bounds_check
def test_sweeps_keep_merges_that_contradict_color():
    rng = np.random.default_rng(0)
    y, x = np.indices((60, 80))
    masks = [(x + y // 2 > rng.integers(30, 80)).astype(int) for _ in range(9)]
    luminances = [np.where((y + rng.integers(20)) // 10 % 2, 200, 40) for _ in masks]
    images = [
        rng.normal((luminance - 30 * mask)[..., None] + mask[..., None] * [20, 0, 0], 2)
        for luminance, mask in zip(luminances, masks, strict=True)
    ]
    model = sp.make_learned_segmenter(2)
    assert model.fit(images[3:], masks[3:]).score(images[:3], masks[:3]) > 0.98


def test_frozen_regressor_needs_no_masks(scenes):
    images, masks = scenes
    fine = sp.CASSegmenter(100).fit_transform(images[:2])
    merger = sp.RegionMerger(9, Ridge(1e3, solver="svd")).fit(fine, masks[:2])
    frozen = sp.RegionMerger(9, FrozenEstimator(merger.regressor_)).fit(fine)
    assert_array_equal(frozen.transform(fine)[0], merger.transform(fine)[0])


def test_masks_of_minus_one_and_one_need_ignore_label_none(scenes):
    fine, signed = sp.CASSegmenter(50).fit_transform(scenes[0][:1]), [2 * (scenes[1][0] > 0) - 1]
    with pytest.raises(ValueError, match="ignore_label=None"):
        sp.RegionMerger(9, DummyRegressor()).fit(fine, signed)
    merger = sp.RegionMerger(9, DummyRegressor(), ignore_label=None).fit(fine, signed)
    assert merger.regressor_.constant_ > 0
    assert merger.score(fine, signed) < 1
