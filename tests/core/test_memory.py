"""`memory`: equal results, each computed once, and never a stale one."""

import os

import joblib
import numpy as np
import pytest
import xarray
import zarr
from memory_helpers import (
    IMAGES,
    MASKS,
    SEGMENTATIONS,
    assert_fresh,
    assert_same,
    make_search,
    subsample,
)
from numpy.testing import assert_array_equal
from PIL import Image
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import sklearn_superpixels as sp
from sklearn_superpixels._core import result_cache
from sklearn_superpixels._core.hashing import Hasher
from sklearn_superpixels._merging.objects import ObjectGraph
from sklearn_superpixels._segmentation import run


def count_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(1) or original(*a, **k))
    return calls


@pytest.mark.parametrize(
    ("estimator", "changes"),
    [
        (sp.CASSegmenter(20), {"n_segments": 30, "weights": "shared", "value_range": (0, 99)}),
        (sp.DSLICSegmenter(20), {"compactness": 1.0, "min_size": 40}),
        (sp.SuperpixelFeatures(), {"n_bins": 4, "value_range": (0, 99), "groups": "components"}),
        (sp.PooledFeatures(subsample), {"statistic": "max", "func": np.float32}),
        (sp.RegionMerger(9), {"n_segments": 5, "features": sp.PooledFeatures(subsample)}),
        (sp.RegionMerger(distance_threshold=0.1), {"distance_threshold": 0.4, "min_size": 300}),
        (sp.RegionMerger(9, sp.MergeNetwork(n_networks=1)), {"distance_threshold": "auto"}),
    ],
)
def test_results_follow_the_parameters(estimator, changes, tmp_path):
    estimator = clone(estimator).set_params(memory=tmp_path)
    X = IMAGES[:2] if hasattr(estimator, "init") else SEGMENTATIONS[:2]
    assert_fresh(estimator, X, MASKS[:2])
    for name, value in changes.items():
        assert_fresh(estimator.set_params(**{name: value}), X, MASKS[:2])


def test_results_follow_the_fitted_state(tmp_path):
    X = [(each.image * gain, each) for each, gain in zip(SEGMENTATIONS, (3.0, 5.0), strict=False)]
    for training in (X[:1], X):
        for estimator, data in [
            (sp.SuperpixelFeatures(), training),
            (sp.CASSegmenter(20, weights="shared"), [image for image, _ in training]),
        ]:
            expected = clone(estimator).fit(data).transform(data[:1])
            assert_same(
                estimator.set_params(memory=tmp_path).fit(data).transform(data[:1]), expected
            )


@pytest.mark.parametrize("kind", ["array", "masked", "file", "zarr", "data_array", "view"])
def test_edited_images_are_noticed(kind, tmp_path):
    values, path = IMAGES[0].copy(), tmp_path / "image.png"
    Image.fromarray(values).save(path)
    stored = zarr.create_array(tmp_path / "array.zarr", data=values)
    image = {
        "array": values,
        "masked": np.ma.masked_array(values, np.zeros(values.shape, bool)),
        "file": str(path),
        "zarr": stored,
        "data_array": xarray.DataArray(values, dims=("y", "x", "band")),
        "view": sp.open_image(path),
    }[kind]
    memory = tmp_path / "cache"
    steps = sp.CASSegmenter(20, memory=memory), sp.PooledFeatures(np.float32, memory=memory)
    before = make_pipeline(*steps).fit_transform([image])
    if kind == "masked":
        image[:20] = np.ma.masked
    else:
        values[:20] = stored[:20] = 0
        status = path.stat()
        Image.fromarray(values).save(path)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    expected = make_pipeline(sp.CASSegmenter(20), sp.PooledFeatures(np.float32)).fit_transform(
        [image]
    )
    assert not np.array_equal(before, expected)
    assert_array_equal(make_pipeline(*steps).fit_transform([image]), expected)


def test_a_new_sidecar_is_noticed(write_raster, tmp_path):
    path = write_raster(np.moveaxis(IMAGES[0], 2, 0))
    segmenter = sp.CASSegmenter(9, memory=tmp_path / "cache")
    assert segmenter.fit_transform([path])[0].transform[0] == 10
    transform = "<GeoTransform>0, 7, 0, 0, 0, -7</GeoTransform>"
    path.with_suffix(".tif.aux.xml").write_text(f"<PAMDataset>{transform}</PAMDataset>")
    assert segmenter.fit_transform([path])[0].transform[0] == 7


def test_results_are_copies_and_edited_labels_are_noticed(tmp_path):
    segmenter, features = (
        sp.CASSegmenter(9, memory=tmp_path),
        sp.SuperpixelFeatures(memory=tmp_path),
    )
    for _ in range(3):
        [segmentation] = segmenter.fit_transform(IMAGES[:1])
        assert_array_equal(segmentation, sp.cas(IMAGES[0], 9))
        assert_fresh(features, [segmentation])
        features.transform([segmentation])[:] = 0
        assert_fresh(features, [segmentation])
        segmentation.labels[:] = 8 - segmentation.labels
        assert_fresh(features, [segmentation])


def test_an_equal_file_shares_its_result(tmp_path, monkeypatch):
    paths = [tmp_path / "a.png", tmp_path / "b.png"]
    for path in paths:
        Image.fromarray(IMAGES[0]).save(path)
    calls = count_calls(monkeypatch, run, "segment_images")
    results = sp.CASSegmenter(9, memory=tmp_path / "cache").fit_transform(paths)
    assert ([each.image for each in results], len(calls)) == (paths, 1)


def test_a_search_computes_each_result_once(tmp_path, monkeypatch):
    expected = make_search(sp.SuperpixelFeatures(), None).fit(IMAGES, MASKS)
    segmented = count_calls(monkeypatch, run, "segment_images")
    measured = count_calls(monkeypatch, sp.SuperpixelFeatures, "_compute_rows")
    actual = make_search(sp.SuperpixelFeatures(memory=tmp_path), tmp_path).fit(IMAGES, MASKS)
    assert (len(segmented), len(measured)) == (12, 12)
    assert_array_equal(*(each.cv_results_["mean_test_score"] for each in (actual, expected)))


def test_a_search_over_thresholds_merges_once(tmp_path, monkeypatch):
    calls = count_calls(monkeypatch, ObjectGraph, "merge")
    grid = {"distance_threshold": [0.1, 0.2, 0.4]}
    GridSearchCV(sp.RegionMerger(memory=tmp_path), grid, cv=2).fit(SEGMENTATIONS, MASKS)
    assert len(calls) == len(IMAGES)


@pytest.mark.parametrize("backend", ["sequential", "threading", "loky"])
def test_a_network_is_called_once_for_each_image(backend, tmp_path):
    log = tmp_path / "calls.txt"
    log.touch()

    def embed(image):
        with log.open("a") as file:
            file.write(".")
        return image[::4, ::4] / 255

    with joblib.parallel_config(backend):
        features = sp.PooledFeatures(embed, memory=tmp_path / "cache")
        make_search(features, None, n_jobs=2).fit(IMAGES, MASKS)
    assert log.read_text() == "." * len(IMAGES)


def test_pipeline_memory_notices_an_edited_zarr_directory(tmp_path):
    array = zarr.create_array(path := tmp_path / "image.zarr", data=IMAGES[0])
    model = make_pipeline(sp.CASSegmenter(9), sp.SuperpixelFeatures(), memory=str(tmp_path))
    for image in (IMAGES[0], IMAGES[0][::-1]):
        array[:] = image
        assert_fresh(model, [path])


def test_digests_distinguish_values_but_not_layouts():
    array = np.arange(6).reshape(2, 3)
    items = [1, 1.0, True, "1", b"1", (1,), [1], {1}, {1: 1}, ((1,), 2), (1, (2,)), "1,2", array]
    items += [array.T, array.ravel(), array.view(float), np.ma.masked_equal(array, 1)]
    assert len({Hasher().compute_digest(item) for item in items}) == len(items)
    assert Hasher().compute_digest(np.asfortranarray(array)) == Hasher().compute_digest(array)


def test_joblib_memory_manages_the_entries(tmp_path, monkeypatch):
    memory, calls = (
        joblib.Memory(tmp_path, verbose=0),
        count_calls(monkeypatch, run, "segment_images"),
    )
    segmenter = sp.CASSegmenter(9, memory=memory)
    for count, clear in enumerate([memory.clear, lambda: memory.reduce_size(1), memory.clear], 1):
        segmenter.fit(IMAGES[:1]).transform(IMAGES[:1])
        assert len(calls) == count
        clear()


def test_ram_is_bounded_and_truncated_entries_are_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(result_cache, "MAX_RAM_BYTES", 100_000)
    monkeypatch.setattr(result_cache, "_recent_entries", entries := result_cache._RecentEntries())
    for count in range(5, 9):
        sp.CASSegmenter(count, memory=tmp_path).fit(IMAGES)
    assert 50_000 < sum(size for size, _ in entries._entries.values()) <= 100_000
    for path in tmp_path.rglob("*.pkl"):
        path.write_bytes(path.read_bytes()[:500])
    assert_fresh(sp.CASSegmenter(5, memory=tmp_path), IMAGES)


def test_invalid_locations(tmp_path):
    with pytest.raises(ValueError, match="memory must be"):
        sp.CASSegmenter(memory=True).fit(IMAGES)
    (tmp_path / "file").touch()
    with pytest.warns(UserWarning, match="cannot store"):
        [actual] = sp.CASSegmenter(9, memory=tmp_path / "file").fit_transform(IMAGES[:1])
    assert_array_equal(actual, sp.cas(IMAGES[0], 9))
