"""The feature weights of the CAS paper, and the metric that they give."""

from typing import NamedTuple

import numpy as np

from ..._utils.arrays import FloatArray
from ..jit import disable_unrolling, kernel
from ..jit.vector import (
    LANES,
    is_number,
    load,
    maximum,
    minimum,
    reduce_max,
    reduce_min,
    reduce_sum,
    splat,
    where,
)
from ..layout import FIRST_CHANNEL, Metric, Planes, Triple

# Added to each within-cluster variance. Without it, Eq. 21 gives a nearly constant channel,
# such as the chroma of a gray JPEG, a very large weight.
VARIANCE_FLOOR = 0.05
# Where luminance varies less than this within clusters, its variation is likely noise, and position
# and smoothness count up to 8 times as much.
FAINT_VARIANCE = 2.0
VARIANCE_OFFSET = FAINT_VARIANCE / 7 - VARIANCE_FLOOR
PHOTO_SPREAD = 7.0  # The mean over the typical within-cluster variance, in a plain photo.
MAX_TYPICAL_VARIANCE = 3.0  # Faint detail is amplified until the typical variance reaches this.
NOISE_ROWS = 16
MIN_RANGE = 1e-3  # A smaller range is rounding error.


class MetricOptions(NamedTuple):
    gains: FloatArray  # The constant factor on each channel, then that on position.
    beta: float
    normalize: bool
    reference_channel_count: int
    n_sharp_channels: int
    n_luminance_channels: int
    adapts_to_noise: bool
    rigidity: float  # Divides all distances, so that penalties and shape decide.


@kernel
def find_row_extremes(start: int, stop: int, planes: Planes, extremes: FloatArray) -> None:
    """Write the minimum and maximum of each channel in each row to (height, channels, 2)."""
    depth, _, n_channels, pitch = planes.shape
    disable_unrolling()
    for y in range(start, stop):
        for c in range(n_channels):
            low, high = splat(np.inf), splat(-np.inf)
            for z in range(depth):
                for x in range(0, pitch - LANES, LANES):
                    values = load(planes, (z, y, c, x))
                    low, high = minimum(values, low), maximum(values, high)
            extremes[y, c, 0], extremes[y, c, 1] = reduce_min(low), reduce_max(high)


@kernel
def combine_extremes(extremes: FloatArray, ranges: FloatArray) -> None:
    """Write the R of Eq. 14 for each channel: its maximum minus its minimum."""
    disable_unrolling()
    for c in range(extremes.shape[1]):
        low, high = np.inf, -np.inf
        for y in range(len(extremes)):
            low = extremes[y, c, 0] if extremes[y, c, 0] < low else low
            high = extremes[y, c, 1] if extremes[y, c, 1] > high else high
        ranges[c] = high - low if high - low > MIN_RANGE else 0.0


@kernel
def update_metric(
    options: MetricOptions,
    spacing: Triple,
    ranges: FloatArray,
    variances: FloatArray,
    adapt_weights: bool,
    weights: FloatArray,
    metric: Metric,
) -> None:
    """Write the factors of Eq. 12 to `metric`; if `adapt_weights`, first update `weights` (Eq. 21).

    `ranges` and `weights` have an entry per channel, then one for position. `variances` is from
    `measure_variances`. The metric's unit is the mean distance of a pixel to its cluster over the
    sharp channels, so penalties and thresholds do not depend on contrast.
    """
    disable_unrolling()
    n, beta = len(weights) - 1, options.beta
    spatial_variance = 0.0
    for axis in range(3):
        spatial_variance += variances[0, axis] * spacing[axis] * spacing[axis]
    max_weight, total, n_varying = 0.0, 0.0, 0
    for c in range(n + 1):
        if adapt_weights:  # Logarithms avoid overflow when beta is near 1.
            variance = (
                variances[0, FIRST_CHANNEL + c] if c < n else spatial_variance
            ) + VARIANCE_FLOOR
            weights[c] = np.log(ranges[c] * ranges[c] / variance) / (beta - 1)
        max_weight = weights[c] if weights[c] > max_weight or c == 0 else max_weight
        n_varying += c < n and ranges[c] > 0
    for c in range(n + 1 if adapt_weights else 0):
        weights[c] = np.exp(weights[c] - max_weight)
        total += weights[c]
    for c in range(n + 1 if adapt_weights else 0):
        weights[c] /= total
    max_weight = 1 / total if adapt_weights else max_weight

    factors, largest, unit, typical = np.empty(n + 1), 1e-300, 0.0, 0.0
    for c in range(n + 1):
        factors[c] = options.gains[c] * (weights[c] / max_weight) ** beta
        if options.normalize:
            factors[c] = factors[c] / (ranges[c] * ranges[c]) if ranges[c] > 0 else 0.0
        if c == n and n_varying > options.reference_channel_count:
            factors[c] *= n_varying / options.reference_channel_count
        if c < options.n_sharp_channels:
            unit += factors[c] * (variances[0, FIRST_CHANNEL + c] + VARIANCE_FLOOR)
            typical += factors[c] * variances[1, FIRST_CHANNEL + c]
        largest = factors[c] if factors[c] > largest else largest
    luminance_variance = VARIANCE_FLOOR
    for c in range(options.n_luminance_channels):
        luminance_variance += variances[0, FIRST_CHANNEL + c] / options.n_luminance_channels
    # Strong edges raise the mean variance far above the typical one, and would hide fainter edges.
    spread = unit / typical if options.adapts_to_noise and typical > 0 else 1.0
    excess = max(spread / PHOTO_SPREAD, 1.0)
    detail_gain = min(excess * excess, max(MAX_TYPICAL_VARIANCE * spread / luminance_variance, 1.0))
    faint_variance = FAINT_VARIANCE if options.adapts_to_noise else 0.0
    noise_gain = 1 + faint_variance / (luminance_variance * detail_gain + VARIANCE_OFFSET)
    factors[n] *= noise_gain / detail_gain
    unit = unit * noise_gain / np.sqrt(excess) + 1e-12 * largest
    unit *= options.rigidity
    for i in range(len(metric)):
        factor = factors[n] * spacing[i] * spacing[i] if i < 3 else 0.0
        if 0 <= i - FIRST_CHANNEL < n:
            factor = factors[i - FIRST_CHANNEL]
        metric[i] = factor / unit if factor > 1e-20 * unit else 0.0  # Denormals would be slow.


@kernel
def sum_steps(planes: Planes, n_channels: int) -> FloatArray:
    """Sum the steps along some rows: per channel their count, magnitudes and squares, (3, n)."""
    disable_unrolling()
    (depth, height, _, pitch), out = planes.shape, np.empty((3, n_channels))
    for c in range(n_channels):
        counts = sums = squares = splat(0.0)
        for row in range(0, depth * height, depth * height // NOISE_ROWS + 1):
            for x in range(0, pitch - LANES, LANES):
                step = load(planes, (row // height, row % height, c, x))
                step -= load(planes, (row // height, row % height, c, x + 1))
                counts += where(is_number(step), 1.0, 0.0)
                sums += maximum(maximum(step, 0.0 - step), 0.0)
                squares += maximum(step * step, 0.0)
        out[0, c], out[1, c], out[2, c] = reduce_sum(counts), reduce_sum(sums), reduce_sum(squares)
    return out


@kernel
def damp_noisy_channels(steps: FloatArray, metric: Metric, n_luminance_channels: int) -> Metric:
    """Return `metric` in units of the pixel noise, and lower on channels noisier than luminance.

    Pooling hides noise from the weights. It is estimated from the `steps` of `sum_steps`.
    """
    disable_unrolling()
    damped, reference, unit = np.empty(len(metric), np.float32), 0.0, 0.0
    for i in range(len(metric)):
        damped[i] = metric[i]
    for c in range(steps.shape[1]):
        factor, count = metric[FIRST_CHANNEL + c], steps[0, c] + 0.5
        noise = 1 + steps.shape[1] * factor * steps[2, c] / (2 * count)
        if c < n_luminance_channels:
            reference += noise / n_luminance_channels
            unit += factor * steps[1, c] * steps[1, c] / (count * count)  # Robust to edges.
        elif noise > reference:
            damped[FIRST_CHANNEL + c] *= reference / noise
    for i in range(len(metric)):
        damped[i] /= max(1.0, unit / n_luminance_channels)
    return damped
