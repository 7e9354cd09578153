"""A real Dask cluster of worker processes, on this machine only."""

import os
import time

import dask.array as da
import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import sklearn_superpixels as sp
from sklearn_superpixels import tiling


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, processes=True, **options) as cluster, Client(cluster) as client:
        yield client


def test_tiling_on_a_cluster(client, photos):
    image, lazy = photos[0], da.from_array(photos[0], (150, 200, 3))
    expected = tiling.segment_tiled(sp.CASSegmenter(1500), image, tile_size=128)
    labels = tiling.segment_tiled(sp.CASSegmenter(1500), lazy, tile_size=128).persist()
    assert_array_equal(labels.compute(), expected)
    assert sum(map(len, client.has_what().values())) >= labels.npartitions
    table = tiling.features_tiled(sp.SuperpixelFeatures(), lazy, labels, tile_size=200)
    assert_allclose(table, sp.SuperpixelFeatures().fit_transform([(image, expected)]), atol=1e-7)


def test_joblib_backend_runs_batches(client):
    images, _ = sp.datasets.make_scenes(6, random_state=0)
    with joblib.parallel_config("dask"):
        segmentations = sp.DSLICSegmenter(40, n_jobs=-1).fit_transform(images)
        table = sp.SuperpixelFeatures(n_jobs=-1).fit_transform(segmentations)
    assert any(
        "batch_of" in str(entry)
        for entry in client.run_on_scheduler(
            lambda dask_scheduler: list(dask_scheduler.task_prefixes)
        )
    )
    assert_array_equal(
        table, sp.SuperpixelFeatures().fit_transform(sp.DSLICSegmenter(40).fit_transform(images))
    )
    assert segmentations[0].image is images[0]


def test_labels_are_unchanged_after_a_worker_crash(client, photos, tmp_path):
    crash_flag, image = tmp_path / "crash", photos[1]

    def read_block(block, block_id=None):
        if block_id == (2, 2, 0) and crash_flag.exists():
            crash_flag.unlink()
            os._exit(1)  # Simulates a crash, which loses the results on this worker.
        return block

    lazy = da.from_array(image, (128, 128, 3)).map_blocks(
        read_block, meta=np.empty((0, 0, 0), np.uint8)
    )
    labels = tiling.segment_tiled(sp.CASSegmenter(1500), lazy, tile_size=128)
    time.sleep(0.5)  # The workers release the blocks that the seams used.
    crash_flag.touch()
    assert_array_equal(
        labels.compute(), tiling.segment_tiled(sp.CASSegmenter(1500), image, tile_size=128)
    )
    assert not crash_flag.exists()
