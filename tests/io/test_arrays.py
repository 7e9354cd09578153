"""Array inputs, through the functions and through the estimators."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_valid_labels, make_disc, make_disc_mask
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import sklearn_superpixels as sp
from sklearn_superpixels.metrics import achievable_segmentation_accuracy as asa


def add_outliers(image):
    image = image.astype(np.float64)
    image.flat[[5, 1000, 2001]] = 1e30, -9999, 65535
    return image


CONVERSIONS = {
    "int64": lambda image: image.astype(np.int64),
    "12-bit": lambda image: image.astype(np.uint16) * 16,
    "big-endian": lambda image: (image.astype(np.uint16) * 257).astype(">u2"),
    "signed": lambda image: (image.astype(np.int16) - 128).astype(np.int8),
    "0 to 1": lambda image: image / 255,
    "float32": lambda image: image.astype(np.float32),
    "float16": lambda image: (image / 255).astype(np.float16),
    "times 0.001": lambda image: image * 0.001,
    "times 1000": lambda image: image * 1000.0,
    "times 1e-30": lambda image: image * 1e-30,
    "offset": lambda image: image + 1e9,
    "outliers": add_outliers,
}
OPAQUE = np.full((64, 64), 255, np.uint8)
LAYOUTS = {
    "gray": lambda image: image,
    "one channel": lambda image: image[..., None],
    "three channels": lambda image: np.dstack([image] * 3),
    "RGBA": lambda image: np.dstack([image] * 3 + [OPAQUE]),
    "gray and alpha": lambda image: np.dstack([image, OPAQUE]),
    "infrared": lambda image: np.dstack([OPAQUE // 2] * 3 + [image]),
    "bool": lambda image: image > 100,
    "low contrast": lambda image: image // 100 + 200,
    "lists": lambda image: image.tolist(),
}


@pytest.mark.parametrize("variant", [*LAYOUTS, *CONVERSIONS])
def test_disc(segment, variant):
    labels = segment({**LAYOUTS, **CONVERSIONS}[variant](make_disc()), 16)
    assert_valid_labels(labels, 16)
    assert asa(make_disc_mask(), labels) >= 0.99


@pytest.mark.parametrize("variant", CONVERSIONS)
def test_quality_is_independent_of_dtype_and_scale(method, variant):
    images, masks = sp.datasets.make_scenes(4, noise=0.1, random_state=0)
    changes = [
        asa(mask, method(CONVERSIONS[variant](image), 50)) - asa(mask, method(image, 50))
        for image, mask in zip(images, masks, strict=True)
    ]
    assert abs(np.mean(changes)) < 0.003


@pytest.mark.parametrize("fill", [0, -9999, 65535, np.finfo("f4").min])
@pytest.mark.parametrize("n_channels", [1, 3])
def test_fill_value_border(method, fill, n_channels):
    noisy = np.random.default_rng(0).normal(
        make_disc()[..., None] + 9000.0, 5, (64, 64, n_channels)
    )
    image = np.pad(noisy, ((0, 0), (0, 32), (0, 0)), constant_values=fill).astype("f4")
    truth = np.pad(make_disc_mask().astype(int), ((0, 0), (0, 32)), constant_values=2)
    assert asa(truth, method(image, 24)) >= 0.99


def test_small_bright_spots_are_kept(method):
    y, x = np.indices((256, 256))
    spots = np.hypot(y % 51 - 20, x % 47 - 20) < 2.9
    labels = method(np.random.default_rng(0).poisson(100 + 2000 * spots), 250)
    assert asa(spots, labels) > 1 - 0.2 * spots.mean()


def test_labels_are_independent_of_memory_layout(segment, photo):
    expected, read_only = segment(photo.copy(), 50), photo.copy()
    read_only.flags.writeable = False
    strided = np.repeat(photo, 2, axis=1)[:, ::2]
    for image in (read_only, strided, np.asfortranarray(photo), Image.fromarray(photo)):
        assert_array_equal(segment(image, 50), expected)
        assert_array_equal(image, photo)
    assert_array_equal(segment(np.moveaxis(photo, 2, 0), 50, channel_axis=0), expected)


@pytest.mark.parametrize(("n_bands", "noise"), [(12, 0), (12, 8), (200, 0), (5, 20)])
def test_disc_in_one_band(segment, n_bands, noise):
    bands = np.random.default_rng(0).normal(60, noise, (64, 64, n_bands))
    bands[..., 3] += make_disc()
    assert asa(make_disc_mask(), segment(bands, 16, channel_axis=-1)) >= 0.99


def test_three_bands_that_are_not_rgb(segmenter_class):
    bands = np.dstack([make_disc() * 1e-3, np.indices((64, 64))[0] * 1e3, OPAQUE])
    [seg] = segmenter_class(16, convert2lab=False).fit_transform([bands])
    assert seg.weight_names[:3] == ("band_0", "band_1", "band_2")
    assert asa(make_disc_mask(), seg) >= 0.99


@pytest.mark.parametrize("shape", [(16, 32, 32), (3, 64, 64), (4, 9, 9, 3)])
def test_ambiguous_shape_raises(segment, shape):
    with pytest.raises(ValueError, match=r"channel_axis=-1.*channel_axis=0"):
        segment(np.zeros(shape), 4)


def test_ball(segment):
    ball = ((np.indices((32, 32, 32)).T - [15, 14, 17]) ** 2).sum(axis=-1) <= 100
    labels = segment(ball * 140 + 60, 27, channel_axis=None)
    assert_valid_labels(labels, 27)
    assert asa(ball, labels) >= 0.99


@pytest.mark.parametrize(
    ("shape", "spacing", "count", "cell"),
    [
        ((16, 64, 64), (4, 1, 1), 64, (4, 16, 16)),
        ((64, 64), (4, 1), 16, (8, 32)),
        ((90, 120), None, 12, (30, 30)),
    ],
)
def test_constant_image_gives_regular_grid(segment, shape, spacing, count, cell):
    labels = segment(np.ones(shape), count, channel_axis=None, spacing=spacing)
    boxes = [[axis.stop - axis.start for axis in box] for box in ndimage.find_objects(labels + 1)]
    assert_allclose(boxes, np.tile(cell, (count, 1)), rtol=0.15)


@pytest.mark.parametrize("count", [1, 16, 61, 1000])
@pytest.mark.parametrize(
    "image",
    [
        np.zeros((64, 64, 3)),
        np.random.default_rng(0).random((64, 64, 3)),
        np.indices((64, 64)).sum(0) % 2,
    ],
    ids=["constant", "noise", "checkerboard"],
)
def test_images_without_objects(segmenter_class, image, count):
    [seg] = segmenter_class(count).fit_transform([image])
    assert_valid_labels(seg, count)
    assert np.isfinite(seg.weights).all()
    assert np.bincount(seg.ravel()).max() <= 64 * 64 * 2 / np.sqrt(count)


@pytest.mark.parametrize(
    ("shape", "count"),
    [((1, 1), 1), ((2, 2), 4), ((1, 200), 7), ((4, 2000), 50), ((300, 400), 40_000)],
)
def test_extreme_shapes_and_counts(segment, shape, count):
    assert_valid_labels(segment(np.random.default_rng(0).random(shape), count), count)


def test_more_segments_than_pixels(segment):
    with pytest.warns(UserWarning, match="6 pixels"):
        assert_valid_labels(segment(np.ones((2, 3)), 10**20), 6)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.empty((0, 5)), "empty"),
        ([[1, np.inf]], "infinite"),
        (np.ones((3, 3), complex), "complex"),
        (np.ones(5), "2 or 3 spatial axes"),
        (np.broadcast_to(np.uint8(0), (40_000, 40_000)), "tiling"),
    ],
)
def test_invalid_image_raises(segment, image, message):
    with pytest.raises((ValueError, TypeError), match=message):
        segment(image, 1)


@pytest.mark.parametrize("sigma", [0, 2])
def test_labels_are_independent_of_masked_values(method, photo, sigma):
    mask = np.hypot(*(np.indices(photo.shape[:2]) - 50)) > 30
    expected = method(photo, 40, mask=mask, sigma=sigma)
    assert_valid_labels(expected, 40, mask)
    masked = np.dstack([~mask] * 3)
    for masked_value in (0, 1e38, np.inf):
        image = np.ma.masked_array(np.where(masked, masked_value, photo), masked)
        assert_array_equal(method(image, 40, sigma=sigma), expected)
    segmenter = {sp.cas: sp.CASSegmenter, sp.dslic: sp.DSLICSegmenter}[method](40, sigma=sigma)
    assert_array_equal(segmenter.fit_transform([image, image.filled(np.nan)]), [expected] * 2)


def test_disconnected_full_and_empty_masks(method, photo):
    mask = (np.indices(photo.shape[:2]) % 30 < 20).all(axis=0)
    with pytest.warns(UserWarning, match="24 separate islands"):
        assert_valid_labels(method(photo, 10, mask=mask), 24, mask)
    assert_array_equal(method(photo, 30, mask=mask | True), method(photo, 30))
    assert_array_equal(method(photo, 30, mask=mask & False), -1)


def test_initial_seeds(segment):
    seeds = np.array([[50, 50], [10, 12], [12, 45], [48, 14]])
    labels = segment(np.zeros((64, 64)), init=seeds)
    assert_array_equal(labels[tuple(seeds.T)], range(4))
    assert_allclose(np.bincount(labels.ravel()), 1024, rtol=0.25)


def test_warm_start_tracks_motion(segmenter_class, photos):
    first, second = photos[1][100:300, 200:480], photos[1][101:301, 202:482]
    [before] = segmenter_class(80).fit_transform([first])
    [after] = segmenter_class(init=before.centers).fit_transform([second])
    assert_valid_labels(after, 80)
    assert np.median(np.linalg.norm(after.centers - before.centers, axis=1)) < 13  # Half a segment


@pytest.mark.parametrize(
    ("shape", "axis"), [((30, 40, 9), -1), ((8, 20, 30), None), ((2, 8, 20, 30), 0)]
)
def test_pipeline_accepts_bands_volumes_and_no_data(shape, axis):
    truth = np.indices(shape)[-2 if axis == -1 else -1] // 17
    image = np.ma.masked_where(np.indices(shape)[1] == 0, (truth * 900 + 50).astype(np.uint16))
    truth = truth if axis is None else truth.take(0, axis)
    steps = make_pipeline(
        sp.BandFeatures(channel_axis=axis),
        sp.ContourFeatures(),
        sp.TextureFeatures(),
        sp.CASSegmenter(20),
        sp.SuperpixelClassifier(DecisionTreeClassifier()),
    )
    assert steps.fit([image], [truth]).score([image], [truth]) > 0.99
    [seg] = steps[:-1].transform([image])
    assert sp.graph.adjacency(seg).shape == (20, 20)
    assert sp.metrics.explained_variation(image, seg, channel_axis=axis) > 0.95
    assert sp.metrics.boundary_recall(truth, seg) == 1


def test_threads_and_forks(method, photo):
    expected = method(photo, 30, n_jobs=2)
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(method, [photo] * 8, [30] * 8)), [expected] * 8)
    if sys.platform == "linux":
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert_array_equal(pool.apply(method, (photo, 30), {"n_jobs": 2}), expected)


def test_unwritable_cache_directories(tmp_path):
    package = Path(sp.__file__).parent
    copy = shutil.copytree(package, tmp_path / package.name, ignore=lambda *_: ["__pycache__"])
    for blocked in (*(path / "__pycache__" for path in [*copy.glob("**/")]), tmp_path / "home"):
        blocked.touch()  # A file where a directory is needed stops even root.
    home = str(tmp_path / "home")
    env = {**os.environ, "HOME": home, "XDG_CACHE_HOME": home, "NUMBA_CACHE_DIR": home}
    np.save(tmp_path / "labels.npy", make_disc())
    code = """
import numpy, sklearn_superpixels
print(sklearn_superpixels.graph.adjacency(numpy.load("labels.npy")).sum())
"""
    run = subprocess.run([sys.executable, "-c", code], env=env, cwd=tmp_path, capture_output=True)
    assert float(run.stdout) == sp.graph.adjacency(make_disc()).sum()
