import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.pipeline import make_pipeline

from sklearn_superpixels import CASSegmenter, Segmentation, SuperpixelFeatures, SuperpixelGraph
from sklearn_superpixels.graph import adjacency


def test_attributes_of_a_small_graph():
    labels = np.array([[0, 0, 1], [2, 2, 1]])
    image = np.array([0, 51, 255], np.uint8)[labels]
    segmentation = Segmentation.from_labels(labels, image, spacing=(2, 1))
    [graph] = SuperpixelGraph(SuperpixelFeatures("bands")).fit_transform([segmentation])
    assert {name: array.dtype for name, array in graph.items()} == {
        "x": np.float32,
        "pos": np.float32,
        "edge_index": np.int64,
        "edge_attr": np.float32,
    }
    assert_array_equal(graph.x[:, 0], [0, 51, 255])
    assert_array_equal(graph.pos, [[0, 0.5], [1, 2], [2, 0.5]])
    assert_array_equal(graph.edge_index, [[0, 0, 1, 1, 2, 2], [1, 2, 0, 2, 0, 1]])
    assert_allclose(graph.edge_attr[:2], [[2, 20, np.hypot(1, 1.5)], [2, 100, 2]], rtol=1e-5)


def test_nearest_neighbors(photo):
    [segmentation] = CASSegmenter(40).fit_transform([photo])
    [graph] = SuperpixelGraph(n_neighbors=7).fit_transform([segmentation])
    (sources, targets), (borders, _, distances) = graph.edge_index, graph.edge_attr.T
    assert_array_equal(targets, np.arange(40).repeat(7))
    expected = np.sort(cdist(segmentation.centers, segmentation.centers))[:, 1:8]
    assert_allclose(distances.reshape(40, 7), expected, rtol=1e-5)
    assert_array_equal(borders, adjacency(segmentation).toarray()[sources, targets])


@pytest.mark.parametrize("n_neighbors", [None, 5])
def test_graphs_with_few_nodes(n_neighbors):
    image, ring = np.arange(27.0).reshape(3, 3, 3), np.zeros((3, 3, 3), int)
    ring[1, 1, 1] = 1  # Both segments have the same center.
    X = [(image, ring), (image, ring * 0), (image, ring * 0 - 1), (image * np.nan, ring)]
    graphs = SuperpixelGraph(n_neighbors=n_neighbors).fit_transform(X)
    assert [graph.pos.shape for graph in graphs] == [(2, 3), (1, 3), (0, 3), (2, 3)]
    assert [graph.edge_attr.shape for graph in graphs] == [(2, 3), (0, 3), (0, 3), (2, 3)]
    assert_array_equal(np.sort(graphs[0].edge_index, axis=0), [[0, 0], [1, 1]])
    assert all(np.isfinite(array).all() for graph in graphs for array in graph.values())


def test_pipeline_with_pandas_output(photo):
    steps = make_pipeline(CASSegmenter(20), SuperpixelGraph()).set_output(transform="pandas")
    [graph] = steps.set_params(superpixelgraph__features__groups="color").fit_transform([photo])
    assert graph.x.shape == (20, 10)
    assert_array_equal(steps.transform([photo])[0].edge_attr, graph.edge_attr)
