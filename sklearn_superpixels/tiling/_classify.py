"""The class of each segment of a large image, in memory that does not grow with its table."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._classification.classifier import SuperpixelClassifier, predict_rows
from .._engine import RunLengthLabels
from .._feature_extraction.region import SuperpixelFeatures
from .._utils.arrays import ImageArray, IndexArray, LabelArray
from ._pipelines import split_model
from ._tables import TableInputs, TablePlan, measure_window, plan_table
from ._tiles import Task
from ._windows import Window, pad_window

UNASSIGNED = -2


class ClassTile(NamedTuple):
    window: Window
    indices: IndexArray  # Into the classifier's classes; -1 on no-data.
    values: ImageArray  # The image's pixels, channels last.


def _classify_window(
    classifier: SuperpixelClassifier,
    plan: TablePlan,
    inputs: TableInputs,
    windows: tuple[Window, Window],
    labels: LabelArray,
    values: ImageArray,
) -> tuple[Any, ...]:
    """Return the window's labels with their classes, and the tile's regions and pixels."""
    (window, crop), builder, axis = windows, plan.builder, inputs.image.source.channel_axis
    regions, indices = RunLengthLabels(labels, None, plan.spacing), np.empty(0, np.intp)
    if regions.n_regions:
        options = builder, plan.reader, inputs.grid.shape, plan.roles, False
        measurements = measure_window(*options, window, regions, labels, values)
        table = builder.assemble_table(measurements, adjacency := regions.adjacency)
        classes = predict_rows(classifier, table, adjacency, builder.get_means(measurements))
        indices = np.searchsorted(classifier.classes_, classes)
    values = values[..., None] if axis is None else np.moveaxis(values, axis, -1)
    return regions.original_labels, indices, regions.decode()[crop], values[crop]


def generate_class_tiles(
    classifier: SuperpixelClassifier, features: SuperpixelFeatures, inputs: TableInputs, margin: int
) -> Iterator[ClassTile]:
    """Classify each tile with `margin` pixels of context. A segment keeps its first tile's class.

    Unlike in `predict_tiled`, neighborhood features and smoothing end at the margin.
    """
    grid = inputs.grid
    plan = plan_table(features, split_model(features), inputs, bool(classifier.smoothing))
    classify = partial(_classify_window, classifier, plan, inputs)
    pairs = (pad_window(window, margin, grid.shape) for window in grid.windows)
    tasks = [Task(partial(classify, pair), pair[0], plan.sources) for pair in pairs]
    assigned = np.empty(0, np.int32)
    results = grid.run_tasks(tasks, "classifying")
    for (labels, indices, regions, values), window in zip(results, grid.windows, strict=True):
        if (shortfall := labels.max(initial=-1) + 1 - len(assigned)) > 0:
            assigned = np.pad(
                assigned, (0, shortfall + len(assigned) // 2), constant_values=UNASSIGNED
            )
        is_new = np.zeros(len(labels) + 1, bool)
        is_new[regions] = True
        is_new = is_new[:-1] & (assigned[labels] == UNASSIGNED)
        assigned[labels[is_new]] = indices[is_new]
        yield ClassTile(window, np.append(assigned[labels], np.int32(-1))[regions], values)
