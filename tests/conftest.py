import signal

import matplotlib
import pytest
from hypothesis import HealthCheck, settings
from sklearn.datasets import load_sample_images

from sklearn_superpixels import CASSegmenter, DSLICSegmenter, cas, dslic

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.
matplotlib.use("agg")
settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def photos():
    return load_sample_images().images


@pytest.fixture(scope="session")
def photo(photos):
    return photos[0][150:270, 100:265]


@pytest.fixture(params=[cas, dslic], ids=["cas", "dslic"], scope="session")
def method(request):
    return request.param


@pytest.fixture(params=[CASSegmenter, DSLICSegmenter], scope="session")
def segmenter_class(request):
    return request.param


@pytest.fixture(params=[cas, dslic, CASSegmenter, DSLICSegmenter], scope="session")
def segment(request):
    """Each way to get the labels of one image."""
    if not isinstance(request.param, type):
        return request.param
    return lambda image, *args, **options: (
        request.param(*args, **options).fit_transform([image])[0].labels
    )
