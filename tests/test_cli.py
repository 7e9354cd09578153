import csv
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import geopandas
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image
from sklearn.pipeline import make_pipeline

import sklearn_superpixels as sp
from sklearn_superpixels._cli import main
from sklearn_superpixels._io.writing import GeoTiffWriter


@pytest.fixture(autouse=True)
def photo_directory(tmp_path, monkeypatch, photo):
    monkeypatch.chdir(tmp_path)
    os.mkdir("photos")
    Image.fromarray(photo).save("photos/a.png")
    Image.fromarray(photo[::-1]).save("photos/b.png")
    Path("photos/notes.txt").write_text("Not an image.")


def run_segment(arguments):
    return main(["segment", *arguments.split()])


def test_all_outputs(photo, capsys):
    assert run_segment("photos -o out -m dslic -n 30 -j 2 --overlay --polygons --features") == 0
    endings = ["features.csv", "labels.tif", "overlay.png", "polygons.geojson"]
    assert sorted(os.listdir("out")) == [f"{name}_{ending}" for name in "ab" for ending in endings]
    labels = tifffile.imread("out/a_labels.tif")
    assert_array_equal(labels, sp.dslic(photo, 30))
    table = geopandas.read_file("out/a_features.csv")
    assert_array_equal(table["area"].astype(float), np.bincount(labels.ravel()))
    assert Image.open("out/a_overlay.png").size == photo.shape[1::-1]
    assert "2/2" in capsys.readouterr().err


def test_size_options(photo):
    assert run_segment("photos/a.png -o out --segment-size 400 --min-size 200 --spacing 2,2") == 0
    expected = sp.cas(photo, segment_size=100, min_size=50)
    assert_array_equal(tifffile.imread("out/a_labels.tif"), expected)


def test_tile_size(photo):
    assert run_segment("photos/a.png -o out -n 500 --tile-size 64") == 0
    expected = sp.tiling.segment_tiled(sp.CASSegmenter(500), photo, tile_size=64)
    assert_array_equal(tifffile.imread("out/a_labels.tif"), expected)


@pytest.mark.parametrize("tiles", ["", "--tile-size 64"])
def test_objects_of_a_level(photo, tiles):
    with tifffile.TiffWriter("slide.ome.tif") as tiff:
        tiff.write(photo.repeat(2, 0).repeat(2, 1), subifds=1, tile=(64, 64))
        tiff.write(photo, subfiletype=1, tile=(64, 64))
    options = f"--level 1 --distance-threshold 0.3 --polygons gpkg {tiles}"
    assert run_segment(f"slide.ome.tif -o . {options}") == 0
    model = make_pipeline(sp.CASSegmenter(), sp.RegionMerger(distance_threshold=0.3))
    if tiles:
        expected = sp.tiling.segment_tiled(model, photo, tile_size=64)
    else:
        [expected] = model.fit_transform([photo])
    assert_array_equal(tifffile.imread("slide.ome_labels.tif"), expected)
    polygons = geopandas.read_file("slide.ome_polygons.gpkg").sort_values("label")
    assert_array_equal(polygons.area, 4 * np.bincount(expected.ravel()))


def test_features_are_joined_to_polygons():
    assert run_segment("photos/a.png -o . -n 30 --features --polygons gpkg") == 0
    polygons, table = map(geopandas.read_file, ("a_polygons.gpkg", "a_features.csv"))
    assert list(polygons)[:-1] == list(table)[1:]
    assert_array_equal(polygons["area"], polygons.area)


def test_bad_inputs_are_named_and_the_rest_processed(capsys):
    Path("photos/aa.jpg").write_bytes(b"truncated")
    os.mkdir("empty")
    assert run_segment("missing.png photos empty -o out -q") == 1
    assert sorted(os.listdir("out")) == ["a_labels.tif", "b_labels.tif"]
    messages = capsys.readouterr().err
    assert all(f"{name}: error" in messages for name in ("missing.png", "aa.jpg", "empty"))
    assert "3 of 5 inputs failed" in messages


def test_existing_output_is_replaced_only_on_request(capsys):
    os.mkdir("out")
    Path("out/a_overlay.png").write_text("old")
    assert run_segment("photos -o out --overlay") == 1
    assert "--overwrite" in capsys.readouterr().err
    assert Path("out/a_overlay.png").read_text() == "old"
    assert run_segment("photos -o out --overlay --overwrite") == 0
    assert Image.open("out/a_overlay.png").mode == "RGB"


def test_input_is_never_overwritten(capsys):
    Path("photos/b.png").rename("photos/a_labels.png")
    content = Path("photos/a_labels.png").read_bytes()
    assert run_segment("photos -o photos/../photos --format png --overwrite") == 1
    assert "is an input" in capsys.readouterr().err
    assert Path("photos/a_labels.png").read_bytes() == content


def test_source_of_a_virtual_raster_is_never_overwritten(write_raster, photo, capsys):
    source = write_raster(photo[None, ..., 0], "a_labels.tif")
    rasterio.shutil.copy(source, "mosaic.xml", driver="VRT")
    content = source.read_bytes()
    assert run_segment("photos/a.png mosaic.xml -o . --overwrite") == 1
    assert "is an input" in capsys.readouterr().err
    assert source.read_bytes() == content


def test_directory_supplies_images_by_their_content(write_raster, photo, capsys):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        write_raster(photo[None, ..., 0], "photos/c.gtiff", mask=photo[..., 1] > 0)
    write_raster(photo[None, ..., 0], "photos/d.dat", driver="ENVI")
    assert run_segment("photos -o out -q") == 0
    assert sorted(os.listdir("out")) == [f"{name}_labels.tif" for name in "abcd"]
    assert "skipped 1 unreadable or non-image files: notes.txt\n" in capsys.readouterr().err


@pytest.mark.parametrize("count", [255, 256])
def test_png_labels_keep_no_data(photo, count):
    valid = np.indices(photo.shape[:2])[0] > 9
    Image.fromarray(np.dstack([photo, valid * np.uint8(255)])).save("c.png")
    assert run_segment(f"c.png -o out -n {count} --format png") == 0
    assert_array_equal(sp.Segmentation.from_labels("out/c_labels.png"), sp.cas("c.png", count))


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_interrupt_stops_tiles_and_keeps_the_old_output(monkeypatch, n_jobs):
    windows = []

    def interrupt_once(writer, window, values):
        windows.append(window)
        if len(windows) == 1:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    monkeypatch.setattr(GeoTiffWriter, "write_window", interrupt_once)
    Path("a_labels.tif").write_text("old")
    assert run_segment(f"photos -o . -n 5000 --tile-size 16 --overwrite -j {n_jobs}") == 130
    assert len(windows) < 10  # Of 88 for each image.
    assert sorted(os.listdir()) == ["a_labels.tif", "photos"]
    assert Path("a_labels.tif").read_text() == "old"


def test_inputs_with_one_stem_do_not_collide(photo):
    names = ["x/a.png", "x/a.bmp", "x/A.png", "x/a_bmp.png", "y/a.png", "y/x/a.png"]
    for index, name in enumerate(names):
        Path(name).parent.mkdir(exist_ok=True)
        Image.fromarray(photo[: 20 + index]).save(name)
    assert run_segment(f"{' '.join(names)} x/a.png -o out -n 9") == 0
    heights = {path.name.lower(): len(tifffile.imread(path)) for path in Path("out").iterdir()}
    assert sorted(heights.values()) == list(range(20, 26))


@pytest.mark.parametrize(("name", "expected"), [('=1+1,"x".png', '\'=1+1,"x".png'), ("é.png",) * 2])
def test_file_names_stay_text_in_the_csv(name, expected):
    Path("photos/a.png").rename(name)
    assert main(["segment", name, "-o", "out", "--features"]) == 0
    with next(Path("out").glob("*.csv")).open(encoding="utf-8") as file:
        assert {row["file"] for row in csv.DictReader(file)} == {expected}


def test_band_names_stay_text_in_the_csv(photo):
    profile = {"crs": "EPSG:32633", "transform": rasterio.Affine.scale(10, -10), "dtype": "uint16"}
    with rasterio.open("scene.tif", "w", "GTiff", *photo.shape[1::-1], 3, **profile) as dataset:
        dataset.write(np.moveaxis(photo, 2, 0))
        dataset.descriptions = "=cmd()", 'a,"b"\n', "@é"
    assert run_segment("scene.tif -o out --features --polygons gpkg") == 0
    with open("out/scene_features.csv", encoding="utf-8", newline="") as file:
        assert next(csv.reader(file))[2:5] == ["'=cmd()_mean", 'a,"b"\n_mean', "'@é_mean"]
    assert geopandas.read_file("out/scene_polygons.gpkg").crs == "EPSG:32633"


@pytest.mark.parametrize("options", ["-n 0", "-j 0", "--min-size -1", "--tile-size 99 --overlay"])
def test_invalid_option_is_reported_once(options, capsys):
    assert run_segment(f"photos -o out {options}") == 2
    assert capsys.readouterr().err.count("error") == 1
    assert not Path("out").exists()


def test_warning_names_its_input(capsys):
    assert run_segment("photos/a.png -o out -n 99999") == 0
    assert "a.png: warning: n_segments" in capsys.readouterr().err


def test_module_returns_the_exit_status():
    command = [sys.executable, "-m", "sklearn_superpixels", "segment", "missing.png", "-o", "out"]
    assert subprocess.run(command, capture_output=True).returncode == 1


def test_compile_leaves_no_kernel_to_compile():
    script = """
import gc, numba, numpy as np, sklearn_superpixels as sp
from sklearn_superpixels._cli import main

def count_signatures():
    kernels = (item for item in gc.get_objects() if type(item) is numba.core.registry.CPUDispatcher)
    return sum(len(kernel.signatures) for kernel in kernels)

assert main(["compile"]) == 0
expected = count_signatures()
cube = np.random.default_rng(0).integers(0, 4096, (70, 50, 6), np.uint16)
for image in (cube, cube[..., :3], cube[..., 0] / 7, np.ma.masked_less(cube, 200)):
    segmentations = sp.CASSegmenter(30, min_size=80, channel_axis=-1).fit_transform([image])
    sp.SuperpixelFeatures().fit_transform(sp.RegionMerger(9).fit_transform(segmentations))
    sp.tiling.segment_tiled(sp.DSLICSegmenter(200, channel_axis=-1), image, tile_size=30)
sp.cas(np.tile(cube[..., :3], (30, 40, 1)))
assert count_signatures() == expected
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
