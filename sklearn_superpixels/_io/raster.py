"""Rasters as GDAL reads them, through rasterio: whole, or by windows."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .._utils.arrays import ImageArray, MaskArray
from .._utils.validation import import_extra
from .arrays import WindowedArray, count_channels, invert_values, mask_pixels, match_nodata
from .errors import name_file_in_errors
from .georeferencing import Transform, compute_pixel_size, ignore_missing_georeferencing
from .metadata import ImageMetadata

_RGB = ("red", "green", "blue")
_ALPHA_SAMPLE_BLOCKS = 32


def open_dataset(path: Path) -> Any:
    """Open `path` with rasterio. A file without georeferencing is valid input."""
    rasterio = import_extra("rasterio", "io")
    with ignore_missing_georeferencing():
        return rasterio.open(path)


def _get_transform(dataset: Any) -> Transform | None:
    # GDAL's PNM driver leaves the transform uninitialized unless there is a world file.
    is_undefined = dataset.driver == "PNM" and len(dataset.files) == 1
    return None if is_undefined or dataset.transform.is_identity else tuple(dataset.transform)[:6]


def is_georeferenced(dataset: Any) -> bool:
    return bool(dataset.crs or dataset.gcps[0] or dataset.rpcs or _get_transform(dataset))


def is_mostly_opaque(blocks: Iterable[ImageArray]) -> bool:
    """Return whether most nonzero values in the `blocks` of a band equal the maximum.

    That holds for real alpha, and not for data in a band that a writer tagged as alpha by default.
    """
    samples = []
    for block in blocks:
        if (nonzero := block[block != 0]).size:
            samples.append(nonzero)
        if len(samples) == _ALPHA_SAMPLE_BLOCKS:
            break
    if not samples:
        return True
    values = np.concatenate(samples)
    return bool(2 * np.count_nonzero(values == values.max()) > len(values))


def _read_scattered_blocks(dataset: Any, band: int) -> Iterator[ImageArray]:
    """Yield every block of `band`, in an order whose first few blocks span the raster."""
    height, width = dataset.block_shapes[band - 1]
    n_columns = math.ceil(dataset.width / width)
    n_blocks = n_columns * math.ceil(dataset.height / height)
    for index in np.argsort(np.arange(n_blocks) * (math.sqrt(5) - 1) / 2 % 1):
        yield dataset.read(band, window=dataset.block_window(band, *divmod(index, n_columns)))


class RasterArray(WindowedArray):
    """A raster file as a lazy array (height, width, bands), whose slices are masked on no-data.

    Each read opens the file anew, so the array is thread-safe and picklable. With `as_labels`,
    a palette is not applied, and a single band has shape (height, width).
    """

    def __init__(
        self, path: Path, dataset: Any, *, as_labels: bool = False, trust_alpha: bool = False
    ) -> None:
        self.path = path
        tags = {
            band: tag.name for band, tag in zip(dataset.indexes, dataset.colorinterp, strict=True)
        }
        alpha_tags = [band for band, tag in tags.items() if tag == "alpha" and len(tags) > 1]
        alpha_bands = [
            band
            for band in alpha_tags
            if trust_alpha or is_mostly_opaque(_read_scattered_blocks(dataset, band))
        ]
        self._bands = [band for band in tags if band not in alpha_bands]
        is_rgb = sorted(tags[band] for band in self._bands) == sorted(_RGB)
        if is_rgb:
            self._bands.sort(key=lambda band: _RGB.index(tags[band]))
        self._select_mask(dataset, alpha_bands, is_rgb)
        self._is_inverted = not as_labels and "MINISWHITE" in dataset.tags(ns="IMAGE_STRUCTURE")

        self._palette = None
        if tags[self._bands[0]] == "palette" and len(self._bands) == 1 and not as_labels:
            colors = list(dataset.colormap(self._bands[0]).values())
            self._palette = np.array(colors, np.uint8)
        self._n_channels = n_channels = len(self._bands) if self._palette is None else 3
        self.shape = (
            dataset.shape if as_labels and n_channels == 1 else (*dataset.shape, n_channels)
        )
        self.ndim = len(self.shape)
        self.chunks = (*dataset.block_shapes[0], n_channels)[: self.ndim]
        self.dtype = np.dtype(dataset.dtypes[0] if self._palette is None else np.uint8)

        crs = dataset.crs.to_wkt() if dataset.crs else None
        transform = _get_transform(dataset)
        is_untagged = dataset.driver == "JP2OpenJPEG" and trust_alpha and not is_rgb
        descriptions = [dataset.descriptions[band - 1] for band in self._bands]
        names = tuple(name or f"band_{index}" for index, name in enumerate(descriptions))
        self.metadata = ImageMetadata(
            crs=crs,
            transform=transform,
            band_names=names if any(descriptions) and self._palette is None else None,
            pixel_size=compute_pixel_size(crs, transform),
            is_color=None if len(self._bands) == 1 or is_untagged else is_rgb,
            has_false_alpha=dataset.count in alpha_tags and dataset.count in self._bands,
        )

    def _select_mask(self, dataset: Any, alpha_bands: list[int], is_rgb: bool) -> None:
        """Select the sources of no-data. As in GDAL, a mask band overrides the others."""
        flags = [{flag.name for flag in dataset.mask_flag_enums[band - 1]} for band in self._bands]
        is_per_dataset = "per_dataset" in flags[0] and "alpha" not in flags[0]
        self._mask_bands = self._bands[:1] if is_per_dataset else [] if all(flags) else self._bands
        self._alpha_bands = [] if self._mask_bands else alpha_bands
        nodata = [dataset.nodatavals[band - 1] for band in self._bands]
        is_overridden = self._mask_bands or (
            alpha_bands and nodata[0] == 0
        )  # Opaque black is data.
        self._nodata = [] if is_overridden or all(value is None for value in nodata) else nodata
        self._is_rgb = is_rgb

    def _find_missing_values(self, dataset: Any, window: Any, values: ImageArray) -> Any:
        """Return the mask of `values`, with one channel or one for each band, or None."""
        if self._mask_bands:
            return np.moveaxis(dataset.read_masks(self._mask_bands, window=window) == 0, 0, 2)
        if len(set(self._nodata)) > 1:
            bands = zip(np.moveaxis(values, 2, 0), self._nodata, strict=True)
            return np.dstack([match_nodata(band, nodata) for band, nodata in bands])
        # GDAL's own mask of a no-data value would decode the window a second time.
        return match_nodata(values, self._nodata[0]) if self._nodata else None

    def _read_window(self, dataset: Any, window: Any) -> ImageArray:
        (top, bottom), (left, right) = window
        values = np.empty((bottom - top, right - left, len(self._bands)), dataset.dtypes[0])
        if values.size == 0:
            return np.empty((*values.shape[:2], self._n_channels), self.dtype)
        dataset.read(self._bands, window=window, out=np.moveaxis(values, 2, 0))
        no_data: MaskArray = np.zeros(values.shape[:2], bool)
        for band in self._alpha_bands:
            no_data |= dataset.read(band, window=window) == 0
        missing = self._find_missing_values(dataset, window, values)
        if missing is not None and (self._is_rgb or missing.shape[2] == 1):
            # A color whose red, green or blue equals the no-data value is still a color.
            no_data, missing = no_data | (count_channels(missing) == missing.shape[2]), None
        if self._palette is not None:
            colors = self._palette.take(values[..., 0].astype(np.intp), axis=0, mode="clip")
            values, no_data = colors[..., :3], no_data | (colors[..., 3] == 0)
        elif self._is_inverted:
            values = invert_values(values)
        if missing is None or not missing.any():
            return mask_pixels(values, no_data)
        missing[no_data] = True
        return np.ma.masked_array(values, missing)

    def __getitem__(self, index: slice | tuple[slice, ...]) -> ImageArray:
        index = index if isinstance(index, tuple) else (index,)
        rows, columns, bands = (*index, slice(None), slice(None), slice(None))[:3]
        spans = range(self.shape[0])[rows], range(self.shape[1])[columns]
        if any(span.step != 1 for span in spans):
            raise IndexError(f"A raster window needs slices with a step of 1; got {index}.")
        window = tuple((span.start, span.start + len(span)) for span in spans)
        with name_file_in_errors(self.path), open_dataset(self.path) as dataset:
            return self._read_window(dataset, window)[..., bands if self.ndim == 3 else 0]
