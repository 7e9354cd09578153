"""The size limits of one image."""

import math

MAX_PIXELS = 2**30  # Indices of runs and regions are 32 bits wide.
MAX_BAND_VALUES = 1_600_000_000  # A 13-band Sentinel-2 tile at 10 m has 1.57e9.
_MAX_COLOR_CHANNELS = 4


def check_size(shape: tuple[int, ...], n_channels: int = 1) -> None:
    """Raise a ValueError if an image of spatial `shape` is too large for one call."""
    n_pixels = math.prod(shape)
    if n_pixels > MAX_PIXELS:
        size = f"{n_pixels:,} pixels, past the limit of {MAX_PIXELS:,}"
    elif n_channels > _MAX_COLOR_CHANNELS and n_pixels * n_channels > MAX_BAND_VALUES:
        size = (
            f"{n_pixels:,} pixels in {n_channels:,} bands, past the limit of "
            f"{MAX_BAND_VALUES:,} values"
        )
    else:
        return
    raise ValueError(
        f"The image has {size} for one call. Work in smaller tiles, with "
        "sklearn_superpixels.tiling.segment_tiled."
    )
