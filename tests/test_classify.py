"""`superpixels classify`, with its outputs read back through GDAL."""

import json
import os
from pathlib import Path

import geopandas
import numpy as np
import pytest
import rasterio
import rasterio.features
import shapely
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image
from skimage.measure import label

from sklearn_superpixels._cli import classify, main, training

TRANSFORM = rasterio.Affine(10, 0, 500_000, 0, -20, 4_000_000)
CROPS = np.array(["$barley$", "maize", "rye"])
TRUTH = (np.add.outer(np.arange(5), np.arange(7) * 2) % 3).repeat(40, 0).repeat(40, 1)
COLORS = np.array([[200, 90, 160], [110, 60, 150], [230, 200, 210]])
IMAGE = np.random.default_rng(0).normal(COLORS[TRUTH], 6).clip(1, 255).astype(np.uint8)
pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.fixture(autouse=True)
def scene(tmp_path, monkeypatch, write_raster):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(classify, "N_TREES", 15)
    bands = np.moveaxis(IMAGE, 2, 0).astype(np.uint16) * 9
    bands[:, :10, :10] = 0
    write_raster(bands, "scene.tif", nodata=0)
    write_raster(
        bands[:, ::-1], "other.tif", nodata=0, transform=TRANSFORM @ TRANSFORM.translation(900, 0)
    )


def write_points(count, names=CROPS):
    rows, columns = (np.argwhere(np.ones((5, 7)))[:count] * 40 + 20).T
    points = shapely.points(*TRANSFORM @ (columns + 0.5, rows + 0.5))
    table = {"crop": names[TRUTH[rows, columns]], "note": "x"}
    geopandas.GeoDataFrame(table, geometry=points, crs=32633).to_crs(4326).to_file("points.gpkg")


def run_classify(arguments):
    return main(["classify", "-o", "results", "-j", "1", *arguments.split()])


def read_classes(name):
    with rasterio.open(f"results/{name}_classes.tif") as dataset:
        return dataset.read(1, masked=True), dataset.transform, dataset.tags(1)


@pytest.mark.parametrize("is_large", [False, True])
def test_a_scene_from_points(is_large, capsys, monkeypatch):
    if is_large:
        monkeypatch.setattr(training, "MAX_WHOLE_PIXELS", 999)
        monkeypatch.setattr(classify, "TILE_SIZE", 90)
    write_points(35)
    options = "--column crop --segment-size 200 --polygons gpkg --overlay"
    assert run_classify(f"other.tif scene.tif --labels points.gpkg {options}") == 0
    codes, transform, tags = read_classes("scene")
    assert (transform, list(tags.values())) == (TRANSFORM, CROPS.tolist())
    assert (codes.mask.sum(), codes.mask[:10, :10].all()) == (100, True)
    assert (codes == TRUTH).mean() > 0.97
    assert (read_classes("other")[0] == TRUTH[::-1]).mean() > 0.97

    polygons = geopandas.read_file("results/scene_polygons.gpkg")
    assert len(polygons) == label(codes.filled(9), background=9, connectivity=1).max()
    shapes = zip(polygons.geometry, np.searchsorted(CROPS, polygons["class"]), strict=True)
    burned = rasterio.features.rasterize(shapes, TRUTH.shape, fill=9, transform=TRANSFORM)
    assert_array_equal(burned, codes.filled(9))
    assert polygons.crs.to_epsg() == 32633
    assert Image.open("results/scene_overlay.png").width > 840  # It has a legend beside the map.

    output, report = capsys.readouterr(), json.loads(Path("results/report.json").read_text())
    assert output.out == Path("results/report.txt").read_text()
    assert f"Accuracy: {report['accuracy']:.3f}" in output.out
    assert np.sum(report["confusion_matrix"]) == 35
    assert report["accuracy"] == np.trace(report["confusion_matrix"]) / 35 > 0.8
    assert ("classifying" in output.err, "outside" in output.err) == (is_large, False)
    assert not [name for name in os.listdir("results") if name.startswith(".")]


def test_a_slide_from_qupath_annotations():
    options = {"tile": (64, 64), "compression": "zlib", "description": "Aperio\n|MPP = 0.5"}
    with tifffile.TiffWriter("slide.svs") as tiff:
        for factor in (4, 0, 2, 1):
            pixels = IMAGE.repeat(factor, 0).repeat(factor, 1) if factor else IMAGE[::9, ::9]
            tiff.write(pixels, metadata=None, **(options if factor else {}))
    features = [
        {
            "type": "Feature",
            "geometry": shapely.geometry.mapping(shapely.Point(4 * x, 4 * y).buffer(50)),
            "properties": {
                "objectType": "annotation",
                "classification": {"name": CROPS[TRUTH[y, x]]},
            },
        }
        for y in (20, 100, 180)
        for x in (20, 100, 180)
    ]
    Path("slide.geojson").write_text(json.dumps(features))
    assert (
        run_classify(
            "slide.svs --labels slide.geojson --column classification --level 2 --polygons"
        )
        == 0
    )
    codes, transform, _ = read_classes("slide")
    assert transform == rasterio.Affine.scale(4)
    assert (codes == TRUTH).mean() > 0.95
    polygons = geopandas.read_file("results/slide_polygons.geojson")
    assert polygons.total_bounds.tolist() == [0, 0, 4 * 280, 4 * 200]
    [feature] = polygons[shapely.contains_xy(polygons.geometry, 400, 400)].to_dict("records")
    assert feature["classification"]["name"] == feature["class"] == CROPS[TRUTH[100, 100]]


@pytest.mark.parametrize("tiles", ["", "--tile-size 100"])
def test_a_mask_keeps_its_values(tiles, write_raster, capsys):
    mask = np.zeros(TRUTH.shape, np.uint8)
    mask[20::40] = TRUTH[20::40] * 5 + 5
    write_raster(mask[None], "scene_mask.tif")
    assert run_classify(f". --labels scene_mask.tif {tiles}") == 1
    assert "Pass --ignore-label 0" in capsys.readouterr().err
    assert run_classify(f". --labels scene_mask.tif --ignore-label 0 {tiles}") == 0
    assert (read_classes("scene")[0] == TRUTH * 5 + 5).mean() > 0.97
    assert not Path("results/scene_mask_classes.tif").exists()


def test_negative_classes_keep_their_values():
    write_points(35, np.array([-1, 7, 70_000]))
    assert run_classify("scene.tif --labels points.gpkg --column crop --polygons gpkg") == 0
    assert np.unique(read_classes("scene")[0].compressed()).tolist() == [-1, 7, 70_000]
    assert set(geopandas.read_file("results/scene_polygons.gpkg")["class"]) == {-1, 7, 70_000}


def test_blocks_do_not_reward_memorized_neighborhoods(capsys):
    """Classes that are unrelated to the image have many labels, but in small clusters."""
    rng = np.random.default_rng(1)
    centers = np.argwhere(np.ones((5, 7))) * 40 + 20
    rows, columns = (centers.repeat(20, 0) + rng.integers(-9, 9, (700, 2))).T
    table = {"class": rng.integers(3, size=35).repeat(20)}
    points = shapely.points(*TRANSFORM @ (columns + 0.5, rows + 0.5))
    geopandas.GeoDataFrame(table, geometry=points, crs=32633).to_file("points.gpkg")
    assert run_classify("scene.tif --labels points.gpkg") == 0
    assert json.loads(Path("results/report.json").read_text())["accuracy"] < 0.6


def test_too_few_labels_give_a_map_but_no_figure(capsys):
    write_points(3)
    assert run_classify("scene.tif --labels points.gpkg --column crop") == 0
    assert "too few" in capsys.readouterr().out
    assert "accuracy" not in json.loads(Path("results/report.json").read_text())
    assert read_classes("scene")[0].shape == TRUTH.shape


def test_errors(capsys):
    write_points(1)
    for arguments, status, message in [
        ("scene.tif --labels absent.gpkg", 2, "existing file"),
        ("scene.tif --labels points.gpkg --segment-size 0", 2, "segment_size"),
        ("scene.tif --labels points.gpkg", 1, "column must be one of"),
        ("scene.tif --labels points.gpkg --column crop", 1, "Label a second one"),
        ("other.tif --labels points.gpkg --column crop", 1, "No annotation lies within"),
        ("scene.tif --labels points.gpkg --level 1", 1, "level must be below 1"),
    ]:
        assert run_classify(arguments) == status
        assert message in capsys.readouterr().err
    assert not Path("results").exists()
    write_points(3)
    assert run_classify("scene.tif absent.tif --labels points.gpkg --column crop") == 1
    assert run_classify("scene.tif --labels points.gpkg --column crop") == 1
    assert "Pass --overwrite" in capsys.readouterr().err
