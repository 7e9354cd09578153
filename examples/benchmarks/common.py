"""Peers, timing and tables for the benchmarks."""

import argparse
import time
from pathlib import Path

import cv2
import numpy as np
from fast_slic.avx2 import SlicAvx2
from skimage.measure import label
from skimage.segmentation import slic

cv2.setNumThreads(1)


def parse_data_directory(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the directory laid out in docs/benchmarks.md")
    return parser.parse_args().data


def run_fast_slic(image, n_segments, n_jobs=1):
    return SlicAvx2(num_components=n_segments, num_threads=n_jobs).iterate(image)


def run_skimage_slic(image, n_segments, compactness=20, **options):
    return slic(image, n_segments, compactness=compactness, start_label=0, **options)


def _wrap_opencv(create, blur=1):
    def segment(image, n_segments):
        side = max(2, round(np.sqrt(image.shape[0] * image.shape[1] / n_segments)))
        lab = cv2.cvtColor(cv2.GaussianBlur(image, (blur, blur), 0), cv2.COLOR_RGB2Lab)
        model = create(lab, side)
        model.iterate(10)
        model.enforceLabelConnectivity()
        return model.getLabels()

    return segment


def run_opencv_seeds(image, n_segments):
    model = cv2.ximgproc.createSuperpixelSEEDS(*image.shape[1::-1], 3, n_segments, 4, 2, 5)
    model.iterate(cv2.cvtColor(image, cv2.COLOR_RGB2Lab), 4)
    return model.getLabels()


PEERS = {
    "fast-slic": run_fast_slic,
    "scikit-image slic": run_skimage_slic,
    "OpenCV SLIC": _wrap_opencv(
        lambda lab, side: cv2.ximgproc.createSuperpixelSLIC(lab, cv2.ximgproc.SLIC, side, 20.0)
    ),
    "OpenCV LSC": _wrap_opencv(cv2.ximgproc.createSuperpixelLSC, blur=3),
    "OpenCV SEEDS": run_opencv_seeds,
}


def label_components(labels, name=None):
    """Give each face-connected piece its own label: that is the actual count.

    LSC joins pixels across corners by design, and would count thousands of specks otherwise.
    """
    return label(np.asarray(labels, np.int32) + 1, connectivity=1 + (name == "OpenCV LSC")) - 1


def tune_count(name, images, target):
    """The count to ask of a peer so that its mean actual count comes nearest to `target`."""
    actual, low, high = {}, max(2, target // 4), target * 4
    for _ in range(8):
        requested = round(np.sqrt(low * high))
        label_maps = (label_components(PEERS[name](image, requested), name) for image in images)
        actual[requested] = np.mean([labels.max() + 1 for labels in label_maps])
        low, high = (requested, high) if actual[requested] < target else (low, requested)
    return min(actual, key=lambda requested: abs(actual[requested] - target))


def time_alternately(*jobs, repeats=7, pause=0.0):
    """The median seconds of each job. They alternate, after one run each to warm up."""
    seconds = np.empty((repeats + 1, len(jobs)))
    for repeat, index in np.ndindex(seconds.shape):
        time.sleep(pause)
        start = time.perf_counter()
        jobs[index]()
        seconds[repeat, index] = time.perf_counter() - start
    return np.median(seconds[1:], axis=0)


def get_peak_memory():
    """The most bytes that this process has held, on Linux."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def make_mosaic(tiles, side):
    """`side` by `side` of the landscape tiles, repeated where they run out."""
    tiles = [tile for tile in tiles if tile.shape[0] < tile.shape[1]]
    rows = np.arange(side * side).reshape(side, side) % len(tiles)
    return np.vstack([np.hstack([tiles[index] for index in row]) for row in rows])


def print_header(*names):
    print("\n| " + " | ".join(names) + " |\n|" + "---|" * len(names))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
