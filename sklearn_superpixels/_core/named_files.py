"""The files and directories that the strings of a user's function may refer to."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from .._utils.validation import InvalidParameter

MAX_ENTRY_COUNT = 200_000
_PLACEHOLDER = re.compile(r"[*?]|\[.*?\]|\{.*?\}|%[\d.]*[a-z]")  # Of a glob, `format` or `%`.


def list_entries(directory: str | Path) -> list[os.DirEntry[str]]:
    """List the entries of `directory` but bytecode, or nothing if it cannot be read."""
    with suppress(OSError), os.scandir(directory) as entries:
        return sorted((e for e in entries if e.name != "__pycache__"), key=lambda e: e.name)
    return []


def _find_named_paths(strings: set[str]) -> set[Path]:
    """Find what `strings` name, alone or joined. A partial path names its directory."""
    names = {os.path.expanduser(name) for name in strings if name.strip("./\\")}
    names |= {
        parent
        for name in names
        if (parent := os.path.dirname(_PLACEHOLDER.split(name)[0])).strip("./\\")
        and not os.path.exists(name)
    }
    pending = list(filter(os.path.exists, names))
    paths, searched = set[Path](), set[Path]()
    while pending:
        paths.add(path := Path(pending.pop()).resolve())
        if (directory := path if path.is_dir() else path.parent) not in searched:
            searched.add(directory)
            joined = (os.path.join(directory, name.lstrip("/\\")) for name in names)
            pending += filter(os.path.exists, joined)
    return paths


def _match_working_directory(strings: set[str]) -> list[Path]:
    """List the entries of the working directory whose names may be computed from `strings`."""
    parts = {part for name in strings for part in re.split(r"[/\\]", _PLACEHOLDER.sub("/", name))}
    affixes = tuple(part for part in parts if len(part) > 1 and part.strip(".0123456789"))
    is_named = not strings.isdisjoint((".", "./", "*"))
    return [
        Path(entry.path)
        for entry in list_entries(os.getcwd())
        if entry.name.startswith(affixes)
        or entry.name.endswith(affixes)
        or re.sub(r"\d", "", entry.name) in parts
        or (is_named and entry.is_file())
    ]


def find_paths(strings: Iterable[str]) -> tuple[set[Path], list[Path]]:
    """Return the files that `strings` name, and the roots of the paths computed from them."""
    strings = {name for name in strings if name.isprintable()}
    named = _find_named_paths(strings)
    files = {path for path in named if path.is_file()}
    return files, sorted(named.union(_match_working_directory(strings)) - files)


def list_trees(roots: list[Path], excluded: Path) -> list[str]:
    """List `roots` and all paths below them, without the directory `excluded`."""
    paths, visited = [], {str(excluded)}
    for root in roots:
        pending = [(str(root), root.is_dir())]
        while pending:
            path, is_directory = pending.pop()
            if is_directory:
                if (path := os.path.realpath(path)) in visited:
                    continue
                visited.add(path)
                pending += ((entry.path, entry.is_dir()) for entry in list_entries(path))
            paths.append(path)
            if len(paths) + len(pending) > MAX_ENTRY_COUNT:
                raise InvalidParameter(
                    f"memory checks each file that func may read, up to {MAX_ENTRY_COUNT:,}, but "
                    f"func refers to '{root}', which exceeds that. Give func the whole path of "
                    "each file or subdirectory that it reads, or set memory=None."
                )
    return paths
