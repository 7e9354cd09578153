"""Speed beside fast-slic, over segment sizes, cores and batches, and peak memory."""

import argparse
import ctypes
import math
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from common import (
    get_peak_memory,
    make_mosaic,
    print_header,
    print_row,
    run_fast_slic,
    run_skimage_slic,
    time_alternately,
)
from skimage.transform import downscale_local_mean
from sklearn.pipeline import make_pipeline

from sklearn_superpixels import (
    CASSegmenter,
    ContourFeatures,
    DSLICSegmenter,
    LabFeatures,
    TextureFeatures,
    cas,
    datasets,
    dslic,
)

AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+popcnt,+lzcnt"}
# OpenMP's threads spin for about 8 ms after fast-slic returns, taking a core from what follows.
PAUSE = 0.02
MAX_PEER_SEGMENTS = 65_000  # fast-slic has 16-bit labels.
MOSAIC_SIDES = {"2.5 MP": 4, "22 MP": 12}
METHODS, SEGMENTERS = (cas, dslic), (CASSegmenter, DSLICSegmenter)
N_CORES = 8  # Of the estimate.


@cache
def load_photos(directory):
    return datasets.load_bsds500(directory / "bsds500").images


def load_mosaic(directory, name):
    return make_mosaic(load_photos(directory), MOSAIC_SIDES[name])


def segment_each(segment, images, n_segments, **options):
    for image in images:
        segment(image, n_segments, **options)


def report_ratios(directory):
    title = "AVX2 alone" if AVX2.items() <= os.environ.items() else "Image"
    print_header(title, "Segments", "Threads", "fast-slic, ms", "`cas`", "`dslic`")
    for name, n_segments, n_jobs in [
        ("481x321", 400, 1),
        ("481x321", 1500, 1),
        ("2.5 MP", 2000, 1),
        ("2.5 MP", 2000, 2),
        ("2.5 MP", 25_000, 1),
        ("2.5 MP", 50_000, 1),
        ("22 MP", 10_000, 1),
        ("22 MP", 10_000, 2),
    ]:
        is_mosaic = name in MOSAIC_SIDES
        images = [load_mosaic(directory, name)] if is_mosaic else load_photos(directory)[::4]
        jobs = (
            partial(segment_each, segment, images, n_segments, n_jobs=n_jobs)
            for segment in (run_fast_slic, *METHODS)
        )
        peer, *ours = time_alternately(*jobs, repeats=7 if name == "22 MP" else 11, pause=PAUSE)
        ratios = (f"{peer / seconds:.1f}x" for seconds in ours)
        print_row(name, f"{n_segments:,}", n_jobs, f"{peer / len(images) * 1e3:.1f}", *ratios)


def report_avx2_ratios(directory):
    subprocess.run(
        [sys.executable, __file__, directory, "ratios"], env=os.environ | AVX2, check=True
    )


def report_segment_sizes(directory):
    """Print the time per pixel at 2.5 MP. All sizes alternate, so that drift makes no step."""
    image = load_mosaic(directory, "2.5 MP")
    sizes, n_pixels = (
        (2000, 1000, 600, 400, 300, 200, 140, 100, 70, 50, 35, 25, 12),
        image.size // 3,
    )
    jobs = {
        (size, segment): partial(segment, image, n_pixels // size)
        for size in sizes
        for segment in (run_fast_slic, *METHODS)
        if segment is not run_fast_slic or n_pixels // size <= MAX_PEER_SEGMENTS
    }
    nanoseconds = time_alternately(*jobs.values(), repeats=5) * 1e9 / n_pixels
    cells = {key: f"{value:.1f}" for key, value in zip(jobs, nanoseconds, strict=True)}
    print_header("Pixels a segment", "fast-slic, ns a pixel", "`cas`", "`dslic`")
    for size in sizes:
        print_row(f"{size:,}", *(cells.get((size, f), "n/a") for f in (run_fast_slic, *METHODS)))


def measure_serial_share(job):
    """Run `job` on one thread; return its serial fraction and estimated speedup on N_CORES.

    Time is serial outside the engine's two threading functions, and in a call with one item. The
    estimate divides the items of each call among the cores, and assumes unlimited bandwidth.
    """
    calls, is_nested = [], False

    def run_timed(run, count_items, *args):
        nonlocal is_nested
        if is_nested:
            return run(*args)
        is_nested, start = True, time.perf_counter()
        run(*args)
        calls.append((time.perf_counter() - start, count_items(*args)))
        is_nested = False

    item_counters = {
        "run_parallel": lambda _, start, stop, *args: stop - start,
        "run_in_threads": lambda _, items: len(items),
    }
    with ExitStack() as patches:
        for module_name, module in list(sys.modules.items()):
            for name, count_items in item_counters.items():
                if module_name.startswith("sklearn_superpixels._engine") and name in vars(module):
                    timed = partial(run_timed, getattr(module, name), count_items)
                    patches.enter_context(patch.object(module, name, timed))
        start = time.perf_counter()
        job()
        total = time.perf_counter() - start
    serial = total - sum(seconds for seconds, n in calls if n > 1)
    parallel = sum(seconds * math.ceil(n / N_CORES) / n for seconds, n in calls if n > 1)
    return serial / total, total / (serial + parallel)


def report_serial_share(directory):
    print_header("At 22 MP", "Segments", "Serial share", "Two threads", "Eight cores, estimated")
    image = load_mosaic(directory, "22 MP")
    for segment in METHODS:
        for n_segments in (10_000, 200_000):
            job = partial(segment, image, n_segments)
            one, two = time_alternately(job, partial(job, n_jobs=2), repeats=3)
            share, speedup = np.median([measure_serial_share(job) for _ in range(3)], axis=0)
            cells = f"{share:.1%}", f"{one / two:.2f}x", f"{speedup:.1f}x"
            print_row(f"`{segment.__name__}`", f"{n_segments:,}", *cells)


def segment_photos(directory, segmenter_class, n_copies, n_jobs=1):
    segmenter_class(400, n_jobs=n_jobs).fit_transform(load_photos(directory) * n_copies)


def segment_in_processes(pools, directory, segmenter_class):
    for future in [pool.submit(segment_photos, directory, segmenter_class, 1) for pool in pools]:
        future.result()


def report_batch(directory):
    """Print the speedups over one job. Each process has its own photos and returns nothing."""
    print_header("200 photos", "Two jobs", "Two separate processes", "Ratio")
    with ProcessPoolExecutor(1) as first, ProcessPoolExecutor(1) as second:
        for segmenter_class in SEGMENTERS:
            one, jobs, processes = time_alternately(
                *(partial(segment_photos, directory, segmenter_class, 2, n) for n in (1, 2)),
                partial(segment_in_processes, (first, second), directory, segmenter_class),
                repeats=9,
            )
            cells = f"{one / jobs:.2f}x", f"{one / processes:.2f}x", f"{processes / jobs:.0%}"
            print_row(f"`{segmenter_class.__name__}`", *cells)


def report_thumbnails(directory):
    """Print the speedup over a loop of scikit-image's slic, which is timed on every tenth image."""
    print_header("10,000 of 32x32, segments", "Jobs", "`CASSegmenter`", "`DSLICSegmenter`")
    photos = (downscale_local_mean(one[:318, :318], (6, 6, 1)) for one in load_photos(directory))
    images = [
        photo[y : y + 32, x : x + 32].astype(np.uint8)
        for photo in photos
        for y in range(0, 20, 2)
        for x in range(0, 20, 2)
    ]
    for n_segments, n_jobs in ((16, 1), (75, 1), (75, 2)):
        peer, *ours = time_alternately(
            partial(segment_each, run_skimage_slic, images[::10], n_segments),
            *(partial(cls(n_segments, n_jobs=n_jobs).fit_transform, images) for cls in SEGMENTERS),
            repeats=3,
        )
        print_row(n_segments, n_jobs, *(f"{10 * peer / seconds:.1f}x" for seconds in ours))


def measure_peak_memory(directory, segment):
    """Return the bytes per pixel that a call adds to this process, labels included."""
    image = load_mosaic(directory, "22 MP")
    segment(image[:900, :900])
    ctypes.CDLL(None).malloc_trim(0)  # Freed memory would be used again, uncounted.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = get_peak_memory()
    segment(image, 10_000)
    return (get_peak_memory() - before) / (image.size // 3)


def report_memory(directory):
    print_header("22 MP, 10,000 segments", "Peak memory, bytes a pixel")
    for segment in METHODS:
        with ProcessPoolExecutor(1) as pool:
            peak = pool.submit(measure_peak_memory, directory, segment).result()
        print_row(f"`{segment.__name__}`", f"{peak:.1f}")


SCRIPTS = (
    "import sys, numpy; from skimage.segmentation import slic; slic(numpy.load(sys.argv[1]), 400)",
    "import sys, numpy; from sklearn_superpixels import cas; cas(numpy.load(sys.argv[1]), 400)",
)


def report_interfaces(directory):
    print_header("Job", "Reference", "Relative time")
    with tempfile.TemporaryDirectory() as temporary:
        np.save(path := Path(temporary, "photo.npy"), load_photos(directory)[0])
        peer, ours = time_alternately(
            *(partial(subprocess.check_call, [sys.executable, "-c", s, path]) for s in SCRIPTS),
            repeats=9,
        )
    print_row("A process that segments one photo", "With scikit-image", f"{ours / peer:.2f}x")
    for name, images, n_segments in (
        ("481x321", load_photos(directory)[::4], 400),
        ("2.5 MP", [load_mosaic(directory, "2.5 MP")], 2000),
    ):
        steps = LabFeatures(), ContourFeatures(), TextureFeatures(), CASSegmenter(n_segments)
        pipeline, function = time_alternately(
            partial(make_pipeline(*steps).fit_transform, images),
            partial(segment_each, cas, images, n_segments),
            repeats=9,
        )
        print_row(
            f"Lab, contour and texture as steps, {name}", "`cas`", f"{pipeline / function:.2f}x"
        )
    for name, n_segments in (("481x321", 400), ("2.5 MP", 400), ("2.5 MP", 6400)):
        images = (
            [load_mosaic(directory, name)] if name in MOSAIC_SIDES else load_photos(directory)[::4]
        )
        plain, mean_size = (
            partial(segment_each, cas, images, n_segments),
            images[0].size / 3 / n_segments,
        )
        bounded = partial(plain, min_size=mean_size / 2, max_size=2 * mean_size)
        ratio = np.divide(*time_alternately(bounded, plain, repeats=9))
        print_row(
            f"Sizes from half to twice the mean, {name}, {n_segments:,} segments",
            "`cas`",
            f"{ratio:.2f}x",
        )


PARTS = {
    "ratios": report_ratios,
    "avx2": report_avx2_ratios,
    "sizes": report_segment_sizes,
    "serial": report_serial_share,
    "batch": report_batch,
    "interfaces": report_interfaces,
    "thumbnails": report_thumbnails,
    "memory": report_memory,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory laid out in docs/benchmarks.md")
    parser.add_argument("parts", nargs="*", choices=PARTS, help="default: all")
    arguments = parser.parse_args()
    for part in arguments.parts or PARTS:
        PARTS[part](arguments.data)
