"""Objects by a threshold: BSDS500 beside scikit-image, the EM stack, mosaics, and scaling."""

import argparse
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
from common import print_header, print_row, time_alternately
from scipy import ndimage
from scipy.spatial import KDTree
from skimage import graph
from skimage.metrics import adapted_rand_error, variation_of_information
from skimage.segmentation import felzenszwalb, slic
from sklearn.metrics import rand_score
from sklearn.pipeline import make_pipeline

from sklearn_superpixels import (
    CASSegmenter,
    MergeNetwork,
    PooledFeatures,
    RegionMerger,
    cas,
    datasets,
    metrics,
)

COLUMNS = ("Covering", "PRI", "VI", "Time over `cas`")


def compute_scores(truths, labels):
    labels = np.asarray(labels)
    return (
        metrics.segmentation_covering(truths, labels),
        np.mean([rand_score(truth.ravel(), labels.ravel()) for truth in truths]),
        np.mean([variation_of_information(truth, labels).sum() for truth in truths]),
    )


def report_method(name, segment, data, is_timed=True):
    scores = np.mean(
        list(map(compute_scores, data.target, map(segment, data.images), strict=True)), axis=0
    )
    jobs = (partial(lambda f: list(map(f, data.images[::10])), each) for each in (segment, cas))
    ratio = f"{np.divide(*time_alternately(*jobs, repeats=3)):.1f}x" if is_timed else ""
    print_row(name, *(f"{score:.3f}" for score in scores[:2]), f"{scores[2]:.2f}", ratio)


def load_splits(directory):
    return (datasets.load_bsds500(directory / "bsds500", split) for split in ("train", "val"))


def fit_objects(train, **options):
    merger = RegionMerger(distance_threshold="auto", **options)
    model = make_pipeline(CASSegmenter(600), merger).fit(train.images, train.target)
    return lambda image: model.transform([image])[0]


def run_felzenszwalb(image, scale, sigma, min_size):
    return felzenszwalb(image, scale, sigma, min_size)


def run_cut_threshold(image, n_segments, threshold):
    labels = slic(image, n_segments, compactness=20)
    return graph.cut_threshold(labels, graph.rag_mean_color(image, labels), threshold)


def tune_peer(segment, candidates, train):
    """Return `segment` with the arguments of best covering on a tenth of `train`."""

    def compute_covering(arguments):
        pairs = zip(train.target[::10], train.images[::10], strict=True)
        return np.mean([metrics.segmentation_covering(t, segment(x, *arguments)) for t, x in pairs])

    best = max(candidates, key=compute_covering)
    return lambda image: segment(image, *best)


def report_photos(directory):
    train, val = load_splits(directory)
    print_header("BSDS500 `val`", *COLUMNS)
    report_method("No regressor", fit_objects(train), val)
    report_method("`MergeNetwork`", fit_objects(train, regressor=MergeNetwork()), val)


def report_peers(directory):
    train, val = load_splits(directory)
    print_header("scikit-image", *COLUMNS)
    candidates = [(k, s, m) for k in (200, 500, 1000) for s in (0.5, 1) for m in (300, 1500)]
    report_method("`felzenszwalb`", tune_peer(run_felzenszwalb, candidates, train), val)
    candidates = [(n, t) for n in (100, 400) for t in (12, 18, 25, 35)]
    report_method("`slic`, `cut_threshold`", tune_peer(run_cut_threshold, candidates, train), val)


def report_network(directory):
    """Print the scores with DINOv2 at the photos' resolution. It needs torch and transformers."""
    from network_features import embed_patches

    embeddings = {}

    def embed_once(image):
        if (key := image.tobytes()) not in embeddings:
            embeddings[key] = embed_patches(image, [14 * round(n / 14) for n in image.shape[:2]])
        return embeddings[key]

    (train, val), features = load_splits(directory), PooledFeatures(embed_once)
    print_header("With DINOv2 as `features`", *COLUMNS)
    for name, regressor in (("No regressor", None), ("`MergeNetwork`", MergeNetwork())):
        report_method(name, fit_objects(train, regressor=regressor, features=features), val, False)


def report_membranes(directory):
    stack = np.load(directory / "em_stack.npz")
    cells = [ndimage.label(membrane == 0)[0] for membrane in stack["membrane"]]
    merger = RegionMerger(regressor=MergeNetwork(), distance_threshold="auto", ignore_label=0)
    model = make_pipeline(CASSegmenter(600), merger).fit(list(stack["volume"][:10]), cells[:10])
    results = zip(cells[15:], model.transform(list(stack["volume"][15:])), strict=True)
    errors = [adapted_rand_error(truth, objects.labels + 1)[0] for truth, objects in results]
    print_header("EM stack", "Adapted Rand error")
    print_row("Learned from slices 0 to 9, scored on 15 to 29", f"{np.mean(errors):.3f}")


def make_fields(n_fields, side, blur, rng):
    fields = KDTree(rng.random((n_fields, 2)) * side).query(np.indices((side, side)).T)[1]
    scene = ndimage.gaussian_filter(rng.uniform(30, 225, (n_fields, 3))[fields], (blur, blur, 0))
    return rng.normal(scene, 6).clip(0, 255).astype(np.uint8)


def report_fields(_):
    counts, rng = (20, 50, 100, 250, 500), np.random.default_rng(0)
    model = make_pipeline(CASSegmenter(segment_size=150), RegionMerger(distance_threshold="auto"))
    print_header('Objects by "auto" on 800x800', *(f"{count} fields" for count in counts))
    for name, blur in (("Sharp edges", 0), ("Blurred by 0.5", 0.5), ("Blurred by 1", 1)):
        scenes = (make_fields(count, 800, blur, rng) for count in counts)
        print_row(name, *(model.fit_transform([scene])[0].n_segments for scene in scenes))


def report_scaling(_):
    print_header("Superpixels of 25 pixels", "µs a superpixel", "Peak bytes a superpixel")
    tile, merger = (
        make_fields(50, 500, 0, np.random.default_rng(0)),
        RegionMerger(distance_threshold=0.1),
    )
    for repetitions in (1, 3, 10):
        fine = CASSegmenter(segment_size=25).fit_transform(
            [np.tile(tile, (repetitions,) * 2 + (1,))]
        )
        merger.fit_transform(fine)
        tracemalloc.start()
        start, count = time.perf_counter(), fine[0].n_segments
        merger.merge_trees(fine)
        seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print_row(f"{count:,}", f"{seconds / count * 1e6:.1f}", f"{peak / count:.0f}")


PARTS = {
    "photos": report_photos,
    "peers": report_peers,
    "network": report_network,
    "membranes": report_membranes,
    "fields": report_fields,
    "scaling": report_scaling,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", choices=PARTS)
    options = parser.parse_args()
    for part in options.parts or [name for name in PARTS if name != "network"]:
        PARTS[part](options.data)
