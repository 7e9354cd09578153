"""Rasters that GDAL writes, compared with what rasterio reads."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rasterio
import rioxarray
from helpers import open_windows
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.enums import ColorInterp
from sklearn.pipeline import make_pipeline

import sklearn_superpixels as sp
from sklearn_superpixels._core.pixels import as_pixels
from sklearn_superpixels._io.arrays import load_array
from sklearn_superpixels._io.masks import as_ground_truth, open_label_map

VALID = np.indices((48, 64)).sum(axis=0) > 30
LAYOUTS = {
    "strips": {},
    "planar tiles": {"tiled": True, "blockxsize": 16, "blockysize": 16, "interleave": "band"},
    "cog": {"driver": "COG", "blocksize": 16, "compress": "deflate"},
}


def make_bands(count, dtype=np.uint8):
    return np.random.default_rng(0).integers(1, 120, (count, 48, 64)).astype(dtype)


def assert_matches_rasterio(path, n_channels):
    pixels = as_pixels(path)
    with rasterio.open(path) as dataset:
        assert_array_equal(dataset.dataset_mask() > 0, VALID)
        expected = np.moveaxis(dataset.read(), 0, 2)[..., :n_channels]
    assert_array_equal(pixels.valid[0], VALID)
    assert_array_equal(pixels.values[0][VALID], expected[VALID])
    return pixels


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("count", "dtype", "nodata"),
    [(1, "f4", -3.4e38), (3, "u1", 0), (2, "f4", np.nan), (6, "i2", -9999), (1, "f8", -np.inf)],
)
def test_nodata_value(write_raster, layout, count, dtype, nodata):
    bands = make_bands(count, dtype)
    bands[:, ~VALID] = nodata
    assert_matches_rasterio(write_raster(bands, nodata=nodata, **LAYOUTS[layout]), count)


@pytest.mark.parametrize("is_internal", [True, False])
@pytest.mark.parametrize("count", [1, 3, 5])
def test_mask_band_with_overviews(write_raster, is_internal, count):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=is_internal):
        path = write_raster(make_bands(count), mask=VALID)
        with rasterio.open(path, "r+") as dataset:
            dataset.build_overviews([2, 4])
    assert_matches_rasterio(path, count)


@pytest.mark.parametrize("driver", ["GTiff", "COG", "PNG", "JP2OpenJPEG"])
def test_real_alpha(write_raster, driver):
    bands = make_bands(4)
    bands[3] = VALID * 255
    suffix = {"PNG": "png", "JP2OpenJPEG": "jp2"}.get(driver, "tif")
    tags = [ColorInterp.red, ColorInterp.green, ColorInterp.blue, ColorInterp.alpha]
    options = {"reversible": True, "quality": 100} if suffix == "jp2" else {}
    path = write_raster(
        bands, f"a.{suffix}", attributes={"colorinterp": tags}, driver=driver, **options
    )
    metadata = assert_matches_rasterio(path, 3).metadata
    assert (metadata.is_color, metadata.pixel_size) == (True, (20, 10))


def test_data_tagged_as_alpha_is_a_band(write_raster):
    bands = make_bands(4)
    bands[3, :40] = 0
    assert as_pixels(write_raster(bands, nodata=0)).missing.sum() == 40 * 64
    pixels = as_pixels(write_raster(bands))
    assert (pixels.valid, pixels.metadata.is_color) == (None, False)
    assert_array_equal(pixels.values[0], np.moveaxis(bands, 0, 2))


def test_alpha_before_other_bands(write_raster):
    bands = make_bands(5)
    bands[3] = VALID * 255
    tags = [ColorInterp[name] for name in ("red", "green", "blue", "alpha", "undefined")]
    pixels = as_pixels(write_raster(bands, attributes={"colorinterp": tags}))
    assert_array_equal(pixels.valid[0], VALID)
    assert_array_equal(pixels.values[0], np.moveaxis(bands[[0, 1, 2, 4]], 0, 2))


def test_rounded_float_nodata(write_raster):
    bands = np.where(VALID, make_bands(1, "f4"), np.finfo("f4").min)
    assert_matches_rasterio(write_raster(bands, nodata=-3.402823e38), 1)


def test_jpeg_compression_with_mask(write_raster):
    path = write_raster(make_bands(3), mask=VALID, compress="jpeg", photometric="ycbcr")
    assert assert_matches_rasterio(path, 3).metadata.is_color


def test_tags_decide_between_color_and_bands(write_raster):
    bands = make_bands(3, np.uint16)
    assert not sp.Segmentation.from_labels(VALID, write_raster(bands)).convert2lab
    assert sp.Segmentation.from_labels(VALID, write_raster(bands, photometric="rgb")).convert2lab
    tags = [ColorInterp.blue, ColorInterp.green, ColorInterp.red]
    pixels = as_pixels(write_raster(bands, attributes={"colorinterp": tags}))
    assert_array_equal(pixels.values[0], np.moveaxis(bands[::-1], 0, 2))


def test_nodata_in_one_band(write_raster):
    bands = make_bands(3)
    bands[1, :9] = 0
    color = as_pixels(write_raster(bands, nodata=0))
    assert (color.valid, color.missing, color.values[0, 0, 0, 1]) == (None, None, 0)
    pixels = as_pixels(write_raster(bands, nodata=0, photometric="minisblack"))
    assert pixels.valid is None
    assert_array_equal(pixels.missing[0], np.moveaxis(bands == 0, 0, 2))


def test_palette_gives_colors_or_classes(write_raster):
    indices = make_bands(1) % 3 * VALID + np.uint8(9) * ~VALID
    colors = {0: (9, 8, 7, 255), 1: (200, 0, 0, 255), 2: (0, 90, 0, 255), 9: (0, 0, 0, 255)}
    path = write_raster(indices, colormap=colors, nodata=9)
    pixels, truth = as_pixels(path), as_ground_truth(path, VALID)
    assert_array_equal(pixels.valid[0], VALID)
    assert_array_equal(pixels.values[0][VALID], [colors[i][:3] for i in indices[0][VALID]])
    assert_array_equal(truth.filled(99), np.where(VALID, indices[0], 99))
    assert_array_equal(open_label_map(path).array[5:, :20].filled(99), truth.filled(99)[5:, :20])


def test_mask_on_another_grid_raises(write_raster):
    segmentation = sp.Segmentation.from_labels(VALID, write_raster(make_bands(1)))
    shifted = rasterio.Affine(*segmentation.transform) @ rasterio.Affine.translation(3, 0)
    with pytest.raises(ValueError, match=r"mask\.tif has the transform"):
        as_ground_truth(write_raster(make_bands(1), "mask.tif", transform=shifted), segmentation)


@pytest.mark.parametrize("source_kind", ["path", "data array", "dask data array"])
def test_windows_equal_the_whole(write_raster, source_kind):
    bands = make_bands(5, np.int16) * VALID
    bands[2, 30:] = 0
    source = write_raster(bands, nodata=0, **LAYOUTS["planar tiles"])
    if source_kind != "path":
        source = rioxarray.open_rasterio(source, chunks=20 if "dask" in source_kind else None)
    array, axis, _ = pickle.loads(pickle.dumps(open_windows(source)))
    expected = np.moveaxis(np.ma.masked_equal(bands, 0), 0, axis)

    def check_window(start):
        window = [slice(start, start + 20), slice(start, None)]
        window.insert(axis, slice(None))
        actual = load_array(array[tuple(window)])
        assert_array_equal(np.ma.filled(actual, -1), expected[tuple(window)].filled(-1))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(check_window, range(0, 48, 7)))


@pytest.mark.parametrize("open_source", [str, rioxarray.open_rasterio])
def test_georeferencing_is_kept(write_raster, open_source):
    names = ("red", "nir", "swir")
    path = write_raster(make_bands(3, np.uint16), attributes={"descriptions": names})
    segmentation = sp.Segmentation.from_labels(VALID, open_source(path), spacing="metadata")
    restored = pickle.loads(pickle.dumps(segmentation))
    with rasterio.open(path) as dataset:
        assert rasterio.CRS.from_wkt(restored.crs) == dataset.crs
        assert rasterio.Affine(*restored.transform) == dataset.transform
    assert (restored.band_names, restored.spacing, restored.convert2lab) == (names, (20, 10), False)
    assert open_source is not str or b"rasterio" not in pickle.dumps(segmentation)


def test_transform_follows_a_sliced_data_array(write_raster):
    array = rioxarray.open_rasterio(write_raster(make_bands(2)))[:, 4:, 6::2]
    assert_allclose(as_pixels(array).metadata.transform, (20, 0, 500_055, 0, -20, 3_999_920))
    transposed = as_pixels(array.transpose("x", "y", "band")).metadata
    assert_allclose(transposed.transform, (0, 20, 500_055, -20, 0, 3_999_920))


@pytest.mark.parametrize("open_source", [str, rioxarray.open_rasterio])
def test_spacing_in_degrees_raises(write_raster, open_source):
    transform = rasterio.Affine(0.1, 0, 10, 0, -0.1, 50)
    source = open_source(write_raster(make_bands(1), crs="EPSG:4326", transform=transform))
    with pytest.raises(ValueError, match="degrees"):
        sp.Segmentation.from_labels(VALID, source, spacing="metadata")


def test_too_many_band_values_are_refused_from_the_header(tmp_path):
    options = {"sparse_ok": True, "tiled": True, "transform": rasterio.Affine.scale(2)}
    rasterio.open(
        tmp_path / "a.tif", "w", "GTiff", 2048, 2048, 500, dtype="uint8", **options
    ).close()
    with pytest.raises(ValueError, match=r"a\.tif.*500 bands.*tiling"):
        sp.cas(tmp_path / "a.tif")


def load_format_1_segmentation(path, convert2lab):
    state = vars(sp.Segmentation.from_labels(VALID)) | {"digest": as_pixels(path).metadata.digest}
    state = {name: state[name] for name in ("labels", "n_segments", "centers", "digest")}
    stored = sp.Segmentation.__new__(sp.Segmentation)
    stored.__setstate__(state | {"image": path, "convert2lab": convert2lab})
    return stored


@pytest.mark.parametrize("convert2lab", [True, False])
@pytest.mark.parametrize("kind", ["false alpha", "mask band", "untagged", "16-bit ppm"])
def test_format_1_segmentation_keeps_its_table(write_raster, tmp_path, kind, convert2lab):
    bands, path = make_bands(4), tmp_path / "image.ppm"
    image = np.moveaxis(bands[:3], 0, 2)
    if kind == "16-bit ppm":
        path.write_bytes(b"P6 64 48 65535\n" + (image * np.uint16(257)).astype(">u2").tobytes())
    elif kind == "false alpha":
        path = write_raster(bands)
    else:
        options = {"mask": VALID} if kind == "mask band" else {"photometric": "minisblack"}
        path = write_raster(bands[:3], **options)
    expected = sp.Segmentation.from_labels(VALID, image, convert2lab=convert2lab)
    features = sp.SuperpixelFeatures().fit([expected])
    stored = load_format_1_segmentation(path, convert2lab)
    assert_array_equal(features.transform([stored]), features.transform([expected]))


@pytest.mark.parametrize("open_source", [str, rioxarray.open_rasterio])
def test_georeferencing_passes_through_a_pipeline(write_raster, open_source):
    path = write_raster(make_bands(3, np.uint16) * VALID, nodata=0)
    segmenter = sp.CASSegmenter(20, spacing="metadata")
    steps = make_pipeline(sp.BandFeatures(), sp.TextureFeatures(), segmenter, sp.RegionMerger(5))
    [segmentation] = steps.fit_transform([open_source(path)])
    assert_array_equal(segmentation >= 0, VALID)
    assert rasterio.CRS.from_wkt(segmentation.crs).to_epsg() == 32633
    assert segmentation.transform == (10, 0, 500_000, 0, -20, 4_000_000)
    assert segmentation.spacing == (20, 10)
