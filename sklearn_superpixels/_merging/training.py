"""The training set of a merger's regressor."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._core.result_cache import ResultCache
from .._core.segmentation import Segmentation, make_region_map
from .._core.targets import check_signed_binary
from .._io.masks import as_ground_truths
from .._utils.arrays import ClassArray, FloatArray
from .._utils.parallel import map_images
from .context import make_merge_context
from .edge_features import collect_examples

TRAINING_VALUES = 40_000_000  # Rows times columns: 160 MB for any number of images.


class _Examples(NamedTuple):
    """The training data from one image."""

    classes: set[Any]
    channel_names: tuple[str, ...]
    rows: FloatArray
    differences: FloatArray


def _list_classes(ground_truth: ClassArray) -> list[Any]:
    return [value for value in np.unique(np.ma.compressed(ground_truth)).tolist() if value == value]


def _can_merge(leaves: Segmentation) -> bool:
    return leaves.n_segments > 1 and len(make_region_map(leaves).edges.pairs) > 0


def _collect_examples(
    n_segments: int | None,
    ignore_label: Any,
    n_values: float,
    leaves: Segmentation,
    ground_truths: list[ClassArray],
) -> _Examples:
    classes = {*_list_classes(truth) for truth in ground_truths}
    if not _can_merge(leaves):
        return _Examples(classes, (), np.empty(0), np.empty(0))
    context = make_merge_context(leaves, n_segments, learned=True)
    for_objects = n_segments is None
    examples = collect_examples(context, leaves, ground_truths, ignore_label, n_values, for_objects)
    return _Examples(classes, context.names, *examples)


def make_training_set(
    segmentations: list[Segmentation],
    targets: list[Any],
    n_segments: int | None,
    ignore_label: Any,
    memory: Any,
    **job_options: Any,
) -> tuple[tuple[str, ...], FloatArray, FloatArray]:
    """Return the channel names, rows and targets for merging to `n_segments`; None for objects."""
    options = n_segments, ignore_label, TRAINING_VALUES / len(segmentations)
    cache = ResultCache(memory, "merge_examples", options)

    def get_examples(leaves: Segmentation, target: Any) -> _Examples:
        inputs = leaves, as_ground_truths(target, leaves)
        return cache.get_result(partial(_collect_examples, *options, *inputs), inputs)

    results = map_images(get_examples, segmentations, targets, **job_options)
    check_signed_binary({*each.classes for each in results}, ignore_label)
    examples = [each for each in results if len(each.differences)]
    if not examples:
        raise ValueError(
            f"y labels no two neighboring segments (ignore_label is {ignore_label!r}), "
            "so there is nothing to learn from."
        )
    _, names, rows, differences = zip(*examples, strict=True)
    if len(set(names)) > 1:
        raise ValueError(f"All images need the same channels; got {sorted(set(names))}.")
    return names[0], np.concatenate(rows), np.concatenate(differences)
