"""One metric for all windows of an image, estimated on some of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._utils.arrays import FloatArray
from ..filters.color import FULL_SCALE
from .plan import make_grid
from .settings import SegmentationSettings
from .source import EngineInput, FeatureSource
from .stages import cluster_blocks
from .strips import StripRunner, plan_strips


class MetricSample(NamedTuple):
    """What clustering measures on one window."""

    weights: FloatArray
    feature_ranges: FloatArray
    weight_names: tuple[str, ...]


def measure_metric(settings: SegmentationSettings, image: EngineInput) -> MetricSample:
    """Cluster an image that has valid pixels. The later stages would not change the metric."""
    source = FeatureSource(settings, image)
    plan = source.make_plan(settings)
    blocks = StripRunner(source, plan, plan_strips(plan.grid.shape, source.halo)).load_blocks()
    _, weights, ranges = cluster_blocks(blocks, plan, plan.seeds if settings.uses_windows else None)
    return MetricSample(weights, ranges, (*source.features.names, "spatial"))


def fix_metric(
    settings: SegmentationSettings,
    samples: Sequence[MetricSample],
    shape: tuple[int, ...],
    n_valid: int,
) -> SegmentationSettings:
    """Return settings whose feature ranges and weights are the same in every window of an image.

    `samples` are those of some windows; `shape` and `n_valid` describe the whole image.
    """
    weights = np.array([sample.weights for sample in samples])
    ranges = np.array([sample.feature_ranges for sample in samples])
    widest = ranges.max(axis=0)
    widest[-1] = 2 * make_grid(settings, shape, n_valid).step
    if settings.adapt_weights:
        # Average each feature's factor in the distance, rescaled to the widest range.
        with np.errstate(all="ignore"):
            rescaled = weights * (widest / ranges) ** (2 / settings.beta)
            logs = np.ma.masked_invalid(np.log(rescaled / rescaled[:, -1:])).mean(axis=0)
        # A feature that is constant in every sample may still vary elsewhere.
        shared = np.exp(logs.filled(logs.mean() + (logs.count() == 1))).tolist()
        by_name = dict(zip(samples[0].weight_names, shared, strict=True))
        settings = settings._replace(weights=by_name, adapt_weights=False)
    return settings._replace(feature_ranges=np.where(widest > 0, widest, FULL_SCALE))
