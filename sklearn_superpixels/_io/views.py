"""The images that `open_image` describes: one level of one series, or several stacked as bands."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .georeferencing import Georeferencing, check_same_grid
from .metadata import ImageMetadata, LazyImage, ReadRequest
from .pyramids import resample_metadata
from .raster import RasterArray
from .readers import open_source
from .remapping import ChannelsLastArray, StackedArray


def move_channels_last(image: LazyImage) -> ChannelsLastArray:
    return ChannelsLastArray(
        image.array, [] if image.channel_axis is None else [image.channel_axis]
    )


def open_level(source: Any, request: ReadRequest) -> LazyImage:
    """Open a level with the georeferencing and pixel size that follow from the first level's."""
    image = open_source(source, request)
    if not request.level:
        return image
    base = open_source(source, request._replace(level=0, access="header"))
    factors = np.divide(base.shape, image.shape).tolist()
    if stated := image.metadata.base_transform:  # More exact than the ratio of rounded sizes.
        factors[-2:] = stated[4], stated[0]
    origin = [0.0] * len(factors)
    mapped = resample_metadata(base.metadata, base.shape, image.shape, factors, origin)
    return image._replace(metadata=replace(mapped, is_lossy=image.metadata.is_lossy))


def _join_band_values(bands: Mapping[str, LazyImage], name: str) -> tuple[float, ...] | None:
    values = [getattr(band.metadata, name) for band in bands.values()]
    return None if None in values else tuple(value for each in values for value in each)


def stack_bands(bands: Mapping[str, LazyImage]) -> LazyImage:
    """Return the `bands` as one image. They must lie on one grid."""
    first_name, first = max(bands.items(), key=lambda item: item[1].metadata._is_georeferenced)
    names = []
    for name, band in bands.items():
        if band.shape != first.shape:
            raise ValueError(
                f"The band {name!r} has shape {band.shape}, but {first_name!r} has {first.shape}. "
                "Resample the bands to one grid."
            )
        check_same_grid(
            band.metadata, band.shape, first.metadata, first.shape, f"The band {name!r}"
        )
        count = band.n_channels
        names += [f"{name}_{index}" for index in range(count)] if count > 1 else [name]
    metadata = ImageMetadata(
        **{name: getattr(first.metadata, name) for name in Georeferencing.__dataclass_fields__},
        pixel_size=first.metadata.pixel_size,
        band_names=tuple(names),
        scales=_join_band_values(bands, "scales"),
        offsets=_join_band_values(bands, "offsets"),
        is_color=False if len(names) > 1 else None,
    )
    arrays = list(map(move_channels_last, bands.values()))
    array = StackedArray(
        arrays, first.array.chunks if isinstance(first.array, RasterArray) else None
    )
    return LazyImage(array, array.ndim - 1, metadata)
