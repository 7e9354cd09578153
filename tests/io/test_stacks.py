"""Microscopy stacks and DataArrays: named axes, pixel sizes and no-data."""

import dask.array as da
import numpy as np
import pytest
import tifffile
import xarray as xr
from helpers import open_windows
from numpy.testing import assert_allclose, assert_array_equal

import sklearn_superpixels as sp
from sklearn_superpixels._core.pixels import as_pixels

STACK = np.random.default_rng(0).integers(1, 4000, (5, 3, 20, 30), np.uint16)


@pytest.fixture(params=["ome", "imagej"])
def write_stack(request, tmp_path):
    def write_file(values, axes, **metadata):
        path = tmp_path / "stack.TIF"
        options = {"metadata": {"axes": axes, **metadata}, request.param: True}
        tifffile.imwrite(path, values, photometric="minisblack", **options)
        return path

    return write_file


def test_depth_and_channels(write_stack):
    path = write_stack(STACK, "ZCYX")
    pixels = as_pixels(path)
    assert_array_equal(pixels.values, np.moveaxis(STACK, 1, -1))
    assert pixels.metadata.is_color is False
    assert isinstance(open_windows(path).array, np.memmap)
    with pytest.raises(ValueError, match=r"spacing='metadata'.*has none"):
        pixels.metadata.resolve_spacing("metadata")


@pytest.mark.parametrize(("axes", "values"), [("TCYX", STACK), ("TYX", STACK[:3, 0, :, :4])])
def test_time_needs_channel_axis(write_stack, axes, values):
    path = write_stack(values, axes)
    for channel_axis in ("auto", -1):
        with pytest.raises(ValueError, match=r"channel_axis=None.*channel_axis=0"):
            as_pixels(path, channel_axis)
    assert as_pixels(path, None).shape == (len(values), *values.shape[-2:])
    assert_array_equal(
        as_pixels(path, 0).values[0].T, values.reshape(-1, *values.shape[-2:]).T.transpose(2, 0, 1)
    )


def test_time_series_of_volumes(write_stack):
    path = write_stack(STACK, "TZYX")
    with pytest.raises(ValueError, match="axis T"):
        as_pixels(path, None)
    assert as_pixels(path, 0).values.shape == (3, 20, 30, 5)


def test_pixel_size(tmp_path):
    path = tmp_path / "stack.tif"
    sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 2000}
    metadata = {"axes": "ZCYX", "PhysicalSizeZUnit": "nm", "Channel": {"Name": [*"abc"]}, **sizes}
    tifffile.imwrite(path, STACK, ome=True, photometric="minisblack", metadata=metadata)
    assert_allclose(as_pixels(path).metadata.pixel_size, (2, 0.25, 0.5))
    assert as_pixels(path).metadata.band_names == ("a", "b", "c")
    for depth, extra in ((3, {"spacing": 3}), (1, {})):
        metadata = {"axes": "ZCYX", "unit": "um", **extra}
        tifffile.imwrite(path, STACK, imagej=True, resolution=(2, 4), metadata=metadata)
        assert_allclose(as_pixels(path).metadata.pixel_size, (depth, 0.25, 0.5))
    tifffile.imwrite(path, STACK[0, 0], resolution=(72, 72))
    assert as_pixels(path).metadata.pixel_size is None


def test_pyramid_gives_its_full_resolution(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tiff:
        tiff.write(STACK[:, 0], subifds=1, tile=(16, 16), metadata={"axes": "CYX"})
        tiff.write(STACK[:, 0, ::2, ::2], subfiletype=1, tile=(16, 16))
    assert_array_equal(as_pixels(tmp_path / "a.ome.tif").values[0], np.moveaxis(STACK[:, 0], 0, 2))


def test_thumbnail_and_single_frame_axis_are_skipped(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(STACK[0, 0, ::4, ::4], subfiletype=1)
        tiff.write(STACK[0, :1])
    assert_array_equal(as_pixels(tmp_path / "a.tif").values[..., 0], STACK[0, :1])
    assert as_pixels(tmp_path / "a.tif").shape == (20, 30)


def test_fourth_channel_of_a_stored_array_is_data(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", STACK[:4, 0], photometric="rgb", planarconfig="separate")
    assert as_pixels(tmp_path / "a.tif").n_channels == 4


def test_data_array_dimensions():
    array = xr.DataArray(STACK[:, 0], dims=("time", "y", "x"))
    assert as_pixels(array, "time").shape == as_pixels(array.rename(time="band")).shape == (20, 30)
    volume = array.rename(time="z").assign_coords(
        z=np.arange(5) * 3, y=np.arange(20), x=np.arange(30)
    )
    assert as_pixels(volume).metadata.pixel_size == (3, 1, 1)
    with pytest.raises(ValueError, match=r"time.*channel_axis"):
        as_pixels(array[..., :3])
    with pytest.raises(ValueError, match=r"'band'.*\('time', 'y', 'x'\)"):
        as_pixels(array, "band")
    with pytest.raises(ValueError, match="dimension name"):
        as_pixels(STACK[:, 0], "band")


@pytest.mark.parametrize(
    "convert",
    [
        lambda image: da.from_array(image, 8),
        lambda image: xr.DataArray(image),
        lambda image: xr.DataArray(image.filled(0), attrs={"_FillValue": np.uint16(0)}),
        lambda image: xr.DataArray(image.filled(0), attrs={"nodata": 0}).chunk(8),
    ],
)
def test_lazy_arrays_keep_no_data(convert):
    valid = np.indices((20, 30))[0] > 4
    source = convert(np.ma.masked_array(STACK[0, 0], ~valid))
    assert_array_equal(sp.cas(source, 6) >= 0, valid)
    assert_array_equal(sp.cas(STACK[0, 0], 6, mask=source) >= 0, valid)
    labels = np.arange(600).reshape(20, 30)
    assert sp.metrics.achievable_segmentation_accuracy(source, np.where(valid, labels, 0)) == 1
