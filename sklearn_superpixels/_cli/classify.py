"""The `classify` subcommand."""

import json
import math
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline

from .._classification.classifier import SuperpixelClassifier
from .._core.image_view import ImageView
from .._core.pixels import as_pixels
from .._feature_extraction.bands import N_COMPONENTS
from .._feature_extraction.base import split_rows
from .._feature_extraction.region import SuperpixelFeatures
from .._io.aliasing import InputStorage
from .._io.annotation_files import is_annotation_source
from .._io.arrays import ConvertedArray
from .._io.classes import MAX_CLASSES, Legend, is_text, make_color
from .._io.masks import open_label_map
from .._io.writing import choose_nodata, convert_to_raster_dtype, create_geotiff, write_bytes
from .._segmentation import get_settings
from .._utils.arrays import ClassArray, ImageArray
from .._utils.parallel import count_jobs, track_progress
from .._utils.validation import InvalidParameter, check_int, import_extra
from ..export._polygons import write_tiled_polygons
from ..export._tiled import TiledPolygons
from ..tiling import segment_tiled
from ..tiling._classify import ClassTile, generate_class_tiles
from ..tiling._inputs import open_labels, open_large_image
from ..tiling._tables import TableInputs
from ..tiling._tiles import TileGrid
from .files import (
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
from .overlay import ClassOverlay
from .segment import SEGMENTERS
from .training import Sample, is_large, read_samples
from .validation import cross_validate, format_report

DEFAULT_COUNT, SIZE_LIMITS = 1000, (16, 400)  # The default size gives that count, within limits.
N_TREES, MAX_TREE_ROWS, SMOOTHING = 100, 20_000, 0.5
TILE_SIZE, MAX_TILE_VALUES = 2048, 2**25
MARGIN_SEGMENTS = 6  # The context around a tile, in segment sides.
REPORT_NAMES = ("report.txt", "report.json")


class Model(NamedTuple):
    """The fitted steps, and what they predicted for the inputs that they were trained on whole."""

    segmenter: Any
    features: SuperpixelFeatures
    classifier: SuperpixelClassifier
    classes: ClassArray  # The user's value of each of the classifier's classes.
    predictions: dict[Path, ClassArray]


def _make_segmenter(first: ImageView, options: Namespace) -> Any:
    """Return a segmenter whose segments have one size in every input and window."""
    size, pixel_count = options.segment_size, math.prod(first.shape[:2])
    if options.n_segments is not None:
        size = max(pixel_count / check_int(options.n_segments, "--n-segments", 1), 1)
    elif size is None:
        size = float(np.clip(pixel_count / DEFAULT_COUNT, *SIZE_LIMITS))
    sizes = {"segment_size": size, "min_size": options.min_size, "max_size": options.max_size}
    get_settings(segmenter := SEGMENTERS[options.method](**sizes, n_jobs=options.jobs))
    return segmenter


def _make_features(image: ImageView, n_jobs: int) -> SuperpixelFeatures:
    n_channels = math.prod(image.shape[2:])
    groups = ("color", "texture", "context", *["filters"] * (n_channels == 1))
    return SuperpixelFeatures("components" if n_channels > N_COMPONENTS else groups, n_jobs=n_jobs)


def _train_model(
    samples: list[Sample], classes: ClassArray | None, segmenter: Any, options: Namespace
) -> tuple[Model, dict[str, Any]]:
    """Return the model, and the report of its cross-validation."""
    segmentations = segmenter.fit_transform([sample.image for sample in samples])
    features = _make_features(samples[0].image, options.jobs)
    X, y = (
        split_rows(features.fit_transform(segmentations), segmentations),
        [s.mask for s in samples],
    )
    # The mean of a window says nothing about that of a tile, or of another input.
    columns = [i for i, name in enumerate(features.feature_names_) if not name.startswith("image_")]
    forest = RandomForestClassifier(N_TREES, random_state=0, n_jobs=options.jobs)
    estimator = make_pipeline(make_column_transformer(("passthrough", columns)), forest)
    classifier = SuperpixelClassifier(
        estimator, "precomputed", options.ignore_label, smoothing=SMOOTHING
    )
    data = classifier._read_training_data(X, y)
    if len(data.overlaps.rows) > 2 * MAX_TREE_ROWS:
        forest.set_params(max_samples=MAX_TREE_ROWS)
    values = np.unique(data.overlaps.classes)
    classes = values if classes is None else classes[values.astype(int)]
    if len(classes) < 2:
        raise ValueError(
            f"{options.labels} labels only the class {classes[0]}. Label a second one."
        )
    names = dict(zip(values.tolist(), _encode_classes(classes)[2], strict=True))
    report = cross_validate(classifier, data, samples, segmenter.segment_size, names)
    predictions = {}
    if any(sample.is_whole for sample in samples):
        pairs = zip(samples, classifier._fit_predict(data), strict=True)
        predictions = {sample.path: mask for sample, mask in pairs if sample.is_whole}
    else:
        classifier._fit_estimator(data)
    classifier.estimator_[-1].set_params(n_jobs=1)  # Tiles are classified in parallel.
    return Model(segmenter, features, classifier, classes, predictions), report


def _encode_classes(classes: ClassArray) -> tuple[ClassArray, Legend | None, list[str]]:
    """Return each class's value in the raster followed by no-data, the legend, and the names."""
    values: Any = classes
    if not is_text(values) and (values == values.astype(np.int64)).all():
        values = values.astype(np.int64)
    if is_text(values) or (
        values.dtype.kind == "i" and 0 <= values.min() <= values.max() < MAX_CLASSES
    ):
        legend = Legend.from_names(values.tolist(), None if is_text(values) else values)
        return (
            np.append(legend.codes, legend.nodata).astype(legend.codes.dtype),
            legend,
            legend.names,
        )
    codes = convert_to_raster_dtype(values)
    return np.append(codes, choose_nodata(codes)).astype(codes.dtype), None, list(map(str, values))


def _classify_whole(model: Model, path: Path, image: ImageView) -> Iterator[ClassTile]:
    if (mask := model.predictions.pop(path, None)) is None:
        [segmentation] = model.segmenter.transform([image])
        [mask] = model.classifier.predict(
            [(segmentation, model.features.transform([segmentation]))]
        )
    classes, pixels = model.classifier.classes_, as_pixels(image, with_digest=False)
    indices = np.where(np.isin(mask, classes), np.searchsorted(classes, mask), -1)
    yield ClassTile(tuple(slice(0, size) for size in mask.shape), indices, pixels.values[0])


def _classify_tiles(
    model: Model, image: ImageView, directory: Path, options: Namespace
) -> Iterator[ClassTile]:
    margin = math.ceil(MARGIN_SEGMENTS * math.sqrt(model.segmenter.segment_size))
    side = min(TILE_SIZE, math.isqrt(MAX_TILE_VALUES // math.prod(image.shape[2:])))
    tile_size, verbose = options.tile_size or max(side, 2 * margin), shows_progress(options)
    path = directory / "segments.tif"
    segment_tiled(model.segmenter, image, tile_size=tile_size, out=path, verbose=verbose)
    scene, labels = open_large_image(image, "auto"), open_labels(path)
    grid = TileGrid(scene.shape, tile_size, [scene.source], options.jobs, verbose)
    inputs = TableInputs(scene, labels, grid, None, None)
    yield from generate_class_tiles(model.classifier, model.features, inputs, margin)


def _write_class_polygons(
    raster: Any, classes: ClassArray, image: ImageView, path: Path, options: Namespace
) -> None:
    """Write a polygon for each connected area of `raster`, which holds indices into `classes`."""
    verbose = shows_progress(options) and is_large(image, options)
    polygons = TiledPolygons(
        raster, TILE_SIZE, by_component=True, n_jobs=options.jobs, verbose=verbose
    )
    columns = {"label": np.arange(len(polygons.values)), "class": classes[polygons.values]}
    colors = {name: make_color(index) for index, name in enumerate(classes.tolist())}
    table = import_extra("pandas", "geo").DataFrame(columns)
    write_tiled_polygons(polygons, table, image._header.metadata, path, options.tolerance, colors)


def _classify_file(
    model: Model, path: Path, image: ImageView, outputs: dict[str, Path], options: Namespace
) -> None:
    shape, metadata = image.shape[:2], image._header.metadata
    codes, legend, names = _encode_classes(model.classes)
    overlay = ClassOverlay(shape, model.features.image_kind_[2])
    with tempfile.TemporaryDirectory(prefix=".incomplete-", dir=options.output_directory) as name:
        if is_large(image, options):
            tiles = _classify_tiles(model, image, Path(name), options)
        else:
            tiles = _classify_whole(model, path, image)
        settings = {"nodata": codes[-1].item(), "legend": legend}
        with create_geotiff(outputs["classes"], shape, codes.dtype, metadata, **settings) as writer:
            for tile in tiles:
                writer.write_window(tile.window, codes[tile.indices])
                if "overlay" in outputs:
                    overlay.add_tile(tile)
    if "overlay" in outputs:
        overlay.write_picture(outputs["overlay"], names)
    if "polygons" in outputs:
        raster = open_label_map(outputs["classes"])
        indices = ConvertedArray(raster.array, partial(_decode_classes, codes[:-1]), shape)
        _write_class_polygons(
            raster._replace(array=indices), model.classes, image, outputs["polygons"], options
        )


def _decode_classes(codes: Any, values: ImageArray) -> ImageArray:
    """Return the index of each of `values` in the sorted `codes`, and -1 where it is masked."""
    if codes.dtype.kind == "u":
        table = np.full(np.iinfo(codes.dtype.name).max + 1, -1, np.int32)
        table[codes] = np.arange(len(codes))
        return table[np.asarray(values)]
    return np.where(np.ma.getmaskarray(values), -1, np.searchsorted(codes, np.asarray(values)))


def _select_suffixes(options: Namespace) -> dict[str, str]:
    import_extra("rasterio", "io")
    if options.overlay:
        import_extra("matplotlib", "plot")
    suffixes = {"classes": "tif", **select_shared_suffixes(options)}
    if options.tile_size is not None:
        check_int(options.tile_size, "--tile-size", 1)
    return suffixes


def _open_planar_image(path: Path, options: Namespace) -> ImageView:
    image = open_input(path, options)
    if len(shape := image._header.shape) != 2:
        raise ValueError(f"classify needs a 2-D image, but this one has the shape {shape}.")
    return image


def classify_files(options: Namespace) -> int:
    """Train, and classify every input. Return 0 if all succeeded, and 1 otherwise."""
    suffixes, directory = _select_suffixes(options), options.output_directory
    options.jobs = count_jobs(options.jobs)
    if is_annotation_source(options.labels):  # Their masks are masked where they have no class.
        options.ignore_label = None
    if not options.labels.exists():
        raise InvalidParameter(f"--labels must be an existing file; got {options.labels}.")
    paths = [
        path for path in list_images(options.inputs) if path.resolve() != options.labels.resolve()
    ]
    if not paths:
        raise InvalidParameter(f"The only input is the label file {options.labels}.")
    inputs, images = InputStorage([*paths, options.labels]), dict[Path, ImageView]()
    outputs = dict(zip(paths, make_output_paths(paths, suffixes, directory), strict=True))
    reports = [directory / name for name in REPORT_NAMES]
    succeeded = []
    with show_warnings():
        for path in paths:
            with report_errors(path):
                images[path] = _open_planar_image(path, options)
        if not images:
            return report_failures(0, len(paths))
        segmenter, model = _make_segmenter(next(iter(images.values())), options), None
        with report_errors(options.labels):
            check_outputs(
                [*reports, *(*each.values() for each in outputs.values())], inputs, options
            )
            samples, classes = read_samples(images, segmenter.segment_size, options)
            model, report = _train_model(samples, classes, segmenter, options)
            del samples
        if model is None:
            return 1
        directory.mkdir(parents=True, exist_ok=True)
        print(text := format_report(report), end="", flush=True)
        write_bytes(reports[0], text.encode())
        write_bytes(reports[1], json.dumps(report, ensure_ascii=False).encode())
        verbose = shows_progress(options) and len(images) > 1
        for path, image in track_progress(images.items(), len(images), "image", verbose):
            with report_errors(path):
                _classify_file(model, path, image, outputs[path], options)
                succeeded.append(path)
    return report_failures(len(succeeded), len(paths))
