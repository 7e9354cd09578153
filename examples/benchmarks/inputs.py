"""Quality and one-thread time on gray, float, many-band, masked and 3-D data, with defaults."""

from functools import partial
from typing import NamedTuple

import numpy as np
from common import label_components, parse_data_directory, print_header, print_row, time_alternately
from skimage.color import rgb2gray
from skimage.segmentation import slic

from sklearn_superpixels import cas, datasets, dslic
from sklearn_superpixels.metrics import achievable_segmentation_accuracy

SEGMENT_SIZES = (400, 100, 30)
PEER_COMPACTNESS = (0.03, 0.1, 0.3, 1, 20)


class Case(NamedTuple):
    images: list
    truths: list
    n_segments: int
    options: dict


def load_cases(directory):
    pines, nuclei, em = (
        np.load(directory / f"{name}.npz") for name in ("indian_pines", "nuclei", "em_stack")
    )
    photos, truths = datasets.load_bsds500(directory / "bsds500", return_X_y=True)
    wide = [i for i, photo in enumerate(photos) if photo.shape[0] == 321][:20]
    oval = np.hypot(*(np.indices((321, 481)).T / [160, 240] - 1).T) < 1
    gray_photos = [(rgb2gray(photo) * 255).round().astype(np.uint8) for photo in photos]
    gray = {"channel_axis": None}
    return {
        "Indian Pines": Case([pines["cube"]], [pines["classes"]], 200, {"channel_axis": -1}),
        "Nuclei image": Case([nuclei["image"]], [nuclei["image_labels"]], 1000, gray),
        "Nuclei volume": Case([nuclei["volume"]], [nuclei["volume_labels"]], 500, gray),
        "EM stack, `spacing=(12.5, 1, 1)`": Case(
            [em["volume"]], [em["membrane"]], 5000, gray | {"spacing": (12.5, 1, 1)}
        ),
        "BSDS500 val, gray": Case(gray_photos, truths, 400, gray),
        "BSDS500 val, float64": Case([photo / 255 for photo in photos], truths, 400, {}),
        "20 of those, oval mask": Case(
            [photos[i] for i in wide], [truths[i] for i in wide], 400, {"mask": oval}
        ),
    }


def run_slic(image, n_segments, compactness=10, **options):
    return slic(image, n_segments, compactness=compactness, **options) - 1


def segment_all(segment, case):
    return [segment(image, case.n_segments, **case.options) for image in case.images]


def compute_score(segment, case):
    """Return the mean ASA and the mean number of connected segments."""
    label_maps = [label_components(labels) for labels in segment_all(segment, case)]
    scores = map(achievable_segmentation_accuracy, case.truths, label_maps, strict=True)
    return np.mean(list(scores)), np.mean([labels.max() + 1 for labels in label_maps])


def report_quality(cases):
    peer_columns = "slic (count)", "slic, best compactness"
    print_header("Data", "Segments", "CAS", "dSLIC", *peer_columns, "CAS speed", "dSLIC speed")
    for name, case in cases.items():
        methods, subset = (cas, dslic, run_slic), case._replace(images=case.images[:5])
        *ours, default = (compute_score(segment, case) for segment in methods)
        best = max(compute_score(partial(run_slic, compactness=m), case) for m in PEER_COMPACTNESS)
        seconds = time_alternately(
            *(partial(segment_all, segment, subset) for segment in methods), repeats=3
        )
        print_row(
            name,
            case.n_segments,
            *(f"{score:.3f}" for score, _ in ours),
            *(f"{score:.3f} ({count:.0f})" for score, count in (default, best)),
            *(f"{ratio:.0f}x" for ratio in seconds[2] / seconds[:2]),
        )


def report_segment_sizes(cases):
    """Print the time of `cas` and `dslic` per valid pixel, and the speedup of `cas` over slic."""
    print_header(
        "`cas` / `dslic`, ns a pixel", *(f"{size} pixels a segment" for size in SEGMENT_SIZES)
    )
    for name, (images, _, _, options) in cases.items():
        n_pixels, cells = np.count_nonzero(cas(images[0], **options) >= 0), []
        # With a mask, slic's seeding is quadratic in the segments and would take minutes.
        methods = (cas, dslic) if "mask" in options else (cas, dslic, run_slic)
        for size in SEGMENT_SIZES:
            jobs = (partial(segment, images[0], n_pixels // size, **options) for segment in methods)
            first, second, *peer = time_alternately(*jobs, repeats=3) * 1e9 / n_pixels
            speedup = f" ({peer[0] / first:.0f}x)" if peer else ""
            cells.append(f"{first:.0f} / {second:.0f}{speedup}")
        print_row(name, *cells)


if __name__ == "__main__":
    all_cases = load_cases(parse_data_directory(__doc__))
    report_segment_sizes(all_cases)
    report_quality(all_cases)
