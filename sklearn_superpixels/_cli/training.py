"""The training set of `superpixels classify`: which labels belong to which input, and where."""

import itertools
import math
from argparse import Namespace
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._core.image_view import ImageView
from .._core.targets import find_labeled_pixels
from .._io.annotation_files import is_annotation_source, read_annotation_file
from .._io.georeferencing import get_ground_crs
from .._utils.arrays import ClassArray
from .._utils.validation import InvalidParameter
from ..datasets._windows import WindowLabels, read_windows
from ..tiling._inputs import LargeArray, open_large_image
from ..tiling._windows import Window, get_origin
from .files import print_message

MAX_WHOLE_PIXELS, MAX_WHOLE_VALUES = 4096**2, 2**27  # A larger input is read by windows.
WINDOW_SEGMENTS, MIN_WINDOW_SIDE = 12, 64  # The side of a window, in segments and in pixels.
MAX_WINDOW_BYTES = 600 << 20  # Of all windows, with their labels and masks.
MAX_ZERO_FRACTION = 0.9  # A mask with more zeros may use 0 for unlabeled pixels.


class Sample(NamedTuple):
    """A whole input or a window of one, with its labels."""

    path: Path
    image: ImageView
    mask: ClassArray
    origin: tuple[int, ...]
    scene_side: int
    is_whole: bool = False


def is_large(image: ImageView, options: Namespace) -> bool:
    too_many = (
        math.prod(image.shape[:2]) > MAX_WHOLE_PIXELS or math.prod(image.shape) > MAX_WHOLE_VALUES
    )
    return too_many or options.tile_size is not None


def _select_inputs(images: dict[Path, ImageView], labels: Any, path: Path) -> list[Path]:
    """Return the inputs that the `labels` from `path` belong to."""
    has_crs = getattr(labels, "crs", None) and not labels.attrs.get("has_pixel_coordinates")
    located = [each for each, image in images.items() if get_ground_crs(image._header.metadata)]
    if has_crs and located:
        return located
    stems = {each: each.name.partition(".")[0] for each in images}
    named = [each for each, stem in stems.items() if path.name.startswith((f"{stem}.", f"{stem}_"))]
    if not named and len(images) > 1:
        print_message(path, f"no input has its name, so it labels the first, {next(iter(images))}")
    return [max(named, key=lambda each: len(stems[each])) if named else next(iter(images))]


def _select_windows(labels: WindowLabels, ignore_label: Any, count: int) -> tuple[set[Window], int]:
    """Return up to `count` windows, drawn from each class in turn, and the number of all."""
    by_class, total = defaultdict(list), 0
    for window, mask in labels.generate_masks():
        for value in np.unique(np.asarray(mask)[find_labeled_pixels(mask, ignore_label)]).tolist():
            by_class[value].append(window)
        total += 1
    for windows in by_class.values():
        np.random.default_rng(0).shuffle(windows)
    drawn = filter(None, (*turn for turn in itertools.zip_longest(*by_class.values())))
    return set(list(dict.fromkeys(drawn))[:count]), total


def _read_windows(
    path: Path, scene: LargeArray, labels: WindowLabels, side: int, options: Namespace
) -> list[Sample]:
    array, ignore_label = scene.source.array, options.ignore_label
    pixel_bytes = math.prod(array.shape) // math.prod(scene.shape) * array.dtype.itemsize + 8
    count = max(MAX_WINDOW_BYTES // (pixel_bytes * side**2), 16)
    selected, total = _select_windows(labels, ignore_label, count)
    if total > count:
        print_message(path, f"training on {count} of its {total} labeled windows, to save memory")
    found = zip(*read_windows(scene, labels, ignore_label, selected.__contains__), strict=True)
    return [Sample(path, image, mask, get_origin(w), max(scene.shape)) for w, image, mask in found]


def _check_zeros(samples: list[Sample], options: Namespace) -> None:
    values = [np.asarray(s.mask)[find_labeled_pixels(s.mask, -1)] for s in samples]
    others = np.concatenate([each[each != 0] for each in values])
    if len(others) < (1 - MAX_ZERO_FRACTION) * sum(map(len, values)) and len(np.unique(others)) > 1:
        raise InvalidParameter(
            f"{options.labels} is mostly 0. Pass --ignore-label 0 if that marks unlabeled pixels, "
            "or --ignore-label none if it is a class."
        )


def read_samples(
    images: dict[Path, ImageView], segment_size: float, options: Namespace
) -> tuple[list[Sample], ClassArray | None]:
    """Return the samples and, if their masks hold indices, the classes that those stand for."""
    source, classes, samples, all_annotations = options.labels, None, [], []
    if is_annotation_source(source):
        source = read_annotation_file(source.absolute(), options.column)
    side = max(math.ceil(WINDOW_SEGMENTS * math.sqrt(segment_size)), MIN_WINDOW_SIDE)
    for path in _select_inputs(images, source, options.labels):
        scene, by_windows = open_large_image(images[path], "auto"), is_large(images[path], options)
        size = side if by_windows else scene.shape
        labels = WindowLabels(source, scene, size, options.column, options.ignore_label)
        if annotations := labels.annotations:
            classes = annotations.replace_classes_with_indices()
            all_annotations.append(annotations)
        if by_windows:
            samples += _read_windows(path, scene, labels, side, options)
        else:
            masks = (mask for _, mask in labels.generate_masks())
            samples += [
                Sample(path, images[path], m, (0, 0), max(scene.shape), True) for m in masks
            ]
    if all_annotations:
        first, *others = all_annotations
        first.inside |= {*each.inside for each in others}
        first.report_outside(bool(first.inside))
    if not samples:
        raise ValueError(f"{options.labels} has no labeled pixel where the input has data.")
    if classes is None and options.ignore_label == -1:
        _check_zeros(samples, options)
    return samples, classes
