"""Image and mask files as users save them."""

import pickle
import struct
import zlib
from functools import partial

import imagecodecs
import joblib
import numpy as np
import pandas as pd
import pytest
import tifffile
from helpers import assert_valid_labels, make_disc, make_disc_mask, open_windows
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, PngImagePlugin
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import sklearn_superpixels as sp
from sklearn_superpixels._core.pixels import as_pixels
from sklearn_superpixels.metrics import achievable_segmentation_accuracy as asa


def read_values(path, **options):
    return as_pixels(path, **options).values.squeeze()


@pytest.mark.parametrize("name", ["Föhn 写真.JPG", "photo.png", "photo.tif", "photo.webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation(tmp_path, photo, name, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(photo).save(
        tmp_path / name, exif=exif, **({} if "tif" in name else {"quality": 100})
    )
    transposed = photo.swapaxes(0, 1) if orientation > 4 else photo
    flips = {2: 1, 3: (0, 1), 4: 0, 6: 1, 7: (0, 1), 8: 0}.get(orientation, ())
    assert np.abs(read_values(tmp_path / name) - np.flip(transposed, flips).astype(int)).mean() < 5


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        ("CMYK", "jpg"),
        ("CMYK", "tif"),
        ("P", "png"),
        ("P", "gif"),
        ("P", "tif"),
        ("RGBA", "png"),
        ("RGBA", "tif"),
        ("RGB", "bmp"),
    ],
)
def test_color_modes(segment, tmp_path, photo, mode, suffix):
    path = tmp_path / f"photo.{suffix}"
    Image.fromarray(photo).convert(mode).save(path)
    with Image.open(path) as pillow_image:
        assert_array_equal(
            segment(str(path), 20), segment(np.asarray(pillow_image.convert("RGB")), 20)
        )


@pytest.mark.parametrize("n_channels", [1, 2, 3, 4])
def test_16_bit_png(tmp_path, n_channels):
    pixels = np.random.default_rng(0).integers(1, 65536, (9, 11, n_channels), dtype=np.uint16)
    (tmp_path / "image.png").write_bytes(imagecodecs.png_encode(pixels))
    assert_array_equal(
        read_values(tmp_path / "image.png"), pixels[..., : 3 if n_channels > 2 else 1].squeeze()
    )


@pytest.mark.parametrize("name", ["RGBA.png", "LA.png", "P.png", "L.png", "RGBA.tif", "nodata.tif"])
def test_transparent_pixels_are_no_data(segment, tmp_path, name):
    path, pillow_image = tmp_path / name, Image.fromarray(make_disc())
    if path.stem == "nodata":
        pixels = np.where(make_disc_mask(), 1, -9999).astype("f4")
        tifffile.imwrite(path, pixels, extratags=[(42113, "s", 0, "-9999")])
    elif "A" in name:
        pillow_image.putalpha(Image.fromarray(make_disc_mask()))
        pillow_image.convert(path.stem).save(path)
    else:
        pillow_image.convert(path.stem).save(path, transparency=60)
    assert_valid_labels(segment(path, 5), 5, make_disc_mask())


@pytest.mark.parametrize("planar", ["contig", "separate"])
def test_multi_band_tiff(segment, tmp_path, planar):
    bands = np.dstack([make_disc() * np.uint16(i == 4) + np.uint16(999) for i in range(7)])
    stored = bands if planar == "contig" else np.moveaxis(bands, 2, 0)
    options = {"planarconfig": planar, "photometric": "minisblack", "compression": "lzw"}
    tifffile.imwrite(tmp_path / "bands.tiff", stored, **options)
    assert_array_equal(segment(tmp_path / "bands.tiff", 16), segment(bands, 16, channel_axis=-1))


def test_multi_page_tiff(segment, tmp_path):
    stack, path = np.stack([np.roll(make_disc(), i) for i in range(6)]), tmp_path / "stack.tif"
    pages = [Image.fromarray(page) for page in stack]
    pages[0].save(path, save_all=True, append_images=pages[1:])
    expected = segment(stack, 16, channel_axis=None)
    assert_array_equal(segment(path, 16, channel_axis=None), expected)
    assert segment(path, 16, channel_axis=0).shape == (64, 64)
    with pytest.raises(ValueError, match="channel_axis"):
        segment(path, 16)
    tifffile.imwrite(path, stack, imagej=True, metadata={"axes": "ZYX"})
    assert_array_equal(segment(path, 16), expected)
    table = sp.SuperpixelFeatures("shape").fit_transform([(path, expected)])
    assert table[:, 0].sum() == stack.size


@pytest.mark.parametrize("suffix", ["jp2", "ppm", "npy", "tif", "PNG"])
def test_16_bit_color(tmp_path, suffix):
    pixels = np.random.default_rng(0).integers(0, 4096, (40, 50, 3), dtype=np.uint16)
    encoders = {
        "jp2": partial(imagecodecs.jpeg2k_encode, level=0, codecformat="jp2"),
        "ppm": lambda values: b"P6 50 40 4095\n" + values.astype(">u2").tobytes(),
        "npy": imagecodecs.numpy_encode,
        "tif": imagecodecs.tiff_encode,
        "PNG": imagecodecs.png_encode,
    }
    (tmp_path / f"image.{suffix}").write_bytes(encoders[suffix](pixels))
    actual = as_pixels(tmp_path / f"image.{suffix}")
    assert_array_equal(actual.values[0], pixels)
    assert actual.metadata.resolve_convert2lab(True)
    assert actual.metadata.transform is None


def test_interlaced_16_bit_png(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 65536, (9, 11, 3)).astype(">u2")
    starts_and_steps = [(0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2)]
    starts_and_steps += [(0, 2, 1, 2), (1, 2, 0, 1)]
    passes = [pixels[y::y_step, x::x_step] for y, y_step, x, x_step in starts_and_steps]
    data = zlib.compress(b"".join(b"\0" + row.tobytes() for rows in passes for row in rows))
    with (tmp_path / "image.png").open("wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n")
        PngImagePlugin.putchunk(file, b"IHDR", struct.pack(">IIBBBBB", 11, 9, 16, 2, 0, 0, 1))
        PngImagePlugin.putchunk(file, b"IDAT", data)
        PngImagePlugin.putchunk(file, b"IEND", b"")
    assert_array_equal(read_values(tmp_path / "image.png"), pixels)


@pytest.mark.parametrize("writer", ["pillow", "pillow jpeg", "tifffile jpeg", "pillow lab"])
def test_tiff_color_spaces_become_rgb(tmp_path, photo, writer):
    path = tmp_path / "image.tif"
    if writer == "tifffile jpeg":
        tifffile.imwrite(path, photo, compression="jpeg", tile=(32, 32))
    else:
        image = Image.fromarray(photo).convert("LAB" if "lab" in writer else "YCbCr")
        image.save(path, compression="jpeg" if "jpeg" in writer else None)
    assert np.abs(read_values(path) - photo.astype(int)).mean() < 8
    assert np.abs(open_windows(path).array[:, :] - photo.astype(int)).mean() < 8


def test_masks_from_files(tmp_path):
    classes = make_disc_mask() * np.uint8(3) + 1
    mask = Image.fromarray(classes)
    mask.putpalette([9, 200, 30] * 256)
    mask.save(tmp_path / "mask.png")
    Image.fromarray(make_disc()).save(tmp_path / "disc.png")
    X, y = [tmp_path / "disc.png"], [tmp_path / "mask.png"]
    model = make_pipeline(sp.CASSegmenter(16), sp.SuperpixelClassifier(DecisionTreeClassifier()))
    assert (model.fit(X, y).predict(X)[0] == classes).mean() > 0.99
    assert asa(y[0], classes) == asa([mask, y[0]], classes) == asa([mask], classes) == 1
    mask.convert("RGB").save(y[0])
    with pytest.raises(ValueError, match=r"mask\.png.*in color"):
        model.fit(X, y)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize("corruption", ["truncated", "missing", "text", "empty"])
def test_unreadable_file_raises(segmenter_class, tmp_path, photo, corruption, suffix):
    path = tmp_path / f"bad.{suffix}"
    Image.fromarray(photo).save(path)
    content = path.read_bytes()
    path.unlink()
    if corruption != "missing":
        path.write_bytes(
            {"truncated": content[:2000], "text": b"a,b\n1,2", "empty": b""}[corruption]
        )
    with pytest.raises((ValueError, FileNotFoundError), match=rf"position 1 .*bad\.{suffix}"):
        segmenter_class(9, n_jobs=2).fit([photo, path])


@pytest.mark.parametrize("first", ["passthrough", sp.LabFeatures()])
def test_memory_is_invalidated_by_edited_file(tmp_path, photo, first):
    path, steps = tmp_path / "photo.bmp", (first, sp.CASSegmenter(9), sp.SuperpixelFeatures())
    for image in (photo, photo[::-1], photo):
        Image.fromarray(image).save(path)
        cached = make_pipeline(*steps, "passthrough", memory=str(tmp_path))
        assert_allclose(cached.fit_transform([path]), make_pipeline(*steps).fit_transform([image]))


@pytest.mark.parametrize("container", [list, np.array, pd.Series])
def test_memory_is_invalidated_inside_nested_pipeline(tmp_path, photo, container):
    path = tmp_path / "photo.png"
    inner = make_pipeline(sp.CASSegmenter(9), sp.SuperpixelFeatures("color"))
    for image in (photo, photo[::-1], photo):
        Image.fromarray(image).save(path)
        cached = make_pipeline(inner, "passthrough", memory=str(tmp_path))
        assert_allclose(cached.fit_transform(container([str(path)])), inner.fit_transform([image]))
    assert len(list(tmp_path.rglob("output.pkl"))) == 2


def test_memory_keys_of_other_functions_are_unchanged(tmp_path):
    path, cached = (
        tmp_path / "image.png",
        joblib.Memory(tmp_path, verbose=0).cache(lambda function: function.stat().st_size),
    )
    path.write_bytes(b"1")
    assert cached(function=path) == 1
    path.write_bytes(b"22")
    assert cached(function=path) == 1


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_memory_is_invalidated_by_changed_mask(tmp_path, dtype):
    cached = make_pipeline(sp.CASSegmenter(9), "passthrough", memory=str(tmp_path))
    for valid in (make_disc_mask(), ~make_disc_mask(), make_disc_mask()):
        [seg] = cached.fit_transform([np.ma.masked_array(make_disc().astype(dtype), ~valid)])
        assert_valid_labels(seg, 9, valid)


def test_pickle_loads_after_file_changes(tmp_path, photo):
    path = tmp_path / "photo.png"
    Image.fromarray(photo).save(path)
    [seg] = sp.CASSegmenter(9).fit_transform([path])
    stored = pickle.dumps(seg)
    assert len(stored) < 4.1 * seg.size
    Image.fromarray(photo // 2).save(path)
    assert_array_equal(pickle.loads(stored), seg)
    with pytest.raises(ValueError, match="has changed"):
        sp.SuperpixelFeatures().fit([seg])
