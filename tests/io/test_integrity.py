"""Part of a file is never taken for the whole, and its content selects the reader."""

import logging
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import rasterio.shutil
import rioxarray
import tifffile
from helpers import open_windows
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import sklearn_superpixels as sp
from sklearn_superpixels._core.pixels import as_pixels
from sklearn_superpixels._io.metadata import ReadRequest
from sklearn_superpixels._io.readers import is_image_file, open_source

STACK = np.random.default_rng(0).integers(1, 250, (10, 100, 120), np.uint8)
RASTERS = {
    "ENVI": "a.dat",
    "EHdr": "a.bil",
    "HFA": "a.img",
    "AAIGrid": "a.asc",
    "PCIDSK": "a.pix",
    "RST": "a.rst",
    "PNG": "a.png",
    "PNM": "a.pgm",
    "GTiff": "a.tif",
}
pytestmark = pytest.mark.filterwarnings("ignore:Dataset has no geotransform")  # On writing PNM.


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])


def assert_refused(path, cause, **options):
    with pytest.raises(ValueError, match=rf"(?s){path.name}.*({cause})"):
        as_pixels(path, **options)
    with pytest.raises(ValueError, match=rf"(?s){path.name}.*({cause})"):
        sp.tiling.segment_tiled(sp.CASSegmenter(2000, **options), path, tile_size=64)


def load_as_format_2(segmentation, **fields):
    state = {name: getattr(segmentation, name) for name in ("labels", "n_segments", "centers")}
    stored = sp.Segmentation.__new__(sp.Segmentation)
    stored.__setstate__(state | fields | {"_format_version": 2, "is_format_1_file": False})
    return stored


@pytest.mark.parametrize("driver", RASTERS)
def test_gdal_formats_are_read_whole_or_refused(write_raster, driver):
    path = write_raster(STACK[:1].repeat(5, axis=1), RASTERS[driver], driver=driver)
    assert_array_equal(as_pixels(path).values[0, ::5, :, 0], STACK[0])
    assert as_pixels(path).metadata.pixel_size == (None if driver == "PNM" else (20, 10))
    assert [each for each in path.parent.iterdir() if is_image_file(each)] == [path]
    truncate_file(path)
    assert_refused(path, "")


@pytest.mark.parametrize("driver", ["ENVI", "EHdr", "PNM"])
def test_padded_raw_raster_is_refused(write_raster, driver):
    path = write_raster(STACK[:1], RASTERS[driver], driver=driver)
    path.write_bytes(path.read_bytes() * 2)
    assert_refused(path, "padded")


def test_npy_with_two_arrays_is_refused(tmp_path):
    with open("a.npy", "wb") as file:
        np.save(file, STACK[0]), np.save(file, STACK[1])
    assert_refused(tmp_path / "a.npy", "several arrays")


def test_raw_data_that_resembles_a_picture(write_raster):
    bands = STACK[:1].copy()
    bands[0, 0, :18] = [0, 0, 3, *[0] * 9, 9, 0, 9, 0, 8, 0]  # A valid TGA header.
    path = write_raster(bands, "a.dat", driver="ENVI")
    assert_array_equal(as_pixels(path).values[..., 0], bands)


@pytest.mark.parametrize("suffix", ["tif", "png", "npy", "jp2", "bmp"])
def test_suffix_does_not_select_the_reader(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    np.save(path, STACK[0]) if suffix == "npy" else Image.fromarray(STACK[0]).save(path)
    for name in ("b.jpg", "no suffix", "a!b;c?d#e%20.data"):
        path = path.rename(tmp_path / name)
        assert is_image_file(path)
        assert_array_equal(as_pixels(path).values[0, ..., 0], STACK[0])


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize(
    "options",
    [{"imagej": True}, {"ome": True}, {}, {"metadata": None}, {"tile": (32, 32)}],
    ids=str,
)
def test_truncated_stack_is_refused(tmp_path, caplog, options, compression):
    caplog.set_level(logging.CRITICAL, "tifffile")
    options = {"metadata": {"axes": "ZYX"}, **options}
    tifffile.imwrite(path := tmp_path / "a.tif", STACK, compression=compression, **options)
    assert_array_equal(as_pixels(path, None).values[..., 0], STACK)
    truncate_file(path)
    assert_refused(path, "truncated", channel_axis=None)


@pytest.mark.parametrize("layout", [{"tile": (16, 16)}, {"rowsperstrip": 4}, {}], ids=str)
@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("tag", ["ImageWidth", "ImageLength"])
def test_tiff_with_false_dimensions_is_refused(tmp_path, tag, compression, layout):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, STACK[0], metadata=None, compression=compression, **layout)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages[0].tags[tag].overwrite(200)
    assert_refused(path, "")


def write_ome_set(directory):
    planes = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="z{z}.ome.tif">urn:uuid:{z}</UUID></TiffData>'
        for z in range(3)
    )
    for z in range(3):
        description = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{z}"><Image ID="Image:0"><Pixels ID="Pixels:0" Type="uint8" '
            'DimensionOrder="XYZCT" SizeX="120" SizeY="100" SizeZ="3" SizeC="1" SizeT="1">'
            f'<Channel ID="Channel:0:0" SamplesPerPixel="1"/>{planes}</Pixels></Image></OME>'
        )
        path = directory / f"z{z}.ome.tif"
        tifffile.imwrite(path, STACK[z], description=description, metadata=None)
    return directory / "z0.ome.tif"


def test_members_of_a_set_are_required_and_protected(tmp_path):
    path = write_ome_set(tmp_path)
    assert_array_equal(as_pixels(path).values[..., 0], STACK[:3])
    with pytest.raises(ValueError, match="overwrite"):
        sp.export.write_raster(sp.CASSegmenter(9).fit_transform([path])[0], "z2.ome.tif")
    (tmp_path / "z2.ome.tif").unlink()
    assert_refused(path, "missing")


def test_sources_of_a_virtual_raster_are_checked(write_raster, tmp_path):
    source = write_raster(STACK[:2], "a.bsq", driver="ENVI")
    rasterio.shutil.copy(source, path := tmp_path / "mosaic.xml", driver="VRT")
    assert as_pixels(path).n_channels == 2
    truncate_file(source)
    assert_refused(path, r"a\.bsq.*truncated")
    source.unlink()
    assert_refused(path, r"a\.bsq is missing")


def test_web_services_are_not_contacted(tmp_path):
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        (tmp_path / "map.tif").write_text(
            f'<GDAL_WMS><Service name="WMS"><ServerUrl>{url}</ServerUrl><Layers>a</Layers>'
            "</Service><DataWindow><SizeX>9</SizeX><SizeY>9</SizeY></DataWindow></GDAL_WMS>"
        )
        assert_refused(tmp_path / "map.tif", "not in an image format")
        for source in ("map.tif", f"WMS:{url}"):
            (tmp_path / "a.vrt").write_text(
                '<VRTDataset rasterXSize="9" rasterYSize="9"><VRTRasterBand band="1"><SimpleSource>'
                f"<SourceFilename>{source}</SourceFilename></SimpleSource></VRTRasterBand>"
                "</VRTDataset>"
            )
            assert_refused(tmp_path / "a.vrt", "web service|not recognized")
        server.shutdown()
    assert not requests


@pytest.mark.parametrize("sides", [(25, 100), (100, 25), (100, 70), (100, 100)])
@pytest.mark.parametrize("options", [{"ome": True}, {}, {"shaped": False}], ids=str)
def test_several_images_are_refused(tmp_path, sides, options):
    with tifffile.TiffWriter(path := tmp_path / "a.tif", **options) as tiff:
        for side in sides:
            tiff.write(STACK[0, :side, :side])
    assert_refused(path, "series|channel_axis")


def test_geopackage_with_two_rasters_is_refused(write_raster):
    for table in "ab":
        path = write_raster(
            STACK[:3], "a.gpkg", driver="GPKG", raster_table=table, append_subdataset=True
        )
    assert_refused(path, "2 images")


@pytest.mark.parametrize("kind", ["svs", "ome"])
def test_pictures_that_accompany_a_slide_are_skipped(tmp_path, photo, kind):
    with tifffile.TiffWriter(path := tmp_path / "a.svs", ome=kind == "ome") as tiff:
        for name, step in [("slide", 1), ("thumbnail", 5), ("label", 3), ("macro", 7)]:
            svs = {"metadata": None, "description": f"Aperio Image Library\n{name}|MPP = 0.5"}
            options = svs if kind == "svs" else {"metadata": {"Name": f"{name} image"}}
            tiff.write(photo[::step, ::step], tile=(32, 32) if step == 1 else None, **options)
    assert_array_equal(as_pixels(path).values[0], photo)
    assert_array_equal(open_windows(path).array[:9, :9], photo[:9, :9])


@pytest.mark.parametrize("suffix", ["gif", "png", "webp", "avif", "mpo"])
def test_animation_is_refused_but_not_a_photo_with_previews(tmp_path, suffix):
    first, *others = map(Image.fromarray, STACK[:3])
    first.save(path := tmp_path / f"a.{suffix}", save_all=True, append_images=others)
    if suffix == "mpo":
        assert as_pixels(path).shape == STACK[0].shape
    else:
        assert_refused(path, "3 frames")


@pytest.mark.parametrize("mode", ["CMYK", "P"])
def test_pages_in_another_color_space_are_refused(tmp_path, photo, mode):
    page = Image.fromarray(photo).convert(mode)
    page.save(path := tmp_path / "a.tif", save_all=True, append_images=[page])
    assert_refused(path, "color space", channel_axis=None)


def test_display_table_of_an_imagej_stack_is_not_applied(tmp_path):
    colormap = np.outer([0, 257, 0], np.arange(256)).astype(np.uint16)
    tifffile.imwrite("a.tif", STACK, imagej=True, colormap=colormap, metadata={"axes": "ZYX"})
    assert_array_equal(as_pixels("a.tif").values[..., 0], STACK)


@pytest.mark.parametrize(("magic", "maximum"), [("P2", 5), ("P2", 4095), ("P3", 65535)])
def test_ascii_netpbm_keeps_its_values(tmp_path, magic, maximum):
    values = np.random.default_rng(0).integers(0, maximum, (4, 5, 3 if magic == "P3" else 1))
    text = f"{magic}\n# 1 2\n5 4\n{maximum}\n# 3\n{' '.join(map(str, values.flat))}\n"
    (path := tmp_path / "a.pnm").write_text(text)
    assert_array_equal(as_pixels(path).values[0], values)
    path.write_text(text * 2)
    assert_refused(path, "padded")


@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "u4", "f4"])
def test_windows_of_an_inverted_tiff_equal_the_whole(dtype):
    tifffile.imwrite("a.tif", STACK[0].astype(dtype), photometric="miniswhite", compression="zlib")
    assert_array_equal(open_windows("a.tif").array[:, :], as_pixels("a.tif").values[0], strict=True)


@pytest.mark.parametrize("options", [{"ome": True}, {"metadata": None}], ids=str)
def test_fourth_sample_is_alpha_only_if_it_looks_so(options):
    values = np.moveaxis(STACK[:4], 0, 2).astype(np.uint16)
    tifffile.imwrite("a.tif", values, **options)
    assert as_pixels("a.tif").n_channels == 4
    values[..., 3] = (STACK[0] > 99) * 65535
    tifffile.imwrite("a.tif", values, **options)
    assert_array_equal(as_pixels("a.tif").valid[0], STACK[0] > 99)


@pytest.mark.parametrize(("unit", "size"), [("pm", 5e-6), ("Å", 5e-4), ("mm", 5e3), (None, None)])
def test_ome_pixel_size_and_channel_names(unit, size):
    metadata = {"axes": "CYX", "Channel": {"Name": ["a", "b"], "EmissionWavelength": [4.0, 5.0]}}
    for axis in "XY" if unit else "":
        metadata |= {f"PhysicalSize{axis}": 5, f"PhysicalSize{axis}Unit": unit}
    tifffile.imwrite("a.ome.tif", STACK[:2], metadata=metadata, resolution=(72, 72))
    actual = as_pixels("a.ome.tif").metadata
    assert actual.pixel_size == (size and pytest.approx((size, size)))
    assert actual.band_names == ("a", "b")


@pytest.mark.parametrize("options", [{}, {"chunks": 32}, {"masked": True}], ids=str)
@pytest.mark.parametrize("is_alpha", [True, False])
def test_data_array_has_the_alpha_of_its_file(write_raster, options, is_alpha):
    bands = STACK[:4].copy()
    bands[3] = (np.indices(bands[3].shape)[1] > 30) * 255 if is_alpha else bands[3]
    path = write_raster(bands)
    array, expected = rioxarray.open_rasterio(path, **options), as_pixels(path)
    actual = as_pixels(array)
    assert_array_equal(actual.valid, expected.valid)
    assert_array_equal(actual.values[:, :, 31:], expected.values[:, :, 31:])
    model = sp.CASSegmenter(600, convert2lab=False)
    assert_array_equal(*(sp.tiling.segment_tiled(model, x, tile_size=64) for x in (array, path)))


def test_band_properties_follow_a_reordered_data_array(write_raster):
    attributes = {"descriptions": ("a", "b", "c"), "scales": (2, 2, 2)}
    array = rioxarray.open_rasterio(write_raster(STACK[:3], attributes=attributes))
    metadata = as_pixels(array.sel(band=[3, 1])).metadata
    assert (metadata.band_names, metadata.scales) == (("c", "a"), (2, 2))


def test_transform_follows_a_sliced_rotated_data_array(write_raster):
    transform = rasterio.Affine(10, 2, 500_000, 2, -10, 4_000_000)
    array = rioxarray.open_rasterio(write_raster(STACK[:1], transform=transform))
    assert as_pixels(array).metadata.transform == transform[:6]
    expected = transform @ rasterio.Affine.translation(7, 3)
    assert_allclose(as_pixels(array[:, 3:, 7:]).metadata.transform, expected[:6])


@pytest.mark.parametrize("name", ["fill_value", "missing_value"])
def test_data_array_no_data_is_that_of_rioxarray(write_raster, name):
    array = rioxarray.open_rasterio(write_raster(STACK[:1])).assign_attrs({name: 7})
    assert_array_equal(as_pixels(array).valid, STACK[:1] != 7)
    assert as_pixels(array.assign_attrs({name: 0}) > 99).valid is None
    assert as_pixels(array.assign_attrs({name: -9999})).valid is None


@pytest.mark.parametrize("kind", ["animation", "series", "fourth sample", "data array"])
def test_format_2_segmentation_keeps_its_table(tmp_path, write_raster, kind):
    source, image = tmp_path / "a.ome.tif", STACK[0]
    if kind == "animation":
        first, *others = map(Image.fromarray, STACK[:3])
        first.save(source := tmp_path / "a.png", save_all=True, append_images=others)
    elif kind == "series":
        with tifffile.TiffWriter(source) as tiff:
            tiff.write(STACK[0]), tiff.write(STACK[1, :9])
    elif kind == "fourth sample":
        tifffile.imwrite(source, np.moveaxis(STACK[:4], 0, 2).astype(np.uint16))
        image = np.moveaxis(STACK[:3], 0, 2)
    else:
        bands = np.concatenate([STACK[:3], (STACK[:1] > 9) * np.uint8(255)])
        source, image = rioxarray.open_rasterio(write_raster(bands)), np.moveaxis(bands, 0, 2)
    expected = sp.Segmentation.from_labels(STACK[0] // 50, image)
    digest = as_pixels(source, version=2).metadata.digest
    features = sp.SuperpixelFeatures("bands")
    actual = features.fit_transform([load_as_format_2(expected, image=source, digest=digest)])
    assert_allclose(actual, features.fit_transform([expected]))


def test_truncated_xyz(tmp_path):
    path = tmp_path / "a.xyz"
    text = "\n".join(f"{x} {-y} {STACK[0, y, x]}" for y, x in np.ndindex(20, 30))
    path.write_text(text)
    assert_array_equal(as_pixels(path).values[0, ..., 0], STACK[0, :20, :30])
    path.write_text(text[: text.index("\n12 -15") - 1])
    with pytest.raises(ValueError, match=r"a\.xyz.*truncated"):
        as_pixels(path)


@pytest.mark.parametrize("is_lossless", [True, False])
def test_webp_states_whether_it_is_lossy(tmp_path, is_lossless):
    Image.fromarray(STACK[0]).save(tmp_path / "a.webp", lossless=is_lossless, xmp=b"VP8L")
    image = open_source(tmp_path / "a.webp", ReadRequest(as_labels=True))
    assert image.metadata.is_lossy != is_lossless
