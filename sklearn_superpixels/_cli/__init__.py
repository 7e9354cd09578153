"""The `superpixels` command."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

lazy from .._utils.validation import InvalidParameter
lazy from .classify import classify_files
lazy from .compile import compile_kernels
lazy from .segment import segment_files

USAGE_ERROR_STATUS, INTERRUPT_STATUS = 2, 130


def _parse_spacing(text: str) -> str | tuple[float, ...]:
    try:
        return text if text == "metadata" else tuple(map(float, text.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected 'metadata' or comma-separated numbers; got {text!r}"
        ) from None


def _parse_channel_axis(text: str) -> str | int | None:
    try:
        return {"auto": "auto", "none": None}[text] if text.isalpha() else int(text)
    except KeyError, ValueError:
        raise argparse.ArgumentTypeError(
            f"expected 'auto', 'none' or an integer; got {text!r}"
        ) from None


def _parse_number_or_text(text: str) -> float | str | None:
    """Return an integer, a float, None for "none", or else `text`, which its user checks."""
    for convert in (int, float):
        with suppress(ValueError):
            return convert(text)
    return None if text.lower() == "none" else text


def _parse_series(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _add_shared_arguments(
    parser: argparse.ArgumentParser, n_segments: int | None
) -> tuple[Any, Any]:
    """Add the shared options. Return the functions that add further settings and outputs."""
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="INPUT", help="an image, or a directory of images")
    add(
        "-o",
        "--output",
        dest="output_directory",
        required=True,
        type=Path,
        metavar="DIRECTORY",
        help="the output directory; it is created if needed",
    )
    add("-j", "--jobs", type=int, default=-1, metavar="N", help="threads (default: all cores)")
    add("--overwrite", action="store_true", help="replace existing outputs, but never an input")
    add("-q", "--quiet", action="store_true", help="show no progress bar")
    add("--series", type=_parse_series, help="the index or name of the image in each file")
    add("--level", type=int, help="the pyramid level or overview; 0 is full resolution")

    group = parser.add_argument_group("segmentation")
    add, add_exclusive = group.add_argument, group.add_mutually_exclusive_group().add_argument
    add(
        "-m",
        "--method",
        choices=("cas", "dslic"),
        default="cas",
        help="the algorithm (default: cas)",
    )
    add_exclusive(
        "-n",
        "--n-segments",
        type=int,
        default=n_segments,
        metavar="N",
        help=f"segments per image (default: {n_segments or 'from its size'})",
    )
    add_exclusive("--segment-size", type=float, metavar="SIZE", help="the mean area or volume")
    add("--min-size", type=float, metavar="SIZE", help="the minimum area or volume")
    add("--max-size", type=float, metavar="SIZE", help="the maximum area or volume")
    add(
        "--channel-axis",
        type=_parse_channel_axis,
        default="auto",
        metavar="AXIS",
        help="the channel axis of an ambiguous file, or 'none' for a gray volume",
    )
    add(
        "--tile-size",
        type=int,
        metavar="PIXELS",
        help="work by tiles of this side, for images that do not fit in memory",
    )

    outputs = parser.add_argument_group("outputs")
    add = outputs.add_argument
    add("--overlay", action="store_true", help="write NAME_overlay.png")
    add(
        "--polygons",
        nargs="?",
        choices=("geojson", "gpkg"),
        const="geojson",
        help="write NAME_polygons.geojson, or .gpkg",
    )
    add(
        "--tolerance",
        type=float,
        default=0.0,
        metavar="PIXELS",
        help="simplify the polygons (default: 0, pixel edges)",
    )
    return group.add_argument, add


def _add_segment_arguments(parser: argparse.ArgumentParser) -> None:
    add_setting, add_output = _add_shared_arguments(parser, 400)
    add_setting(
        "--spacing",
        type=_parse_spacing,
        metavar="[Z,]Y,X",
        help="the pixel size, or 'metadata' to read it from each file; SIZE is in its units",
    )
    add_setting(
        "--distance-threshold",
        type=_parse_number_or_text,
        metavar="COST",
        help="merge the segments into objects, up to this cost or 'auto'",
    )
    add_output(
        "--format", choices=("tif", "png"), default="tif", help="of NAME_labels (default: tif)"
    )
    add_output(
        "--features",
        action="store_true",
        help="write NAME_features.csv, one row per segment, and add its columns to the polygons",
    )


def _add_classify_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("training").add_argument
    add("--labels", required=True, type=Path, metavar="PATH", help="a mask, points or polygons")
    add("--column", metavar="NAME", help="the column of classes, if there are several")
    add(
        "--ignore-label",
        type=_parse_number_or_text,
        default=-1,
        metavar="VALUE",
        help="the value of a mask's unlabeled pixels, or 'none' (default: -1, and no-data)",
    )
    _add_shared_arguments(parser, None)


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("superpixels", description="Superpixels of image files.")
    commands = parser.add_subparsers(dest="command", required=True)
    description = "segment images, and write labels, overlays, polygons and features"
    _add_segment_arguments(
        commands.add_parser("segment", help=description, description=description)
    )
    description = "train on a mask, points or polygons, and write a class map of each image"
    _add_classify_arguments(
        commands.add_parser("classify", help=description, description=description)
    )
    description = "compile all kernels into the cache, so that later calls start at once"
    commands.add_parser("compile", help=description, description=description)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with the arguments `argv`, and return its exit status."""
    options = _make_parser().parse_args(argv)
    try:
        if options.command == "compile":
            return compile_kernels()
        return segment_files(options) if options.command == "segment" else classify_files(options)
    except (InvalidParameter, ImportError, OSError) as error:
        print(f"superpixels: error: {error}", file=sys.stderr)
        return USAGE_ERROR_STATUS
    except KeyboardInterrupt:
        return INTERRUPT_STATUS
