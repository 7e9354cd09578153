"""`out` never overwrites an input, and a refused call leaves it unchanged."""

import os

import dask
import dask.array as da
import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal
from sklearn.tree import DecisionTreeClassifier

import sklearn_superpixels as sp
from sklearn_superpixels import tiling

LABELS = np.arange(48, dtype=np.int32).reshape(6, 8).repeat(10, axis=0).repeat(10, axis=1)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def classifier():
    model = sp.SuperpixelClassifier(DecisionTreeClassifier(), sp.SuperpixelFeatures("bands"))
    return model.fit([(LABELS, LABELS)], [LABELS % 2])


@pytest.fixture(params=["segment", "paint", "predict_image", "predict_labels"])
def write_output(request, classifier):
    """Return a function that calls a tiling function with `source` as one of its inputs."""
    function, make_arguments = {
        "segment": (tiling.segment_tiled, lambda source: (sp.CASSegmenter(200), source)),
        "paint": (tiling.paint_tiled, lambda source: (source, np.arange(1, 49))),
        "predict_image": (tiling.predict_tiled, lambda source: (classifier, source, LABELS)),
        "predict_labels": (tiling.predict_tiled, lambda source: (classifier, LABELS, source)),
    }[request.param]
    return lambda source, out: function(*make_arguments(source), tile_size=40, out=out)


class ArrayWrapper:
    def __init__(self, array):
        self.array, self.shape, self.dtype, self.ndim = array, array.shape, array.dtype, array.ndim

    def __getitem__(self, index):
        return self.array[index]


def create_memmap():
    np.save("data.npy", LABELS)
    os.symlink("data.npy", "symlink.npy")
    os.link("data.npy", "hard_link.npy")
    return np.load("data.npy", "r+")


def create_local_zarr():
    array = zarr.open_group(os.path.abspath("data.zarr")).create_array("array", data=LABELS)
    os.symlink("data.zarr", "symlink.zarr")
    return array


def create_memory_zarr():
    return zarr.create_array({}, data=LABELS)


def create_tiff_memmap():
    tifffile.imwrite("data.tif", LABELS)
    return tifffile.memmap("data.tif")


def load_lazily(function, *args):
    return da.from_delayed(dask.delayed(function)(*args), LABELS.shape, LABELS.dtype)


ALIASES = {
    "same_array": (LABELS.copy, lambda out: out),
    "view": (LABELS.copy, lambda out: out[::-1]),
    "masked_view": (LABELS.copy, np.ma.masked_array),
    "wrapper": (LABELS.copy, ArrayWrapper),
    "dask_closure": (LABELS.copy, lambda out: load_lazily(lambda: out)),
    "memmap_symlink": (create_memmap, lambda out: np.load("symlink.npy", "r")),
    "memmap_hard_link": (create_memmap, lambda out: np.load("hard_link.npy", "r")),
    "memmap_view": (create_memmap, lambda out: np.asarray(np.load("data.npy", "r"))[::-1]),
    "dask_memmap": (create_memmap, lambda out: load_lazily(np.asarray, np.load("data.npy", "r"))),
    "dask_path": (create_memmap, lambda out: load_lazily(np.load, "symlink.npy", "r")),
    "zarr_relative": (create_local_zarr, lambda out: zarr.open("data.zarr/array")),
    "zarr_symlink": (create_local_zarr, lambda out: zarr.open("symlink.zarr")["array"]),
    "zarr_url": (
        create_local_zarr,
        lambda out: zarr.open(f"local://{os.getcwd()}/data.zarr/array"),
    ),
    "dask_zarr": (create_local_zarr, lambda out: da.from_zarr("data.zarr/array").rechunk(7) + 0),
    "zarr_memory": (create_memory_zarr, lambda out: zarr.open(out.store, mode="r")),
    "dask_zarr_memory": (create_memory_zarr, lambda out: da.from_zarr(out, inline_array=True)),
    "zarr_tiff": (
        create_tiff_memmap,
        lambda out: zarr.open(tifffile.imread("data.tif", return_as="zarr"), mode="r"),
    ),
}


@pytest.mark.parametrize("alias", ALIASES)
def test_out_aliasing_an_input_raises(write_output, alias):
    create_out, make_alias = ALIASES[alias]
    out = create_out()
    with pytest.raises(ValueError, match=r"out must not share .* with (image|labels)"):
        write_output(make_alias(out), out)
    assert_array_equal(out[:], LABELS)


@pytest.mark.parametrize("store", ["data.zarr", None])
def test_out_may_be_in_the_same_zarr_group(write_output, store):
    group = zarr.open_group(store)
    source, out = (group.create_array(name, data=LABELS) for name in ("source", "out"))
    write_output(da.from_zarr(source), out)
    assert_array_equal(out[:], write_output(LABELS, None))
    assert_array_equal(source[:], LABELS)


def test_out_may_be_a_disjoint_slice(write_output):
    source, out = np.stack([LABELS, LABELS])
    assert_array_equal(write_output(source, out), write_output(LABELS, None))


def test_read_only_out_raises(write_output):
    create_local_zarr()
    with pytest.raises(ValueError, match="writable"):
        write_output(LABELS, zarr.open("data.zarr/array", mode="r"))


def replace_last_pixel(value):
    array = LABELS.astype(type(value))
    array[-1, -1] = value
    return array


@pytest.mark.parametrize(
    ("params", "image", "message"),
    [
        ({"n_segments": 4}, LABELS, "tile_size"),
        ({"spacing": (1, 1, 1)}, LABELS, "spacing"),
        ({"value_range": (1, 0)}, LABELS, "value_range"),
        ({"weights": {"unknown": 1}}, LABELS, "weights"),
        ({}, replace_last_pixel(np.inf), "infinite"),
    ],
)
def test_refused_segmentation_leaves_out_unchanged(params, image, message):
    out = np.full_like(LABELS, 7)
    with pytest.raises(ValueError, match=message):
        tiling.segment_tiled(
            sp.CASSegmenter(200).set_params(**params), image, tile_size=40, out=out
        )
    assert_array_equal(out, 7)


@pytest.mark.parametrize("label", [-2, 50])
def test_refused_labels_leave_out_unchanged(classifier, label):
    out, labels = np.full_like(LABELS, 7), replace_last_pixel(label)
    with pytest.raises(ValueError, match="labels"):
        tiling.paint_tiled(labels, np.arange(48), tile_size=40, out=out)
    with pytest.raises(ValueError, match="labels"):
        tiling.predict_tiled(classifier, LABELS, labels, tile_size=40, out=out)
    assert_array_equal(out, 7)
