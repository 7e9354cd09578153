import numpy as np
from scipy import ndimage
from skimage.measure import label

from sklearn_superpixels._engine.filters.loading import copy_channels
from sklearn_superpixels._io.metadata import ReadRequest
from sklearn_superpixels._io.readers import open_source


def open_windows(source):
    return open_source(source, ReadRequest(access="windows"))


def assert_valid_labels(labels, count, valid=None):
    """Labels 0..count-1, each face-connected, and -1 exactly on no-data."""
    labels = np.asarray(labels)
    assert labels.dtype == np.int32
    assert np.array_equal(labels >= 0, np.ones(labels.shape, bool) if valid is None else valid)
    assert labels.min() >= -1
    assert np.array_equal(np.unique(labels[labels >= 0]), np.arange(count))
    assert label(labels + 1, connectivity=1).max() == count


def make_disc_mask():
    rows, columns = np.indices((64, 64))
    return (rows - 30) ** 2 + (columns - 27) ** 2 <= 17**2


def make_disc():
    return np.where(make_disc_mask(), 200, 60).astype(np.uint8)


def to_planes(features):
    """Planes from an array (depth, height, width, channels)."""
    return copy_channels(list(np.moveaxis(features, -1, 0)))


def from_planes(planes, width):
    assert np.isnan(planes[..., width:]).all()
    return planes[..., :width].swapaxes(2, 3)


def make_random_labels(rng, shape, count, no_data_fraction=0.0):
    """Random labels in short runs, with a fraction of no-data."""
    labels = rng.integers(count, size=shape)
    for axis in range(len(shape)):
        labels = np.where(rng.random(shape) < 0.6, np.roll(labels, 1, axis), labels)
    return np.where(rng.random(shape) < no_data_fraction, -1, labels).astype(np.int32)


def make_valid_mask(rng, shape, kind):
    field = ndimage.gaussian_filter(rng.normal(size=shape), 3)
    field /= field.std()
    masks = {
        "full": np.ones(shape, bool),
        "holes": field > -0.8,
        "islands": field > 0.3,
        "lines": np.abs(field) < 0.3,
        "percolation": rng.random(shape) < 0.7,
    }
    return masks[kind]
