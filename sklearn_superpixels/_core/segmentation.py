"""`Segmentation`, the result of the segmenters, and its conversion from other label maps."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike

from .._io.axes import ChannelAxis
from .._io.georeferencing import Georeferencing, check_same_grid
from .._io.masks import read_segments, relabel_sequential
from .._io.metadata import (
    ImageMetadata,
)
from .._utils.arrays import ClassArray, FloatArray, LabelArray
from .._utils.dtypes import append_fill_row, paint_labels
from .._utils.parallel import map_with_positions
from .._utils.validation import check_spacing
from .batch import as_batch
from .containers import (
    FeatureImage,
    ImageContainer,
    compute_coverage,
    make_source_fields,
    set_public_module,
)
from .feature_maps import read_feature_map
from .pixels import as_pixels
lazy from .._engine import RunLengthLabels
lazy from .pooling import pool_feature_map
lazy from .regions import group_equal_neighbors


@set_public_module
@dataclass(frozen=True, eq=False, repr=False)
class Segmentation(ImageContainer, NDArrayOperatorsMixin):
    """The superpixels of one image. It acts as its array of labels.

    Attributes
    ----------
    labels : ndarray of int32
        From 0 without gaps; -1 is no-data. Label i is row i of every table and matrix.
    n_segments : int
        The number of labels.
    centers : ndarray of shape (n_segments, ndim)
        The mean position of each segment, in pixels.
    weights : ndarray of shape (n_weights,)
        The weight of each feature in this image.
    weight_names : tuple of str
        The names of those features.
    spacing : tuple of float or None
        The size of a pixel along each axis, if it was given.
    value_range : ndarray or None
        That of the segmenter, if it was given.
    image : array, Pillow image, pathlib.Path or FeatureImage
        The source, by reference. A file is read again when a later step needs its pixels.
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

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_superpixels import Segmentation
    >>> seg = Segmentation.from_labels([[7, 7, 3], [7, 3, 3]])
    >>> seg.paint(["left", "right"])[seg == 1].tolist()
    ['right', 'right', 'right']
    """

    labels: LabelArray
    n_segments: int
    centers: FloatArray
    weights: FloatArray = field(default_factory=lambda: np.empty(0))
    weight_names: tuple[str, ...] = ()
    spacing: tuple[float, ...] | None = None
    value_range: FloatArray | None = None

    @classmethod
    def from_labels(
        cls,
        labels: Any,
        image: Any = None,
        *,
        channel_axis: ChannelAxis = "auto",
        convert2lab: bool = True,
        spacing: ArrayLike | str | None = None,
    ) -> Segmentation:
        """Pair any label map, such as another library's, with its image.

        Parameters
        ----------
        labels : array of int, DataArray or path
            It supplies the georeferencing if `image` has none, and must otherwise be on its grid.
            Renumbered from 0 in ascending order. Negative labels are no-data. So is the image's
            no-data, except in a segment that has no data at all: it keeps its label and its row.
        image : array, Pillow image, path or FeatureImage, optional
            Needed for features and plots.
        channel_axis : "auto", int or None, default="auto"
            The channel axis of `image`. With "auto", the axis that `labels` lacks holds channels.
        convert2lab : bool, default=True
            Read three channels as sRGB and ignore a constant alpha. False keeps plain bands.
        spacing : sequence of float or "metadata", optional
            The size of a pixel along each spatial axis; "metadata" reads it from `image`. If
            `labels` is a Segmentation, the default is its spacing.

        Returns
        -------
        Segmentation
            The labels with a reference to `image`.
        """
        previous = labels if isinstance(labels, Segmentation) else None
        labels, _, own = read_segments(labels)
        labels, count = relabel_sequential(labels, labels >= 0)
        location = {name: getattr(own, name) for name in Georeferencing.__dataclass_fields__}
        metadata = ImageMetadata(**location, pixel_size=own.pixel_size)
        if image is not None:
            if isinstance(image, FeatureImage):
                pixels = compute_coverage(image)
            else:
                pixels = as_pixels(
                    image, channel_axis, drop_alpha=convert2lab, spatial_shape=labels.shape
                )
            if pixels.shape != labels.shape:
                raise ValueError(
                    f"labels has shape {labels.shape}, but the image has shape {pixels.shape}."
                )
            check_same_grid(own, labels.shape, pixels.metadata, labels.shape, "labels")
            if pixels.valid is not None:
                no_data = ~pixels.valid.reshape(labels.shape)
                has_data = np.zeros(count + 1, bool)
                has_data[labels[~no_data]] = True
                labels[no_data & has_data[labels]] = -1
            is_located = pixels.metadata._is_georeferenced or not own._is_georeferenced
            metadata = pixels.metadata if is_located else replace(pixels.metadata, **location)
        if spacing is None and previous is not None:
            spacing = previous.spacing
        sizes = metadata.resolve_spacing(spacing)
        check_spacing(sizes, labels.ndim)
        return cls(
            labels,
            count,
            RunLengthLabels(labels, count).centers,
            spacing=None if sizes is None else tuple(map(float, sizes)),
            **make_source_fields(image, metadata, channel_axis, convert2lab),
        )

    def paint(self, values: ArrayLike, fill: Any = None) -> ClassArray:
        """Assign the value, or row of values, of each segment to its pixels.

        Parameters
        ----------
        values : array-like of shape (n_segments, ...)
            The value of each segment.
        fill : scalar, optional
            For no-data. By default NaN for floats, -1 for signed integers, else zero. The dtype
            of `values` is widened only if there is no-data and it cannot hold `fill`.

        Returns
        -------
        ndarray of shape ``(*labels.shape, ...)``
            The value of each pixel.
        """
        table = append_fill_row(values, self.n_segments, fill)
        if table.dtype != np.asarray(values).dtype and self.labels.min() >= 0:
            table = np.asarray(values)
        return paint_labels(table, self.labels)

    def dissolve(self, values: ArrayLike, *, return_values: bool = False) -> Any:
        """Join adjacent segments of equal value, such as a predicted class, into objects.

        Parameters
        ----------
        values : array-like of shape (n_segments, ...)
            The value of each segment. Two NaN, or two masked values, are equal.
        return_values : bool, default=False
            Whether to return the value of each object too.

        Returns
        -------
        objects : Segmentation
            Of the same image, numbered in the order of their first segments.
        values : ndarray of shape (objects.n_segments, ...)
            Only with `return_values`.
        """
        regions = make_region_map(self)
        groups, object_values = group_equal_neighbors(regions.edges.pairs, self.n_segments, values)
        objects = join_segments(self, groups, regions.areas)
        return (objects, object_values) if return_values else objects

    def pool_features(
        self, feature_map: Any, statistic: str = "mean", *, channel_axis: ChannelAxis = "auto"
    ) -> FloatArray:
        """Compute a statistic of an array over each segment: the inverse of `paint`.

        Parameters
        ----------
        feature_map : array-like of shape ``(*grid, n_channels)`` or ``grid``, DataArray or path
            Covers the whole image at any resolution. A coarser grid is interpolated linearly,
            without an upsampled copy. NaN and masked values are skipped.
        statistic : {"mean", "std", "min", "max"}, default="mean"
            The statistic of each channel.
        channel_axis : "auto", int or str, default="auto"
            The channel axis of `feature_map`. "auto" is the last, unless the map names another.

        Returns
        -------
        ndarray of shape (n_segments, n_channels) or (n_segments,)
            Row i describes label i. It is NaN where all values are missing.

        Raises
        ------
        ValueError
            If the shape of `feature_map` does not fit the image, fits it with channels first
            too under "auto", or is georeferenced on another area.
        """
        values = read_feature_map(feature_map, channel_axis, self, self.shape)
        return pool_feature_map(self.labels, self.n_segments, values, statistic)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `labels`."""
        return self.labels.shape

    @property
    def ndim(self) -> int:
        """2 for a planar image, 3 for a volume."""
        return self.labels.ndim

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of `labels`."""
        return self.labels.dtype

    def __getattr__(self, name: str) -> Any:
        # Libraries that take label images call array methods on them. None of these write.
        if name in _ARRAY_ATTRIBUTES:
            return getattr(self.labels, name)
        raise AttributeError(f"'Segmentation' object has no attribute {name!r}")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> ClassArray:
        labels = np.asarray(self.labels, dtype=dtype)
        return labels.copy() if copy else labels

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if any(isinstance(out, Segmentation) for out in kwargs.get("out", ())):
            raise TypeError("A Segmentation is frozen: write `labels = seg + 1`, not `seg += 1`.")
        arrays = (item.labels if isinstance(item, Segmentation) else item for item in inputs)
        return getattr(ufunc, method)(*arrays, **kwargs)

    def __getitem__(self, index: Any) -> Any:
        return self.labels[index]

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"Segmentation(shape={self.shape}, n_segments={self.n_segments})"


_ARRAY_ATTRIBUTES = frozenset(
    ["T", "astype", "copy", "flatten", "max", "min", "ravel", "reshape", "size", "tolist"]
)


def make_region_map(segmentation: Segmentation) -> RunLengthLabels:
    """Return the regions of `segmentation`, measured in the units of its `spacing`."""
    return RunLengthLabels(segmentation.labels, segmentation.n_segments, segmentation.spacing)


def join_segments(
    segmentation: Segmentation, groups: LabelArray, areas: FloatArray
) -> Segmentation:
    """Return the segmentation in which segment i, of ``areas[i]``, has the label ``groups[i]``."""
    sums = [np.bincount(groups, areas * coordinates) for coordinates in segmentation.centers.T]
    centers = np.transpose(sums / np.bincount(groups, areas))
    labels = np.asarray(segmentation.paint(groups), np.int32)
    return replace(segmentation, labels=labels, n_segments=len(centers), centers=centers)


def as_segmentation(source: Any) -> Segmentation:
    """Accept a `Segmentation`, a bare label map, or a pair (image, labels)."""
    if isinstance(source, Segmentation):
        return source
    if isinstance(source, tuple) and len(source) == 2 and not isinstance(source[0], Segmentation):
        return Segmentation.from_labels(source[1], source[0])
    return Segmentation.from_labels(source)


def _as_segmentation_with_image(source: Any) -> Segmentation:
    if isinstance(source, Segmentation):
        return source
    if isinstance(source, tuple | list) and len(source) == 2:
        return Segmentation.from_labels(source[1], source[0])
    raise TypeError(
        f"Expected a Segmentation or a pair (image, labels), but got {type(source).__name__}. "
        "Put a segmenter before this step."
    )


def as_segmentations(X: Any) -> list[Segmentation]:
    """List a batch of `Segmentation` objects or pairs (image, labels)."""
    return map_with_positions(_as_segmentation_with_image, 0, as_batch(X))
