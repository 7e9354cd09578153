"""The source image of a segmentation as display colors."""

import numpy as np
from numpy.typing import NDArray

from .._engine import compute_value_range
from .._utils.arrays import FloatArray, ImageArray
from .segmentation import Segmentation
from .sources import get_source, read_source_pixels

_STRIP_VALUES = 2**18  # Bounds the floating-point temporaries.


def select_slice[T: np.generic](array: NDArray[T], ndim: int, z: int | None) -> NDArray[T]:
    """Return slice `z` of a volume, by default the middle one, or a 2-D image as it is."""
    return array if ndim == 2 else array[len(array) // 2 if z is None else z]


def _stretch_bands(values: ImageArray, ranges: FloatArray) -> FloatArray:
    """Map `ranges` to 0..255 for truncation to uint8, and average the bands in 1 or 3 groups."""
    widths = np.where(ranges[:, 1] > ranges[:, 0], np.ptp(ranges, axis=1), 1)
    with np.errstate(over="ignore"):
        bands = np.nan_to_num(np.clip((values - ranges[:, 0]) / widths, 0, 1))
    groups = np.array_split(bands, 3 if values.shape[2] >= 3 else 1, axis=2)
    return np.asarray(np.dstack([group.mean(axis=2) for group in groups]) * 255 + 0.5)


def render_image(segmentation: Segmentation, z: int | None = None) -> ImageArray:
    """Render the source as uint8 RGBA. Many bands are averaged in three groups."""
    canvas = np.zeros((*segmentation.shape[-2:], 4), np.uint8)
    if segmentation.image is None:
        return canvas
    pixels = read_source_pixels(segmentation)
    values = select_slice(pixels.values.reshape(*segmentation.shape, -1), segmentation.ndim, z)
    ranges = compute_value_range(
        pixels, joint=pixels.n_channels == 3 and get_source(segmentation).convert2lab
    )
    if values.dtype == np.uint8 and len(ranges) == 1:
        canvas[..., :3] = values
    else:
        step = max(1, _STRIP_VALUES // values[0].size)
        for top in range(0, len(values), step):
            canvas[top : top + step, :, :3] = _stretch_bands(values[top : top + step], ranges)
    is_visible = segmentation.labels >= 0
    if pixels.valid is not None:
        is_visible &= pixels.valid.reshape(segmentation.shape)
    canvas[..., 3] = select_slice(is_visible, segmentation.ndim, z) * np.uint8(255)
    return canvas
