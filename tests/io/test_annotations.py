"""Vector annotations as training masks."""

import geopandas
import numpy as np
import pytest
import shapely
from numpy.testing import assert_array_equal

from sklearn_superpixels import Segmentation
from sklearn_superpixels.datasets import rasterize_annotations

IMAGE = np.zeros((20, 30), np.uint8)
SHAPES = [
    shapely.Point(4.5, 3.5),
    shapely.box(2, 2, 10, 10) - shapely.box(6, 6, 8, 8),
    shapely.LineString([(0.5, 15.5), (40, 15.5)]),
    shapely.box(3.1, 8.1, 3.3, 8.3),
    shapely.Point(-50, 3),
    None,
]


def make_expected_mask():
    mask = np.full(IMAGE.shape, -1)
    mask[2:10, 2:10], mask[6:8, 6:8] = 200, -1
    mask[3, 4], mask[15], mask[8, 3] = 0, 2, 3
    return mask


def make_annotations(classes=(0, 200, 2, 3, 4, 5), shapes=SHAPES):
    return geopandas.GeoDataFrame({"class": classes}, geometry=shapes)


@pytest.mark.parametrize("name", ["a.gpkg", "a.geojson"])
def test_annotations_in_another_crs(write_raster, tmp_path, name):
    path, annotations = write_raster(IMAGE[None]), make_annotations().assign(note="text")
    annotations.geometry = annotations.affine_transform([10, 0, 0, -20, 500_000, 4_000_000])
    annotations.set_crs("EPSG:32633").to_crs("EPSG:4326").to_file(tmp_path / name)
    for image in (path, Segmentation.from_labels(IMAGE, path)):
        actual = rasterize_annotations(tmp_path / name, image, column="class")
        assert_array_equal(actual, make_expected_mask())


def test_pixel_coordinates_and_text_classes():
    assert_array_equal(rasterize_annotations(make_annotations(), IMAGE), make_expected_mask())
    classes = [{"name": name} for name in "abcdef"]  # As QuPath stores them.
    actual = rasterize_annotations(make_annotations(classes), IMAGE)
    assert_array_equal(actual.mask, make_expected_mask() == -1)
    assert (actual[3, 4], actual[2, 2]) == ("a", "b")


def test_buffer_and_ignore_label():
    points = make_annotations([1.0, None], [shapely.Point(10.5, 10.5)] * 2)
    actual = rasterize_annotations(points, IMAGE, buffer=3.1, ignore_label=255)
    assert_array_equal(actual, np.where(np.hypot(*(np.indices(IMAGE.shape) - 10)) < 3.1, 1, 255))


@pytest.mark.parametrize(
    ("annotations", "options", "message"),
    [
        (make_annotations(), {"column": "label"}, r"column must be one of \['class'\]"),
        (make_annotations(), {"ignore_label": 0}, "ignore_label=0 is one of the classes"),
        (make_annotations()[4:], {}, "No annotation lies within the image"),
        (make_annotations().set_crs("EPSG:32633"), {}, "not georeferenced"),
        (make_annotations()[5:], {}, "no geometry"),
    ],
)
def test_invalid_annotations_raise(annotations, options, message):
    with pytest.raises(ValueError, match=message):
        rasterize_annotations(annotations, IMAGE, **options)
