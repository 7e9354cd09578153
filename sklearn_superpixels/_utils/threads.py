"""The thread pool that kernels share within one image."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import NamedTuple


class _ThreadPool(NamedTuple):
    executor: ThreadPoolExecutor
    thread_count: int  # Includes the calling thread.


_current_pool: ContextVar[_ThreadPool | None] = ContextVar("thread_pool", default=None)


@contextmanager
def _set_current_pool(pool: _ThreadPool | None) -> Iterator[None]:
    token = _current_pool.set(pool)
    try:
        yield
    finally:
        _current_pool.reset(token)


@contextmanager
def use_threads(thread_count: int) -> Iterator[None]:
    """Make `run_in_threads` use `thread_count` threads within this context."""
    workers = ThreadPoolExecutor(thread_count - 1) if thread_count > 1 else nullcontext()
    with (
        workers as executor,
        _set_current_pool(_ThreadPool(executor, thread_count) if executor else None),
    ):
        yield


def get_thread_count() -> int:
    """Return the size of the current pool: 1 outside `use_threads` and inside a running task."""
    pool = _current_pool.get()
    return pool.thread_count if pool else 1


def run_in_threads[T](function: Callable[[T], None], items: Sequence[T]) -> None:
    """Call `function` on every item, in any order, on the threads of the current pool."""
    pending_items = iter(items)

    def consume_items() -> None:
        with _set_current_pool(None):
            for item in pending_items:
                function(item)

    pool = _current_pool.get()
    futures = [pool.executor.submit(consume_items) for _ in range(1, get_thread_count()) if pool]
    consume_items()
    for future in futures:
        if not future.cancel():  # A task that has not started has no items left to process.
            future.result()
