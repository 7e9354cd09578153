"""How often a file is hashed and decoded."""

import os
import time
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from sklearn.pipeline import make_pipeline

import sklearn_superpixels as sp
from sklearn_superpixels._io import files


def advance_clock(monkeypatch):
    """Make every file older than the resolution of its file system's clock."""
    monkeypatch.setattr(files, "time", Mock(time_ns=lambda: time.time_ns() + 10**10))


def test_fit_hashes_each_file_once_and_decodes_it_at_most_twice(tmp_path, monkeypatch, photos):
    paths = [tmp_path / f"{index}.png" for index in range(3)]
    for index, path in enumerate(paths):
        Image.fromarray(photos[0][index : index + 60, :80]).save(path)
    advance_clock(monkeypatch)
    monkeypatch.setattr(
        files.hashlib, "file_digest", digest := Mock(wraps=files.hashlib.file_digest)
    )
    monkeypatch.setattr(Image, "_getdecoder", decoder := Mock(wraps=Image._getdecoder))
    make_pipeline(sp.CASSegmenter(20), sp.SuperpixelFeatures()).fit(paths)
    assert digest.call_count == len(paths)
    assert len(paths) <= decoder.call_count <= 2 * len(paths)


def test_digest_follows_an_edit_that_keeps_the_size_and_modification_time(tmp_path):
    (path := tmp_path / "image.raw").write_bytes(b"ab")
    status, first = path.stat(), files.compute_file_digest(path)
    path.write_bytes(b"cd")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert files.compute_file_digest(path) != first


@pytest.mark.parametrize("n_bands", [5, 30])
def test_fit_on_paths_equals_fit_on_arrays(tmp_path, n_bands):
    rng = np.random.default_rng(0)
    cubes = rng.gamma(2, 300, (2, 70, 60, n_bands)).astype(np.uint16)
    paths = [tmp_path / "first.npy", tmp_path / "second.npy"]
    for path, cube in zip(paths, cubes, strict=True):
        np.save(path, cube)
    steps = make_pipeline(sp.CASSegmenter(20, channel_axis=-1), sp.SuperpixelFeatures())
    assert_allclose(steps.fit_transform(paths), steps.fit_transform(list(cubes)), 1e-5, 1e-5)
