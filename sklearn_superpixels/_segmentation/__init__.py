"""The segmenters, and the interface through which other packages use their settings."""

from .run import read_input
from .sizes import (
    count_segments,
    describe_sizes,
    enforce_sizes,
    make_count_warning,
    resolve_settings,
)
lazy from .base import Segmenter, get_settings

__all__ = [
    "Segmenter",
    "count_segments",
    "describe_sizes",
    "enforce_sizes",
    "get_settings",
    "make_count_warning",
    "read_input",
    "resolve_settings",
]
