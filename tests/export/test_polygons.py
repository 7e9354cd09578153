import json

import geopandas
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from helpers import make_random_labels
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from rasterio.features import rasterize

import sklearn_superpixels as sp
from sklearn_superpixels.export import _geometry, make_geodataframe, write_polygons

LABELS = np.array([[0, 0, 1], [2, 2, 1]])


def rasterize_labels(polygons, shape, transform=(1, 0, 0, 0, 1, 0)):
    pairs = zip(polygons.geometry, polygons["label"], strict=True)
    return rasterize(pairs, shape, fill=-1, transform=rasterio.Affine(*transform), dtype="int32")


@settings(max_examples=80)
@given(
    shape=st.tuples(st.integers(1, 24), st.integers(1, 24)),
    count=st.integers(1, 9),
    no_data_fraction=st.sampled_from([0, 0.2]),
    tolerance=st.sampled_from([0, 0, 1, 3, 50]),
    seed=st.integers(0, 999),
)
def test_polygons_are_a_valid_coverage(shape, count, no_data_fraction, tolerance, seed):
    labels = make_random_labels(np.random.default_rng(seed), shape, count, no_data_fraction)
    labels[0, 0] = 0
    segmentation = sp.Segmentation.from_labels(labels)
    polygons = make_geodataframe(segmentation, tolerance=tolerance)
    assert_array_equal(polygons["label"], np.arange(segmentation.n_segments))
    assert polygons.is_valid.all()
    assert shapely.coverage_is_valid(polygons.geometry.to_numpy())
    assert polygons.area.sum() == polygons.union_all().area == (labels >= 0).sum()
    if tolerance == 0:
        assert_array_equal(rasterize_labels(polygons, shape), segmentation.labels)


def test_simplification_removes_vertices(scene):
    exact, simplified = make_geodataframe(scene), make_geodataframe(scene, tolerance=2)
    assert simplified.count_coordinates().sum() < exact.count_coordinates().sum() / 2
    assert simplified.union_all().equals(exact.union_all())
    assert (rasterize_labels(simplified, scene.shape, scene.transform) == scene).mean() > 0.9


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson"])
@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:32633", (10, 0, 500_000, 0, -10, 4_000_000)),
        ("EPSG:32633", (0.3, 0.1, 500_000.05, 0.1, -0.3, 4_000_000.05)),
        ("EPSG:4326", (1e-6, 0, 14.1, 0, -1e-6, 47.3)),
    ],
)
def test_file_rasterizes_to_the_labels(make_scene, tmp_path, suffix, crs, transform):
    scene = make_scene(crs, rasterio.Affine(*transform))
    table = sp.SuperpixelFeatures().set_output(transform="pandas").fit_transform([scene])
    write_polygons(scene, tmp_path / f"segments{suffix}", table)
    polygons = geopandas.read_file(tmp_path / f"segments{suffix}")
    assert polygons.crs == crs
    assert_array_equal(rasterize_labels(polygons, scene.shape, transform), scene.labels)
    np.testing.assert_allclose(polygons[table.columns], table)


def test_geojson_with_a_custom_crs_is_in_degrees(make_scene, tmp_path):
    scene = make_scene("+proj=laea +lat_0=20 +lon_0=33 +datum=WGS84")
    write_polygons(scene, tmp_path / "segments.geojson")
    polygons = geopandas.read_file(tmp_path / "segments.geojson").to_crs(scene.crs)
    assert_array_equal(rasterize_labels(polygons, scene.shape, scene.transform), scene.labels)


def test_geojson_without_georeferencing_is_in_pixels(tmp_path):
    write_polygons(LABELS, tmp_path / "segments.geojson", {"name": ["=a", "007", "é"]})
    content = json.loads((tmp_path / "segments.geojson").read_text("utf-8"))
    assert "crs" not in content
    assert content["features"][1]["properties"] == {"label": 1, "name": "007"}
    assert shapely.geometry.shape(content["features"][0]["geometry"]).bounds == (0, 0, 2, 1)


@pytest.mark.parametrize(
    "properties",
    [
        [5, 7, 6],
        {"value": (5, 7, 6)},
        pd.Series([5, 7, 6]),
        pd.DataFrame({"value": [5, 7, 6]}).sort_values("value"),
        pd.DataFrame({"value": [6, 5, 7], "label": [2, 0, 1]}),
        pd.DataFrame({"value": [6, 5, 7], "label": [2, 0, 1]}).set_index("label"),
        pd.DataFrame({"value": [5, 7, 6]}, index=[10, 11, 12]),
        np.array([[5, 5, 7], [6, 6, 7]]),
        {"value": np.ma.masked_equal([[5, 0, 7], [0, 6, 7]], 0)},
    ],
)
def test_properties_are_matched_to_labels(properties):
    polygons = make_geodataframe(LABELS, properties)
    assert list(polygons) == ["label", "value", "geometry"]
    assert polygons["value"].tolist() == [5, 7, 6]
    assert polygons.centroid.x.tolist() == [1, 2.5, 1]


@pytest.mark.parametrize(
    "properties", [[1, 2], {"label": ["a", "b", "c"]}, {"geometry": [1, 2, 3]}, np.ones((3, 2, 2))]
)
def test_mismatched_properties_raise(properties):
    with pytest.raises(ValueError, match="properties"):
        make_geodataframe(LABELS, properties)


def test_volume_raises():
    with pytest.raises(ValueError, match="2-D"):
        make_geodataframe(np.zeros((2, 3, 4), int))


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson"])
def test_segmentation_without_data_gives_no_rows(tmp_path, suffix):
    write_polygons(np.full((3, 4), -1), tmp_path / f"empty{suffix}")
    assert len(geopandas.read_file(tmp_path / f"empty{suffix}")) == 0


def test_other_layers_of_a_geopackage_are_kept(scene, tmp_path):
    path = tmp_path / "project.gpkg"
    make_geodataframe(scene)[:2].to_file(path, layer="annotations")
    write_polygons(scene, path)
    write_polygons(scene, path)
    assert len(geopandas.read_file(path, layer="annotations")) == 2
    assert len(geopandas.read_file(path, layer="project")) == 60


def test_simplifying_islands_in_batches_equals_simplifying_all(monkeypatch):
    monkeypatch.setattr(_geometry, "BATCH_SIZE", 4)
    rows, columns = np.indices((90, 90))
    labels = (rows // 10 * 9 + columns // 10) * 2 + (rows % 10 > columns % 10) * (rows > 20)
    labels[(rows % 10 == 9) | (columns % 10 == 9)] = -1
    segmentation = sp.Segmentation.from_labels(labels)
    exact = make_geodataframe(segmentation).geometry.to_numpy()
    expected = shapely.coverage_simplify(exact, 2, simplify_boundary=False)
    actual = make_geodataframe(segmentation, tolerance=2).geometry.to_numpy()
    assert shapely.equals(actual, expected).all()
    assert not shapely.equals(actual, exact).all()
