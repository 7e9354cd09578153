"""CPU time of the first use of each feature, from an empty Numba cache and from a full one.

Usage: python compilation.py [CHECKOUT ...]. Each CHECKOUT is the root of another version to
compare with. Imports are not timed.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import print_header, print_row


def time_features():
    """Return the CPU seconds of each feature, used in order in this process."""
    import sklearn_superpixels as sp
    from sklearn_superpixels.datasets import make_scenes

    for name in sp.__all__:  # Resolves the lazy imports.
        getattr(sp, name)
    images, masks = make_scenes(2, (160, 240), ragged=False, random_state=0)
    image, large_image = images[0], np.tile(images[0], (8, 8, 1))
    segmenter = sp.CASSegmenter(100)
    features = {
        "First `cas` call": lambda: sp.cas(image, 100),
        "`dslic`": lambda: sp.dslic(image, 100),
        "2.5 MP image": lambda: sp.cas(large_image, 2000),
        "1,000 thumbnails": lambda: sp.CASSegmenter(20).fit_transform([image[:32, :32]] * 1000),
        "Feature table": lambda: sp.SuperpixelFeatures().fit_transform(
            segmenter.fit_transform(images)
        ),
        "`RegionMerger`": lambda: sp.RegionMerger(10).fit_transform(
            segmenter.fit_transform(images)
        ),
        "Learned segmenter": lambda: (
            sp.make_learned_segmenter(10).fit(images, masks).transform(images)
        ),
    }
    seconds = {}
    for name, use_feature in features.items():
        start = time.process_time()
        use_feature()
        seconds[name] = time.process_time() - start
    return seconds | {"All features": sum(seconds.values())}


def time_checkout(checkout):
    """Return the times of two processes that share a new cache directory."""
    with tempfile.TemporaryDirectory() as cache_directory:
        environment = {**os.environ, "NUMBA_CACHE_DIR": cache_directory, "PYTHONPATH": checkout}
        command = [sys.executable, __file__, "--worker"]
        return [json.loads(subprocess.check_output(command, env=environment)) for _ in range(2)]


if sys.argv[1:] == ["--worker"]:
    print(json.dumps(time_features()))
else:
    cold, warm = time_checkout(str(Path(__file__).resolve().parents[2]))
    baselines = [time_checkout(checkout)[0] for checkout in sys.argv[1:]]
    print_header(
        "CPU seconds", "Empty cache", "Full cache", *["Baseline", "Ratio"] * len(baselines)
    )
    for name, seconds in cold.items():
        cells = [seconds, warm[name]]
        for baseline in baselines:
            cells += [baseline[name], seconds / baseline[name]]
        print_row(name, *(f"{cell:.2f}" for cell in cells))
