"""What the results of a user's function depend on: code, objects, environment variables, files."""

import os
import stat
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._io.files import compute_file_digest
from .named_files import find_paths, list_entries, list_trees
from .result_cache import ResultCache
lazy from .hashing import Hasher

# By path and whether it is a named file. None stands for a file that the call itself changed.
type FileDigests = dict[tuple[Path, bool], str | None]

MAX_SEPARATE_PATHS = 500  # More paths share one digest, which is computed once for a batch.
MAX_HASHED_BYTES = 1 << 16  # A larger file in a directory counts by its size and times.

_first_digests: FileDigests = {}
_PROCESS_MARK = uuid.uuid4().hex


def _describe_status(path: str | Path) -> str:
    with suppress(OSError):
        if not stat.S_ISDIR((status := os.stat(path)).st_mode):
            return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return ""


def _describe_path(path: Path, is_named: bool) -> str:
    if path.is_dir():
        return Hasher().compute_digest([entry.name for entry in list_entries(path)])
    if path.is_file() and (is_named or path.stat().st_size <= MAX_HASHED_BYTES):
        return compute_file_digest(path)
    return _describe_status(path)


def _is_large_file(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > MAX_HASHED_BYTES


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
        self.digest, self._shared_digest, self._was_called = "", "", False
        self._strings, self._cache_root = set[str](), Path()
        if directory := self._aliases.directory:
            digest, self._strings = _hash_function(function)
            self.digest = self._aliases.get_result(lambda: digest, digest)
            self._cache_root = Path(directory).resolve().parents[1]
        self._files = self._hash_files()

    def _hash_files(self) -> FileDigests:
        """Mark a file that this process saw change: a model that it loaded may be the old one."""
        if not self._strings:
            return {}
        files, roots = find_paths(self._strings)
        others = [] if self._shared_digest else list_trees(roots, self._cache_root)
        if len(others) > MAX_SEPARATE_PATHS:
            names = set(map(str, files))
            lines = (f"{path} {_describe_status(path)}" for path in others if path not in names)
            self._shared_digest, others = Hasher().compute_digest(os.fsencode("\n".join(lines))), []
        digests = {  # Separate entries, so that a call which adds a root does not hide the trees.
            (Path(self.digest, "roots"), False): Hasher().compute_digest(roots),
            (Path(self.digest, "trees"), False): self._shared_digest,
        }
        for key in [(path, True) for path in files] + [(Path(path), False) for path in others]:
            with suppress(OSError, ValueError):  # It is gone, or not readable.
                digests[key] = _describe_path(*key)
        return {
            key: digest + _PROCESS_MARK * (_first_digests.setdefault(key, digest) != digest)
            for key, digest in digests.items()
        }

    def call[T](self, compute: Callable[[], T]) -> tuple[T, FileDigests]:
        """Return the result of `compute`, which calls the function, and the files it may read."""
        self._was_called, before = True, self._hash_files()
        result, after = compute(), self._hash_files()
        # A large file that the call created, such as downloaded weights, is an input from now on.
        created = {key: after[key] for key in after.keys() - before if _is_large_file(key[0])}
        unchanged = dict(before.items() & after.items())
        return result, dict.fromkeys(before | after) | created | unchanged

    def is_current(self, result: tuple[Any, FileDigests]) -> bool:
        """Return whether no file has changed, and no named one appeared, since `result`."""
        stored, files = result[1], self._files
        is_unchanged = all(digest in (None, files.get(key)) for key, digest in stored.items())
        return is_unchanged and not any(is_named for _, is_named in files.keys() - stored.keys())

    def store_alias(self) -> None:
        """Make the function's present state an alias of that which `digest` describes."""
        if self._was_called and self._aliases.directory:
            self._aliases.get_result(lambda: self.digest, _hash_function(self._function)[0])
