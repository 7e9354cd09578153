"""Construction of a feature table, from a whole image or from its windows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._engine import RunLengthLabels, compute_filter_margin, make_channel_names
from .._io.arrays import count_channels
from .._io.axes import ChannelAxis
from .._io.metadata import Pixels
from .._utils.arrays import FloatArray, MaskArray
from .bands import N_COMPONENTS
from .descriptors import GROUPS
from .measurements import GEOMETRIC_MEASUREMENTS, MEASUREMENTS, Columns, FeatureSpec, ImageWindow
from .value_range import ValueScale

# Keyed by (measurement name, column name). The first axis of each array is the region.
type Measurements = dict[tuple[str, str], FloatArray]


class ImageKind(NamedTuple):
    """The properties that all images of one table share."""

    ndim: int
    n_channels: int
    convert2lab: bool
    extra_names: tuple[str, ...]  # Of the channels that pixel-feature steps added.

    @property
    def category(self) -> str:
        """The key that selects the groups of a preset."""
        if self.n_channels == 1:
            return "gray"
        if self.convert2lab:
            return "color"
        return "bands" if self.n_channels <= N_COMPONENTS else "spectra"

    def accepts(self, other: ImageKind) -> bool:
        """Return whether `other` is of this kind; a gray image counts as a color one."""
        is_gray = self.convert2lab and (self.n_channels, other.n_channels) == (3, 1)
        return other._replace(n_channels=3 if is_gray else other.n_channels) == self

    def __str__(self) -> str:
        names = make_channel_names(self.n_channels, self.convert2lab)
        description = [*names] if len(names) < 5 else [f"{len(names)} bands"]
        return f"{self.ndim}-D with {', '.join([*description, *self.extra_names])}"


class ImageSummary(NamedTuple):
    """What `SuperpixelFeatures.fit` learns from one image."""

    kind: ImageKind
    dtype: str
    value_range: FloatArray | None  # None for uint8, and for an image without data.
    samples: FloatArray | None = None  # Pixels (count, n_channels), for the "components" group.
    spacing: tuple[float, ...] | None = None
    channel_axis: ChannelAxis = "auto"


def _exclude_empty_regions(
    regions: RunLengthLabels, pixels: Pixels
) -> tuple[Pixels, MaskArray | None]:
    """Find the regions that lack every band, and keep their estimates out of nearby filters."""
    if (
        pixels.missing is None
        or (has_data := count_channels(pixels.missing) < pixels.n_channels).all()
    ):
        return pixels, None
    is_empty = np.ones(regions.n_regions + 1, bool)
    is_empty[regions.decode()[has_data.reshape(regions.shape)]] = False
    valid = has_data if pixels.valid is None else has_data & pixels.valid
    return replace(pixels, valid=valid), is_empty[:-1]


@dataclass(frozen=True)
class TableBuilder:
    """Computes the table of one image.

    A region's measurements depend only on the pixels within `margin` of it, so a window gives
    the same rows as the whole image. The columns are derived from those and the adjacency matrix.
    """

    spec: FeatureSpec
    scale: ValueScale
    with_means: bool = False  # Whether to measure what `get_means` returns.

    @property
    def margin(self) -> int:
        """The number of pixels around a region that its measurements read."""
        if "filters" in self.spec.groups:
            return compute_filter_margin(self.spec.n_scales)
        return int(2**self.spec.n_scales)

    @property
    def needs_adjacency(self) -> bool:
        return any(GROUPS[group].needs_adjacency for group in self.spec.groups)

    def measure_regions(
        self,
        pixels: Pixels,
        extra_channels: Mapping[str, FloatArray],
        regions: RunLengthLabels,
        origin: Sequence[int],
        image_shape: Sequence[int],
    ) -> Measurements:
        """Measure each region of a window that starts at `origin` of an image."""
        if pixels.n_channels < self.spec.n_channels:  # A gray image among color ones.
            missing = None if pixels.missing is None else pixels.missing.repeat(3, axis=3)
            pixels = replace(pixels, values=pixels.values.repeat(3, axis=3), missing=missing)
        pixels, is_empty = _exclude_empty_regions(regions, pixels)
        window = ImageWindow(
            spec=self.spec,
            pixels=pixels,
            extra_channels=extra_channels,
            regions=regions,
            scale=self.scale,
            origin=origin,
            image_shape=image_shape,
        )
        names = {name for group in self.spec.groups for name in GROUPS[group].measurements}
        measurements = {
            (name, column_name): column
            for name in sorted(names | {"means"} if self.with_means else names)
            for column_name, column in MEASUREMENTS[name](window).items()
        }
        if is_empty is not None:
            for key, column in measurements.items():
                if key[0] not in GEOMETRIC_MEASUREMENTS:
                    measurements[key] = np.where(is_empty, np.nan, column)
        return measurements

    def get_means(self, measurements: Measurements) -> FloatArray | None:
        """Return each region's band means, from which contrast is computed, if `with_means`."""
        columns = [column for (name, _), column in measurements.items() if name == "means"]
        return np.column_stack(columns) if columns else None

    def derive_columns(
        self, measurements: Measurements, adjacency: sparse.csr_array | None
    ) -> Columns:
        """Return the named columns of the table, from the measurements of all regions."""
        by_name: dict[str, Columns] = {}
        for (name, column_name), column in measurements.items():
            by_name.setdefault(name, {})[column_name] = column
        columns: Columns = {}
        for group in map(GROUPS.__getitem__, self.spec.groups):
            inputs = [by_name[name] for name in group.measurements]
            columns |= group.derive(*inputs, *([adjacency] if group.needs_adjacency else []))
        return columns

    def assemble_table(
        self, measurements: Measurements, adjacency: sparse.csr_array | None
    ) -> FloatArray:
        """Return the table of shape (n_regions, n_features)."""
        return np.array(list(self.derive_columns(measurements, adjacency).values())).T
