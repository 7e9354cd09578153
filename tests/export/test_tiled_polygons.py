"""Polygons by tiles, QuPath's classes, and text classes in rasters."""

import json
from xml.etree import ElementTree

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
import tifffile
from helpers import make_random_labels
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import Image
from skimage.measure import label

import sklearn_superpixels as sp
from sklearn_superpixels._io.metadata import LazyImage
from sklearn_superpixels.export import _polygons, make_geodataframe, write_polygons, write_raster
from sklearn_superpixels.export._tiled import TiledPolygons

NAMES = np.array(["rye", "<oats> & é", "rye"])
LABELS = np.array([[0, 0, 1], [2, -1, 1]])
pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@given(st.integers(0, 999), st.integers(1, 9), st.booleans(), st.sampled_from([0, 1.5]))
def test_tiles_give_the_polygons_of_the_whole(seed, tile_size, by_component, tolerance):
    rng = np.random.default_rng(seed)
    values = make_random_labels(rng, (11, 13), rng.integers(1, 5), rng.choice([0, 0.1])) * 3
    tiled = TiledPolygons(LazyImage(values, None), tile_size, by_component=by_component)
    indices, polygons = map(np.concatenate, zip(*tiled.generate_batches(tolerance), strict=True))
    labels = label(values, background=-3, connectivity=1) - 1 if by_component else values
    expected = make_geodataframe(labels).geometry.to_numpy()
    assert sorted(indices) == list(range(len(expected)))
    assert shapely.is_valid(polygons).all()
    assert shapely.coverage_is_valid(polygons)
    assert shapely.area(polygons).sum() == pytest.approx(np.count_nonzero(values >= 0))
    for index, polygon in zip(indices, polygons, strict=True) if not tolerance else ():
        x, y = map(int, polygon.point_on_surface().coords[0])
        assert shapely.equals(polygon, expected).sum() == 1
        assert tiled.values[index] == values[y, x]


@pytest.mark.parametrize("suffix", ["gpkg", "geojson"])
def test_a_large_label_file_is_exported_in_batches(scene, suffix, tmp_path, monkeypatch):
    write_raster(scene, labels := tmp_path / "labels.tif")
    for name, value in {"MAX_WHOLE_PIXELS": 99, "TILE_SIZE": 32, "MIN_BATCH_VERTICES": 999}.items():
        monkeypatch.setattr(_polygons, name, value)
    monkeypatch.setattr(_polygons, "as_segmentation", None)
    write_polygons(labels, path := tmp_path / f"a.{suffix}", {"size": np.arange(60) * 2})
    monkeypatch.undo()
    actual = geopandas.read_file(path).sort_values("label", ignore_index=True)
    assert actual.crs.to_epsg() == 32633
    assert_array_equal(actual["size"], np.arange(60) * 2)
    assert actual.geom_equals(make_geodataframe(scene)).all()


@pytest.mark.parametrize("suffix", ["gpkg", "geojson"])
def test_tiles_without_data_give_an_empty_layer(suffix, tmp_path):
    write_polygons(np.full((9, 9), -1), path := tmp_path / f"a.{suffix}", tile_size=4)
    assert len(geopandas.read_file(path)) == 0


@pytest.mark.parametrize("tile_size", [None, 2])
@pytest.mark.parametrize("column", ["class", "classification", "tissue"])
def test_qupath_classes(column, tile_size, tmp_path):
    names, path = ['"properties":{', "Tumor: Positive", None], tmp_path / "a.geojson"
    write_polygons(LABELS, path, {column: names}, tile_size=tile_size)
    features = json.loads(path.read_text("utf-8"))["features"]
    first, second, third = sorted((f["properties"] for f in features), key=lambda p: p["label"])
    assert {each["objectType"] for each in (first, second, third)} == {"annotation"}
    assert first["classification"] == {"name": names[0], "color": [48, 149, 242]}
    assert second["classification"]["names"] == ["Tumor", "Positive"]
    assert "classification" not in third
    mask = sp.datasets.rasterize_annotations(path, np.zeros(LABELS.shape))
    assert mask.tolist() == [[names[0], names[0], names[1]], [None, None, names[1]]]


def test_polygons_with_a_crs_keep_plain_properties(scene, tmp_path):
    write_polygons(scene, path := tmp_path / "a.geojson", {"class": ["a"] * 60})
    assert list(geopandas.read_file(path)) == ["label", "class", "geometry"]


@pytest.mark.parametrize("kind", ["rows", "objects", "mask", "tiles"])
def test_text_classes_are_codes_with_names_and_colors(kind, tmp_path):
    path, mask = tmp_path / "a.tif", sp.Segmentation.from_labels(LABELS).paint(NAMES)
    if kind == "tiles":
        sp.tiling.paint_tiled(LABELS, NAMES, tile_size=2, out=path)
    else:
        write_raster(
            LABELS, path, {"rows": NAMES, "objects": NAMES.astype(object), "mask": mask}[kind]
        )
    with rasterio.open(path) as dataset:
        assert dataset.read(1, masked=True).tolist() == [[1, 1, 0], [1, None, 0]]
        assert dataset.tags(1) == {"CLASS_0": NAMES[1], "CLASS_1": "rye"}
        assert dataset.colormap(1)[0] != dataset.colormap(1)[1]
    categories = ElementTree.parse(f"{path}.aux.xml").iter("Category")
    assert [each.text for each in categories] == [NAMES[1], "rye"]


def test_text_classes_in_a_png_and_a_volume(tmp_path):
    write_raster(LABELS, tmp_path / "a.png", NAMES)
    with Image.open(tmp_path / "a.png") as image:
        assert np.asarray(image).tolist() == [[1, 1, 0], [1, 255, 0]]
        assert (image.mode, image.text["CLASS_0"]) == ("P", NAMES[1])
    write_raster(np.stack([LABELS] * 2), tmp_path / "a.tif", NAMES)
    assert tifffile.imread(tmp_path / "a.tif").tolist() == [[[1, 1, 0], [1, 255, 0]]] * 2
    assert "rye" in (tmp_path / "a.tif.aux.xml").read_text("utf-8")
