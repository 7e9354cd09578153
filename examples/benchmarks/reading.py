"""Reading files against the decoder's own call, missing bands, and the memory of `fit` on paths.

python examples/benchmarks/reading.py [files] [missing] [memory]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import imagecodecs
import numpy as np
import rasterio
import tifffile
from PIL import Image
from sklearn.datasets import load_sample_images

import sklearn_superpixels as sp
from sklearn_superpixels._core.pixels import as_pixels

FIT_PROGRAM = """
import sys, sklearn_superpixels
sklearn_superpixels.CASSegmenter(400).fit([sys.argv[1]] * int(sys.argv[2]))
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def time_alternately(*functions, repeats):
    """Return the least CPU time of each function, in milliseconds."""
    times = np.empty((repeats, len(functions)))
    for repeat, index in np.ndindex(times.shape):
        start = time.process_time()
        functions[index]()
        times[repeat, index] = time.process_time() - start
    return 1000 * times.min(axis=0)


def make_photo(height, width):
    return np.asarray(Image.fromarray(load_sample_images().images[0]).resize((width, height)))


def make_bands(photo, count):
    mixtures = np.random.default_rng(0).uniform(0, 12, (3, count)).astype(np.float32)
    return (photo @ mixtures + 1).astype(np.uint16)


def write_geotiff(path, values, **options):
    height, width, count = values.shape
    grid = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 0, 0, -10, 0)}
    profile = {"driver": "GTiff", "dtype": values.dtype, **grid, **options}
    with rasterio.open(path, "w", width=width, height=height, count=count, **profile) as dataset:
        dataset.write(np.moveaxis(values, 2, 0))


def read_with_pillow(path):
    with Image.open(path) as image:
        return np.asarray(image)


def read_with_rasterio(path):
    with rasterio.open(path) as dataset:
        return dataset.read(masked=True)


def write_files(directory, photo):
    """Write `photo` in several formats, and return the decoder of each file."""
    bands = make_bands(photo, 8)
    bands[: len(bands) // 5] = 0
    Image.fromarray(photo).save(directory / "photo.jpg")
    Image.fromarray(photo).save(directory / "photo.png", compress_level=1)
    imagecodecs.imwrite(directory / "16-bit.png", photo * np.uint16(257), level=1)
    write_geotiff(directory / "rgb-cog.tif", photo, driver="COG", compress="jpeg")
    write_geotiff(directory / "8-band-nodata.tif", bands, nodata=0, compress="deflate", tiled=True)
    write_geotiff(directory / "8-band-planar.tif", bands, interleave="band")
    write_geotiff(directory / "float-nodata.tif", bands[..., :1].astype("f4"), nodata=0)
    tifffile.imwrite(directory / "8-channel.ome.tif", np.moveaxis(bands, 2, 0))
    return {
        "photo.jpg": read_with_pillow,
        "photo.png": read_with_pillow,
        "16-bit.png": imagecodecs.imread,
        "rgb-cog.tif": read_with_rasterio,
        "8-band-nodata.tif": read_with_rasterio,
        "8-band-planar.tif": read_with_rasterio,
        "float-nodata.tif": read_with_rasterio,
        "8-channel.ome.tif": tifffile.imread,
    }


def benchmark_files(directory):
    print("| File | Size | Decoder, ms | Read, ms | Ratio | With checksum |\n" + "|---" * 6 + "|")
    for height, width, repeats in ((256, 256, 20), (3000, 4000, 3)):
        for name, decode in write_files(directory, make_photo(height, width)).items():
            path = directory / name
            peer, own, hashed = time_alternately(
                lambda decode=decode, path=path: decode(path),
                lambda path=path: as_pixels(path, with_digest=False),
                lambda path=path: as_pixels(path),
                repeats=repeats,
            )
            ratios = f"{own / peer:.2f} | {hashed / peer:.2f}"
            print(f"| {name} | {width}x{height} | {peer:.1f} | {own:.1f} | {ratios} |")


def benchmark_missing(directory):
    print("| Bands | Gaps | Segmenting, ms | Ratio to clean | Table, ms | Ratio to clean |")
    print("|---" * 6 + "|")
    rng, features = np.random.default_rng(0), sp.SuperpixelFeatures("bands")
    for side, count in ((1500, 12), (400, 200)):
        clean = make_bands(make_photo(side, side), count).astype(np.float32)
        cloud = np.hypot(*(np.indices((side, side)) - side / 2)) < side / 4
        segmenter, baseline = sp.CASSegmenter(1000, channel_axis=-1), None
        for name, mask in {
            "none": False,
            "0.01% scattered": rng.random(clean.shape) < 1e-4,
            "10% scattered": rng.random(clean.shape) < 0.1,
            "20% cloud on a quarter of the bands": cloud[..., None] & (np.arange(count) % 4 == 0),
        }.items():
            batch = [np.where(mask, np.nan, clean)]
            segmentations = segmenter.fit_transform(batch)
            features.fit(segmentations)
            times = time_alternately(
                lambda segmenter=segmenter, batch=batch: segmenter.transform(batch),
                lambda segmentations=segmentations: features.transform(segmentations),
                repeats=2,
            )
            baseline = times if baseline is None else baseline
            cells = (f"{a:.0f} | {a / b:.1f}" for a, b in zip(times, baseline, strict=True))
            print(f"| {count} | {name} | {' | '.join(cells)} |")


def benchmark_memory(directory):
    print("| 12 MP files in `fit` | Peak memory, MB |\n|---|---|")
    path = directory / "photo.jpg"
    Image.fromarray(make_photo(3000, 4000)).save(path)
    sp.cas(path)  # Fills the compilation cache.
    for count in (3, 300):
        kilobytes = subprocess.check_output([sys.executable, "-c", FIT_PROGRAM, path, str(count)])
        print(f"| {count} | {int(kilobytes) / 1024:.0f} |")


if __name__ == "__main__":
    parts = {"files": benchmark_files, "missing": benchmark_missing, "memory": benchmark_memory}
    for part in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as temporary:
            parts[part](Path(temporary))
            print()
