"""Pickles of earlier releases still load. Run this file to store examples of this release."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_valid_labels
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.neighbors import KNeighborsClassifier

import sklearn_superpixels as sp
from sklearn_superpixels.metrics import achievable_segmentation_accuracy as asa

STORED = Path(__file__).parent / "stored"
SEGMENTERS = (sp.CASSegmenter, sp.DSLICSegmenter, sp.RegionMerger)
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def compute_output(estimator, X):
    [result] = estimator.predict(X) if hasattr(estimator, "predict") else [estimator.transform(X)]
    [result] = result if isinstance(result, list) else [result]
    if isinstance(estimator, sp.SuperpixelGraph):
        return np.hstack([result.edge_index.T, result.edge_attr])
    return np.array(list(result.channels.values()) if hasattr(result, "channels") else result)


def make_examples():
    images, masks = sp.datasets.make_scenes(1, (40, 44), ragged=False, random_state=3)
    segmentations = sp.CASSegmenter(40).fit_transform(images)
    windows, _ = sp.datasets.extract_labeled_windows(images[0], masks[0], 20)
    neighbors = KNeighborsClassifier(1, algorithm="brute")
    estimators = [
        (sp.LabFeatures(sigma=1), images),
        (sp.BandFeatures(bands=[1]), images),
        (sp.ContourFeatures(), images),
        (sp.TextureFeatures(), images),
        (sp.FunctionFeatures(np.mean, kw_args={"axis": 2}), images),
        (sp.CASSegmenter(12, weights="shared"), images),
        (sp.DSLICSegmenter(12), images),
        (sp.RegionMerger(6), segmentations),
        (sp.RegionMerger(6, sp.MergeNetwork(n_networks=1)), segmentations),
        (sp.SuperpixelFeatures(), segmentations),
        (sp.SuperpixelClassifier(neighbors, sp.SuperpixelFeatures(["color"])), segmentations),
        (sp.BagOfSuperpixels(3), segmentations),
        (sp.CASSegmenter(segment_size=40, min_size=8, sigma=(1, 0), spacing=(0.5, 0.5)), images),
        (sp.DSLICSegmenter(init=segmentations[0]), images),
        (sp.RegionMerger(6, min_size=60), segmentations),
        (sp.SuperpixelFeatures(["filters", "bands"]), segmentations),
        (sp.PooledFeatures(np.float32), segmentations),
        (sp.SuperpixelGraph(n_neighbors=3), segmentations),
        (sp.SuperpixelPropagation(), segmentations),
        (sp.CASSegmenter(12, max_size=250, value_range=(0, 200)), images),
        (
            sp.RegionMerger(distance_threshold="auto", features=sp.PooledFeatures(np.float32)),
            segmentations,
        ),
        (sp.SuperpixelFeatures("color"), sp.CASSegmenter(4).fit_transform(windows[:1])),
    ]
    return {
        "estimators": [(each.fit(X, masks), X, compute_output(each, X)) for each, X in estimators],
        "segmentation": (
            segmentations[0],
            {
                name: getattr(segmentations[0], name)
                for name in ("labels", "centers", "weights", "image")
            },
        ),
        "tree": (
            tree := sp.RegionMerger(6).fit(segmentations).merge_trees(segmentations)[0],
            tree.cut(5).labels,
        ),
        "features": (
            features := sp.ContourFeatures().transform(images)[0],
            features.channels["contour"],
        ),
    }


@pytest.fixture(params=sorted(STORED.glob("*.pickle")), ids=lambda path: path.stem)
def stored(request):
    return pickle.loads(request.param.read_bytes())


def test_estimators(stored):
    for estimator, X, expected in stored["estimators"]:
        assert clone(estimator).get_params().keys() == estimator.get_params().keys()
        actual = compute_output(estimator, X)
        if isinstance(estimator, SEGMENTERS):  # Their labels follow the current engine.
            assert_valid_labels(actual, expected.max() + 1)
        elif expected.dtype.kind == "f":
            assert_allclose(actual, expected, rtol=1e-4, atol=1e-3)
        else:
            assert_array_equal(actual, expected)


def test_stored_network_keeps_its_input_columns(stored):
    # Permuted or redefined columns would give other merges.
    for estimator, X, expected in stored["estimators"]:
        if getattr(estimator, "regressor_", None) is not None:
            assert asa(expected, compute_output(estimator, X)) > 0.95


def test_results(stored):
    segmentation, fields = stored["segmentation"]
    for name, expected in fields.items():
        assert_array_equal(getattr(segmentation, name), expected)
    assert segmentation.weight_names == ("L", "a", "b", "contour", "texture", "spatial")
    assert sp.graph.adjacency(segmentation).shape == (40, 40)
    assert_array_equal(stored["tree"][0].cut(5), stored["tree"][1])
    assert_array_equal(stored["features"][0].channels["contour"], stored["features"][1])


def test_this_release_is_stored_and_names_no_private_module():
    assert (STORED / f"{sp.__version__}.pickle").exists()
    assert b"sklearn_superpixels._" not in pickle.dumps(make_examples())


if __name__ == "__main__":
    with (STORED / f"{sp.__version__}.pickle").open("xb") as file:
        pickle.dump(make_examples(), file, protocol=4)
