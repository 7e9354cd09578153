"""What the results of a user's function depend on: code, objects, environment variables, files."""

import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._io.files import compute_file_digest
from .result_cache import ResultCache
lazy from .hashing import Hasher

# By path and whether it is a named file. None stands for a file that the call itself changed.
type FileDigests = dict[tuple[Path, bool], str | None]

MAX_DIRECTORY_ENTRIES = 2000  # A larger directory is a data set, or is named by coincidence.
MAX_HASHED_BYTES = 1 << 16  # A larger file in a directory counts by its size and times.

_first_digests: FileDigests = {}
_PROCESS_MARK = uuid.uuid4().hex


def _list_entries(directory: Path) -> list[str]:
    with suppress(OSError):
        return sorted(name for name in os.listdir(directory) if not name.startswith((".", "__")))
    return []


def _list_tree(directory: Path, excluded: Path) -> list[Path]:
    """List `directory` and all below it but `excluded`, or nothing if that is too much."""
    paths = [directory]
    for path in paths:
        paths += [path / name for name in _list_entries(path) if path != excluded]
        if len(paths) > MAX_DIRECTORY_ENTRIES:
            return []
    return [path for path in paths if path != excluded]


def _generate_paths(strings: Iterable[str], excluded: Path) -> Iterator[tuple[Path, bool]]:
    """Yield the paths that `strings` name, alone or joined, with whether each is a named file."""
    names = {name for name in strings if name.strip("./\\")}
    pending = list(filter(os.path.exists, map(os.path.expanduser, names)))
    visited, searched = set[Path](), set[Path]()
    while pending:
        if (path := Path(pending.pop()).resolve()) in visited:
            continue
        visited.add(path)
        if path.is_file():
            yield path, True
        else:
            yield from ((each, False) for each in _list_tree(path, excluded))
        if (directory := path if path.is_dir() else path.parent) not in searched:
            searched.add(directory)
            joined = (os.path.join(directory, name.lstrip("/\\")) for name in names)
            pending += filter(os.path.exists, joined)


def _describe_path(path: Path, is_named: bool) -> str:
    if path.is_dir():
        return Hasher().compute_digest(_list_entries(path))
    status = path.stat()
    if path.is_file() and (is_named or status.st_size <= MAX_HASHED_BYTES):
        return compute_file_digest(path)
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _hash_function(function: Any) -> tuple[str, set[str]]:
    """Return the digest of `function` with the environment variables it names, and its strings."""
    digest = (hasher := Hasher(follows_globals=True)).compute_digest(function)
    names = sorted(hasher.strings.intersection(os.environ) - {"_"})  # Shells set "_".
    return hasher.compute_digest((digest, {n: os.environ[n] for n in names})), hasher.strings


class FunctionIdentity:
    """The digest of a user's function, and the state of the files that it may read.

    What a call changes, such as a counter, a log or a lazily loaded model, is no input. So the
    state after calls is stored as an alias of that before, and a file that changes is left out.
    """

    def __init__(self, memory: Any, function: Any) -> None:
        self._function, self._aliases = function, ResultCache(memory, "functions")
        self.digest, self._was_called = "", False
        self._strings, self._cache_root = set[str](), Path()
        if directory := self._aliases.directory:
            digest, self._strings = _hash_function(function)
            self.digest = self._aliases.get_result(lambda: digest, digest)
            self._cache_root = Path(directory).resolve().parents[1]
        self._files = self._hash_files()

    def _hash_files(self) -> FileDigests:
        """Mark a file that this process saw change: a model that it loaded may be the old one."""
        digests: FileDigests = {}
        for path, is_named in _generate_paths(self._strings, self._cache_root):
            with suppress(OSError, ValueError):  # It is gone, or not readable.
                digest = _describe_path(path, is_named)
                has_changed = _first_digests.setdefault((path, is_named), digest) != digest
                digests[path, is_named] = digest + _PROCESS_MARK * has_changed
        return digests

    def call[T](self, compute: Callable[[], T]) -> tuple[T, FileDigests]:
        """Return the result of `compute`, which calls the function, and the files it may read."""
        self._was_called, before = True, self._hash_files()
        result, after = compute(), self._hash_files()
        return result, dict.fromkeys(before | after) | dict(before.items() & after.items())

    def is_current(self, result: tuple[Any, FileDigests]) -> bool:
        """Return whether no file has changed, and no named one appeared, since `result`."""
        stored, files = result[1], self._files
        is_unchanged = all(digest in (None, files.get(key)) for key, digest in stored.items())
        return is_unchanged and not any(is_named for _, is_named in files.keys() - stored.keys())

    def store_alias(self) -> None:
        """Make the function's present state an alias of that which `digest` describes."""
        if self._was_called and self._aliases.directory:
            self._aliases.get_result(lambda: self.digest, _hash_function(self._function)[0])
