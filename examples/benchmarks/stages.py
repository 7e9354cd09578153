"""The time of each stage of `cas` on one thread, for large and for small segments."""

import sys
import time
from collections import Counter
from functools import partial

import numpy as np
from common import make_mosaic, parse_data_directory, print_header, print_row
from numba.core.dispatcher import Dispatcher

from sklearn_superpixels import cas, datasets

# The stage that each module of kernels implements.
STAGES = {
    "color": "Loading and CIELAB",
    "neighborhood": "Downsampling, contour and texture",
    "seeds": "Seeding",
    "assign": "Assignment",
    "weights": "Feature weights",
    "tables": "Sums and means",
    "sweep": "Sweeps and outliers",
    "components": "Components and relabeling",
    "edges": "Measuring and contracting edges",
    "merge": "Costs and choice of merges",
}
# These run as Python, to time the kernels that they call.
DRIVERS = {"measure_blocks", "measure_pixels", "merge_graph"}
CASES = [("22 MP", 12, 10_000), ("2.5 MP", 4, 2000), ("2.5 MP", 4, 25_000), ("2.5 MP", 4, 50_000)]
N_REPEATS = 7
elapsed = Counter()


def run_timed(key, function, *args):
    start = time.perf_counter()
    result = function(*args)
    elapsed[key] += time.perf_counter() - start
    return result


def instrument_kernels():
    """Make the engine's Python stages add the time of each kernel to `elapsed`."""
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("sklearn_superpixels._engine"):
            for name, value in list(vars(module).items()):
                if isinstance(value, Dispatcher):
                    function = getattr(value, "callee", value).py_func
                    key = function.__module__.rpartition(".")[2]
                    is_driver = function.__name__ in DRIVERS
                    timed = partial(function) if is_driver else partial(run_timed, key, value)
                    timed.callee = getattr(value, "callee", value)  # For loading from the cache.
                    setattr(module, name, timed)


def measure_stages(image, n_segments):
    """Return the seconds of each of STAGES, of everything else, and of the whole call."""
    elapsed.clear()
    run_timed("all", cas, image, n_segments)
    seconds = [elapsed[key] for key in STAGES]
    return [*seconds, elapsed["all"] - sum(seconds), elapsed["all"]]


photos = datasets.load_bsds500(parse_data_directory(__doc__) / "bsds500").images
inputs = [(make_mosaic(photos, side), n_segments) for _, side, n_segments in CASES]
for image, n_segments in inputs:  # Compiles the kernels before they are wrapped.
    cas(image, n_segments)
instrument_kernels()
medians = np.median([[measure_stages(*case) for case in inputs] for _ in range(N_REPEATS)], axis=0)
nanoseconds = medians.T * 1e9 / [image.size // 3 for image, _ in inputs]

print_header("Stage, ns a pixel", *(f"{name}, {count:,} segments" for name, _, count in CASES))
for stage, values in zip([*STAGES.values(), "Python and NumPy", "All"], nanoseconds, strict=True):
    print_row(stage, *(f"{value:.1f}" for value in values))
