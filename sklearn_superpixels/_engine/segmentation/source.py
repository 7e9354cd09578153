"""The features that a method clusters, computed on demand for any range of rows."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..._io.images import Pixels
from ..._utils.arrays import FloatArray, ImageArray
from ..._utils.validation import check_spacing
from ..filters.features import add_cas_features, blur_planes
from ..filters.loading import ChannelRole, PixelLoader, count_luminance_channels
from ..filters.planes import FeaturePlanes, compute_axis_sigmas
from ..layout import Planes, slice_rows
from .settings import CAS_FEATURES, Features, SegmentationSettings, list_features
from .structure import compute_structure


class NamedChannels(NamedTuple):
    """Precomputed features, which the engine uses in place of the method's own."""

    pixels: Pixels  # Gives the shape and the valid pixels only.
    channels: Mapping[str, ImageArray]
    value_ranges: Mapping[str, tuple[float, float]]
    roles: tuple[ChannelRole, ...]


type EngineInput = Pixels | NamedChannels


def _load_channels(image: NamedChannels, names: tuple[str, ...], rows: slice) -> Planes:
    valid = image.pixels.valid
    return FeaturePlanes.from_channels(
        [image.channels[name][..., rows, :] for name in names],
        [image.value_ranges.get(name) for name in names],
        None if valid is None else valid[:, rows],
    ).data


def _has_default_cas_features(image: NamedChannels) -> bool:
    """Whether the last channels are those that CAS derives, which it then derives on blocks too."""
    if image.roles[1:][-2:] != CAS_FEATURES:
        return False
    planes = _load_channels(image, tuple(image.channels), slice(None))
    given = planes[:, :, -2:].copy()
    add_cas_features(planes, count_luminance_channels(image.roles), 1)
    return np.array_equal(given, planes[:, :, -2:], equal_nan=True)


class FeatureSource:
    """Loads the `features` of one image, reading `halo` more rows on each side.

    The first `n_loaded` features come from the image, and the others are derived from those.
    """

    def __init__(self, settings: SegmentationSettings, image: EngineInput) -> None:
        self._image, self._is_blurred = image, bool(settings.sigma)
        self.pixels = pixels = image.pixels if isinstance(image, NamedChannels) else image
        self.spacing = check_spacing(settings.spacing, len(pixels.shape))
        self._sigmas = compute_axis_sigmas(settings.sigma, self.spacing, len(pixels.shape))
        self.halo = 1 + int(3 * self._sigmas[1] + 0.5)
        valid = pixels.valid
        self.n_valid = math.prod(pixels.shape) if valid is None else int(np.count_nonzero(valid))
        if isinstance(image, NamedChannels):
            self.features = Features(tuple(image.channels), image.roles)
            self.n_loaded = len(image.channels)
            if settings.method == "cas" and _has_default_cas_features(image):
                self.n_loaded -= len(CAS_FEATURES)
        else:
            self.features = list_features(settings, pixels.n_channels)
            self.n_loaded = pixels.n_channels
            self._load_pixels = PixelLoader(pixels, settings.convert2lab, settings.value_range)

    def load_rows(self, rows: tuple[int, int], n_channels: int, derive: bool = True) -> Planes:
        """Return the first `n_channels` features of `rows`; derived ones only if `derive`."""
        halo = self.halo if self._is_blurred or n_channels > self.n_loaded else 0
        image, padded = self._image, slice(max(rows[0] - halo, 0), rows[1] + halo)
        n_loaded = min(n_channels, self.n_loaded)
        if isinstance(image, NamedChannels):
            planes = _load_channels(image, self.features.names[:n_channels], padded)
        else:
            planes = self._load_pixels(padded, n_channels - n_loaded)
        if self._is_blurred:
            blur_planes(planes, n_loaded, self._sigmas)
        if derive and n_channels > n_loaded:
            add_cas_features(planes, count_luminance_channels(self.features.roles), 1)
        return slice_rows(planes, rows[0] - padded.start, rows[1] - padded.start)

    def load_planes(self, n_channels: int | None = None) -> Planes:
        """Return the first `n_channels` features, by default all, of the whole image."""
        return self.load_rows((0, self.pixels.shape[-2]), n_channels or len(self.features.names))


def compute_structure_map(settings: SegmentationSettings, image: EngineInput) -> FloatArray:
    """Return dSLIC's clamped and smoothed gradient at full resolution; NaN on no-data."""
    source = FeatureSource(settings, image)
    count = count_luminance_channels(source.features.roles)
    structure, _ = compute_structure(
        source.load_planes(), count, source.spacing, settings.structure_sigma, False
    )
    return FeaturePlanes(structure, source.pixels.shape).get_channel(0)
