"""Quality and one-thread time on BSDS500 val, beside the peers at a like actual count."""

from functools import partial

import matplotlib.pyplot as plt
import numpy as np
from common import (
    PEERS,
    label_components,
    parse_data_directory,
    print_header,
    print_row,
    time_alternately,
    tune_count,
)

from sklearn_superpixels import cas, datasets, dslic, metrics

COLUMNS = ("Segments", "ASA", "UE", "BR", "IoU", "CO", "SD")


def compute_scores(label_maps, truths, name=None):
    """The mean of each of COLUMNS over images."""
    pieces = (label_components(labels, name) for labels in label_maps)
    return np.mean(
        [
            (
                labels.max() + 1,
                metrics.achievable_segmentation_accuracy(truth, labels),
                metrics.undersegmentation_error(truth, labels),
                metrics.boundary_recall(truth, labels),
                metrics.intersection_over_union(truth, labels),
                metrics.compactness(labels),
                np.bincount(labels.ravel()).std() * (labels.max() + 1) / labels.size,
            )
            for labels, truth in zip(pieces, truths, strict=True)
        ],
        axis=0,
    )


def format_cells(values):
    return [
        f"{value:.{digits}f}" for value, digits in zip(values, (0, 4, 3, 3, 4, 3, 2), strict=True)
    ]


def segment_all(segment, images, count):
    return [segment(image, count) for image in images]


def segment_bounded(segment, image, count):
    """Segment with sizes from half to twice the mean."""
    mean_size = image.shape[0] * image.shape[1] / count
    return segment(image, count, min_size=mean_size / 2, max_size=2 * mean_size)


def plot(points):
    figure, ax = plt.subplots(figsize=(8, 4.2), layout="constrained")
    for name, series in points.items():
        times, asa = np.transpose(series)
        ax.semilogx(times, asa, "o-" if name not in PEERS else "s--", label=name)
    ax.set(xlabel="Time over fast-slic's, one thread", ylabel="ASA on BSDS500 val")
    ax.set_title("Quality against time at about 100, 200, 400, 1,000 and 3,000 segments")
    figure.legend(loc="outside right center")
    plt.savefig("quality_time.png", dpi=110)


if __name__ == "__main__":
    images, truths = datasets.load_bsds500(
        parse_data_directory(__doc__) / "bsds500", return_X_y=True
    )
    methods = {"CAS": cas, "dSLIC": dslic, "CAS, bounded": partial(segment_bounded, cas), **PEERS}
    points = {name: [] for name in methods}
    print_header("Method", *COLUMNS, "Time")
    for target in (100, 200, 400, 1000, 3000):
        requested = {name: tune_count(name, images[::10], target) for name in PEERS}
        jobs = {
            name: partial(segment_all, segment, count=requested.get(name, target))
            for name, segment in methods.items()
        }
        seconds = time_alternately(
            *(partial(job, images[::10]) for job in jobs.values()), repeats=3
        )
        ratios = seconds / seconds[list(jobs).index("fast-slic")]
        for (name, job), ratio in zip(jobs.items(), ratios, strict=True):
            values = compute_scores(job(images), truths, name)
            points[name].append((ratio, values[1]))
            print_row(name, *format_cells(values), f"{ratio:.2f}")
    plot(points)
