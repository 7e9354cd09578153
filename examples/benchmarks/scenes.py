"""`superpixels classify`: Indian Pines from 30 points a class, and a gigapixel scene from 500."""

import contextlib
import io
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import geopandas
import numpy as np
import rasterio
import shapely
from common import get_peak_memory, parse_data_directory, print_header, print_row
from scipy.spatial import KDTree
from scribbles import draw_points

from sklearn_superpixels import CASSegmenter, export, tiling
from sklearn_superpixels._cli import classify, main

PROFILE = {"crs": "EPSG:32616", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 4_500_000)}
CROPS, TILE_SIZE, FIELD_SIDE = np.array(["barley", "forest", "maize", "rye", "water"]), 2048, 300
STAGES = {
    "Read the labeled windows": "read_samples",
    "Train and cross-validate": "_train_model",
    "`segment_tiled`": "segment_tiled",
    "Classify and write the raster": "_classify_file",
    "Polygons": "_write_class_polygons",
}


def write_points(path, rows, columns, classes):
    points = shapely.points(*PROFILE["transform"] @ (columns + 0.5, rows + 0.5))
    geopandas.GeoDataFrame({"crop": classes}, geometry=points, crs=PROFILE["crs"]).to_file(path)


def run_classify(options):
    with contextlib.redirect_stdout(io.StringIO()):
        assert (
            main(f"classify scene.tif --labels points.gpkg -o . --overwrite -q {options}".split())
            == 0
        )


def report_indian_pines(data):
    cube, classes, scores = np.moveaxis(data["cube"], 2, 0), data["classes"], []
    with rasterio.open("scene.tif", "w", "GTiff", 145, 145, 200, dtype="uint16", **PROFILE) as file:
        file.write(cube)
    for seed in range(10):
        points = draw_points(classes, 30, seed)
        write_points("points.gpkg", *np.nonzero(points > 0), points[points > 0])
        run_classify("")
        with rasterio.open("scene_classes.tif") as file:
            scores.append((file.read(1) == classes)[(classes > 0) & (points < 0)].mean())
    print(f"Indian Pines, 30 points a class: {np.mean(scores):.3f}")


def write_scene(side, rng):
    """Write noisy fields in four bands, and return a function from positions to their classes."""
    seeds = KDTree(rng.uniform(0, side, ((side // FIELD_SIDE) ** 2, 2)))
    crops, spectra = rng.integers(len(CROPS), size=seeds.n), rng.uniform(900, 2500, (len(CROPS), 4))
    means = rng.normal(spectra[crops], 60).astype(np.uint16).T
    noise = rng.integers(400, size=(4, TILE_SIZE + 99, TILE_SIZE), dtype=np.uint16)
    options = {
        "dtype": "uint16",
        "tiled": True,
        "compress": "deflate",
        "zlevel": 1,
        "bigtiff": "yes",
    }
    with rasterio.open("scene.tif", "w", "GTiff", side, side, 4, **options, **PROFILE) as file:
        for top, left in TILE_SIZE * np.array(list(np.ndindex(*[side // TILE_SIZE] * 2))):
            grid = np.moveaxis(np.mgrid[2:TILE_SIZE:4, 2:TILE_SIZE:4], 0, -1) + np.array(
                [top, left]
            )
            values = means[:, seeds.query(grid)[1]].repeat(4, 1).repeat(4, 2)
            values += noise[:, rng.integers(99) :][:, :TILE_SIZE]
            file.write(values, window=((top, top + TILE_SIZE), (left, left + TILE_SIZE)))
    return lambda positions: crops[seeds.query(positions)[1]]


def measure_stages():
    seconds = {}

    def time_function(name, function):
        def call_function(*arguments, **options):
            start = time.perf_counter()
            result = function(*arguments, **options)
            seconds[name] = time.perf_counter() - start, get_peak_memory()
            return result

        return call_function

    for name in STAGES.values():
        setattr(classify, name, time_function(name, getattr(classify, name)))
    time_function("all", run_classify)("--segment-size 200 --polygons gpkg")
    reference, inner = seconds["segment_tiled"][0], seconds["_write_class_polygons"][0]
    seconds["_classify_file"] = seconds["_classify_file"][0] - reference - inner, None
    print_header("Stage", "Seconds", "Of `segment_tiled`", "Peak GB so far")
    for title, name in {**STAGES, "All": "all"}.items():
        duration, peak = seconds[name]
        print_row(
            title,
            f"{duration:.0f}",
            f"{duration / reference:.2f}x",
            f"{peak / 1e9:.2f}" if peak else "",
        )


def measure_polygons():
    start = time.perf_counter()
    export.write_polygons("labels.tif", "labels.gpkg")
    print(
        f"Polygons of labels: {time.perf_counter() - start:.0f} s, {get_peak_memory() / 1e9:.2f} GB"
    )


def report_scene(side):
    rng = np.random.default_rng(0)
    get_classes = write_scene(side, rng)
    positions, tested = np.split(rng.integers(side, size=(2500, 2)), [500])
    write_points("points.gpkg", *positions.T, CROPS[get_classes(positions)])
    print(f"\n{side**2 / 1e6:.0f} megapixels", flush=True)
    subprocess.run([sys.executable, __file__, "--stages"], check=True)
    with rasterio.open("scene_classes.tif") as file:
        codes = [file.read(1, window=((y, y + 1), (x, x + 1))).item() for y, x in tested]
    print(f"Accuracy: {np.mean(codes == get_classes(tested)):.3f}", flush=True)


if __name__ == "__main__" and sys.argv[1:] == ["--stages"]:
    measure_stages()
elif __name__ == "__main__" and sys.argv[1:] == ["--polygons"]:
    measure_polygons()
elif __name__ == "__main__":
    pines = np.load(parse_data_directory(__doc__) / "indian_pines.npz")
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        report_indian_pines(pines)
        report_scene(10_240)
        segmenter = CASSegmenter(segment_size=400, n_jobs=-1)
        tiling.segment_tiled(segmenter, "scene.tif", tile_size=TILE_SIZE, out=Path("labels.tif"))
        subprocess.run([sys.executable, __file__, "--polygons"], check=True)
        report_scene(32_768)
