"""Stages that compute planes from other planes."""

from ..jit import run_parallel, stage
from ..jit.vector import LANES
from ..layout import Planes, Triple, allocate_planes
from .neighborhood import blur_axis, downsample_rows, filter_contour_and_texture

CONTOUR_THRESHOLDS = (5.0, 15.0)  # T1 and T2 of the CAS paper's Eq. 7.


@stage
def allocate_planes_like(planes: Planes, n_channels: int) -> Planes:
    return allocate_planes(planes.shape[0], planes.shape[1], planes.shape[3] - LANES, n_channels)


@stage
def allocate_downsampled(
    depth: int, height: int, width: int, n_channels: int, downsample_depth: bool
) -> Planes:
    depth = (depth + 1) // 2 if downsample_depth else depth
    return allocate_planes(depth, (height + 1) // 2, (width + 1) // 2, n_channels)


@stage
def downsample_features(planes: Planes, downsample_depth: bool) -> Planes:
    depth, height, n_channels, pitch = planes.shape
    out = allocate_downsampled(depth, height, pitch - LANES, n_channels, downsample_depth)
    run_parallel(downsample_rows, 0, out.shape[1], planes, 0, out)
    return out


@stage
def blur_planes(planes: Planes, n_channels: int, sigmas: Triple) -> None:
    """Smooth the first channels in place. `sigmas` are positive, in pixels."""
    scratch_buffer = allocate_planes_like(planes, n_channels)
    source, target = planes, scratch_buffer
    for axis in range(0 if planes.shape[0] > 1 else 1, 3):
        run_parallel(blur_axis, 0, planes.shape[1], source, n_channels, sigmas[axis], axis, target)
        source, target = target, source
    if planes.shape[0] > 1:  # After three passes, a blur of zero width copies the result back.
        run_parallel(blur_axis, 0, planes.shape[1], scratch_buffer, n_channels, 1e-3, 0, planes)


@stage
def add_cas_features(planes: Planes, n_luminance_channels: int, cell_side: int) -> None:
    """Write CAS's contour and texture to the last two channels of planes of `cell_side`."""
    _, height, n_channels, _ = planes.shape
    low, high = CONTOUR_THRESHOLDS[0] * cell_side, CONTOUR_THRESHOLDS[1] * cell_side
    run_parallel(
        filter_contour_and_texture, 0, height, planes, n_luminance_channels, low, high,
        planes, n_channels - 2, n_channels - 1,
    )  # fmt: skip
