"""The base of results that refer to an image, and `FeatureImage`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._io.axes import ChannelAxis
from .._io.limits import check_size
from .._io.masks import read_label_map
from .._io.metadata import (
    FORMAT_VERSION,
    NO_METADATA,
    ImageMetadata,
    ImageProperties,
    Pixels,
    get_properties,
)
from .._utils.arrays import ImageArray
from .persistence import VersionedState
from .pixels import as_pixels
lazy from .._engine import ChannelRole, is_finite_float32


def set_public_module[T: type](cls: T) -> T:
    """Make `cls` pickle under the package's name, so that private modules can move."""
    cls.__module__ = "sklearn_superpixels"
    return cls


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ImageContainer(VersionedState, ImageProperties):
    """A result that refers to the image it came from."""

    image: Any = None
    channel_axis: ChannelAxis = "auto"
    convert2lab: bool = True
    reading_version: int = FORMAT_VERSION  # Of the release that read `image`.

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"sample": None}

    def _migrate_state(self, state: dict[str, Any], version: int) -> None:
        is_file = state.get("digest") is not None
        is_format_1 = state.pop("is_format_1_file", version == 1 and is_file)
        state["reading_version"] = 1 if is_format_1 else 2


def infer_roles(names: Iterable[str]) -> dict[str, ChannelRole]:
    """Return the roles that channels of these `names` had up to format version 2."""
    roles: dict[str, ChannelRole] = {"L": "lightness", "a": "chroma", "b": "chroma"}
    roles |= {"contour": "contour", "texture": "texture"}
    return {
        name: "band" if name.startswith("band_") else roles.get(name, "custom") for name in names
    }


def make_source_fields(
    image: Any, metadata: ImageMetadata, channel_axis: ChannelAxis, convert2lab: bool
) -> dict[str, Any]:
    """Return the `ImageContainer` fields for a result of `image`, which had `metadata`."""
    return {
        "image": metadata.path or image,
        "channel_axis": channel_axis,
        "convert2lab": metadata.resolve_convert2lab(convert2lab),
        **({} if metadata is NO_METADATA else get_properties(metadata)),
    }


@set_public_module
@dataclass(frozen=True, eq=False, repr=False)
class FeatureImage(ImageContainer):
    """Named per-pixel features of one image, as made by the pixel-feature steps.

    Attributes
    ----------
    channels : mapping of str to ndarray
        Each feature, in the image's spatial shape. NaN in any of them is no-data.
    value_ranges : mapping of str to (float, float)
        For channels in the user's own units, the values that a segmenter maps to 0 and 100.
    roles : mapping of str to str
        What the built-in steps' channels are: "lightness", "chroma", "band", "contour" or
        "texture". Any other channel is "custom". Results depend on roles, never on names.
    image : array, Pillow image or pathlib.Path
        The source, by reference.
    crs : str or None
        The coordinate reference system of a georeferenced source, as well-known text.
    transform : tuple of 6 floats or None
        The affine map from (column, row) to coordinates; ``rasterio.Affine(*transform)``.
    gcps, rpcs : tuple, dict or None
        The ground control points, as ``(((row, column, x, y, z), ...), crs)``, and the rational
        polynomial coefficients of an unrectified source.
    band_names : tuple of str or None
        The source's own name for each band.
    scales, offsets : tuple of float or None
        The source's own conversion of each band to physical units, which is not applied.
    pixel_size : tuple of float or None
        The source's own pixel size along each axis, which ``spacing="metadata"`` selects.
    """

    channels: Mapping[str, ImageArray]
    value_ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    roles: Mapping[str, ChannelRole] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        # joblib hashes strides, which a pickle does not keep.
        channels = {name: np.asanyarray(c, order="C") for name, c in self.channels.items()}
        return super().__getstate__() | {"channels": channels}

    def _migrate_state(self, state: dict[str, Any], version: int) -> None:
        super()._migrate_state(state, version)
        state["roles"] = infer_roles(state["channels"])

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the channels, in order."""
        return tuple(self.channels)

    @property
    def shape(self) -> tuple[int, ...]:
        """The spatial shape."""
        return next(iter(self.channels.values())).shape

    def __repr__(self) -> str:
        return f"FeatureImage(shape={self.shape}, names={self.names})"


def compute_coverage(image: FeatureImage, mask: Any = None) -> Pixels:
    """Return the last channel of `image`, valid only where `mask` and all channels have data."""
    if not image.channels:
        raise ValueError("The FeatureImage has no channels.")
    metadata = replace(ImageMetadata(**get_properties(image)), digest=None)
    if mask is not None:
        mask = read_label_map(mask, image)
    for name, channel in image.channels.items():
        if channel.shape != image.shape:
            raise ValueError(f"Channel {name!r} has shape {channel.shape}, not {image.shape}.")
        if mask is None and is_finite_float32(channel):
            check_size(image.shape)
            pixels = Pixels(channel.reshape(*(1, *image.shape)[-3:], 1), None, image.shape)
        else:
            pixels = as_pixels(channel, None, mask)
            mask = None if pixels.valid is None else pixels.valid.reshape(image.shape)
    return replace(pixels, metadata=metadata)
