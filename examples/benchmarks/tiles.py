"""Quality and speed of tiled segmentation, and a gigapixel from disk to disk.

The gigapixel needs 8 GB of temporary disk space.
"""

import multiprocessing
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import rasterio
import zarr
from common import (
    get_peak_memory,
    make_mosaic,
    parse_data_directory,
    print_header,
    print_row,
    time_alternately,
)

from sklearn_superpixels import CASSegmenter, DSLICSegmenter, cas, datasets
from sklearn_superpixels.metrics import achievable_segmentation_accuracy as asa
from sklearn_superpixels.tiling import segment_tiled

SEGMENT_SIZE, TILE_SIZE = 2000, 4096  # Of the runs from disk to disk.
RUNS = {"GeoTIFF": (1, 2), "Zarr": (2,), "memmap": (2,)}  # Thread counts for each storage.


def compute_boundary_density(labels, tile_size):
    """Return the density of borders on tile boundaries, relative to that anywhere."""
    densities = [(each[1:] != each[:-1]).mean(axis=1) for each in (labels, labels.T)]
    on_boundaries = [density[tile_size - 1 :: tile_size] for density in densities]
    return np.concatenate(on_boundaries).mean() / np.concatenate(densities).mean()


def report_quality(image, truth):
    print_header(
        "Method", "`tile_size`", "Segments", "ASA", "ASA, untiled", "Borders on tile boundaries"
    )
    for name, segmenter in {"CAS": CASSegmenter(25600), "dSLIC": DSLICSegmenter(25600)}.items():
        untiled = asa(truth, segmenter.fit_transform([image])[0])
        for tile_size in (256, 512, 1024):
            labels = segment_tiled(segmenter, image, tile_size=tile_size)
            scores = f"{asa(truth, labels):.4f}", f"{untiled:.4f}"
            density = compute_boundary_density(labels, tile_size)
            print_row(name, tile_size, labels.max() + 1, *scores, f"{density:.2f}x")


def report_speed(image):
    print_header("Pixels per segment", "`tile_size`", "Seconds", "Speed beside `cas`")
    for size in (50, 200, 2000):
        segmenter = CASSegmenter(segment_size=size)
        tiled, untiled = time_alternately(
            lambda segmenter=segmenter: segment_tiled(segmenter, image, tile_size=2048),
            lambda size=size: cas(image, segment_size=size),
            repeats=3,
        )
        print_row(size, 2048, f"{tiled:.2f}", f"{untiled / tiled:.2f}x")


def repeat_image(image, rows, width):
    """Return `rows` of a scene of `width` in which `image` repeats."""
    return image.take(rows, axis=0, mode="wrap").take(np.arange(width), axis=1, mode="wrap")


def write_scene(path, image, side):
    strips = [range(top, min(top + 512, side)) for top in range(0, side, 512)]
    if path.suffix == ".npy":
        scene = np.lib.format.open_memmap(path, "w+", np.uint8, (side, side, 3))
        for rows in strips:
            scene[rows.start : rows.stop] = repeat_image(image, rows, side)
        scene.flush()
        return
    profile = {"crs": "EPSG:32633", "transform": rasterio.Affine(1, 0, 5e5, 0, -1, 4e6)}
    profile |= {"tiled": True, "compress": "deflate", "zlevel": 1, "predictor": 2, "bigtiff": True}
    with rasterio.open(path, "w", "GTiff", side, side, 3, dtype="uint8", **profile) as dataset:
        for rows in strips:
            bands = np.moveaxis(repeat_image(image, rows, side), 2, 0)
            dataset.write(bands, window=((rows.start, rows.stop), (0, side)))


def time_disk_to_disk(path, storage, side, n_jobs):
    """Return the seconds and the peak memory of one run, which needs a process of its own."""
    segment_tiled(CASSegmenter(2000), np.eye(2000), tile_size=1024)  # Loads the kernels.
    (directory := path.with_name("out")).mkdir()
    start, out = time.perf_counter(), directory / "labels.tif"
    if storage == "Zarr":
        out = zarr.create_array(directory, shape=(side, side), chunks=(1024, 1024), dtype="i4")
    elif storage == "memmap":
        out = np.lib.format.open_memmap(directory / "labels.npy", "w+", np.int32, (side, side))
    segmenter = CASSegmenter(segment_size=SEGMENT_SIZE, n_jobs=n_jobs)
    with zarr.config.set({"async.concurrency": 1}):
        segment_tiled(segmenter, path, tile_size=TILE_SIZE, out=out)
    if storage == "memmap":
        out.flush()
    seconds = time.perf_counter() - start
    shutil.rmtree(directory)
    return seconds, get_peak_memory()


def time_in_memory(image, n_jobs):
    """Return the seconds per pixel of `cas` on 100 megapixels of the same scene."""
    scene = repeat_image(image, range(10_000), 10_000)
    return (
        time_alternately(lambda: cas(scene, segment_size=SEGMENT_SIZE, n_jobs=n_jobs), repeats=3)[0]
        / 1e8
    )


def report_disk_to_disk(image, sides=(10_000, 31_623), runs=RUNS):
    print_header(
        "Megapixels", "Storage", "Threads", "Seconds", "Peak memory, GB", "Speed beside `cas`"
    )
    references = {n_jobs: time_in_memory(image, n_jobs) for n_jobs in (1, 2)}
    for side in sides:
        for storage, thread_counts in runs.items():
            with tempfile.TemporaryDirectory() as directory:
                path = Path(directory, "scene.tif" if storage == "GeoTIFF" else "scene.npy")
                write_scene(path, image, side)
                for n_jobs in thread_counts:
                    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
                        future = executor.submit(time_disk_to_disk, path, storage, side, n_jobs)
                    seconds, peak = future.result()
                    speed = references[n_jobs] * side**2 / seconds
                    cells = f"{seconds:.1f}", f"{peak / 1e9:.2f}", f"{speed:.2f}x"
                    print_row(round(side**2 / 1e6), storage, n_jobs, *cells)


if __name__ == "__main__":
    images, truths = datasets.load_bsds500(
        parse_data_directory(__doc__) / "bsds500", return_X_y=True
    )
    image = make_mosaic(images, 8)
    report_quality(image, make_mosaic([each[0] + 300 * i for i, each in enumerate(truths)], 8))
    report_speed(image)
    report_disk_to_disk(image)
