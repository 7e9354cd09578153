"""dSLIC's measure of structure, and the local scale of the seed step that it gives."""

import numpy as np

from ..filters.features import allocate_planes_like, blur_planes, downsample_features
from ..filters.neighborhood import filter_contour_and_texture
from ..jit import run_parallel, stage
from ..layout import Planes, Triple
from .plan import SegmentationPlan
from .seeds import ScaleMap, compute_scales

# dSLIC clamps the gradient at 2/255 of full scale; central differences span two pixels.
STRUCTURE_CLAMP = 2 * 100 * 2 / 255


@stage
def compute_structure(
    planes: Planes, n_luminance_channels: int, spacing: Triple, sigma: float, approximate: bool
) -> tuple[Planes, Triple]:
    """Return dSLIC's clamped and smoothed gradient, and the size of its cells in pixels."""
    structure = allocate_planes_like(planes, 1)
    run_parallel(
        filter_contour_and_texture,
        0,
        planes.shape[1],
        planes,
        n_luminance_channels,
        0.0,
        STRUCTURE_CLAMP,
        structure,
        0,
        -1,
    )
    thickness = side = 1.0
    while approximate and structure.shape[1] > 1 and sigma > 2.5 * side * spacing[2]:
        downsample_depth = structure.shape[0] > 1 and sigma > 2.5 * thickness * spacing[0]
        structure = downsample_features(structure, downsample_depth)
        thickness, side = thickness * (2 if downsample_depth else 1), side * 2
    z, y, x = spacing[0] * thickness, spacing[1] * side, spacing[2] * side
    blur_planes(structure, 1, (sigma / z, sigma / y, sigma / x))
    return structure, (thickness, side, side)


@stage
def make_unit_scales() -> ScaleMap:
    scales = np.empty((1, 1, 1), np.float32)
    scales[0, 0, 0] = 1
    return ScaleMap(scales, (1e12, 1e12, 1e12))


@stage
def compute_local_scales(planes: Planes, plan: SegmentationPlan) -> ScaleMap:
    """Return dSLIC's factor on the seed step at each location."""
    if plan.structure == 0:
        return make_unit_scales()
    structure, cell = compute_structure(
        planes, plan.n_luminance_channels, plan.grid.spacing, plan.structure_sigma, plan.approximate
    )
    return ScaleMap(compute_scales(structure, plan.structure), cell)
