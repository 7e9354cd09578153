"""Outputs keep what is on disk, and what the result carries."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import partial

import geopandas
import numpy as np
import pyproj
import pytest
import rasterio
import rioxarray
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC

import sklearn_superpixels as sp
from sklearn_superpixels.export import (
    _geopackage,
    _vector_files,
    make_geodataframe,
    write_overlay,
    write_polygons,
    write_raster,
)

LABELS = np.arange(48).reshape(6, 8).repeat(10, axis=0).repeat(10, axis=1)
OUTPUTS = [
    *((write_raster, f"a.{suffix}") for suffix in ("tif", "png")),
    *((write_overlay, f"a.{suffix}") for suffix in ("tif", "png", "jpg")),
    *((write_polygons, f"a.{suffix}") for suffix in ("geojson", "gpkg")),
]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_geopackage, "LOCK_TIMEOUT", 0.05)


def open_editor(scene, journal_mode):
    make_geodataframe(scene)[:2].to_file("map.gpkg", layer="fields")
    editor = sqlite3.connect("map.gpkg", autocommit=True, timeout=0)
    editor.executescript(
        f"PRAGMA journal_mode={journal_mode}; CREATE TABLE notes(a); INSERT INTO notes VALUES (1);"
    )
    return closing(editor)


def count_notes():
    with closing(sqlite3.connect("map.gpkg")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return database.execute("SELECT count(*) FROM notes").fetchone()[0]


@pytest.mark.parametrize("journal_mode", ["wal", "delete"])
def test_geopackage_that_an_editor_has_open(scene, journal_mode):
    code = "import sklearn_superpixels as sp; sp.export.write_polygons([[0, 1]], 'map.gpkg')"
    with open_editor(scene, journal_mode) as editor:
        subprocess.run([sys.executable, "-c", code], check=True)
        editor.execute("INSERT INTO notes VALUES (2)")
        editor.executescript("BEGIN; INSERT INTO notes VALUES (3);")
        with pytest.raises(OSError, match=r"map\.gpkg.*unchanged.*locked"):
            write_polygons(scene, "map.gpkg")
        editor.execute("COMMIT")
    assert count_notes() == 3
    assert [len(geopandas.read_file("map.gpkg", layer=each)) for each in ("map", "fields")] == [
        2,
        2,
    ]


def test_commit_during_the_update_is_not_lost(scene, monkeypatch):
    write_layer = _vector_files._write_layer
    with open_editor(scene, "wal") as editor:

        def commit_and_write(*arguments):
            editor.execute("INSERT INTO notes VALUES (2)")
            write_layer(*arguments)

        monkeypatch.setattr(_vector_files, "_write_layer", commit_and_write)
        with pytest.raises(OSError, match="changed it meanwhile"):
            write_polygons(scene, "map.gpkg")
    assert count_notes() == 2


@pytest.mark.parametrize(("write", "name"), OUTPUTS)
def test_full_disk_raises_and_keeps_the_old_file(photo, tmp_path, write, name):
    resource = pytest.importorskip("resource")
    old, new = (sp.CASSegmenter(count).fit_transform([photo])[0] for count in (2, 300))
    write(new, path := tmp_path / name)
    size, limits = path.stat().st_size, resource.getrlimit(resource.RLIMIT_FSIZE)
    path.unlink()
    write(old, path)
    content = path.read_bytes()
    for limit in np.linspace(100, size - 1, 12, dtype=int).tolist():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limits[1]))
        try:
            with pytest.raises(OSError):  # noqa: PT011
                write(new, path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert [each.read_bytes() for each in tmp_path.iterdir()] == [content]


@pytest.mark.parametrize(("write", "name"), OUTPUTS)
@pytest.mark.parametrize("prefix", ["x!", "(1) é;?#%20", "gpkg_"])
def test_any_path_is_a_file_and_keeps_its_mode(scene, tmp_path, write, name, prefix):
    path = tmp_path / f"{prefix}.zip!" / f"{prefix}{name}"
    path.parent.mkdir()
    write = partial(write, nodata=255) if name == "a.png" and write is write_raster else write
    write(scene, path)
    path.chmod(0o640)
    write(scene, str(path))
    assert path.stat().st_mode & 0o777 == 0o640
    assert {each for each in tmp_path.rglob("*") if each.is_file()} == {path, scene.image}


@pytest.mark.parametrize(
    "crs",
    [
        "+proj=utm +zone=31 +ellps=intl +units=m",
        "+proj=utm +zone=31 +ellps=intl +towgs84=-87,-98,-120 +units=m",
        "+proj=eqearth +lon_0=11 +datum=WGS84",
        "EPSG:32633+5773",
    ],
)
def test_exact_crs(make_scene, crs):
    scene = make_scene(crs)
    write_raster(scene, "labels.tif")
    write_polygons("labels.tif", "a.gpkg")
    with rasterio.open("labels.tif") as actual, rasterio.open(scene.image) as expected:
        assert actual.crs == expected.crs
    assert geopandas.read_file("a.gpkg").crs.equals(pyproj.CRS(scene.crs))


RPCS = RPC(
    **{f"{name}_off": 0 for name in ("height", "line", "samp")},
    **{f"{name}_scale": 100 for name in ("height", "line", "samp")},
    **{"lat_off": 40, "long_off": 10, "lat_scale": 0.01, "long_scale": 0.01},
    **{f"{name}_den_coeff": np.eye(20)[0].tolist() for name in ("line", "samp")},
    line_num_coeff=(-np.eye(20)[2]).tolist(),
    samp_num_coeff=np.eye(20)[1].tolist(),
)
GCPS = [GroundControlPoint(y, x, 10 + x / 1e4, 40 - y / 1e4) for y in (0, 60) for x in (0, 80)]


@pytest.mark.parametrize("location", [{"gcps": GCPS, "crs": "EPSG:4326"}, {"rpcs": RPCS}])
@pytest.mark.parametrize("open_source", [str, rioxarray.open_rasterio])
@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_unrectified_image_keeps_its_location(location, open_source):
    with rasterio.open("a.tif", "w", "GTiff", 80, 60, 1, dtype="uint8", **location) as dataset:
        dataset.write(LABELS, 1)
    segmentation = sp.Segmentation.from_labels(LABELS, source := open_source("a.tif"))
    write_raster(segmentation, "labels.tif")
    write_overlay(segmentation, "overlay.tif")
    sp.tiling.segment_tiled(sp.CASSegmenter(200), source, tile_size=40, out="tiled.tif")
    for name in ("labels.tif", "overlay.tif", "tiled.tif"):
        with rasterio.open(name) as actual, rasterio.open("a.tif") as expected:
            assert (repr(actual.gcps), actual.rpcs) == (repr(expected.gcps), expected.rpcs)
    polygons = make_geodataframe("labels.tif")
    assert polygons.crs == "EPSG:4326"
    assert_allclose(polygons.total_bounds, [10, 39.994, 10.008, 40], atol=1e-4)
    assert_array_equal(sp.datasets.rasterize_annotations(polygons, "a.tif"), LABELS)


@pytest.mark.parametrize("shape", [(3, 6, 4), (6, 4)])
@pytest.mark.parametrize("name", ["labels.tif", "labels.ome.tif"])
def test_voxel_size_is_kept(shape, name):
    labels, sizes = np.arange(np.prod(shape)).reshape(shape) - 1, (2, 0.3, 0.25)[-len(shape) :]
    write_raster(sp.Segmentation.from_labels(labels, spacing=sizes), name)
    with tifffile.TiffFile(name) as tiff:
        assert 'PhysicalSizeX="0.25"' in tiff.ome_metadata
    restored = sp.Segmentation.from_labels(name, spacing="metadata")
    assert_array_equal(restored, labels)
    assert_allclose(restored.spacing, sizes)


@pytest.mark.parametrize("name", ["a.gpkg", "a.geojson"])
@pytest.mark.parametrize("column", ["fid", "FID", "geom", "id", "Geometry", 'é "a b"'])
def test_column_names_and_text_survive(name, column):
    texts = ["[1]", '{"a": 1}', "007"]
    write_polygons([[0, 1, 2]], name, {column: [9, 3, 3], "text": texts})
    if name == "a.gpkg":
        table = geopandas.read_file(name)
    else:
        with open(name, encoding="utf-8") as file:
            table = geopandas.pd.DataFrame(
                each["properties"] for each in json.load(file)["features"]
            )
    assert (table[column].tolist(), table["text"].tolist()) == ([9, 3, 3], texts)


@pytest.mark.parametrize(
    ("name", "column", "values"),
    [
        ("a.gpkg", "Label", [1, 2]),
        ("a.gpkg", "text", ["a\0b", "c"]),
        ("a.geojson", "ratio", [np.inf, 1]),
        ("a.gpkg", "hash", np.uint64([2**63, 1])),
    ],
)
def test_unrepresentable_column_is_named(tmp_path, name, column, values):
    with pytest.raises(ValueError, match=f"(?i)column '{column}'"):
        write_polygons([[0, 1]], name, {column: values})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("location", [{"gcps": GCPS, "crs": "EPSG:4326"}, {"rpcs": RPCS}])
@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_slice_does_not_inherit_control_points(location):
    with rasterio.open("a.tif", "w", "GTiff", 80, 60, 1, dtype="uint8", **location) as dataset:
        dataset.write(LABELS, 1)
    image = rioxarray.open_rasterio("a.tif")[:, 20:]
    with pytest.warns(UserWarning, match=r"control points describe the \(60, 80\)"):
        [segmentation] = sp.CASSegmenter(4).fit_transform([image])
    assert (segmentation.gcps, segmentation.rpcs, segmentation.crs) == (None, None, None)
