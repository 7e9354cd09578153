"""Segmentations as rasters, overlays and polygons that other programs open.

Every file is written atomically, and never over the image that was segmented.
"""

from ._polygons import make_geodataframe, write_polygons
from ._raster import write_overlay, write_raster

__all__ = ["make_geodataframe", "write_overlay", "write_polygons", "write_raster"]
