"""Labels, classes and overlays as image files."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core.rendering import render_image, select_slice
from .._core.segmentation import Segmentation, as_segmentation
from .._core.sources import get_source
from .._io.classes import Legend, encode_text, is_text
from .._io.data_arrays import is_data_array
from .._io.files import is_image_view, is_path
from .._io.masks import read_label_map
from .._io.writing import (
    TIFF_SUFFIXES,
    FilePath,
    check_output_path,
    choose_nodata,
    convert_to_raster_dtype,
    create_geotiff,
    write_atomically,
    write_bytes,
)
from .._utils.arrays import ImageArray
from .._utils.dtypes import find_common_dtype
from .._utils.validation import InvalidParameter, import_extra

GDAL_NODATA_TAG = 42113
JPEG_SUFFIXES = (".jpg", ".jpeg")
JPEG_OPTIONS = frozendict(quality=95, subsampling=0)
PNG_OPTIONS = frozendict(level=1, strategy="rle", filter="sub")


def _is_georeferenced(segmentation: Segmentation) -> bool:
    return segmentation.ndim == 2 and segmentation._is_georeferenced


def _write_geotiff(
    segmentation: Segmentation, path: Path, raster: ImageArray, **options: Any
) -> None:
    with create_geotiff(path, raster.shape, raster.dtype, segmentation, **options) as writer:
        writer.write_window((slice(0, raster.shape[0]), slice(0, raster.shape[1])), raster)


def _make_ome_sizes(segmentation: Segmentation) -> dict[str, Any]:
    """Return the pixel size as OME attributes. Only a file's is known to be in micrometers."""
    sizes = segmentation.pixel_size or segmentation.spacing or ()
    image = get_source(segmentation).image
    is_metric = segmentation.pixel_size and (is_path(image) or is_image_view(image))
    attributes: dict[str, Any] = {}
    for axis, size in zip("XYZ", sizes[::-1], strict=False):
        attributes[f"PhysicalSize{axis}"] = size
        attributes[f"PhysicalSize{axis}Unit"] = "µm" if is_metric else "reference frame"
    return attributes


def _make_colormap(legend: Legend) -> ImageArray:
    colormap = np.zeros((3, legend.nodata + 1), np.uint16)
    colormap[:, legend.codes] = np.reshape([*legend.colors.values()], (-1, 3)).T * 257
    return colormap


def _write_tiff(
    segmentation: Segmentation,
    path: Path,
    raster: ImageArray,
    nodata: float | None,
    legend: Legend | None = None,
) -> None:
    has_channels, sizes = raster.ndim > segmentation.ndim, _make_ome_sizes(segmentation)
    is_ome_dtype = raster.dtype.kind == "f" or raster.itemsize < 8
    with write_atomically(path) as temporary_path:
        import_extra("tifffile", "io").imwrite(
            temporary_path,
            raster,
            ome=True if sizes and is_ome_dtype else None,
            photometric="palette" if legend else "minisblack",
            planarconfig="contig" if has_channels else None,
            compression="zlib",
            compressionargs={"level": 1},
            bigtiff=raster.nbytes >= 2**32,
            metadata={"axes": "ZYX"[-segmentation.ndim :] + "S" * has_channels, **sizes},
            extratags=[] if nodata is None else [(GDAL_NODATA_TAG, "s", 0, str(nodata), True)],
            colormap=legend and _make_colormap(legend),
        )
        if legend:
            legend.write_categories(temporary_path)


def _save_image(path: Path, image: Any, format_name: str, **options: Any) -> None:
    image.save(buffer := io.BytesIO(), format_name, **options)
    write_bytes(path, buffer.getbuffer())


def _write_png(path: Path, raster: ImageArray, nodata: float | None) -> None:
    low, high = raster.min(), raster.max()
    if raster.ndim != 2 or raster.dtype.kind == "f" or low < 0 or high > 65535:
        raise InvalidParameter(
            f"PNG holds one 2-D band of integers from 0 to 65535, but the raster has shape "
            f"{raster.shape} and {raster.dtype} values from {low} to {high}, no-data included. "
            "Use a path that ends in .tif."
        )
    dtype = np.uint8 if high < 256 else np.uint16
    image = import_extra("PIL.Image", "io").fromarray(raster.astype(dtype))
    is_transparent = nodata is not None and low <= nodata <= high
    _save_image(
        path, image, "PNG", **({"transparency": int(nodata or 0)} if is_transparent else {})
    )


def _paint_raster(
    segmentation: Segmentation, values: ArrayLike | None, nodata: float | None
) -> tuple[ImageArray, float | None]:
    """Return the raster of `values`, and the no-data value that it uses."""
    labels, n_segments = segmentation.labels, segmentation.n_segments
    values = np.arange(n_segments, dtype=np.int32) if values is None else np.asanyarray(values)
    is_missing = labels < 0
    if values.shape[: labels.ndim] != labels.shape:
        if values.shape[:1] != (n_segments,):
            raise InvalidParameter(
                f"values must have one row for each of the {n_segments} segments, or the shape "
                f"{labels.shape}; got shape {values.shape}."
            )
        values = values.take(labels, axis=0) if n_segments else np.zeros(labels.shape, np.int32)
    if values.shape != labels.shape:
        values, is_missing = values.reshape(*labels.shape, -1), is_missing[..., None]
    is_missing = is_missing | np.ma.getmaskarray(values)
    raster = convert_to_raster_dtype(np.asarray(values))
    if nodata is None and not is_missing.any():
        return raster, np.nan if raster.dtype.kind == "f" else None
    if nodata is None:
        nodata = choose_nodata(raster[~is_missing])
    elif ((raster == nodata) & ~is_missing).any():
        raise InvalidParameter(f"nodata={nodata!r} is also the value of a segment.")
    raster = raster.astype(find_common_dtype(raster, np.asarray(nodata)))
    raster[is_missing] = nodata
    return raster, nodata


def write_classes(
    segmentation: Segmentation, path: Path, codes: ImageArray, legend: Legend
) -> None:
    """Write the `codes` of each pixel with their names and colors."""
    if path.suffix.lower() != ".png":
        if segmentation.ndim == 2:
            return _write_geotiff(segmentation, path, codes, nodata=legend.nodata, legend=legend)
        return _write_tiff(segmentation, path, codes, legend.nodata, legend)
    if codes.ndim != 2 or codes.dtype != np.uint8:
        raise InvalidParameter(
            "PNG holds 2-D maps of up to 255 classes. Use a path that ends in .tif."
        )
    image = import_extra("PIL.Image", "io").fromarray(codes)
    image.putpalette([value for code in range(256) for value in legend.colors.get(code, (0, 0, 0))])
    texts = import_extra("PIL.PngImagePlugin", "io").PngInfo()
    for key, name in legend.tags.items():
        texts.add_itxt(key, name)
    _save_image(path, image, "PNG", transparency=legend.nodata, pnginfo=texts)


def _write_text(segmentation: Segmentation, path: Path, values: ImageArray, nodata: Any) -> None:
    if nodata is not None:
        raise InvalidParameter(f"Text classes have their own no-data code; got nodata={nodata!r}.")
    if values.shape == segmentation.shape:
        codes, legend = encode_text(
            np.ma.masked_array(
                np.asarray(values), np.ma.getmaskarray(values) | (segmentation.labels < 0)
            )
        )
    else:
        codes, legend = encode_text(values)
        codes = segmentation.paint(codes, legend.nodata)
    write_classes(segmentation, path, codes, legend)


def write_raster(
    segmentation: Any,
    path: FilePath,
    values: ArrayLike | None = None,
    *,
    nodata: float | None = None,
) -> None:
    """Write the labels, or a value for each segment, as PNG, TIFF or GeoTIFF.

    Parameters
    ----------
    segmentation : Segmentation, label map or pair (image, labels)
        Its georeferencing, or else its pixel size as OME metadata, is written to a TIFF.
    path : str or path-like
        A ".tif", ".tiff" or ".png" file. PNG holds only 2-D integers from 0 to 65535.
    values : array-like, optional
        Values to write in place of the labels: a value or a row of bands for each segment, or
        an array in the image's spatial shape with any bands last, such as a prediction. Text is
        written as codes from 0 in sorted order, with their names and a color table.
    nodata : int or float, optional
        The value of no-data pixels, which is also tagged in the file. By default NaN for floats,
        and for integers -1 or, if any value is negative, one less than the lowest.

    Raises
    ------
    ValueError
        If the format cannot hold the values, or `path` is the file that was segmented.

    See Also
    --------
    sklearn_superpixels.tiling.paint_tiled : Writes rasters that do not fit in memory.
    """
    path = check_output_path(path, "path", (*TIFF_SUFFIXES, ".png"), segmentation=segmentation)
    segmentation = as_segmentation(segmentation)
    if is_data_array(values) and getattr(values, "ndim", 0) > 1:
        values = read_label_map(values, segmentation)
    values = None if values is None else np.asanyarray(values)
    shapes = (segmentation.n_segments,), segmentation.shape
    if values is not None and is_text(values) and values.shape in shapes:
        return _write_text(segmentation, path, values, nodata)
    raster, nodata = _paint_raster(segmentation, values, nodata)
    if values is None and nodata is None:
        nodata = -1
    if path.suffix.lower() == ".png":
        _write_png(path, raster, nodata)
    elif _is_georeferenced(segmentation):
        _write_geotiff(segmentation, path, raster, nodata=nodata)
    else:
        _write_tiff(segmentation, path, raster, nodata)


def write_overlay(
    segmentation: Any,
    path: FilePath,
    *,
    color: str | tuple[int, int, int] = "yellow",
    z: int | None = None,
) -> None:
    """Write the image at its own size, with segment borders drawn one pixel wide.

    Parameters
    ----------
    segmentation : Segmentation or pair (image, labels)
        The image is shown as in `plotting.plot_outlines`. No-data is transparent; black in JPEG.
    path : str or path-like
        A ".png", ".jpg", ".jpeg", ".tif" or ".tiff" file. A TIFF keeps the CRS and transform.
    color : str or (red, green, blue), default="yellow"
        The color of the borders: a CSS color, or three integers from 0 to 255.
    z : int, optional
        The slice of a volume; by default the middle one.

    Raises
    ------
    ValueError
        If `path` has another suffix, or is the file that was segmented.
    """
    suffixes = (".png", *JPEG_SUFFIXES, *TIFF_SUFFIXES)
    path = check_output_path(path, "path", suffixes, segmentation=segmentation)
    segmentation = as_segmentation(segmentation)
    labels = select_slice(segmentation.labels, segmentation.ndim, z)
    is_border = np.zeros(labels.shape, bool)
    is_border[:-1] = labels[:-1] != labels[1:]
    is_border[:, :-1] |= labels[:, :-1] != labels[:, 1:]

    pillow = import_extra("PIL.Image", "io")
    overlay = pillow.fromarray(render_image(segmentation, z))
    overlay.paste(color, mask=pillow.fromarray(is_border & (labels >= 0)))
    is_jpeg = path.suffix.lower() in JPEG_SUFFIXES
    if labels.min() >= 0:
        overlay = overlay.convert("RGB")
    elif is_jpeg:
        overlay = pillow.composite(overlay, pillow.new("RGB", overlay.size), overlay)
    if path.suffix.lower() in TIFF_SUFFIXES and _is_georeferenced(segmentation):
        _write_geotiff(segmentation, path, np.asarray(overlay), nodata=None, is_color=True)
    elif path.suffix.lower() == ".png":  # Pillow takes four times as long, to select filters.
        encode = import_extra("imagecodecs", "io").png_encode
        write_bytes(path, encode(np.asarray(overlay), **PNG_OPTIONS))
    elif is_jpeg:
        _save_image(path, overlay, "JPEG", **JPEG_OPTIONS)
    else:
        _save_image(path, overlay, "TIFF")
