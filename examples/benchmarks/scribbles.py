"""Labels that a program draws from ground truth, in place of a user's scribbles."""

import numpy as np
from scipy import ndimage
from skimage.measure import label
from skimage.morphology import skeletonize


def draw_crosses(mask):
    """Draw a cross through the innermost point of each region, 3 pixels clear of its border."""
    scribbles, regions = np.full(mask.shape, -1), label(mask, background=-1)
    for region in range(1, regions.max() + 1):
        depth = ndimage.distance_transform_edt(np.pad(regions == region, 1))[1:-1, 1:-1]
        y, x = np.unravel_index(depth.argmax(), depth.shape)
        cross = np.zeros(mask.shape, bool)
        cross[y] = cross[:, x] = True
        scribbles = np.where(cross & (depth > 3), mask, scribbles)
    return scribbles


def draw_points(classes, count, seed):
    """Label `count` random pixels of each class, and at most half of it. Class 0 is unlabeled."""
    rng, points = np.random.default_rng(seed), np.full(classes.shape, -1)
    for value in np.unique(classes[classes > 0]):
        indices = np.flatnonzero(classes == value)
        points.flat[rng.choice(indices, min(count, len(indices) // 2), replace=False)] = value
    return points


def draw_skeletons(membrane):
    """Label the skeletons of the membrane and of the eroded rest, in two bands of rows."""
    scribbles = np.full(membrane.shape, -1)
    scribbles[skeletonize(membrane)] = 1
    scribbles[skeletonize(ndimage.binary_erosion(~membrane, iterations=2))] = 0
    scribbles[:20] = scribbles[60:150] = scribbles[190:] = -1
    return scribbles


def make_tissues(densities, seed, side=1024):
    """Draw tissues that differ only in the fraction of their area that nuclei cover.

    Return the image, its classes, and three small discs of each class as annotations.
    """
    rng, shape = np.random.default_rng(seed), (side, side)
    fields = ndimage.gaussian_filter(rng.normal(size=(len(densities), 64, 64)), (0, 5, 5))
    truth = ndimage.zoom(fields, (1, side / 64, side / 64), order=1).argmax(axis=0)
    centers = rng.random(shape) < np.take(densities, truth) / 50
    nuclei = ndimage.gaussian_filter((ndimage.distance_transform_edt(~centers) < 4) * 1.0, 0.8)
    image = np.add((230, 170, 200), nuclei[..., None] * np.array([-140, -110, -50]))
    annotations, (y, x) = np.full(shape, -1), np.indices(shape)
    for value in range(len(densities)):
        depth = ndimage.distance_transform_edt(truth == value)
        for index in rng.choice(np.flatnonzero(depth > min(30, 0.9 * depth.max())), 3):
            annotations[(np.hypot(y - index // side, x - index % side) < 25) & (depth > 0)] = value
    return rng.normal(image, 6).clip(0, 255).astype(np.uint8), truth, annotations
