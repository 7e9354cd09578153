"""Synthetic scenes with masks."""

import colorsys
from typing import Any

import numpy as np
from scipy import ndimage
from sklearn.utils import check_random_state

from .._utils.arrays import ImageArray, IndexArray, LabelArray
from .._utils.validation import InvalidParameter, check_int, check_real


def _make_scene(
    shape: IndexArray, n_classes: int, noise: float, rng: np.random.RandomState
) -> tuple[ImageArray, LabelArray]:
    grid = np.moveaxis(np.indices(tuple(shape)), 0, -1)
    mask = np.zeros(shape, np.int32)
    for _ in range(rng.randint(3, 7)):
        rotation = np.linalg.qr(rng.normal(size=(len(shape), len(shape))))[0]
        offsets = (grid / shape - rng.uniform(0.1, 0.9, len(shape))) @ rotation
        power = rng.choice([2, 8])  # An ellipse, or nearly a box.
        inside = (np.abs(offsets / rng.uniform(0.1, 0.25, len(shape))) ** power).sum(axis=-1) < 1
        mask[inside] = rng.randint(1, n_classes)

    classes = np.arange(n_classes)
    colors = np.array([colorsys.hsv_to_rgb(k / n_classes, 0.5 if k else 0.1, 0.7) for k in classes])
    angles = np.pi * classes[mask] / n_classes
    stripes = np.sin(grid[..., -1] * np.cos(angles) + grid[..., -2] * np.sin(angles)) * (mask > 0)
    illumination = ndimage.gaussian_filter(rng.normal(size=shape), shape / 8)
    image = colors[mask] + 0.05 * (stripes + illumination / illumination.std())[..., None]
    image += rng.normal(scale=noise, size=image.shape)
    return (np.clip(image, 0, 1) * 255).round().astype(np.uint8), mask


def make_scenes(
    n_images: int = 10,
    shape: tuple[int, ...] = (96, 128),
    *,
    n_classes: int = 4,
    noise: float = 0.03,
    ragged: bool = True,
    random_state: Any = None,
) -> tuple[list[ImageArray], list[LabelArray]]:
    """Make scenes of striped shapes under uneven illumination, with a mask of their classes.

    Parameters
    ----------
    n_images : int, default=10
        The number of scenes.
    shape : tuple of int, default=(96, 128)
        The spatial shape; three numbers make volumes.
    n_classes : int, default=4
        Class 0 is the background. Each other class has its own hue and direction of stripes.
    noise : float, default=0.03
        The standard deviation of pixel noise, as a fraction of full scale.
    ragged : bool, default=True
        Shorten each side of each image by up to a fifth.
    random_state : int, RandomState or None, default=None
        Seed or generator, for reproducible scenes.

    Returns
    -------
    images : list of ndarray of uint8
        RGB, channels last.
    masks : list of ndarray of int32
        The class of each pixel.

    Examples
    --------
    >>> from sklearn_superpixels.datasets import make_scenes
    >>> images, masks = make_scenes(2, (60, 80), ragged=False)
    >>> images[0].shape, masks[0].shape
    ((60, 80, 3), (60, 80))
    """
    if np.shape(shape) not in ((2,), (3,)):
        raise InvalidParameter(f"shape must be 2 or 3 lengths; got {shape!r}.")
    sides = np.array([check_int(side, "Each length in shape", 4) for side in shape])
    n_classes, noise = check_int(n_classes, "n_classes", 2), check_real(noise, "noise", 0)
    rng = check_random_state(random_state)
    scenes = [
        _make_scene(sides - ragged * rng.randint(sides // 5 + 1), n_classes, noise, rng)
        for _ in range(check_int(n_images, "n_images", 1))
    ]
    return [image for image, _ in scenes], [mask for _, mask in scenes]
