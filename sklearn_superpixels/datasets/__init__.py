"""Labeled images from local files, and synthetic scenes. Nothing is downloaded."""

from ._annotations import rasterize_annotations
from ._files import load_bsds500, load_image_folder
from ._scenes import make_scenes
from ._windows import extract_labeled_windows

__all__ = [
    "extract_labeled_windows",
    "load_bsds500",
    "load_image_folder",
    "make_scenes",
    "rasterize_annotations",
]
