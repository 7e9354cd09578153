"""The `segment` subcommand."""

import csv
import re
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from .._core.segmentation import Segmentation
from .._feature_extraction.descriptors import DEFAULT_GROUPS
from .._feature_extraction.region import SuperpixelFeatures
from .._io.aliasing import InputStorage
from .._io.writing import write_atomically
from .._merging.merger import RegionMerger
from .._segmentation import get_settings
from .._segmentation.cas_segmenter import CASSegmenter
from .._segmentation.dslic_segmenter import DSLICSegmenter
from .._utils.arrays import FloatArray, ObjectArray
from .._utils.parallel import count_jobs, track_progress
from .._utils.validation import InvalidParameter, import_extra
from ..export import write_overlay, write_polygons, write_raster
from ..tiling import segment_tiled
from .files import (
    check_input,
    check_outputs,
    list_images,
    make_output_paths,
    open_input,
    report_errors,
    report_failures,
    select_shared_suffixes,
    show_warnings,
    shows_progress,
)

SEGMENTERS = frozendict(cas=CASSegmenter, dslic=DSLICSegmenter)
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n")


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
    return renamed if len(set(map(str.lower, renamed))) == len(renamed) else list(names)


def _compute_features(segmentation: Segmentation) -> tuple[list[str], FloatArray]:
    features = SuperpixelFeatures(("bands", *DEFAULT_GROUPS))
    table = features.fit_transform([segmentation])
    return _name_columns(features.get_feature_names_out(), segmentation.band_names), table


def _write_features(names: list[str], table: FloatArray, file_name: str, path: Path) -> None:
    file_name = _escape_text(file_name)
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


def _select_suffixes(options: Namespace) -> dict[str, str]:
    """Return the suffix of each requested output."""
    import_extra("tifffile", "io")
    suffixes = {"labels": options.format, **select_shared_suffixes(options)}
    if options.features:
        suffixes["features"] = "csv"
    if options.tile_size is not None and (
        options.overlay or options.features or options.format != "tif"
    ):
        raise InvalidParameter(
            "--tile-size writes TIFF labels and polygons only; remove the other outputs."
        )
    return suffixes


def _write_outputs(path: Path, outputs: dict[str, Path], model: Any, options: Namespace) -> None:
    check_input(path)
    image = path if options.level is options.series is None else open_input(path, options)
    properties = None
    if options.tile_size is not None:
        result = segment_tiled(model, image, tile_size=options.tile_size, out=outputs["labels"])
    else:
        [result] = clone(model).fit_transform([image])
        _write_labels(result, outputs["labels"])
    if "overlay" in outputs:
        write_overlay(result, outputs["overlay"])
    if "features" in outputs:
        names, table = _compute_features(result)
        _write_features(names, table, path.name, outputs["features"])
        properties = dict(zip(names, table.T, strict=True))
    if "polygons" in outputs:
        settings = {"tolerance": options.tolerance, "tile_size": options.tile_size}
        write_polygons(result, outputs["polygons"], properties, **settings)


def _segment_file(
    path: Path, outputs: dict[str, Path], *, model: Any, inputs: InputStorage, options: Namespace
) -> bool:
    """Write the `outputs` of one input, and return whether that succeeded."""
    with report_errors(path):
        check_outputs(outputs.values(), inputs, options)
        _write_outputs(path, outputs, model, options)
        return True
    return False


def _make_model(options: Namespace, n_jobs: int) -> Any:
    """Return the segmenter and any merger. An invalid option raises once, not for each input."""
    names = ("segment_size", "min_size", "max_size", "spacing", "channel_axis")
    parameters = {name: getattr(options, name) for name in names}
    segmenter = SEGMENTERS[options.method](options.n_segments, **parameters, n_jobs=n_jobs)
    get_settings(segmenter)
    if options.distance_threshold is None:
        return segmenter
    (merger := RegionMerger(distance_threshold=options.distance_threshold))._check_parameters()
    return make_pipeline(segmenter, merger)


def segment_files(options: Namespace) -> int:
    """Process every input. Return 0 if all succeeded, and 1 otherwise."""
    paths, suffixes = list_images(options.inputs), _select_suffixes(options)
    n_jobs, directory = count_jobs(options.jobs), options.output_directory
    # Tiles are run from the main thread, which alone receives an interrupt.
    n_workers = min(n_jobs, len(paths)) if options.tile_size is None else 1
    model = _make_model(options, n_jobs // n_workers)
    directory.mkdir(parents=True, exist_ok=True)
    outputs = make_output_paths(paths, suffixes, directory)
    segment_file = partial(_segment_file, model=model, inputs=InputStorage(paths), options=options)
    with show_warnings(), ThreadPoolExecutor(n_workers) as executor:
        map_files = map if n_workers == 1 else partial(executor.map, buffersize=8 * n_workers)
        results = map_files(segment_file, paths, outputs)
        try:
            n_successes = sum(track_progress(results, len(paths), "image", shows_progress(options)))
        finally:
            executor.shutdown(cancel_futures=True)
    return report_failures(n_successes, len(paths))
