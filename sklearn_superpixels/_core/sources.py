"""The pixels and channels of the image that a container was made from."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._io.files import compute_file_digest
from .._io.metadata import Pixels
from .._utils.arrays import ImageArray
from .containers import FeatureImage, ImageContainer, compute_coverage
from .pixels import as_pixels, select_pixels
from .segmentation import Segmentation
lazy from .._engine import ChannelRole, NamedChannels
lazy from .format_1 import restore_format_1_pixels


def get_source(container: ImageContainer) -> ImageContainer:
    """Return the first container of a chain, which holds the image and its reading options."""
    return get_source(container.image) if isinstance(container.image, ImageContainer) else container


def read_source_pixels(container: ImageContainer) -> Pixels:
    """Return the pixels of the source image. A file is read again, and must be unchanged."""
    source = get_source(container)
    if source.image is None:
        raise ValueError(
            "This needs the image as well as its labels: pass a pair (image, labels), or "
            "Segmentation.from_labels(labels, image)."
        )
    shape = getattr(container, "shape", None) if getattr(container, "channels", True) else None
    pixels = as_pixels(
        source.image,
        source.channel_axis,
        drop_alpha=source.convert2lab,
        spatial_shape=shape,
        version=source.reading_version,
    )
    if pixels.metadata.digest != source.digest:
        raise ValueError(f"{source.image} has changed since it was read. Segment it again.")
    if source.reading_version == 1:
        labeled = container.labels >= 0 if isinstance(container, Segmentation) else None
        return restore_format_1_pixels(pixels, source.convert2lab, labeled)
    return pixels


def _shows_range(sample: ImageArray) -> bool:
    """Return False if rare values may set the value range. That of uint8 is not measured."""
    if sample.dtype == np.uint8:
        return True
    low, high = np.quantile(sample.astype(float), [0.05, 0.95], axis=0)
    return bool((low < high).all())


def sample_source_pixels(container: ImageContainer) -> Pixels:
    """Return pixels with the value range of the source, without decoding a file if possible."""
    source = get_source(container)
    sample = source.sample
    is_usable = sample is not None and len(sample) and _shows_range(sample)
    if sample is not None and is_usable and compute_file_digest(source.image) == source.digest:
        return Pixels(sample[None, None], None, (1, len(sample)))
    return read_source_pixels(container)


def make_engine_input(image: FeatureImage, pixels: Pixels | None = None) -> NamedChannels:
    """Return the channels of `image`, valid where `pixels` are; by default where all have data."""
    roles = tuple(image.roles.get(name, "custom") for name in image.names)
    return NamedChannels(
        pixels or compute_coverage(image), image.channels, image.value_ranges, roles
    )


def restrict_to_labels(segmentation: Segmentation, pixels: Pixels) -> Pixels:
    """Return `pixels`, valid exactly where `segmentation` has a label."""
    labels = segmentation.labels
    if pixels.shape != labels.shape:
        raise ValueError(f"The image has shape {pixels.shape}, but its labels {labels.shape}.")
    if pixels.valid is None and labels.min() >= 0:
        return pixels
    return select_pixels(pixels, (labels >= 0).reshape(pixels.values.shape[:3]))


def select_extra_channels[T](
    channels: Mapping[str, T], roles: Mapping[str, ChannelRole]
) -> dict[str, T]:
    """Return the channels from pixel-feature steps, except the image's own color or bands."""
    return {
        name: channel
        for name, channel in channels.items()
        if roles.get(name) not in ("lightness", "chroma", "band")
    }


def get_extra_channels(segmentation: Segmentation) -> dict[str, Any]:
    image = segmentation.image
    is_features = isinstance(image, FeatureImage)
    return select_extra_channels(image.channels, image.roles) if is_features else {}
