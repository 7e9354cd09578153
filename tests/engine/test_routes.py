"""The batch loop, every input type and a generic processor give equivalent results."""

import os
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest
from helpers import assert_valid_labels
from numba.core.dispatcher import Dispatcher
from numpy.testing import assert_array_equal

from sklearn_superpixels import CASSegmenter, _engine, cas, dslic
from sklearn_superpixels._core.pixels import as_pixels
from sklearn_superpixels._engine.segmentation import segment, strips
from sklearn_superpixels._segmentation import get_settings
from sklearn_superpixels.metrics import achievable_segmentation_accuracy as asa


@pytest.mark.parametrize(
    ("convert", "options", "min_batched"),
    [
        (lambda stack: stack, {}, 110),
        (lambda stack: stack[..., 0] * np.uint16(9), {"value_range": (0, 3000)}, 110),
        (
            lambda stack: np.moveaxis(stack / 255, 3, 1),
            {"channel_axis": 0, "convert2lab": False},
            100,
        ),
        (lambda stack: stack + 1e9, {}, 0),
        (lambda stack: np.where(stack == 77, np.nan, stack), {}, 20),
        (lambda stack: np.concatenate([stack, stack[..., :1] | 254], axis=3), {}, 30),
    ],
)
def test_batch_loop_equals_whole_image_route(
    segmenter_class, photos, monkeypatch, convert, options, min_batched
):
    stack = photos[0][:420, :350].reshape(12, 35, 10, 35, 3).swapaxes(1, 2).reshape(-1, 35, 35, 3)
    stack = stack[:, :, :33].copy()
    stack[5], stack[9, 1:] = 254, 0  # Constant, and nearly so.
    images = list(convert(stack))
    expected = segmenter_class(20, **options).fit_transform(images)
    monkeypatch.setattr(segment, "MIN_BATCH_SIZE", 1)
    monkeypatch.setattr(segment, "segment_batch", batch_loop := Mock(wraps=segment.segment_batch))
    monkeypatch.setattr(segment, "_segment_image", fallback := Mock(wraps=segment._segment_image))
    for seg, single in zip(
        segmenter_class(20, **options).fit_transform(images), expected, strict=True
    ):
        assert_array_equal(seg, single)
        assert_array_equal(seg.centers, single.centers)
        assert_array_equal(seg.weights, single.weights)
    assert batch_loop.called
    assert len(images) + 1 - fallback.call_count >= min_batched  # A constant image runs twice.


@pytest.mark.parametrize(("shape", "n_segments"), [((1, 9), 4), ((32, 32), 75), ((90, 101), 9)])
def test_batch_loop_at_each_block_size(segmenter_class, photos, monkeypatch, shape, n_segments):
    images = [photos[0][y : y + shape[0], 200 : 200 + shape[1]] for y in range(150, 300, 30)]
    expected = segmenter_class(n_segments).fit_transform(images)
    monkeypatch.setattr(segment, "MIN_BATCH_SIZE", 1)
    monkeypatch.setattr(segment, "_segment_image", Mock(side_effect=AssertionError))
    assert_array_equal(segmenter_class(n_segments).fit_transform(images), expected)


def count_signatures():
    """Return the number of compiled signatures of each kernel that has been imported."""
    modules = [module for name, module in sys.modules.items() if name.startswith(_engine.__name__)]
    return {
        name: len(getattr(value, "callee", value).signatures)
        for module in modules
        for name, value in vars(module).items()
        if isinstance(value, Dispatcher) and value.targetoptions.get("_nrt", True)
    }


def test_no_input_compiles_a_kernel_twice(photo, monkeypatch):
    cas(photo, 9), dslic(photo, 9)
    before = count_signatures()
    for dtype in ("u1", ">u2", "i8", "f2", "f4", "f8", "?"):
        image = np.asfortranarray(photo.astype(dtype))
        image.flags.writeable = False
        cas(image, 9), dslic(image[..., 0], np.int16(9), mask=photo[..., 0] > 0, compactness=3)
    cas(photo[:1], 9), cas(photo[:, :1], 9, init=[[0, 0]]), cas(photo, 2000, sigma=1)
    cas(photo, 9, approximate=False, merge="smallest", oversampling=1, smoothness=1, beta=3)
    dslic(photo, 9, structure=0, structure_sigma=3, min_size=9), cas(photo * 0, 5000)
    monkeypatch.setattr(strips, "MIN_STRIP_ROWS", 32)
    for strip_pixels in (strips.STRIP_PIXELS, 1):
        monkeypatch.setattr(strips, "STRIP_PIXELS", strip_pixels)
        cas(np.dstack([photo] * 3), 9, channel_axis=-1), dslic(photo, 2000)
        cas(photo.T, 9, channel_axis=None, spacing=(2, 1, 1))
    after = count_signatures()
    assert after["sweep_borders"] >= 1
    assert [name for name, count in after.items() if count > max(before.get(name, 0), 1)] == []


@pytest.mark.recompiles
def test_generic_processor_gives_valid_labels(tmp_path, photo):
    np.save(tmp_path / "photo.npy", photo)
    code = (
        "import numpy as n, sklearn_superpixels as s; n.save('out', s.cas(n.load('photo.npy'), 40))"
    )
    env = {**os.environ, "NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    subprocess.run([sys.executable, "-c", code], env=env, cwd=tmp_path, check=True)
    labels = np.load(tmp_path / "out.npy")
    assert_valid_labels(labels, 40)
    assert asa(cas(photo, 40), labels) > 0.9  # Without fused multiply-add, ties may fall otherwise.


SEGMENT_ON_BOTH_ROUTES = """
import numpy as np, sklearn_superpixels as sp
photo = np.load("photo.npy")
masked = np.where(np.indices(photo.shape)[0] > 9, photo, np.nan)
images = photo, masked, np.tile(photo, (8, 8, 1))
np.savez("out", *(f(x, n) for f in (sp.cas, sp.dslic) for x in images for n in (40, 900)))
"""


@pytest.mark.recompiles
def test_default_pipeline_of_numba_gives_the_same_labels(tmp_path, photo):
    np.save(tmp_path / "photo.npy", photo)
    results = []
    for flag in ("", "1"):
        env = {**os.environ, "SUPERPIXELS_DEFAULT_PIPELINE": flag}
        command = [sys.executable, "-c", SEGMENT_ON_BOTH_ROUTES]
        subprocess.run(command, env=env, cwd=tmp_path, check=True)
        with np.load(tmp_path / "out.npz") as archive:
            results.append(dict(archive))
    assert len(results[0]) == 12
    np.testing.assert_equal(*results)


@pytest.mark.parametrize("options", [{}, {"sigma": 1.0}, {"n_segments": 5000}])
def test_measured_metric_is_that_of_a_full_segmentation(photo, options):
    settings, pixels = get_settings(CASSegmenter(**options)), as_pixels(photo, -1)
    [expected] = _engine.segment_images(settings, [pixels])
    actual = _engine.measure_metric(settings, pixels)
    assert actual.weight_names == expected.weight_names
    assert_array_equal(actual.weights, expected.weights)
