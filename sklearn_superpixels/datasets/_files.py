"""Labeled images from local files."""

import os
import re
from collections.abc import Container
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from sklearn.utils import Bunch

from .._io.masks import read_label_map
from .._io.metadata import ReadRequest
from .._io.readers import HEADER, is_image_file, open_source
from .._utils.arrays import ClassArray
from .._utils.validation import check_choice

_MASK_SUFFIX = re.compile(r"[-_.](masks?|labels?|gt|seg|segmentation)$", re.IGNORECASE)
_LAYOUTS = (("images", "masks"), ("JPEGImages", "SegmentationClass"))


def _index_files_by_stem(directory: Path, suffix: str | None = None) -> dict[str, Path]:
    if not directory.is_dir():
        raise FileNotFoundError(f"There is no directory {directory}.")
    files: dict[str, Path] = {}
    for path in sorted(directory.iterdir()):
        if path.suffix.lower() == suffix and path.name[0] != "." if suffix else is_image_file(path):
            if path.stem in files:
                raise ValueError(f"{files[path.stem]} and {path} have the same name; remove one.")
            files[path.stem] = path
    if not files:
        raise FileNotFoundError(f"{directory} holds no {suffix or 'image'} file.")
    return files


def _make_dataset(names: list[str], images: list, truths: list, return_X_y: bool) -> Bunch | tuple:
    if return_X_y:
        return images, truths
    return Bunch(images=images, target=truths, names=names)


def _read_bsds_ground_truths(path: Path) -> list[ClassArray]:
    annotations = loadmat(path)["groundTruth"][0]
    return [np.ascontiguousarray(entry["Segmentation"][0, 0]) for entry in annotations]


def load_bsds500(
    root: str | os.PathLike[str], split: str = "val", *, return_X_y: bool = False
) -> Bunch | tuple:
    """Load the Berkeley Segmentation Data Set (Arbeláez, Maire, Fowlkes and Malik, 2011).

    Parameters
    ----------
    root : path
        The parent of ``images`` and ``groundTruth``; ``BSR/BSDS500/data`` in the archive.
    split : {"train", "val", "test"}, default="val"
        The subset to load.
    return_X_y : bool, default=False
        Return ``(images, target)``.

    Returns
    -------
    sklearn.utils.Bunch
        `images` (uint8 RGB arrays), `target` (for each image, a list with one label map for each
        annotator) and `names`.

    Raises
    ------
    FileNotFoundError
        If a directory is missing, or an image has no ground truth.
    """
    check_choice(split, "split", ("train", "val", "test"))
    image_paths = _index_files_by_stem(Path(root, "images", split), ".jpg")
    truths = _index_files_by_stem(Path(root, "groundTruth", split), ".mat")
    if missing := sorted(image_paths.keys() - truths.keys()):
        raise FileNotFoundError(
            f"{image_paths[missing[0]]} has no ground truth in groundTruth/{split}."
        )
    return _make_dataset(
        list(image_paths),
        [open_source(path, ReadRequest(-1)).array for path in image_paths.values()],
        [_read_bsds_ground_truths(truths[name]) for name in image_paths],
        return_X_y,
    )


def _read_mask(path: Path, image_path: Path, unlabelled: int | None) -> ClassArray:
    mask = read_label_map(path, open_source(image_path, HEADER))
    if unlabelled is not None:
        mask = np.ma.masked_where(np.asarray(mask) == unlabelled, mask)
    elif not np.ma.is_masked(mask):
        return np.asarray(mask)
    return np.ma.filled(mask.astype(np.promote_types(mask.dtype, np.int8)), -1)


def _find_image_stem(mask_stem: str, image_stems: Container[str]) -> str | None:
    """Return the image stem that equals `mask_stem`, with or without a suffix such as "_mask"."""
    stems = (mask_stem, _MASK_SUFFIX.sub("", mask_stem))
    return next((stem for stem in stems if stem in image_stems), None)


def _pair_files(image_directory: Path, mask_directory: Path) -> dict[str, tuple[Path, Path]]:
    """Return the image and the mask for each stem that has a mask."""
    image_paths = _index_files_by_stem(image_directory)
    mask_paths = _index_files_by_stem(mask_directory)
    if image_directory.samefile(mask_directory):
        mask_paths = {stem: path for stem, path in mask_paths.items() if _MASK_SUFFIX.search(stem)}
        image_paths = {stem: path for stem, path in image_paths.items() if stem not in mask_paths}
    pairs: dict[str, tuple[Path, Path]] = {}
    for mask_stem, mask_path in mask_paths.items():
        if (stem := _find_image_stem(mask_stem, image_paths)) is None:
            raise FileNotFoundError(
                f"{mask_path} has no image of the same name in {image_directory}."
            )
        if stem in pairs:
            raise ValueError(
                f"{pairs[stem][1]} and {mask_path} are masks of one image; remove one."
            )
        pairs[stem] = image_paths[stem], mask_path
    if not pairs:
        raise FileNotFoundError(
            f"{mask_directory} holds no masks: neither masks/, SegmentationClass/ nor files named "
            "like x_mask.png. Give the directory of images and the directory of masks."
        )
    return pairs


def load_image_folder(
    root: str | os.PathLike[str],
    masks: str | os.PathLike[str] | None = None,
    *,
    unlabelled: int | None = None,
    return_X_y: bool = False,
) -> Bunch | tuple:
    """Pair the images in one directory with the masks of the same name in another.

    The mask of ``x.jpg`` is named ``x.png`` or ``x_mask.png``, with any image suffix; ``_label``,
    ``_gt``, ``_seg`` and ``_segmentation`` work too. Images without a mask are left out, as
    PASCAL VOC has many. A mask without an image is an error.

    Parameters
    ----------
    root : path
        A directory that holds ``images`` and ``masks``, or VOC's ``JPEGImages`` and
        ``SegmentationClass``, or images next to their masks. If `masks` is given, the
        directory of images itself.
    masks : path, optional
        The directory of masks: gray or palette files whose values are the classes.
    unlabelled : int, optional
        A stored value to replace with -1, which estimators and metrics ignore by default. It is 255
        in VOC. Without it, masks keep their values. A mask file's no-data always becomes -1.
    return_X_y : bool, default=False
        Return ``(images, target)``.

    Returns
    -------
    sklearn.utils.Bunch
        `images` (paths, which estimators read as they need them), `target` (arrays) and `names`.
    """
    if masks is None:
        layout = next((names for names in _LAYOUTS if Path(root, names[1]).is_dir()), ("", ""))
        root, masks = (Path(root, name) for name in layout)
    pairs = _pair_files(Path(root), Path(masks))
    target = [_read_mask(mask, image, unlabelled) for image, mask in pairs.values()]
    return _make_dataset(list(pairs), [image for image, _ in pairs.values()], target, return_X_y)
