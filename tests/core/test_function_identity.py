"""What a cached function depends on: its code, objects, environment variables and files."""

import functools
import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
from memory_helpers import (
    IMAGES,
    MASKS,
    SEGMENTATIONS,
    assert_fresh,
    make_search,
    subsample,
)

import sklearn_superpixels as sp
from sklearn_superpixels._core import function_identity, named_files

GAIN = [1.0]


def apply_gain(image):
    return subsample(image) * GAIN[0]


class Network:
    def __init__(self):
        self.weights, self.call_count = np.ones(3), 0

    def __call__(self, image):
        self.call_count += 1
        return subsample(image) * self.weights


def test_what_a_call_changes_is_no_input(tmp_path):
    network = Network()
    features = sp.PooledFeatures(network, memory=tmp_path)
    make_search(features, None).fit(IMAGES, MASKS)
    assert network.call_count == len(IMAGES)
    network.weights[1] = 2
    assert_fresh(features, SEGMENTATIONS)


def test_changed_functions_are_noticed(tmp_path):
    weights = tmp_path / "weights.npy"

    def scale(image, path):
        return subsample(image) * np.load(path)

    for gain in (2.0, 3.0):
        GAIN[0] = gain
        np.save(weights, gain)
        namespace = {}
        exec(f"def edited(image): return image * {gain}", namespace)
        for function, arguments in [
            (apply_gain, None),
            (lambda image: apply_gain(image), None),
            (lambda image, gain=gain: image * gain, None),
            (functools.partial(np.multiply, gain), None),
            (namespace["edited"], None),
            (scale, {"path": str(weights)}),
        ]:
            features = sp.PooledFeatures(function, kw_args=arguments, memory=tmp_path / "cache")
            assert_fresh(features, SEGMENTATIONS[:1])


@pytest.mark.parametrize("size", [1, 10_000])
@pytest.mark.parametrize("is_new_file", [False, True])
def test_a_changed_directory_is_noticed(size, is_new_file, tmp_path):
    (tmp_path / "model").mkdir()

    def apply_latest(image):
        return subsample(image) * np.load(max(tmp_path.glob("*/*.npy")))[0]

    features = sp.PooledFeatures(apply_latest, memory=tmp_path / "cache")
    for gain in (2.0, 3.0):
        np.save(tmp_path / "model" / f"{gain * is_new_file}.npy", np.full(size, gain))
        assert_fresh(features, SEGMENTATIONS[:1])


def test_joined_names_are_noticed_in_a_directory_of_any_size(tmp_path, monkeypatch):
    monkeypatch.setattr(function_identity, "MAX_SEPARATE_PATHS", 0)
    (tmp_path / "model").mkdir()

    def scale_if_tuned(image):
        path = f"{tmp_path / 'model'}/gain.npy"
        return subsample(image) * (np.load(path) if os.path.exists(path) else 1)

    features = sp.PooledFeatures(scale_if_tuned, memory=tmp_path / "cache")
    for gain in (2.0, 3.0, 4.0):
        assert_fresh(features, SEGMENTATIONS[:1])
        np.save(tmp_path / "model" / "gain.npy", gain)


@pytest.mark.parametrize("max_separate_paths", [0, 500])
@pytest.mark.parametrize(
    "compute_path",
    [
        lambda k: f"gain_{k}.npy",
        lambda k: f".gain{k}.npy",
        lambda k: f"v{k}/gain.npy",
        lambda k: f"run_{k:02}/{k}/gain.npy",
        lambda k: f"models/v{k}.npy",
        lambda k: os.path.join("models", f"{k}", f".{k}.npy"),
        "models/{0}/__{0}.npy".format,
    ],
)
def test_computed_names_are_noticed(compute_path, max_separate_paths, tmp_path, monkeypatch):
    monkeypatch.setattr(function_identity, "MAX_SEPARATE_PATHS", max_separate_paths)
    monkeypatch.chdir(tmp_path)

    def scale_if_tuned(image):
        path = compute_path(image.ndim)
        return subsample(image) * (np.load(path) if os.path.exists(path) else 1)

    features = sp.PooledFeatures(scale_if_tuned, memory=tmp_path / "cache")
    for gain in (2.0, 3.0, 4.0):
        assert_fresh(features, SEGMENTATIONS[:1])
        (path := tmp_path / compute_path(3)).parent.mkdir(parents=True, exist_ok=True)
        np.save(path, gain)


def test_a_new_output_file_hides_no_change_in_a_large_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(function_identity, "MAX_SEPARATE_PATHS", 0)
    monkeypatch.chdir(tmp_path)
    (models := tmp_path / "models").mkdir()

    def scale(image):
        np.savetxt(f"output_{image.ndim}.txt", [0])
        return subsample(image) * np.load(max(models.iterdir()))

    features = sp.PooledFeatures(scale, memory=tmp_path / "cache")
    np.save(models / "1.npy", 2.0)
    features.fit(SEGMENTATIONS)
    np.save(models / "1.npy", 3.0)
    assert_fresh(features, SEGMENTATIONS[:1])


def test_unrelated_files_and_attribute_names_are_no_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    features = sp.PooledFeatures(network := Network(), memory="cache")
    for name in ("image", "weights", "search.log"):
        (tmp_path / name).touch()
        features.fit(SEGMENTATIONS)
    assert network.call_count == 1


def test_replaced_weights_that_a_call_downloaded_are_noticed(tmp_path):
    weights = tmp_path / "weights.npy"

    def scale(image):
        if not weights.exists():
            np.save(weights, np.ones(10_000))
        return subsample(image) * np.load(weights)[0]

    features = sp.PooledFeatures(scale, memory=tmp_path / "cache").fit(SEGMENTATIONS)
    np.save(weights, np.full(10_000, 2.0))
    assert_fresh(features, SEGMENTATIONS[:1])


def test_a_directory_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(named_files, "MAX_ENTRY_COUNT", 1)
    (tmp_path / "gain.npy").touch()
    features = sp.PooledFeatures(lambda image: np.load(max(tmp_path.iterdir())), memory=tmp_path)
    with pytest.raises(ValueError, match="whole path of each file"):
        features.fit(SEGMENTATIONS)


def test_a_changed_environment_variable_is_noticed(tmp_path, monkeypatch):
    features = sp.PooledFeatures(lambda image: image * float(os.environ["GAIN"]), memory=tmp_path)
    for gain in "23":
        monkeypatch.setenv("GAIN", gain)
        assert_fresh(features, SEGMENTATIONS[:1])


def test_outputs_and_the_cache_in_a_named_directory_are_no_input(tmp_path):
    def embed(image):
        (tmp_path / f"{len(list(tmp_path.glob('*.txt')))}.txt").touch()
        with open(tmp_path / "calls.log", "a") as file:
            file.write(".")
        return subsample(image)

    make_search(sp.PooledFeatures(embed, memory=tmp_path), tmp_path).fit(IMAGES, MASKS)
    assert (tmp_path / "calls.log").read_text() == "." * len(IMAGES)


def test_a_model_that_outlives_its_file_reaches_no_other_process(tmp_path, monkeypatch):
    weights, load = tmp_path / "weights.npy", functools.cache(np.load)
    features = sp.PooledFeatures(lambda image: image * load(weights), memory=tmp_path / "cache")
    for gain in (2.0, 3.0):
        np.save(weights, gain)
        features.fit(SEGMENTATIONS)
    load.cache_clear()
    monkeypatch.setattr(function_identity, "_first_digests", {})  # As in a new process.
    assert_fresh(features, SEGMENTATIONS[:1])


def test_an_opaque_object_is_refused(tmp_path):
    generator = (each for each in itertools.repeat(1))
    features = sp.PooledFeatures(lambda image: image * next(generator), memory=tmp_path)
    with pytest.raises(ValueError, match="generator cannot be pickled"):
        features.fit(SEGMENTATIONS)


def test_digests_are_equal_across_processes():
    code = (
        "from sklearn_superpixels._core.hashing import Hasher; NAMES = {'a', 'b', 'c'}\n"
        "print(Hasher(follows_globals=True).compute_digest(lambda x: x in {'d', 'e'} | NAMES))"
    )
    environments = ({**os.environ, "PYTHONHASHSEED": seed} for seed in "12")
    digests = {subprocess.check_output([sys.executable, "-c", code], env=e) for e in environments}
    assert len(digests) == 1
