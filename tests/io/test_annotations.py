"""Vector annotations as training masks."""

import gzip
import json
import zipfile
from collections import Counter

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
        with pytest.warns(UserWarning, match="1 of 5 annotations lie outside"):
            actual = rasterize_annotations(tmp_path / name, image, column="class")
        assert_array_equal(actual, make_expected_mask())


@pytest.mark.filterwarnings("ignore:1 of 5 annotations")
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


def make_feature(left, classification, **geometry):
    ring = [[left, 2], [left + 4, 2], [left + 4, 6], [left, 6], [left, 2]]
    return {
        "type": "Feature",
        "id": "PathAnnotationObject",
        "geometry": {"type": "Polygon", "coordinates": [ring], **geometry},
        "properties": {"objectType": "annotation", "classification": classification},
    }


def count_classes(path, image=IMAGE, **options):
    mask = rasterize_annotations(path, image, **{"column": "classification", **options})
    return Counter(np.ma.compressed(mask).tolist())


@pytest.mark.parametrize("name", ["a.json", "a!b.GeoJSON", "a.geojson.gz", "a.zip"])
@pytest.mark.parametrize("is_collection", [True, False])
def test_qupath_export(write_raster, tmp_path, name, is_collection):
    classes = [{"name": "Stroma", "color": [1, 2, 3]}, {"names": ["Tumor", "Positive"]}, None]
    features = [make_feature(5 * index, each) for index, each in enumerate(classes)]
    document = {"type": "FeatureCollection", "features": features} if is_collection else features
    path, content = tmp_path / name, json.dumps(document).encode()
    path.write_bytes(gzip.compress(content) if name.endswith("gz") else content)
    if name.endswith("zip"):
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("a.geojson", content)
    for image in (IMAGE, write_raster(IMAGE[None])):
        assert count_classes(path, image) == {"Stroma": 16, "Tumor: Positive": 16}


def test_qupath_planes(tmp_path):
    features = [make_feature(0, {"name": "a"}), make_feature(9, {"name": "b"}, plane={"z": 2})]
    (path := tmp_path / "a.json").write_text(json.dumps(features))
    with pytest.raises(ValueError, match=r"planes z=\[0, 2\]"):
        count_classes(path)
    mask = rasterize_annotations(
        path, np.stack([IMAGE] * 3), column="classification", channel_axis=None
    )
    assert [set(plane.compressed()) for plane in mask] == [{"a"}, set(), {"b"}]


def test_self_intersecting_and_nested_geometries():
    bow_tie = shapely.Polygon([(0, 0), (10, 10), (10, 0), (0, 10)])
    nested = shapely.GeometryCollection([shapely.MultiPolygon([shapely.box(20, 0, 23, 3)])])
    counts = count_classes(make_annotations([*"ab"], [bow_tie, nested]), column="class")
    assert counts["a"] == pytest.approx(50, abs=5)
    assert counts["b"] == 9


@pytest.mark.parametrize(
    "text",
    [
        "lon,lat,crop\n15.002,36.143,rice\n15.001,36.143,NA\n",
        "\ufeffcrop;Latitude;Longitude\r\n rice ;36,143;15,002\r\n;;\r\nNA;36,143;15,001\r\n\r\n",
        'A, 2026\n\nLONG (deg)\tLat (deg)\tcrop\t\n"15.002"\t36.143\trice\t\n15.001\t36.143\tNA',
        "x,y,crop\n500180,3999810,rice\n500090,3999810,NA\n",
    ],
)
def test_table_of_points(write_raster, tmp_path, text):
    (path := tmp_path / "a.csv").write_text(text, "utf-8", newline="")
    mask = rasterize_annotations(path, write_raster(IMAGE[None]))
    assert mask.count() == 2
    assert mask[9].compressed().tolist() == ["NA", "rice"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lon,lat,c\n15,36,1\n15°2',36,1", "line 3 has lon="),
        ("lon,lat,c\n15,002,36,143,1", "line 2 has more cells"),
        ("a,b,c\n15,36,1", "lon and lat"),
    ],
)
def test_invalid_table_raises(tmp_path, text, message):
    (path := tmp_path / "a.csv").write_text(text, "utf-8")
    with pytest.raises(ValueError, match=rf"a\.csv.*{message}"):
        rasterize_annotations(path, IMAGE)


def test_layer_is_selected_by_its_column(write_raster, tmp_path):
    points = make_annotations(["a"], [shapely.Point(500_005, 3_999_995)]).set_crs("EPSG:32633")
    for layer, column in [("roads", "kind"), ("fields", "crop"), ("more fields", "kind")]:
        points.rename(columns={"class": column}).to_file(tmp_path / "a.gpkg", layer=layer)
    path, image = (tmp_path / "a.gpkg").rename(tmp_path / "b!a.gpkg"), write_raster(IMAGE[None])
    assert count_classes(path, image, column="crop") == {"a": 1}
    with pytest.raises(ValueError, match="2 layers"):
        count_classes(path, image, column="kind")
