"""
From a GeoTIFF to a classified map
==================================

A four-band GeoTIFF and 45 labeled points become a classified GeoTIFF and a GeoPackage, both in the
scene's coordinate reference system. First, this example writes a synthetic scene of fields, and
points in longitude and latitude.
"""

import tempfile
from pathlib import Path

import geopandas
import matplotlib.pyplot as plt
import numpy as np
import rasterio
import rasterio.plot
from scipy.spatial import KDTree
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline

import sklearn_superpixels as sp
from sklearn_superpixels import datasets, export

temporary_directory = tempfile.TemporaryDirectory()
directory = Path(temporary_directory.name)
scene, points = directory / "scene.tif", directory / "points.geojson"

rng, shape = np.random.default_rng(0), (300, 400)
positions = np.moveaxis(np.indices(shape), 0, -1)
fields = KDTree(rng.uniform(0, shape, (90, 2))).query(positions)[1]
spectra = np.array([[400, 700, 1500, 3000], [900, 1300, 1700, 2100], [700, 600, 400, 200]])
reflectance = spectra[fields % 3] * rng.uniform(0.8, 1.2, (90, 1))[fields]
bands = np.moveaxis(rng.normal(reflectance, 60).clip(1).astype(np.uint16), 2, 0)
bands[:, positions.sum(axis=2) < 80] = 0
transform = rasterio.Affine(10, 0, 500_000, 0, -10, 5_000_000)
profile = {"crs": "EPSG:32633", "transform": transform, "dtype": "uint16", "nodata": 0}
with rasterio.open(scene, "w", "GTiff", *shape[::-1], 4, **profile) as dataset:
    dataset.write(bands)
rows, columns = rng.integers((40, 40), shape, (45, 2)).T
geometry = geopandas.points_from_xy(*rasterio.transform.xy(transform, rows, columns), crs=32633)
samples = geopandas.GeoDataFrame({"cover": fields[rows, columns] % 3}, geometry=geometry)
samples.to_crs(4326).to_file(points)


# %%
# The workflow. Segments average 10,000 m², and the classifier sees the bands and NDVI.


def compute_ndvi(image):
    red, infrared = image[..., 2].astype(float), image[..., 3].astype(float)
    return (infrared - red) / np.maximum(infrared + red, 1)


[segmentation] = make_pipeline(
    sp.BandFeatures(),
    sp.FunctionFeatures(compute_ndvi, names="ndvi"),
    sp.CASSegmenter(segment_size=10_000, spacing="metadata"),
).fit_transform([scene])
mask = datasets.rasterize_annotations(points, scene, column="cover")
model = sp.SuperpixelClassifier(
    RandomForestClassifier(random_state=0), sp.SuperpixelFeatures("color")
)
[cover] = model.fit([segmentation], [mask]).predict([segmentation])
export.write_raster(segmentation, directory / "cover.tif", cover)
export.write_polygons(segmentation, directory / "cover.gpkg", {"cover": cover})

# %%
# Both files, read back with GDAL.

_, axes = plt.subplots(1, 3, figsize=(14, 4), sharex=True, sharey=True, layout="constrained")
rasterio.plot.show(bands[[3, 2, 1]] / bands.max(), transform=transform, ax=axes[0])
samples.plot("cover", ax=axes[0], edgecolor="white")
with rasterio.open(directory / "cover.tif") as dataset:
    rasterio.plot.show(dataset, ax=axes[1], interpolation="nearest")
polygons = geopandas.read_file(directory / "cover.gpkg")
polygons.plot("cover", ax=axes[2], edgecolor="white", linewidth=0.2)
for ax, title in zip(axes, ["scene.tif and points", "cover.tif", "cover.gpkg"], strict=True):
    ax.set_title(title)
    ax.set_axis_off()
temporary_directory.cleanup()
plt.show()
