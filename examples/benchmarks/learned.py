"""Learned superpixels: quality, time and memory on BSDS500, a learning curve, EM and MSRC."""

import time

import numpy as np
from common import (
    get_peak_memory,
    parse_data_directory,
    print_header,
    print_row,
    run_skimage_slic,
    time_alternately,
)
from quality import COLUMNS, compute_scores, format_cells

from sklearn_superpixels import CASSegmenter, datasets, make_learned_segmenter

directory = parse_data_directory(__doc__)
train = datasets.load_bsds500(directory / "bsds500", "train", return_X_y=True)
start = time.perf_counter()
fitted = {400: make_learned_segmenter(400).fit(*train)}
seconds, peak = time.perf_counter() - start, get_peak_memory()
print(f"Fitting 200 images: {seconds:.0f} s; the process peaked at {peak / 1e9:.1f} GB.")

images, truths = datasets.load_bsds500(directory / "bsds500", return_X_y=True)
print_header(*COLUMNS, "ms", "Speedup over slic")
for count in (200, 400, 600, 1000):
    model = fitted.get(count) or make_learned_segmenter(count).fit(*train)
    ours, peer = time_alternately(
        lambda model=model: model.transform(images[::10]),
        lambda count=count: [run_skimage_slic(image, count) for image in images[::10]],
        repeats=3,
    )
    print_row(
        *format_cells(compute_scores(model.transform(images), truths)),
        f"{ours * 100:.0f}",
        f"{peer / ours:.1f}x",
    )

print_header("Training images", *COLUMNS)
for size in (5, 10, 20, 50, 100, 200):
    model = make_learned_segmenter(400).fit(*(part[:: 200 // size] for part in train))
    print_row(size, *format_cells(compute_scores(model.transform(images), truths)))

em, msrc = (
    np.load(directory / "em_stack.npz"),
    datasets.load_image_folder(directory / "msrc", unlabelled=255),
)
slices, membranes = list(em["volume"]), list(em["membrane"])
print_header("Data", "Segments", "ASA, CAS", "ASA, learned")
for name, count, X, y, train_slice, test_slice in [
    (
        "EM: first 10 slices, scored on the last 15",
        400,
        slices,
        membranes,
        slice(10),
        slice(15, None),
    ),
    (
        "MSRC: every other image, scored on the rest",
        200,
        msrc.images,
        msrc.target,
        slice(0, None, 2),
        slice(1, None, 2),
    ),
]:
    models = CASSegmenter(count), make_learned_segmenter(count)
    accuracies = (
        model.fit(X[train_slice], y[train_slice]).score(X[test_slice], y[test_slice])
        for model in models
    )
    print_row(name, count, *(f"{score:.4f}" for score in accuracies))
