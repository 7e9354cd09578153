"""Time and memory of pooling, and of propagation over up to a million superpixels."""

import multiprocessing
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from common import get_peak_memory, print_header, print_row, time_alternately
from sklearn.datasets import load_sample_image

from sklearn_superpixels import (
    CASSegmenter,
    FunctionFeatures,
    PooledFeatures,
    SuperpixelFeatures,
    SuperpixelPropagation,
    datasets,
)


def trace_peak_memory(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def report_pooling():
    photo = load_sample_image("china.jpg")
    feature_map = np.random.default_rng(0).random((16, 16, 384), np.float32)
    [segmentation] = CASSegmenter(400).fit_transform([photo])

    def upsample_and_average():
        [image] = FunctionFeatures(lambda _: feature_map).transform([photo])
        return SuperpixelFeatures("color").fit_transform([(image, segmentation)])

    jobs = {
        "`FunctionFeatures`": upsample_and_average,
        "`PooledFeatures`": lambda: PooledFeatures(lambda _: feature_map).fit_transform(
            [segmentation]
        ),
    }
    seconds = time_alternately(*jobs.values(), repeats=1)
    print_header("16x16x384 over 640x427", "ms", "Speed", "Peak MB")
    for (name, job), duration in zip(jobs.items(), seconds, strict=True):
        speed, peak = seconds[0] / duration, trace_peak_memory(job) / 1e6
        print_row(name, f"{duration * 1e3:.1f}", f"{speed:.0f}x", f"{peak:.0f}")


def measure_propagation(image_count, side):
    """Label 0.1% of the pixels of scenes with 16 pixels a segment, and propagate."""
    images, masks = datasets.make_scenes(image_count, (side, side), ragged=False, random_state=0)
    rng = np.random.default_rng(0)
    masks = [mask.astype(np.int8) for mask in masks]
    points = [np.where(rng.random(mask.shape, np.float32) < 1e-3, mask, -1) for mask in masks]
    segmentations = CASSegmenter(segment_size=16).fit_transform(images)
    SuperpixelPropagation().fit_predict([(images[0][:9, :9], np.eye(9, dtype=int))], [np.eye(9)])
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak, which segmentation raised.
    start = time.process_time()
    predicted = SuperpixelPropagation().fit_predict(segmentations, points)
    seconds, peak = time.process_time() - start, get_peak_memory()
    accuracy = np.mean([(a == b).mean() for a, b in zip(predicted, masks, strict=True)])
    return sum(each.n_segments for each in segmentations), seconds, peak, accuracy


def report_propagation():
    print_header(
        "Images", "Superpixels", "CPU seconds", "µs a superpixel", "Process peak GB", "Accuracy"
    )
    context = multiprocessing.get_context("spawn")
    for image_count, side in ((1, 2000), (1, 4000), (256, 250)):
        with ProcessPoolExecutor(1, context) as pool:
            count, seconds, peak, accuracy = pool.submit(
                measure_propagation, image_count, side
            ).result()
        print_row(
            f"{image_count} of {side}x{side}",
            f"{count:,}",
            f"{seconds:.1f}",
            f"{seconds / count * 1e6:.1f}",
            f"{peak / 1e9:.2f}",
            f"{accuracy:.3f}",
        )


if __name__ == "__main__":
    report_pooling()
    report_propagation()
