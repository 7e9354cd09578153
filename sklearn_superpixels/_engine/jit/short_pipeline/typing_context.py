"""Type inference that resolves each call once, and needs no compilation for common functions."""

import operator
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils, typing
from numba.core.registry import cpu_target
from numba.cpython.builtins import cast_int, do_minmax
from numba.extending import intrinsic
from numba.np import arrayobj


def _define_extremum(comparison: Callable[[Any, Any], Any]) -> Any:
    def select_extremum(typing_context: Any, *values: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            items = cgutils.unpack_tuple(builder, args[0])
            return do_minmax(context, builder, list(signature.args[0]), items, comparison)

        if len(values) > 1 and (result_type := typing_context.unify_types(*values)):
            return result_type(types.StarArgTuple.from_types(values)), emit
        return None

    return intrinsic(select_extremum)


def _define_allocator(is_zeroed: bool) -> Any:
    def allocate_array(typing_context: Any, shape: Any, dtype: Any = None) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            parsed = arrayobj._parse_empty_args(context, builder, signature, args)
            array = arrayobj._empty_nd_impl(context, builder, *parsed)
            if is_zeroed:
                cgutils.memset(builder, array.data, builder.mul(array.itemsize, array.nitems), 0)
            return array._getvalue()

        item_type = types.float64 if dtype is None else arrayobj.ty_parse_dtype(dtype)
        array_type = types.Array(item_type, arrayobj.ty_parse_shape(shape), "C")
        return array_type(shape, types.none if dtype is None else dtype), emit

    return intrinsic(allocate_array)


# Numba compiles its versions from Python for each signature. `min` and `max` take only scalars.
_SUBSTITUTES: dict[Any, Any] = {
    int: cast_int,
    min: _define_extremum(operator.lt),
    max: _define_extremum(operator.gt),
    np.empty: _define_allocator(is_zeroed=False),
    np.zeros: _define_allocator(is_zeroed=True),
}


@cache
def _resolve_call(context: Any, function: Any, args: tuple[Any, ...]) -> Any:
    return typing.Context.resolve_function_type(context, function, args, {})


@cache
def _resolve_operation(context: Any, function: Any, args: tuple[Any, ...]) -> Any:
    return types.Function.get_call_type(function, context, args, {})


class _MemoizedOperator(types.Function):
    """The type of an operator, whose signature Numba resolves again for each instruction."""

    def get_call_type(self, context: Any, args: Any, kwargs: Any) -> Any:
        return _resolve_operation(context, self, tuple(args))


class _MemoizingContext(typing.Context):
    """A view of Numba's typing context: it shares all declarations, and memoizes calls."""

    def __init__(self) -> None:
        self.__dict__ = cpu_target.typing_context.__dict__

    def resolve_value_type(self, value: Any) -> Any:
        value_type = super().resolve_value_type(value)
        if getattr(value, "__module__", None) == operator.add.__module__:
            return _MemoizedOperator(value_type.templates)
        return value_type

    def resolve_function_type(self, function: Any, args: Any, kwargs: Any) -> Any:
        if kwargs:
            return super().resolve_function_type(function, args, kwargs)
        return _resolve_call(self, function, tuple(args))


class _SubstitutingContext(_MemoizingContext):
    def resolve_value_type(self, value: Any) -> Any:
        if callable(value) and isinstance(value, Hashable):
            value = _SUBSTITUTES.get(value) or getattr(value, "callee", value)
        return super().resolve_value_type(value)


INFERENCE_CONTEXT = _SubstitutingContext()
# Lowering also compiles Numba's own subroutines, which other libraries share: no substitutes.
LOWERING_CONTEXT = _MemoizingContext()
