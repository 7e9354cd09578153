import signal

import matplotlib
import numpy as np
import pytest
import rasterio
from hypothesis import HealthCheck, settings
from sklearn.datasets import load_sample_images

from sklearn_superpixels import CASSegmenter, DSLICSegmenter, cas, dslic

TRANSFORM = rasterio.Affine(10, 0, 500_000, 0, -20, 4_000_000)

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


@pytest.fixture
def write_raster(tmp_path):
    """Return a function that writes (band, row, column) data with GDAL, and returns the path."""

    def write_file(bands, name="image.tif", mask=None, colormap=None, attributes=(), **options):
        count, height, width = bands.shape
        options = {"driver": "GTiff", "crs": "EPSG:32633", "transform": TRANSFORM, **options}
        with rasterio.open(
            tmp_path / name,
            "w",
            width=width,
            height=height,
            count=count,
            dtype=bands.dtype,
            **options,
        ) as dataset:
            for attribute, value in dict(attributes).items():
                setattr(dataset, attribute, value)
            dataset.write(bands)
            if mask is not None:
                dataset.write_mask(mask)
            if colormap is not None:
                dataset.write_colormap(1, colormap)
        return tmp_path / name

    return write_file


@pytest.fixture
def rng():
    return np.random.default_rng(0)
