import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from helpers import make_disc, make_disc_mask
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_superpixels import CASSegmenter, DSLICSegmenter, FeatureImage, Segmentation, plotting


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def test_imshow_accepts_segmentation():
    assert_array_equal(
        plt.imshow(Segmentation.from_labels(make_disc())).get_array(), make_disc_mask()
    )


def test_outlines_and_graph():
    labels = [[0, 0, 1], [0, 0, 1]]
    [line] = plotting.plot_outlines(labels).lines
    assert_array_equal(line.get_xydata()[:2], [[1.5, -0.5], [1.5, 1.5]])
    edges, nodes = plotting.plot_graph(labels).lines
    assert_array_equal(edges.get_xydata()[:2], [[0.5, 0.5], [2, 0.5]])
    assert len(nodes.get_xydata()) == 2


def test_mean_colors_and_values():
    pair = (np.uint8([[[0, 0, 0], [255, 51, 0], [9, 9, 9]]]), [[0, 0, -1]])
    actual = plotting.plot_mean_colors(pair).images[0].get_array()
    assert_allclose(actual[0, 1:], [[0.5, 0.1, 0, 1], [0, 0, 0, 0]])
    ax = plotting.plot_values(pair, [4], label=r"$\oops$")
    ax.figure.canvas.draw()
    assert ax.images[0].get_array().tolist() == [[4, 4, None]]


@pytest.mark.parametrize("draw", ["plot_outlines", "plot_mean_colors", "plot_graph"])
def test_slice_of_multi_band_volume(draw):
    volume = np.random.default_rng(0).random((5, 20, 30, 7))
    [seg] = CASSegmenter(12, channel_axis=-1).fit_transform([volume])
    assert getattr(plotting, draw)(seg, z=1).images[0].get_array().shape == (20, 30, 4)


def test_weight_names_are_not_parsed_as_math():
    segmenter = CASSegmenter(9).fit([FeatureImage({r"$\oops$": make_disc()})])
    ax = plotting.plot_weights(segmenter)
    ax.figure.canvas.draw()
    assert [label.get_text() for label in ax.get_xticklabels()] == [r"$\oops$", "spatial"]
    assert_allclose([bar.get_height() for bar in ax.patches], segmenter.weights_)


def test_structure_is_high_in_textured_region():
    image = np.hstack([np.zeros((60, 90)), np.random.default_rng(0).random((60, 90))])
    actual = plotting.plot_structure(image).images[0].get_array()
    assert actual[:, :40].max() < 0.01 < 0.9 < actual[:, -40:].min()


def test_structure_uses_metadata_spacing():
    values = np.random.default_rng(0).random((30, 40))
    image = xr.DataArray(values, {"y": np.arange(30) * 3, "x": np.arange(40)})
    actual, expected = (
        plotting.plot_structure(image, DSLICSegmenter(9, spacing=spacing)).images[0].get_array()
        for spacing in ("metadata", (3, 1))
    )
    assert_array_equal(actual, expected)


def test_segment_without_data_is_transparent():
    actual = plotting.plot_outlines(([[np.nan, 1.0]], [[0, 1]])).images[0].get_array()
    assert actual[0, :, 3].tolist() == [0, 255]
