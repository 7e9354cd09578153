"""Validation and conversion of images, masks and georeferencing."""

from . import caching  # noqa: F401  # Importing it patches joblib.
