"""
From a slide and a few annotations to classified objects
========================================================

One command trains on QuPath annotations, classifies a pyramid level, and writes polygons at full
resolution for QuPath. First, this example writes a synthetic slide whose tissues differ in the
density of their nuclei, and four annotations of each class.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import geopandas
import matplotlib.pyplot as plt
import numpy as np
import shapely
import tifffile
from scipy import ndimage

from sklearn_superpixels import open_image

temporary_directory = tempfile.TemporaryDirectory()
directory = Path(temporary_directory.name)

rng, shape, names = np.random.default_rng(3), (1536, 2048), ["Glass", "Stroma", "Tumor"]
y, x = np.indices(shape)
field = ndimage.zoom(rng.normal(size=(6, 8)), 256, order=2)
truth = np.where(np.hypot((y - 768) / 700, (x - 1024) / 950) + field / 25 < 1, 1 + (field > 0.3), 0)
centers = rng.random(shape) < np.array([0, 0.0005, 0.005])[truth]
colors = np.array([[244, 242, 244], [232, 165, 196], [232, 165, 196]], np.uint8)[truth]
colors[ndimage.distance_transform_edt(~centers) < 5] = 95, 60, 145
with tifffile.TiffWriter(directory / "slide.ome.tif") as tiff:
    for factor in (1, 2, 4):
        level = colors.reshape(1536 // factor, factor, -1, factor, 3).mean(axis=(1, 3))
        level = rng.normal(level, 3).clip(0, 255).astype(np.uint8)
        options = {"subfiletype": 1} if factor > 1 else {"subifds": 2}
        tiff.write(level, tile=(256, 256), compression="jpeg", **options)

annotations = []
for value, name in enumerate(names):
    depth = ndimage.distance_transform_edt(np.pad(truth[::8, ::8] == value, 1))[1:-1, 1:-1]
    for part in np.array_split(np.argwhere(depth.T > 7), 4):  # From left to right.
        column, row = 8 * rng.choice(part)
        properties = {"objectType": "annotation", "classification": {"name": name}}
        geometry = shapely.geometry.mapping(shapely.Point(column, row).buffer(55))
        annotations.append({"type": "Feature", "geometry": geometry, "properties": properties})
(directory / "slide.geojson").write_text(json.dumps(annotations))

# %%
# The command, and its report.

command = "classify slide.ome.tif --labels slide.geojson --level 2 --polygons --overlay -o results"
arguments = [sys.executable, "-m", "sklearn_superpixels", *command.split()]
print(subprocess.check_output(arguments, cwd=directory, text=True))

# %%
# The annotations, the overlay, and the polygons in the coordinates of full resolution.

_, axes = plt.subplots(1, 3, figsize=(15, 4), layout="constrained")
axes[0].imshow(open_image(directory / "slide.ome.tif", level=2)[:], extent=(0, 2048, 1536, 0))
geopandas.GeoDataFrame.from_features(annotations).boundary.plot(ax=axes[0], color="black")
axes[1].imshow(plt.imread(directory / "results" / "slide.ome_overlay.png"))
axes[1].set_axis_off()
polygons = geopandas.read_file(directory / "results" / "slide.ome_polygons.geojson")
polygons.plot("class", ax=axes[2], edgecolor="black", linewidth=0.5, legend=True, aspect=1)
axes[2].set(xlim=(0, 2048), ylim=(1536, 0), xlabel="x", ylabel="y")
temporary_directory.cleanup()
plt.show()
