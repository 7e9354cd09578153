"""Run-length encoded label maps, and the measurements of their regions."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
lazy from scipy import sparse

from ..._io.metadata import Pixels
from ..._utils.arrays import FloatArray, ImageArray, IndexArray, LabelArray, MaskArray
from ..filters.features import allocate_planes_like
from ..filters.loading import as_read_only, load_raw_planes
from ..filters.planes import FeaturePlanes
from ..jit.vector import LANES
from ..layout import (
    Edges,
    PaddedLabels,
    Runs,
    allocate_padded_labels,
    pad_labels,
    round_up_to_lanes,
    unpad_labels,
)
from .adjacency import label_components
from .graphs import compress_graph, contract_graph
from .pairs import sum_border_contrast
from .runs import find_contacts, find_runs, paint_runs
from .statistics import (
    are_ids_dense,
    compute_channel_statistics,
    compute_histograms,
    compute_perimeter_corrections,
    compute_shape_moments,
    sum_observed_values,
)
from .texture import N_FILTERS, filter_oriented_texture


class ShapeMoments(NamedTuple):
    """The geometry of each region, along (z, y, x); z is 0 in a 2-D image."""

    sums: FloatArray  # (count, 4, 4): the sum of p p' for p = (1, z, y, x) relative to the origin.
    origins: IndexArray  # (count, 3): the first pixel in raster order.
    boxes: IndexArray  # (count, 2, 3): the start and the stop of the bounding box.


class RegionEdges(NamedTuple):
    """The edges of a region adjacency graph."""

    pairs: Edges  # (n_edges, 2), the lower label first.
    border_sizes: FloatArray  # (n_edges,): the length or area of the common border.


class ChannelStatistics(NamedTuple):
    """Arrays of shape (count, n_channels). The extremes are undefined unless requested."""

    mean: FloatArray
    variance: FloatArray
    minimum: FloatArray
    maximum: FloatArray


def make_adjacency_matrix(pairs: Edges, sizes: FloatArray, count: int) -> sparse.csr_array:
    """Return the symmetric matrix of a graph with `count` nodes and edge weights `sizes`."""
    return sparse.csr_array(compress_graph(pairs, sizes, count), (count, count))


def intersect_labels(first: LabelArray, second: LabelArray) -> tuple[LabelArray, int]:
    """Label the connected areas in which both maps are constant; -1 where `first` is negative."""
    # Beyond 46,000 labels the keys wrap, and two adjacent areas share one with a chance of 2**-31.
    labels = first * np.int32(second.max() + 2)
    labels += second
    labels &= np.int32(2**31 - 1)
    if first.min() < 0:
        labels |= first >> 31
    components, count = label_components(pad_labels(labels))
    return unpad_labels(components, first.shape), count


class RunLengthLabels:
    """The labels 0..count-1, with -1 for no-data. Measurements without arguments are cached.

    Borders are measured in the units of `spacing`, the pixel size along each axis. If `count` is
    None, the labels are arbitrary, and region i is the one with label ``original_labels[i]``.
    """

    def __init__(
        self, labels: IndexArray, count: int | None, spacing: Sequence[float] | None = None
    ) -> None:
        self.shape = labels.shape
        self.spacing = (1.0,) * labels.ndim if spacing is None else tuple(map(float, spacing))
        z, y, x = (1.0, *self.spacing)[-3:]
        self._face_sizes = (y * x, z * x, z * y)
        self.runs = Runs(*find_runs(pad_labels(labels)))
        if count is None:
            values, ranks = np.unique(np.maximum(self.runs.ids, -1), return_inverse=True)
            self.original_labels = values[1:]  # The lowest is -1, which ends each row.
            self.runs = self.runs._replace(ids=(ranks - 1).astype(np.int32))
        self.n_regions = len(self.original_labels) if count is None else count
        if not are_ids_dense(self.runs.ids, self.n_regions):
            raise ValueError(
                f"labels must contain exactly 0..{self.n_regions - 1} and optionally -1; "
                "call Segmentation.from_labels on edited labels."
            )

    @cached_property
    def moments(self) -> ShapeMoments:
        return ShapeMoments(*compute_shape_moments(self.shape[-2], self.runs, self.n_regions))

    @property
    def run_lengths(self) -> IndexArray:
        """The pixel count of each run, without the padding of the rows."""
        stops = np.minimum(self.runs.stops, self.shape[-1])
        lengths, first_runs = np.diff(stops, prepend=np.int32(0)), self.runs.row_starts[:-1]
        lengths[first_runs] = stops[first_runs]
        return lengths

    @property
    def areas(self) -> FloatArray:
        """The pixel count of each region."""
        return self.moments.sums[:, 0, 0]

    @property
    def centers(self) -> FloatArray:
        """The mean position of each region, (n_regions, ndim)."""
        sums, origins, _ = self.moments
        return np.asarray(origins + sums[:, 0, 1:] / sums[:, 0, :1])[:, -len(self.shape) :]

    @property
    def adjacency(self) -> sparse.csr_array:
        """The symmetric matrix of border sizes."""
        return make_adjacency_matrix(*self.edges, self.n_regions)

    @cached_property
    def _contacts(self) -> tuple[Edges, FloatArray]:
        return find_contacts(
            self.runs.row_starts, self.runs.stops, self.shape[-2], self._face_sizes
        )

    @cached_property
    def _contraction(self) -> tuple[Edges, FloatArray, IndexArray]:
        return contract_graph(*self._contacts, self.runs.ids)

    @property
    def edges(self) -> RegionEdges:
        return RegionEdges(*self._contraction[:2])

    @cached_property
    def perimeters(self) -> FloatArray:
        """The size of each outline, including borders with no-data and the image edge."""
        across_z, across_y, across_x = self._face_sizes
        across_rows = across_y + (across_z if len(self.shape) == 3 else 0)
        corrections = compute_perimeter_corrections(
            self.runs.ids, *self._contacts, self.n_regions, across_x
        )
        return np.asarray(2 * (self.areas * across_rows + corrections))

    def decode_padded(self, values: LabelArray | None = None) -> PaddedLabels:
        values = np.arange(self.n_regions, dtype=np.int32) if values is None else values
        depth, height, width = (1, *self.shape)[-3:]
        padded_labels = allocate_padded_labels(depth, height, round_up_to_lanes(width) + LANES)
        paint_runs(0, height, *self.runs, values, padded_labels)
        return padded_labels

    def decode(self, values: LabelArray | None = None) -> LabelArray:
        """Return the region index of each pixel, or its entry in `values`; -1 on no-data."""
        return unpad_labels(self.decode_padded(values), self.shape)

    def compute_statistics(
        self, planes: FeaturePlanes, extremes: bool = False
    ) -> ChannelStatistics:
        """Return the mean, the variance and, if `extremes`, the extremes of each channel."""
        return ChannelStatistics(
            *compute_channel_statistics(planes.data, extremes, self.runs, self.n_regions)
        )

    def compute_band_statistics(self, pixels: Pixels, extremes: bool = False) -> ChannelStatistics:
        """Return the statistics of each band, in the units of `pixels`."""
        if pixels.missing is not None:
            return self._compute_observed_statistics(pixels.values, pixels.missing)
        planes, offsets, units = load_raw_planes(pixels)
        table = compute_channel_statistics(planes, extremes, self.runs, self.n_regions)
        table[[0, 2, 3]] = table[[0, 2, 3]] * units + offsets
        table[1] *= units**2
        return ChannelStatistics(*table)

    def _compute_observed_statistics(
        self, values: ImageArray, missing: MaskArray
    ) -> ChannelStatistics:
        """Measure only the `values` that are not `missing`. A region without any gets NaN."""
        sums, shape = np.zeros((6, self.n_regions, values.shape[3])), (-1, *values.shape[2:])
        sums[4], sums[5] = np.inf, -np.inf
        floats = as_read_only(values, np.result_type(values, np.float32)).reshape(shape)
        sum_observed_values(floats, as_read_only(missing).reshape(shape), self.runs, sums)
        counts, totals, squares, origins, minima, maxima = np.where(sums[0] > 0, sums, np.nan)
        variances = np.maximum(squares / counts - np.square(totals / counts), 0)
        return ChannelStatistics(origins + totals / counts, variances, minima, maxima)

    def compute_histograms(self, planes: FeaturePlanes, thresholds: FloatArray) -> FloatArray:
        """Return the fraction of each region in each bin, (count, n_channels, n_bins).

        `thresholds` (n_channels, n_bins - 1) separate the bins; the outer bins are unbounded.
        """
        return compute_histograms(
            planes.data, thresholds.astype(np.float32), self.runs, self.n_regions
        )

    def compute_texture_responses(
        self, planes: FeaturePlanes, n_luminance_channels: int, n_scales: int
    ) -> FloatArray:
        """Return the mean response to each oriented filter, (count, n_scales * N_FILTERS)."""
        if n_luminance_channels > 1:
            planes = planes.average_channels(n_luminance_channels)
        source, sums = planes.data, np.zeros((n_scales, self.n_regions, N_FILTERS))
        buffers = [allocate_planes_like(source, 1) for _ in range(min(n_scales, 2))]
        for scale in range(n_scales):
            filter_oriented_texture(source, 2**scale, self.runs, sums[scale], buffers[scale % 2])
            source = buffers[scale % 2]
        return np.asarray(np.hstack(list(sums)) / self.areas[:, None])

    def compute_border_contrast(
        self, planes: FeaturePlanes, n_luminance_channels: int, gap: int
    ) -> FloatArray:
        """Return the mean luminance and color difference across each edge, (2, n_edges).

        Differences are taken between the pixels `gap` beyond those that touch.
        """
        _, sizes, edge_indices = self._contraction
        sums = np.zeros((len(sizes), 2))
        sum_border_contrast(
            planes.data, n_luminance_channels, gap, self.shape[-1], self.runs,
            *self._contacts, edge_indices, sums,
        )  # fmt: skip
        return np.asarray(sums.T / sizes)
