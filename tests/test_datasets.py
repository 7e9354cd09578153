import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from scipy.io import savemat

from sklearn_superpixels import datasets
from sklearn_superpixels.datasets import load_image_folder, make_scenes


def test_bsds500(tmp_path, photo):
    for directory in ("images", "groundTruth"):
        (tmp_path / directory / "val").mkdir(parents=True)
    Image.fromarray(photo).save(tmp_path / "images/val/7.jpg")
    truths = [np.indices(photo.shape[:2], np.uint16)[axis] // 50 + 1 for axis in (0, 1)]
    annotations = np.array([[{"Segmentation": truth} for truth in truths]], dtype=object)
    savemat(tmp_path / "groundTruth/val/7.mat", {"groundTruth": annotations})

    data = datasets.load_bsds500(tmp_path)
    assert data.names == ["7"]
    assert data.images[0].shape == photo.shape
    assert_array_equal(data.target, [truths])
    with pytest.raises(FileNotFoundError, match="train"):
        datasets.load_bsds500(tmp_path, "train")


@pytest.mark.parametrize("directories", [("images", "masks"), ("JPEGImages", "SegmentationClass")])
def test_load_image_folder(tmp_path, directories):
    images, masks = (tmp_path / name for name in directories)
    images.mkdir(), masks.mkdir()
    for name in ("b.JPG", "a.1.png", "unmasked.jpg"):
        Image.new("RGB", (3, 1)).save(images / name)
    mask = Image.fromarray(np.uint8([[0, 2, 255]]))
    mask.putpalette(list(range(256)) * 3)
    mask.save(masks / "b.png"), mask.save(masks / "a.1.png")
    data = load_image_folder(tmp_path)
    assert (data.names, data.images) == (["a.1", "b"], [images / "a.1.png", images / "b.JPG"])
    assert data.target[1].tolist() == [[0, 2, 255]]
    assert load_image_folder(images, masks, unlabelled=255).target[0].tolist() == [[0, 2, -1]]
    mask.save(masks / "unpaired.png")
    with pytest.raises(FileNotFoundError, match="unpaired"):
        load_image_folder(tmp_path)


@pytest.mark.parametrize("shape", [(40, 50), (10, 20, 30)])
def test_scenes(shape):
    images, masks = make_scenes(6, shape, n_classes=3, random_state=0)
    assert [image.shape for image in images] == [(*mask.shape, 3) for mask in masks]
    assert len({mask.shape for mask in masks}) > 1
    assert set(np.concatenate(masks, axis=None)) == {0, 1, 2}
    assert np.array_equal(images[5], make_scenes(6, shape, n_classes=3, random_state=0)[0][5])


@pytest.mark.parametrize("mask_directory", [".", "masks"])
def test_load_image_folder_pairs_suffixed_masks(tmp_path, mask_directory):
    images = tmp_path / ("." if mask_directory == "." else "images")
    images.mkdir(exist_ok=True), (tmp_path / mask_directory).mkdir(exist_ok=True)
    for value, name in enumerate(["a.jp2", "b.PGM", "c.jpg"]):
        Image.new("L", (3, 2)).save(images / name)
        Image.new("L", (3, 2), value).save(tmp_path / mask_directory / f"{name[0]}_mask.png")
    data = load_image_folder(tmp_path)
    assert [path.name for path in data.images] == ["a.jp2", "b.PGM", "c.jpg"]
    assert [mask.max() for mask in data.target] == [0, 1, 2]
