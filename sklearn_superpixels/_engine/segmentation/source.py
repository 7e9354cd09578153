"""The features that a method clusters, computed on demand for any range of rows."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..._io.metadata import Pixels
from ..._utils.arrays import FloatArray, ImageArray
from ..._utils.validation import check_spacing
from ..filters.features import (
    CONTOUR_THRESHOLDS,
    add_cas_features,
    allocate_planes_like,
    blur_planes,
)
from ..filters.loading import ChannelRole, PixelLoader, count_luminance_channels
from ..filters.neighborhood import filter_contour_and_texture
from ..filters.planes import FeaturePlanes, compute_axis_sigmas
from ..layout import Planes, slice_rows
from .settings import CAS_FEATURES, Features, SegmentationSettings, list_features
from .structure import compute_structure

CHECKED_PIXELS = 2**16  # Of a slice, at a time: their planes stay in the cache.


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
    names, (height, width) = tuple(image.channels), image.pixels.shape[-2:]
    count, step = count_luminance_channels(image.roles), max(16, CHECKED_PIXELS // width)
    valid = image.pixels.valid
    for top in range(0, height, step):
        first, rows = max(top - 1, 0), slice(top, top + step)
        planes = _load_channels(image, names[:count], slice(first, rows.stop + 1))
        derived = allocate_planes_like(planes, 2)
        filter_contour_and_texture(
            0, planes.shape[1], planes, count, *CONTOUR_THRESHOLDS, derived, 0, 1
        )
        for index, name in enumerate(names[-2:]):
            expected = derived[:, top - first : rows.stop - first, index, :width]
            differs = expected != image.channels[name][..., rows, :]
            if (differs if valid is None else differs & valid[:, rows]).any():
                return False
    return True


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
