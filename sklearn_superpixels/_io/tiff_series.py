"""The one image in a TIFF file: its selection among the series, and checks that it is whole."""

import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from .axes import is_auto
from .metadata import ReadRequest
from .pyramids import SERIES_FIX, select_level, select_named_series

# The names that tifffile and Bio-Formats give to the pictures that accompany a slide.
_ASSOCIATED_NAME = re.compile(
    r"(label|macro|map|overview|probability|resolution|thumbnail)( image)?", re.IGNORECASE
)
_FILLING_MESSAGE = re.compile("padded|missing files|Frames are skipped")
_is_strict: ContextVar[bool] = ContextVar("is_strict", default=False)


def _raise_on_filling(record: logging.LogRecord) -> bool:
    if _is_strict.get() and _FILLING_MESSAGE.search(record.getMessage()):
        raise ValueError(f"it is incomplete: {record.getMessage()}")
    return True


@contextmanager
def refuse_filling() -> Iterator[None]:
    """Raise where tifffile, in this thread, only logs that it replaces missing data by zeros."""
    logging.getLogger("tifffile").addFilter(_raise_on_filling)
    with _is_strict.set(True):
        yield


def _is_own_image(series: Any) -> bool:
    page = series.keyframe
    return not (page.is_reduced or page.is_mask or _ASSOCIATED_NAME.fullmatch(series.name))


def select_series(tiff: Any, request: ReadRequest) -> list[Any]:
    """Return the image's series, or several if its pages were written one at a time."""
    if not tiff.series:
        raise ValueError("it is truncated, or has no pages.")
    images = [*filter(_is_own_image, tiff.series)] or [tiff.series[0]]
    if request.series is not None:
        images = [select_named_series([(each.name, each) for each in tiff.series], request)]
    levels = images[0].levels
    is_slide = images[0].kind == "generic" and images[0].keyframe.is_tiled
    if is_slide := is_slide and sum(level.keyframe.is_tiled for level in levels) > 1:
        # As in SVS, the smaller pages in strips are a thumbnail, a label and the like.
        levels = [level for level in levels if level.keyframe.is_tiled]
        images = [each for each in images if each.keyframe.is_tiled or each.size >= levels[0].size]
    if request.level:
        images = [select_level(levels, request)]
    first = images[0]
    parts = [each for each in images if (each.shape, each.dtype) == (first.shape, first.dtype)]
    if request.version < 3:
        return parts
    # tifffile takes any smaller page for a level.
    if first.kind == "generic" and request.series is None and not (request.level or is_slide):
        images += [
            level
            for level in first.levels[1:]
            if _is_own_image(level) and not (level.keyframe.is_tiled or level.keyframe.is_subifd)
        ]
    is_unassigned = is_auto(request.channel_axis) and len(request.spatial_shape or ()) != 3
    if len(images) > (1 if first.kind == "ome" and is_unassigned else len(parts)):
        raise ValueError(
            f"it holds {len(images)} series, of shapes {[each.shape for each in images[:5]]}. "
            f"{SERIES_FIX}"
        )
    _check_pages(tiff, first)
    for series in parts if request.access != "header" else ():
        _check_segments(series)
    return parts


def _check_pages(tiff: Any, series: Any) -> None:
    file = tiff.filehandle
    file.seek(tiff.pages.next_page_offset)
    if any(file.read(tiff.tiff.offsetsize)) and not tiff.is_scanimage:  # That always links ahead.
        raise ValueError(f"it is truncated after page {len(tiff.pages)}.")
    # tifffile falls back to the plain pages if the metadata lists more.
    if series.kind == "generic" and (count := (tiff.imagej_metadata or {}).get("images", 1)) > 1:
        raise ValueError(f"it is truncated: its metadata lists {count} images.")


def _check_segments(series: Any) -> None:
    """Check that every strip or tile is in the file."""
    keyframe, file = series.keyframe, series.keyframe.parent.filehandle
    if series.dataoffset is not None:
        if series.dataoffset + series.nbytes > file.size:
            raise ValueError(f"it is truncated: its pixels need {series.nbytes} bytes.")
        return
    count = math.prod(keyframe.chunked)
    for index, page in enumerate(series):
        if page is None:
            raise ValueError(f"it is truncated, or a file of its set is missing: no plane {index}.")
        stops = list(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)))
        if len(stops) < count or max(stops) > page.parent.filehandle.size:
            raise ValueError(f"it is truncated: page {index} lacks some of its {count} blocks.")
    if count * len(series) > 16 and not file.closed:  # `refuse_filling` misses decoder threads.
        next(keyframe.segments(maxworkers=1, buffersize=1))
