"""A Gaussian derivative filter bank, averaged over regions."""

import math
from typing import NamedTuple

import numpy as np

from ..._utils.arrays import FloatArray
from ..filters.planes import FeaturePlanes
from ..jit.vector import LANES
from .derivatives import N_RESPONSES, sum_derivatives
from .run_length import RunLengthLabels


class FilterResponses(NamedTuple):
    """Region means of shape (n_scales, n_channels, n_regions). Scale i has sigma ``2**i``.

    Derivatives are multiplied by sigma to the power of their order.
    """

    gaussian: FloatArray
    gradient: FloatArray
    hessian_max: FloatArray
    hessian_min: FloatArray


def _compute_sigma_increments(n_scales: int) -> list[float]:
    """Return the sigma of the Gaussian that takes each scale's predecessor to that scale."""
    return [1.0, *(math.sqrt(3) * 2**scale for scale in range(n_scales - 1))]


def compute_filter_margin(n_scales: int) -> int:
    """Return the largest distance, in pixels, at which a pixel affects a response."""
    return 1 + sum(math.ceil(3 * sigma) for sigma in _compute_sigma_increments(n_scales))


def compute_filter_responses(
    regions: RunLengthLabels, planes: FeaturePlanes, n_channels: int, n_scales: int
) -> FilterResponses:
    """Filter the first `n_channels` of `planes`. Sigma is in units of the finest pixel side."""
    z, y, x = (1.0, *(size / min(regions.spacing) for size in regions.spacing))[-3:]
    depth, height, _, pitch = planes.data.shape
    border = len(planes.shape) - 2
    image = np.full((depth + 2 * border, height + 2, pitch + 2 * LANES), np.nan, np.float32)
    sums = np.zeros((n_scales, n_channels, regions.n_regions, N_RESPONSES))
    for channel in range(n_channels):
        smoothed = FeaturePlanes(planes.data[:, :, channel : channel + 1], planes.shape)
        for scale, increment in enumerate(_compute_sigma_increments(n_scales)):
            smoothed = smoothed.blur(increment, (z, y, x))
            image[border : border + depth, 1:-1, LANES:-LANES] = smoothed.data[:, :, 0]
            gains = (2**scale / z, 2**scale / y, 2**scale / x)
            sum_derivatives(image, gains, regions.runs, sums[scale, channel])
    return FilterResponses(*np.moveaxis(sums, -1, 0) / regions.areas)
