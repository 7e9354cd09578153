"""Mask files with lossy compression, and masks of photos with EXIF orientation."""

import numpy as np
import pytest
from helpers import make_disc_mask
from numpy.testing import assert_array_equal
from PIL import Image

import sklearn_superpixels as sp
from sklearn_superpixels._io.masks import as_ground_truth


@pytest.mark.parametrize("quality", [50, 75, 100])
@pytest.mark.parametrize(("mode", "suffix"), [("L", "jpg"), ("RGB", "JPEG"), ("L", "tif")])
def test_binary_jpeg_mask_is_restored(tmp_path, quality, mode, suffix):
    path, expected = tmp_path / f"mask.{suffix}", make_disc_mask() * np.uint8(255)
    Image.fromarray(expected).convert(mode).save(path, quality=quality, compression="jpeg")
    assert_array_equal(as_ground_truth(path, expected), expected)


@pytest.mark.parametrize("classes", [(0, 1), (0, 128, 255), (0, 1, 2, 255), (0, 40, 255)])
def test_multi_class_jpeg_mask_raises(tmp_path, classes):
    mask = np.uint8(classes)[np.indices((60, 41 * len(classes)))[1] // 41]
    Image.fromarray(mask).save(tmp_path / "mask.jpg", quality=95)
    with pytest.raises(ValueError, match=r"mask\.jpg has lossy.*PNG"):
        as_ground_truth(tmp_path / "mask.jpg", mask)


def save_with_orientation(values, path, orientation):
    exif = Image.Exif()
    exif.update({274: orientation} if orientation else {})
    Image.fromarray(values).save(path, exif=exif)
    return path


@pytest.mark.parametrize(("orientation", "width"), [(3, 30), (2, 30), (6, 20), (6, 30), (8, 30)])
def test_mask_of_rotated_photo(tmp_path, orientation, width):
    stored = np.random.default_rng(0).integers(0, 5, (20, width), np.uint8)
    photo = save_with_orientation(stored, tmp_path / "a.jpg", orientation)
    mask = save_with_orientation(stored, tmp_path / "a_mask.png", orientation)
    [expected] = sp.datasets.load_image_folder(tmp_path).target
    segmentation = sp.Segmentation.from_labels(expected, photo)
    for values in (stored, expected):
        save_with_orientation(values, mask, None)
        if expected.shape == stored.shape:
            with pytest.raises(ValueError, match="EXIF orientation"):
                sp.datasets.load_image_folder(tmp_path)
            with pytest.raises(ValueError, match="EXIF orientation"):
                sp.cas(photo, 4, mask=mask)
        else:
            assert_array_equal(sp.datasets.load_image_folder(tmp_path).target, [expected])
            assert sp.metrics.achievable_segmentation_accuracy(mask, segmentation) == 1
