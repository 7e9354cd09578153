"""Parallel execution over a batch, through joblib."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache, partial
from numbers import Integral
from threading import Event
from typing import Any

lazy import joblib
lazy from joblib.parallel import ThreadingBackend
lazy from sklearn import config_context, get_config
lazy from sklearn.utils.parallel import Parallel, delayed

from .threads import use_threads
from .validation import InvalidParameter, import_extra

MAX_CHUNK_SIZE = 256
_INPUT_ERRORS = (FileNotFoundError, InvalidParameter, ValueError, TypeError)
# In a worker thread: set once the caller has stopped consuming results.
_cancellation: ContextVar[Event | None] = ContextVar("cancellation", default=None)


def count_jobs(n_jobs: Any) -> int:
    """Resolve `n_jobs`. The result is 1 within another parallel job, to avoid oversubscription."""
    if n_jobs is not None and (
        isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or not n_jobs
    ):
        raise InvalidParameter(f"n_jobs must be None or a nonzero integer; got {n_jobs!r}.")
    if n_jobs == 1 or (n_jobs is None and "joblib" not in sys.modules):  # Nothing configures it.
        return 1
    backend, configured = joblib.parallel.get_active_backend(prefer="threads")
    return 1 if backend.nesting_level else int(backend.effective_n_jobs(n_jobs or configured or 1))


def count_threads(n_jobs: Any) -> int:
    """Resolve `n_jobs` to a thread count for one image, at most the number of cores."""
    job_count = count_jobs(n_jobs)
    return min(job_count, _count_cores()) if job_count > 1 else 1


@cache
def _count_cores() -> int:
    return int(joblib.cpu_count())


def track_progress[T](
    items: Iterable[T], total: int, unit: str, verbose: Any, title: str | None = None
) -> Iterable[T]:
    """Wrap `items` in a progress bar if `verbose` is true."""
    if not verbose:
        return items
    bar: Iterable[T] = import_extra("tqdm.auto", "progress").tqdm(items, title, total, unit=unit)
    return bar


def map_with_positions[T](
    function: Callable[..., T], start: int, *columns: Sequence[Any]
) -> list[T]:
    """Call `function` on each row of `columns`. Input errors name the row's batch position."""
    results, cancellation = [], _cancellation.get()
    for position, row in enumerate(zip(*columns, strict=True), start):
        if cancellation and cancellation.is_set():
            raise CancelledError
        try:
            results.append(function(*row))
        except _INPUT_ERRORS as error:
            if type(error) not in _INPUT_ERRORS:  # A subclass may have another constructor.
                raise
            raise type(error)(f"At position {position} of the batch: {error}") from error
    return results


def _call_with_threads[T](thread_count: int, function: Callable[..., T], *args: Any) -> T:
    with use_threads(thread_count):
        return function(*args)


def map_on_threads[T, R](
    function: Callable[[T], R], items: Iterable[T], worker_count: int
) -> Iterator[R]:
    """Do what joblib's threading backend does, whose finalizers can swallow a KeyboardInterrupt."""
    config, cancellation = get_config(), Event()

    def run_item(item: T) -> R:
        _cancellation.set(cancellation)
        nested_backend = ThreadingBackend(nesting_level=1)
        with config_context(**config), joblib.parallel_config(nested_backend):
            return function(item)

    with ThreadPoolExecutor(worker_count) as executor:
        try:
            yield from executor.map(run_item, items, buffersize=2 * worker_count)
        finally:
            cancellation.set()


def _generate_chunk_bounds(total: int, divisor: int) -> Iterator[tuple[int, int]]:
    """Guided scheduling: each chunk is 1/`divisor` of the remaining items."""
    stop = 0
    while stop < total:
        start, stop = stop, stop + min(math.ceil((total - stop) / divisor), MAX_CHUNK_SIZE)
        yield start, stop


def map_chunks[T](
    function: Callable[..., list[T]], *columns: Sequence[Any], n_jobs: Any, verbose: Any = False
) -> Iterable[T]:
    """Call ``function(start, *slices)`` on chunks of a batch, and yield one result per image.

    Jobs are assigned to images first. The remaining jobs become threads within each image.
    """
    total, job_count = len(columns[0]), count_jobs(n_jobs)
    worker_count = min(job_count, total)
    thread_count = max(1, count_threads(n_jobs) // worker_count)
    calls: Iterator[Any] = (
        (thread_count, function, start, *(column[start:stop] for column in columns))
        for start, stop in _generate_chunk_bounds(total, worker_count * (16 if verbose else 3))
    )
    chunks: Iterator[list[T]]
    if worker_count == 1:
        chunks = (_call_with_threads(*call) for call in calls)
    elif type(joblib.parallel.get_active_backend(prefer="threads")[0]) is ThreadingBackend:
        chunks = map_on_threads(lambda call: _call_with_threads(*call), calls, worker_count)
    else:
        parallel = Parallel(worker_count, prefer="threads", return_as="generator")
        chunks = parallel(delayed(_call_with_threads)(*call) for call in calls)
    return track_progress((*chunk for chunk in chunks), total, "image", verbose)


def map_images[T](
    function: Callable[..., T], *columns: Sequence[Any], n_jobs: Any, verbose: Any = False
) -> list[T]:
    """Call ``function(*row)`` for each image of a batch."""
    return list(
        map_chunks(partial(map_with_positions, function), *columns, n_jobs=n_jobs, verbose=verbose)
    )
