"""The `memory` parameter: each image's result on disk, under a digest of all that it depends on."""

import os
import pickle
import threading
import uuid
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

lazy import filelock

from .._io.files import is_path
from .._utils.validation import InvalidParameter
lazy from .hashing import Hasher

MAX_RAM_BYTES, ENTRY_BYTES = 128 << 20, 512  # In all, and the overhead of one entry.
# Parameters and attributes that affect no image's result.
_IGNORED_STATE = ("memory", "n_jobs", "verbose", "calibration_", "_sklearn_output_config")
_FILE_NAME = "output.pkl"  # In joblib's layout, so that `Memory.reduce_size` applies.


def resolve_directory(memory: Any) -> str | None:
    """Return the directory of the results for a `memory` parameter, or None to cache nothing."""
    if memory is None:
        return None
    if is_path(memory):
        root = os.path.join(os.path.expanduser(memory), "joblib")
    elif not hasattr(memory, "store_backend"):
        raise InvalidParameter(
            f"memory must be None, the path of a directory or a joblib.Memory; got {memory!r}."
        )
    elif memory.store_backend is None:
        return None
    else:
        root = memory.store_backend.location
    return os.path.join(os.path.abspath(root), "sklearn_superpixels")


@cache
def _hash_package() -> str:
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return Hasher().compute_digest([path.read_bytes() for path in paths])


def get_state(estimator: Any, *excluded: str) -> dict[str, Any]:
    """Return the parameters and fitted attributes on which results may depend."""
    items = sorted(vars(estimator).items())
    return {name: value for name, value in items if name not in (*_IGNORED_STATE, *excluded)}


class _RecentEntries:
    """The entries that this process used last, up to `MAX_RAM_BYTES`."""

    def __init__(self) -> None:
        self._entries: OrderedDict[str, tuple[int, Callable[[], Any]]] = OrderedDict()
        self._size, self._lock = 0, threading.Lock()

    def get_loader(self, path: str) -> Callable[[], Any] | None:
        with self._lock:
            if path not in self._entries:
                return None
            self._entries.move_to_end(path)
            return self._entries[path][1]

    def add_entry(self, path: str, content: bytes, result: Any, is_shared: bool) -> None:
        if (size := len(content) + ENTRY_BYTES) <= MAX_RAM_BYTES // 8:
            load = (lambda: result) if is_shared else partial(pickle.loads, content)
            with self._lock:
                self._size += size - self._entries.pop(path, (0,))[0]
                self._entries[path] = size, load
                while self._size > MAX_RAM_BYTES:
                    self._size -= self._entries.popitem(last=False)[1][0]


_recent_entries = _RecentEntries()
if hasattr(os, "register_at_fork"):  # Another thread may hold the lock.
    os.register_at_fork(after_in_child=lambda: _RecentEntries.__init__(_recent_entries))


def _generate_stored_results(directory: str, is_shared: bool) -> Iterator[Any]:
    """Yield the result from RAM, and then that on disk, which may be newer."""
    if not os.path.exists(path := f"{directory}{os.sep}{_FILE_NAME}"):
        return
    if load := _recent_entries.get_loader(path):
        yield load()
    try:
        result = pickle.loads(content := Path(path).read_bytes())
    except Exception:  # It was just removed, or a crash has truncated it.
        return
    _recent_entries.add_entry(path, content, result, is_shared)
    yield result


def _store_result(directory: str, result: Any, is_shared: bool) -> None:
    temporary, path = Path(directory, uuid.uuid4().hex[:16]), f"{directory}{os.sep}{_FILE_NAME}"
    content = pickle.dumps(result, pickle.HIGHEST_PROTOCOL)
    _recent_entries.add_entry(path, content, result, is_shared)
    try:
        os.makedirs(directory, exist_ok=True)
        temporary.write_bytes(content)
        temporary.replace(path)
    except OSError as error:
        with suppress(OSError):
            temporary.unlink()
        location = Path(directory).parents[1]
        warnings.warn(f"memory cannot store results in {location}: {error.strerror}.", stacklevel=2)


@contextmanager
def _lock_entry(directory: str) -> Iterator[None]:
    with ExitStack() as stack:
        with suppress(OSError):  # Writing reports a directory that is not writable.
            os.makedirs(directory, exist_ok=True)
            stack.enter_context(filelock.FileLock(os.path.join(directory, "lock")))
        yield


class ResultCache:
    """The results of one computation, `name`, whose parameters are `context`.

    Every result is a new copy, unless it `is_shared`: then the caller must not edit or expose it.
    """

    def __init__(self, memory: Any, name: str, *context: Any, is_shared: bool = False) -> None:
        root, self._is_shared = resolve_directory(memory), is_shared
        self.directory = root and os.path.join(root, name)
        if root:
            self._context = Hasher(follows_globals=True).compute_digest((_hash_package(), context))

    def _locate_entry(self, inputs: Any) -> str:
        key = Hasher(reads_files=True).compute_digest((self._context, *inputs))
        return f"{self.directory}{os.sep}{key}"

    def get_result[T](
        self,
        compute: Callable[[], T],
        *inputs: Any,
        is_valid: Callable[[T], bool] | None = None,
        is_exclusive: bool = False,
    ) -> T:
        """Return the stored result for `inputs`, in which a Path is an image file, or compute it.

        With `is_exclusive`, other threads and processes wait for the result and do not compute it.
        """
        if not self.directory:
            return compute()
        directory = self._locate_entry(inputs)
        for stored in _generate_stored_results(directory, self._is_shared):
            if not is_valid or is_valid(stored):
                return stored
        if is_exclusive:
            with _lock_entry(directory):
                return self.get_result(compute, *inputs, is_valid=is_valid)
        result = compute()
        if self._locate_entry(inputs) == directory:  # No input has changed meanwhile.
            _store_result(directory, result, self._is_shared)
        return result
