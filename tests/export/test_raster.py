import os
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

import sklearn_superpixels as sp
from sklearn_superpixels.export import write_overlay, write_polygons, write_raster


def read_geotiff(path, scene):
    with rasterio.open(path) as dataset:
        assert dataset.crs == scene.crs
        assert tuple(dataset.transform)[:6] == scene.transform
        assert_array_equal(dataset.dataset_mask() > 0, scene.labels >= 0)
        return dataset.read()


def test_labels_keep_georeferencing(scene, tmp_path):
    write_raster(scene, tmp_path / "labels.tif")
    assert_array_equal(read_geotiff(tmp_path / "labels.tif", scene), [scene.labels], strict=True)


@pytest.mark.parametrize(
    "values",
    [
        np.arange(60) % 2 == 0,
        np.arange(60, dtype=np.uint8),
        np.arange(60) - 30,
        np.arange(60) * 2**40,
        np.arange(60, dtype=np.float16),
        np.arange(180).reshape(60, 3) / 7,
    ],
    ids=lambda values: str(values.dtype),
)
@pytest.mark.parametrize("is_painted", [False, True])
def test_values_are_distinct_from_no_data(scene, tmp_path, values, is_painted):
    write_raster(scene, tmp_path / "values.tif", scene.paint(values) if is_painted else values)
    bands, valid = read_geotiff(tmp_path / "values.tif", scene), scene.labels >= 0
    assert_array_equal(bands[:, valid].T, values.reshape(60, -1)[scene.labels[valid]])


def test_explicit_nodata(scene, tmp_path):
    classes = np.arange(60, dtype=np.uint8)
    write_raster(scene, tmp_path / "classes.tif", classes, nodata=255)
    assert read_geotiff(tmp_path / "classes.tif", scene).dtype == np.uint8
    write_raster(scene, tmp_path / "classes.png", classes, nodata=255)
    assert_array_equal(Image.open(tmp_path / "classes.png"), scene.paint(classes, 255))
    for nodata in (-9999.0, np.nan):
        write_raster(scene, tmp_path / "classes.tif", classes, nodata=nodata)
        assert_array_equal(
            read_geotiff(tmp_path / "classes.tif", scene)[0], scene.paint(classes, nodata)
        )
    with pytest.raises(ValueError, match="nodata=0"):
        write_raster(scene, tmp_path / "classes.tif", classes, nodata=0)


@pytest.mark.parametrize(
    ("name", "shape"), [("a.png", (9, 9)), ("a.png", (256, 256)), ("a.tif", (300, 300))]
)
def test_labels_round_trip(tmp_path, name, shape):
    labels = np.arange(np.prod(shape)).reshape(shape)
    write_raster(labels, tmp_path / name)
    assert_array_equal(Image.open(tmp_path / name), labels)


@pytest.mark.parametrize("shape", [(5, 6), (3, 5, 4)])
def test_plain_tiff_keeps_no_data(tmp_path, shape):
    labels = np.arange(np.prod(shape)).reshape(shape) - 1
    write_raster(labels, tmp_path / "labels.tif")
    assert_array_equal(tifffile.imread(tmp_path / "labels.tif"), labels)
    assert_array_equal(sp.Segmentation.from_labels(tmp_path / "labels.tif").labels, labels)


@pytest.mark.parametrize(
    ("name", "labels", "values", "message"),
    [
        ("a.png", np.arange(65_538).reshape(2, -1), None, "PNG holds"),
        ("a.png", [[0, -1]], None, "PNG holds"),
        ("a.png", [[0, 1]], [0.5, 1], "PNG holds"),
        ("a.png", [[[0, 1]]], None, "PNG holds"),
        ("a.jpg", [[0, 1]], None, "must end in"),
        ("a.tif", [[0, 1]], [1j, 2j], "holds real numbers"),
        ("a.tif", [[0, 1]], [1, 2, 3], "each of the 2 segments"),
    ],
)
def test_unrepresentable_raster_raises(tmp_path, name, labels, values, message):
    with pytest.raises(ValueError, match=message):
        write_raster(labels, tmp_path / name, values)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("write", [write_raster, write_overlay])
@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_source_image_is_not_overwritten(scene, tmp_path, write, link):
    path, content = scene.image, scene.image.read_bytes()
    if link:
        link(scene.image, path := tmp_path / "link.tif")
    with pytest.raises(ValueError, match="overwrite"):
        write(scene, path)
    assert scene.image.read_bytes() == content


@pytest.mark.parametrize(
    ("write", "name"),
    [(write_raster, "a.tif"), (write_overlay, "a.png"), (write_polygons, "a.json")],
)
def test_interrupted_write_keeps_the_old_file(scene, tmp_path, monkeypatch, write, name):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    (tmp_path / name).write_text("old")
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        write(scene, tmp_path / name)
    assert (tmp_path / name).read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == [name, "scene.tif"]


def test_overviews_of_a_replaced_file_are_removed(scene, tmp_path):
    write_raster(scene, tmp_path / "labels.tif")
    Path(tmp_path, "labels.tif.ovr").touch()
    write_raster(scene, tmp_path / "labels.tif")
    assert not Path(tmp_path, "labels.tif.ovr").exists()


def test_overlay_changes_only_border_pixels(photo, tmp_path):
    labels = np.indices(photo.shape[:2])[1] // 100
    write_overlay((photo, labels), tmp_path / "overlay.png", color=(255, 0, 0))
    expected = photo.copy()
    expected[:, 99] = 255, 0, 0
    assert_array_equal(Image.open(tmp_path / "overlay.png"), expected)


def test_overlay_formats(scene, tmp_path):
    write_overlay(scene, tmp_path / "overlay.tif")
    assert read_geotiff(tmp_path / "overlay.tif", scene).shape == (4, *scene.shape)
    write_overlay(scene, tmp_path / "overlay.jpg")
    assert np.shape(Image.open(tmp_path / "overlay.jpg")) == (*scene.shape, 3)


def test_full_disk_keeps_the_old_geotiff(scene, tmp_path):
    resource = pytest.importorskip("resource")
    write_raster(scene, path := tmp_path / "a.tif")
    content, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(content) - 2, limits[1]))
    try:
        with pytest.raises(OSError, match="free disk space"):
            write_raster(scene, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == content
