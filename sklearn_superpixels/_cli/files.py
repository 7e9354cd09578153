"""What the subcommands share: their inputs, output names and messages."""

import os
import re
import sys
import warnings
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from pathlib import Path

from .._core.image_view import ImageView, open_image
from .._io.aliasing import InputStorage
from .._io.georeferencing import MISSING_GEOREFERENCING_PATTERN
from .._io.readers import is_image_file
from .._utils.validation import check_real, import_extra

MAX_LISTED_FILES = 10

_current_input: ContextVar[Path | None] = ContextVar("current_input", default=None)


def print_message(path: Path | None, message: object) -> None:
    # The carriage return moves to the start of the line that the progress bar occupies.
    sys.stderr.write("\r\033[K" * sys.stderr.isatty() + f"superpixels: {path}: {message}\n")


def _report_skipped_files(directory: Path, entries: list[Path], images: list[Path]) -> None:
    """Name the files that are no images, except hidden ones and those named after an image."""
    stems = {path.name.partition(".")[0] for path in images} | {""}
    names = [p.name for p in entries if p.name.partition(".")[0] not in stems and p.is_file()]
    if names:
        listed = ", ".join(names[:MAX_LISTED_FILES]) + ", ..." * (len(names) > MAX_LISTED_FILES)
        print_message(directory, f"skipped {len(names)} unreadable or non-image files: {listed}")


def list_images(inputs: Iterable[Path]) -> list[Path]:
    """Expand directories, and drop repeated paths. A directory without images stays in the list."""
    paths: dict[Path, Path] = {}
    for path in inputs:
        entries = sorted(path.iterdir()) if path.is_dir() and not is_image_file(path) else []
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


def make_output_paths(
    paths: list[Path], suffixes: dict[str, str], directory: Path
) -> list[dict[str, Path]]:
    """Return, for each of `paths`, the path of each kind of output in `suffixes`."""
    return [
        {kind: directory / f"{name}_{kind}.{suffix}" for kind, suffix in suffixes.items()}
        for name in _make_output_names(paths)
    ]


def select_shared_suffixes(options: Namespace) -> dict[str, str]:
    """Return the suffixes of the overlay and the polygons, if they are requested."""
    suffixes = {"overlay": "png"} if options.overlay else {}
    if options.polygons:
        import_extra("geopandas", "geo")
        check_real(options.tolerance, "--tolerance", 0)
        suffixes["polygons"] = options.polygons
    return suffixes


def check_input(path: Path) -> None:
    if path.is_dir() and not is_image_file(path):
        raise ValueError("The directory contains no image files.")


def open_input(path: Path, options: Namespace) -> ImageView:
    check_input(path)
    return open_image(path, options.series, options.level, channel_axis=options.channel_axis)


def check_outputs(outputs: Iterable[Path], inputs: InputStorage, options: Namespace) -> None:
    for output in filter(os.path.lexists, outputs):
        if inputs.is_changed_by(output):
            raise ValueError(f"{output} is an input. Choose another output directory.")
        if not options.overwrite:
            raise ValueError(f"{output} exists. Pass --overwrite to replace it.")


def shows_progress(options: Namespace) -> bool:
    return not options.quiet and find_spec("tqdm") is not None


@contextmanager
def show_warnings() -> Iterator[None]:
    """Print each warning on one line, after the name of the current input."""
    with warnings.catch_warnings():
        warnings.filterwarnings("always", category=UserWarning, module="sklearn_superpixels")
        # A library's catch_warnings in one worker can restore these filters under another worker.
        warnings.filterwarnings("ignore", MISSING_GEOREFERENCING_PATTERN)
        warnings.showwarning = lambda message, *_, **__: print_message(
            _current_input.get(), f"warning: {message}"
        )
        yield


@contextmanager
def report_errors(path: Path) -> Iterator[None]:
    """Print an error in the block after `path`, and continue after the block."""
    _current_input.set(path)
    try:
        yield
    except Exception as error:  # Decoders raise many types, and the other inputs must still run.
        message = re.sub(r"^At position \d+ of the batch: ", "", str(error))
        message = message.replace("ignore_label=None", "ignore_label=none")
        message = message.replace("ignore_label=", "--ignore-label ")
        message = message.replace("open_image(path, series=0)", "--series 0")
        print_message(path, f"error: {message or type(error).__name__}")


def report_failures(n_successes: int, n_inputs: int) -> int:
    """Print the number of failed inputs, and return the exit status."""
    if n_failures := n_inputs - n_successes:
        print(f"superpixels: {n_failures} of {n_inputs} inputs failed", file=sys.stderr)
    return int(n_failures > 0)
