"""The JIT decorators, and each workaround for Numba."""

import gc
import importlib.util
import os
import re
import signal
import subprocess
import sys
from typing import NamedTuple

import numba
import numpy as np
import pytest
from numba.core import event
from numba.core.caching import NullCache

from sklearn_superpixels._engine import jit
from sklearn_superpixels._engine.jit import compilation, disable_unrolling, run_parallel
from sklearn_superpixels._utils.threads import use_threads

pytestmark = pytest.mark.no_bounds_check


@jit.kernel
def write_range_starts(start, stop, out):
    for i in range(start, stop):
        out[i] = start


@jit.kernel
def call_run_parallel(out):
    run_parallel(write_range_starts, 1, len(out), out)


def test_run_parallel_splits_the_range_only_in_python():
    out = np.zeros(7, np.int64)
    with use_threads(3):
        run_parallel(write_range_starts, 1, 7, out)
        assert out.tolist() == [0, 1, 1, 3, 3, 5, 5]
        call_run_parallel(out)
        assert out.tolist() == [0, 1, 1, 1, 1, 1, 1]


def test_fingerprint_covers_nested_files_and_settings(tmp_path):
    (path := tmp_path / "a" / "b" / "callee.py").parent.mkdir(parents=True)
    path.write_text("x = 1")
    fingerprints = [compilation.compute_fingerprint(tmp_path, lanes) for lanes in (8, 8, 16)]
    path.write_text("x = 2")
    assert fingerprints[0] == fingerprints[1]
    assert len({*fingerprints, compilation.compute_fingerprint(tmp_path, 8)}) == 3


def test_garbage_collection_resumes_after_an_error():
    def fail():
        assert not gc.isenabled()
        raise KeyError

    with pytest.raises(KeyError):
        compilation.pause_garbage_collection()(fail)()
    assert gc.isenabled()


def test_constant_arguments_share_one_compilation():
    increment = jit.inline(lambda value: value + 1)
    assert numba.njit(lambda: increment(1) + increment(2))() == 5
    assert len(increment.signatures) == 1


def test_disable_unrolling_marks_the_function():
    @numba.njit
    def function():
        disable_unrolling()

    function()
    assert "optsize" in function.inspect_llvm(())


def test_bounds_checks_cover_vectors():
    code = """
import numba, numpy, pytest
from sklearn_superpixels._engine.jit.vector import load, reduce_sum, store
read = numba.njit(lambda array, y, x: reduce_sum(load(array, (y, x))))
write = numba.njit(lambda array, y, x: store(array, (y, x), 0.0))
for access, y, x in (read, 1, 13), (write, 1, 13), (read, -1, 0):
    with pytest.raises(IndexError):
        access(numpy.zeros((2, 20), "f4"), y, x)
"""
    environment = {**os.environ, "NUMBA_BOUNDSCHECK": "1"}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)


class Record(NamedTuple):
    values: np.ndarray
    size: int


@jit.kernel
def return_results(size):
    values = np.empty(size)
    return values, Record(values[1:], size)


def test_returning_results_runs_no_python_code():
    # A pending signal is handled in any Python code, where Numba would not check for the error.
    return_results(3)
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    values, record = return_results(3)
    sys.setprofile(None)
    assert "call" not in events
    assert (type(record), record.size, record.values.shape) == (Record, 3, (2,))
    assert np.shares_memory(values, record.values)


def test_interrupt_is_deferred_to_the_next_context_boundary():
    handler, steps = signal.getsignal(signal.SIGINT), []

    @compilation.defer_interrupts()
    def interrupt(callback):
        signal.raise_signal(signal.SIGINT)
        steps.append("outer")
        callback()

    for callback in (lambda: None, compilation.defer_interrupts()(lambda: steps.append("inner"))):
        with pytest.raises(KeyboardInterrupt):
            interrupt(callback)
    assert steps == ["outer", "outer"]
    assert signal.getsignal(signal.SIGINT) is handler


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize(
    "corrupt",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:200] + bytes(len(data[200:2000])) + data[2000:],
    ],
    ids=["empty", "truncated", "zeroed"],
)
def test_corrupt_cache_file_is_compiled_again(tmp_path, monkeypatch, pattern, corrupt):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    (path := tmp_path / "cached.py").write_text("def double(x): return 2 * x")

    def count_cache_hits():
        spec = importlib.util.spec_from_file_location("cached", path)
        monkeypatch.setitem(sys.modules, "cached", module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        module.double = double = jit.kernel(module.double)
        assert double(4) == 8
        return double.stats.cache_hits.total()

    assert count_cache_hits() == 0
    for cache_file in tmp_path.rglob(pattern):  # Of the kernel, and of its entry point.
        cache_file.write_bytes(corrupt(cache_file.read_bytes()))
    assert [count_cache_hits(), count_cache_hits()] == [0, 1]


CALLEE = """
from sklearn_superpixels._engine import jit

@jit.kernel
def double(value): return 2 * value

@jit.stage
def quadruple(value): return double(double(value))

@jit.kernel
def call_stage(value): return quadruple(value) + 1
"""


def test_cached_caller_finds_its_callee_in_a_new_process(tmp_path):
    (tmp_path / "callee.py").write_text(CALLEE)
    code = """
import sys, callee, numba
for _ in range(int(sys.argv[1])):  # Advances the counter in Numba's symbols.
    numba.njit(lambda: 0)()
assert callee.call_stage(5) == 21
print(callee.call_stage.stats.cache_hits.total(), callee.double.callee.stats.cache_hits.total())
"""
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}

    def count_cache_hits(n_other_functions):
        command = [sys.executable, "-c", f"import sys; sys.path.append({str(tmp_path)!r}){code}"]
        output = subprocess.check_output([*command, str(n_other_functions)], env=environment)
        return tuple(map(int, output.split()))

    assert [count_cache_hits(0), count_cache_hits(0)] == [(0, 0), (1, 1)]
    [index_file] = tmp_path.rglob("*double*.nbi")
    index_file.unlink()
    assert count_cache_hits(3) == (1, 0)


def compile_kernel(function):
    """Return `function` as a kernel without a disk cache, whose LLVM IR can be inspected."""
    dispatcher = jit._make_dispatcher(function, "kernel")
    dispatcher._cache = NullCache()
    return dispatcher


def test_callee_kernel_is_declared_and_inline_function_has_no_machine_code():
    increment = jit.inline(lambda value: value + 1)
    caller = compile_kernel(lambda out: write_range_starts(increment(1), 3, out))
    caller(out := np.zeros(3, np.int64))
    assert out.tolist() == [0, 0, 2]
    [code] = caller.inspect_llvm().values()
    assert re.search(r"^declare .*write_range_starts", code, re.MULTILINE)
    [result] = increment.overloads.values()
    assert result.library.get_pointer_to_function(result.fndesc.mangled_name) == 0


@pytest.mark.parametrize(
    "values",
    [(1, 2), (np.float32(2.5), 1), (np.nan, 1.0), (1.0, np.nan), (np.int32(-3), np.uint8(2))],
)
def test_scalar_substitutes_equal_numbas_functions(values):
    def apply_functions(a, b):
        return min(a, b), max(a, b), min(a, b, 0), int(a if a == a else b)

    substituted, original = compile_kernel(apply_functions), numba.njit(apply_functions)
    np.testing.assert_equal(substituted(*values), original(*values))
    assert substituted.nopython_signatures == original.nopython_signatures


def test_array_substitutes_equal_numpys_functions():
    def allocate_arrays(size):
        return np.zeros(size), np.zeros((2, size), dtype=np.int32), np.empty((size, 0), np.uint8)

    allocate_compiled = compile_kernel(allocate_arrays)
    for array, expected in zip(allocate_compiled(5), allocate_arrays(5), strict=True):
        np.testing.assert_array_equal(array, expected, strict=True)
    with pytest.raises(ValueError, match="negative"):
        allocate_compiled(-1)


def test_other_users_of_numba_keep_the_default_compiler():
    assert compile_kernel(lambda a, b: min(a, b))(1, 2) == 1
    assert numba.njit(lambda size: min([size - i for i in range(size)]))(3) == 1


def shift_items(values):
    values[1:] = values[:-1]


@pytest.mark.parametrize(
    ("function", "counts_references"),
    [
        (lambda values: values[1:][0], False),
        (lambda values: values[values][0], True),
        (lambda values: (values + 1)[0], True),
        (lambda values: np.zeros(values[1])[0], True),
        (lambda values: values[1:], True),
        (shift_items, True),
    ],
)
def test_only_functions_that_own_arrays_count_references(function, counts_references):
    compiled, values, expected = compile_kernel(function), np.arange(4), np.arange(4)
    reference_count = sys.getrefcount(values)
    np.testing.assert_equal((compiled(values), values), (function(expected), expected))
    assert sys.getrefcount(values) == reference_count
    [code] = compiled.inspect_llvm().values()
    assert ("NRT_adapt_ndarray_from_python" in code) == counts_references


@pytest.mark.parametrize(("is_terminal", "line_count"), [(True, 1), (False, 0)])
def test_compilation_notice_is_one_line_on_a_terminal(capsys, monkeypatch, is_terminal, line_count):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    with event.install_listener("numba:compile", compilation.CompilationNotice(__name__)):
        assert numba.njit(lambda: 1)() + numba.njit(lambda: 2)() == 3
    assert capsys.readouterr().err.count("compiling kernels") == line_count
