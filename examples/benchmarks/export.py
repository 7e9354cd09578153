"""Polygon export beside the direct calls of rasterio, Shapely and GeoPandas."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import geopandas
import rasterio.features
import shapely
from common import make_mosaic, parse_data_directory, print_header, print_row, time_alternately

from sklearn_superpixels import CASSegmenter, datasets, export

CRS, TRANSFORM = "EPSG:32633", (10, 0, 500_000, 0, -10, 4_000_000)


def export_with_libraries(labels, path, tolerance):
    """Trace, simplify and write. Simplification needs `coverage_clean` to leave no gaps."""
    shapes = list(rasterio.features.shapes(labels, transform=rasterio.Affine(*TRANSFORM)))
    geometries = [shapely.geometry.shape(geometry) for geometry, _ in shapes]
    if tolerance:
        geometries = shapely.coverage_simplify(
            shapely.coverage_clean(geometries), tolerance * TRANSFORM[0], simplify_boundary=False
        )
    columns = {"label": [int(label) for _, label in shapes]}
    polygons = geopandas.GeoDataFrame(columns, geometry=geometries, crs=CRS)
    if path:
        polygons.to_file(path)


def export_with_package(segmentation, path, tolerance):
    if path:
        export.write_polygons(segmentation, path, tolerance=tolerance)
    else:
        export.make_geodataframe(segmentation, tolerance=tolerance)


def run_in_new_directory(function, source, suffix, tolerance):
    with tempfile.TemporaryDirectory() as directory:
        function(source, suffix and Path(directory, f"segments{suffix}"), tolerance)


if __name__ == "__main__":
    images, _ = datasets.load_bsds500(parse_data_directory(__doc__) / "bsds500", return_X_y=True)
    print_header("Pixels", "Segments", "Output", "`tolerance`", "ms", "Time over the libraries'")
    for image, n_segments in ((images[0], 400), (make_mosaic(images, 4), 25_000)):
        [segmentation] = CASSegmenter(n_segments).fit_transform([image])
        segmentation = replace(segmentation, crs=CRS, transform=TRANSFORM)
        for suffix, tolerance in ((None, 0), (".gpkg", 0), (".geojson", 0), (".gpkg", 2)):
            run = partial(run_in_new_directory, suffix=suffix, tolerance=tolerance)
            actual, reference = time_alternately(
                partial(run, export_with_package, segmentation),
                partial(run, export_with_libraries, segmentation.labels),
                repeats=3,
            )
            cells = suffix or "GeoDataFrame", tolerance, f"{1000 * actual:.0f}"
            print_row(
                f"{segmentation.size:,}", f"{n_segments:,}", *cells, f"{actual / reference:.2f}x"
            )
