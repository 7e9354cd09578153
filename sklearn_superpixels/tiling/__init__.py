"""Segmentation, features and predictions for images that do not fit in memory.

Images and labels may be NumPy arrays, memmaps, Zarr arrays or Dask arrays. The tiles of a Dask
array run on the active scheduler, and all others on threads.
"""

from ._objects import dissolve_tiled
from ._paint import paint_tiled, predict_tiled
from ._segment import segment_tiled
from ._tables import adjacency_tiled, features_tiled

__all__ = [
    "adjacency_tiled",
    "dissolve_tiled",
    "features_tiled",
    "paint_tiled",
    "predict_tiled",
    "segment_tiled",
]
