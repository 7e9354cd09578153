"""The `segment` subcommand."""

import csv
import os
import re
import sys
import warnings
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sklearn.base import clone

from .._core.segmentation import Segmentation
from .._feature_extraction.descriptors import DEFAULT_GROUPS
from .._feature_extraction.region import SuperpixelFeatures
from .._io.aliasing import InputStorage
from .._io.georeferencing import MISSING_GEOREFERENCING_PATTERN
from .._io.readers import is_image_file
from .._io.writing import write_atomically
from .._segmentation import get_settings
from .._segmentation.cas_segmenter import CASSegmenter
from .._segmentation.dslic_segmenter import DSLICSegmenter
from .._utils.arrays import ObjectArray
from .._utils.parallel import count_jobs, track_progress
from .._utils.validation import InvalidParameter, check_real, import_extra
from ..export import write_overlay, write_polygons, write_raster
from ..tiling import segment_tiled

type Writer = Callable[[Segmentation, Path], None]

SEGMENTERS = frozendict(cas=CASSegmenter, dslic=DSLICSegmenter)
MAX_LISTED_FILES = 10
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n")

_current_input: ContextVar[Path | None] = ContextVar("current_input", default=None)


def _print_message(path: Path | None, message: object) -> None:
    # The carriage return moves to the start of the line that the progress bar occupies.
    sys.stderr.write("\r\033[K" * sys.stderr.isatty() + f"superpixels: {path}: {message}\n")


def _report_skipped_files(directory: Path, entries: list[Path], images: list[Path]) -> None:
    """Name the files that are no images, except hidden ones and those named after an image."""
    stems = {path.name.partition(".")[0] for path in images} | {""}
    names = [p.name for p in entries if p.name.partition(".")[0] not in stems and p.is_file()]
    if names:
        listed = ", ".join(names[:MAX_LISTED_FILES]) + ", ..." * (len(names) > MAX_LISTED_FILES)
        _print_message(directory, f"skipped {len(names)} unreadable or non-image files: {listed}")


def _list_images(inputs: Iterable[Path]) -> list[Path]:
    """Expand directories, and drop repeated paths. A directory without images stays in the list."""
    paths: dict[Path, Path] = {}
    for path in inputs:
        entries = sorted(path.iterdir()) if path.is_dir() else []
        children = list(filter(is_image_file, entries))
        _report_skipped_files(path, entries, children)
        for child in children or [path]:
            paths.setdefault(child.parent.resolve() / child.name, child)
    return list(paths.values())


def _make_output_names(paths: list[Path]) -> list[str]:
    """Return each path's stem, extended where needed to be unique on case-insensitive systems."""
    names, extension_count = [path.stem for path in paths], 0
    while max((counts := Counter(map(str.casefold, names))).values()) > 1:
        for index, (path, name) in enumerate(zip(paths, names, strict=True)):
            if counts[name.casefold()] > 1:
                parent_name = path.parent.resolve().name
                options = [f"{name}_{path.suffix[1:]}", f"{parent_name}_{name}", f"{name}_{index}"]
                names[index] = options[min(extension_count, 2)]
        extension_count += 1
    return names


def _escape_text(text: str) -> str:
    """Keep a spreadsheet from evaluating `text` as a formula."""
    return f"'{text}" if text.lstrip(" ").startswith(FORMULA_PREFIXES) else text


def _name_columns(names: ObjectArray, band_names: tuple[str, ...] | None) -> list[str]:
    """Replace "band_0", "band_1", ... in `names` by `band_names`, unless columns would collide."""
    if not band_names:
        return list(names)
    renamed = [
        re.sub(r"band_(\d+)", lambda match: band_names[int(match[1])], name) for name in names
    ]
    return renamed if len(set(renamed)) == len(renamed) else list(names)


def _write_features(segmentation: Segmentation, path: Path) -> None:
    features = SuperpixelFeatures(("bands", *DEFAULT_GROUPS))
    table = features.fit_transform([segmentation])
    names = _name_columns(features.get_feature_names_out(), segmentation.band_names)
    file_name = _escape_text(segmentation.image.name)
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file, quoting=csv.QUOTE_STRINGS)
        writer.writerow(["file", "label", *map(_escape_text, names)])
        writer.writerows([file_name, label, *row.tolist()] for label, row in enumerate(table))


def _write_labels(segmentation: Segmentation, path: Path) -> None:
    needs_value = path.suffix == ".png" and segmentation.min() < 0  # PNG has no -1.
    nodata = 255 if segmentation.n_segments <= 255 else 65535
    write_raster(segmentation, path, nodata=nodata if needs_value else None)


def _select_writers(options: Namespace) -> dict[str, Writer]:
    """Return the writer of each requested output, by the ending of its file name."""
    writers: dict[str, Writer] = {f"_labels.{options.format}": _write_labels}
    import_extra("tifffile", "io")
    if options.overlay:
        writers["_overlay.png"] = write_overlay
    if options.polygons:
        import_extra("geopandas", "geo")
        tolerance = check_real(options.tolerance, "--tolerance", 0)
        writers[f"_polygons.{options.polygons}"] = partial(write_polygons, tolerance=tolerance)
    if options.features:
        writers["_features.csv"] = _write_features
    if options.tile_size is not None and list(writers) != ["_labels.tif"]:
        raise InvalidParameter("--tile-size writes TIFF labels only; remove the other outputs.")
    return writers


def _segment_file(
    path: Path,
    outputs: dict[Path, Writer],
    *,
    segmenter: Any,
    inputs: InputStorage,
    options: Namespace,
) -> bool:
    """Write the `outputs` of one input, and return whether that succeeded."""
    _current_input.set(path)
    try:
        if path.is_dir():
            raise ValueError("The directory contains no image files.")
        for output in filter(os.path.lexists, outputs):
            if inputs.is_changed_by(output):
                raise ValueError(f"{output} is an input. Choose another output directory.")
            if not options.overwrite:
                raise ValueError(f"{output} exists. Pass --overwrite to replace it.")
        if options.tile_size is not None:
            segment_tiled(segmenter, path, tile_size=options.tile_size, out=next(iter(outputs)))
            return True
        [segmentation] = clone(segmenter).fit_transform([path])
        for output, write in outputs.items():
            write(segmentation, output)
    except Exception as error:  # Decoders raise many types, and the other inputs must still run.
        message = str(error).removeprefix("At position 0 of the batch: ")
        _print_message(path, f"error: {message or type(error).__name__}")
        return False
    return True


def segment_files(options: Namespace) -> int:
    """Process every input. Return 0 if all succeeded, and 1 otherwise."""
    paths, writers = _list_images(options.inputs), _select_writers(options)
    n_jobs = count_jobs(options.jobs)
    # Tiles are run from the main thread, which alone receives an interrupt.
    n_workers = min(n_jobs, len(paths)) if options.tile_size is None else 1
    segmenter = SEGMENTERS[options.method](
        options.n_segments,
        segment_size=options.segment_size,
        min_size=options.min_size,
        max_size=options.max_size,
        spacing=options.spacing,
        channel_axis=options.channel_axis,
        n_jobs=n_jobs // n_workers,
    )
    get_settings(segmenter)  # An invalid option is reported once, not for each input.
    options.output_directory.mkdir(parents=True, exist_ok=True)
    outputs = [
        {options.output_directory / f"{name}{ending}": write for ending, write in writers.items()}
        for name in _make_output_names(paths)
    ]
    inputs = InputStorage(paths)
    segment_file = partial(_segment_file, segmenter=segmenter, inputs=inputs, options=options)
    shows_progress = not options.quiet and find_spec("tqdm") is not None
    with warnings.catch_warnings(), ThreadPoolExecutor(n_workers) as executor:
        warnings.filterwarnings("always", category=UserWarning, module="sklearn_superpixels")
        # A library's catch_warnings in one worker can restore these filters under another worker.
        warnings.filterwarnings("ignore", MISSING_GEOREFERENCING_PATTERN)
        warnings.showwarning = lambda message, *_, **__: _print_message(
            _current_input.get(), f"warning: {message}"
        )
        map_files = map if n_workers == 1 else partial(executor.map, buffersize=8 * n_workers)
        results = map_files(segment_file, paths, outputs)
        try:
            n_failures = len(paths) - sum(
                track_progress(results, len(paths), "image", shows_progress)
            )
        finally:
            executor.shutdown(cancel_futures=True)
    if n_failures:
        print(f"superpixels: {n_failures} of {len(paths)} inputs failed", file=sys.stderr)
    return int(n_failures > 0)
