"""Parallel execution over a batch."""

import threading

import pytest
import sklearn

from sklearn_superpixels._utils import parallel
from sklearn_superpixels._utils.parallel import count_jobs, map_images


def test_workers_inherit_configuration_and_do_not_nest():
    def describe_worker(item):
        return item, sklearn.get_config()["assume_finite"], count_jobs(4)

    with sklearn.config_context(assume_finite=True):
        actual = map_images(describe_worker, range(50), n_jobs=2)
    assert actual == [(item, True, 1) for item in range(50)]


def test_error_cancels_running_chunks():
    processed, has_started = [], threading.Event()

    def process_item(item):
        if item == 0:
            has_started.wait(timeout=60)
            raise ValueError("invalid")
        has_started.set()
        parallel._cancellation.get().wait(timeout=60)
        processed.append(item)

    with pytest.raises(ValueError, match="position 0"):
        map_images(process_item, range(600), n_jobs=2)
    assert len(processed) <= 2
