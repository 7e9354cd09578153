"""The cache key of kernels, and the contexts in which they compile."""

import gc
import hashlib
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from numba.core import event


def compute_fingerprint(directory: Path, settings: object) -> str:
    """Return a digest of `settings` and of every Python file under `directory`.

    Numba's cache notices only changes to the file that defines a function, and not to its callees
    or to global constants. A kernel's cache key therefore includes this digest.
    """
    digest = hashlib.sha256(repr(settings).encode())
    for path in sorted(directory.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:10]


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Pause the collector, which repeatedly scans all imported modules during compilation."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _DeferredInterrupt:
    """A SIGINT handler that records the signal for later delivery to `handler`."""

    def __init__(self, handler: Any) -> None:
        self.handler, self.is_pending = handler, False

    def __call__(self, *_: Any) -> None:
        self.is_pending = True

    def deliver(self) -> None:
        if self.is_pending:
            self.is_pending = False
            self.handler(signal.SIGINT, None)


@contextmanager
def defer_interrupts() -> Iterator[None]:
    """Deliver SIGINT only at the end of this context, or at the start of a nested one.

    LLVM calls back into Python through ctypes and finalizers, which discard a KeyboardInterrupt.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    handler = signal.getsignal(signal.SIGINT) if is_main_thread else None
    if isinstance(handler, _DeferredInterrupt):
        handler.deliver()
    elif callable(handler):
        signal.signal(signal.SIGINT, deferred := _DeferredInterrupt(handler))
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, handler)
            deferred.deliver()
        return
    yield


class CompilationNotice(event.Listener):
    """Says once, on a terminal, that kernels are compiling. A cache hit raises no event."""

    def __init__(self, package: str) -> None:
        self._package, self._is_pending = package, True

    def on_start(self, started: Any) -> None:
        if self._is_pending and started.data["dispatcher"].py_func.__module__.startswith(
            self._package
        ):
            self._is_pending = False
            if sys.stderr and sys.stderr.isatty():
                print(
                    "sklearn-superpixels: compiling kernels; later runs load them.", file=sys.stderr
                )

    def on_end(self, ended: Any) -> None:
        pass
