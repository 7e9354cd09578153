import numpy as np
import pytest
import rasterio

import sklearn_superpixels as sp

TRANSFORM = rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)


@pytest.fixture
def make_scene(tmp_path, photo):
    """Return a function that writes a GeoTIFF with a hole of no-data, and segments it."""

    def segment_scene(crs="EPSG:32633", transform=TRANSFORM):
        bands = np.moveaxis(photo, 2, 0).astype(np.uint16) + 1
        bands[:, 40:60, 50:90] = 0
        path, (count, height, width) = tmp_path / "scene.tif", bands.shape
        profile = {"crs": crs, "transform": transform, "dtype": bands.dtype, "nodata": 0}
        with rasterio.open(path, "w", "GTiff", width, height, count, **profile) as dataset:
            dataset.write(bands)
        return sp.CASSegmenter(60).fit_transform([path])[0]

    return segment_scene


@pytest.fixture
def scene(make_scene):
    return make_scene()
