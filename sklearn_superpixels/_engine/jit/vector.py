"""A vector type for Numba, in generic LLVM that compiles for any processor.

Vectors hold float32, int32 or booleans. Python's operators work lane by lane, and a scalar
operand is broadcast. Comparisons with NaN are false.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8  # One AVX2 register. It is the same on every processor, and so is the order of sums.

type Vector = Any
type Node = Any  # Numba's and llvmlite's own objects carry no type information.

INT32 = ir.IntType(32)
_FUSABLE = ("contract",)


class VectorType(types.Type):
    def __init__(self, scalar: Node, element: Node, lanes: int = LANES) -> None:
        self.scalar = scalar
        self.llvm = ir.VectorType(element, lanes)
        super().__init__(name=f"{scalar}x{lanes}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Node, vector: VectorType) -> None:
        super().__init__(manager, vector, vector.llvm)


FLOATS = VectorType(types.float32, ir.FloatType())
INTS = VectorType(types.int32, INT32)
_MASK = VectorType(types.boolean, ir.IntType(1))


def _get_vector_type(*operands: Node) -> VectorType:
    """The vector type that the operands share, after broadcasting."""
    for operand in operands:
        if isinstance(operand, VectorType):
            return operand
    return FLOATS if any(isinstance(operand, types.Float) for operand in operands) else INTS


def make_indices(values: Iterable[int]) -> Node:
    values = list(values)
    return ir.Constant(ir.VectorType(INT32, len(values)), values)


def _broadcast(context: Node, builder: Node, value: Node, source: Node, vector_type: Node) -> Node:
    if isinstance(source, VectorType):
        return value
    scalar = context.cast(builder, value, source, vector_type.scalar)
    first = builder.insert_element(ir.Constant(vector_type.llvm, ir.Undefined), scalar, INT32(0))
    return builder.shuffle_vector(first, first, make_indices([0] * vector_type.llvm.count))


def call_llvm(builder: Node, name: str, result: Node, *args: Node, **options: Node) -> Node:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, args, **options)


def _define_operator(operation: Node, emit: Node, result: VectorType | None = None) -> None:
    @type_callable(operation)
    def _type(context: Node) -> Node:
        def typer(a: Node, b: Node) -> Node:
            vectors = {operand for operand in (a, b) if isinstance(operand, VectorType)}
            return (result or vectors.pop()) if len(vectors) == 1 else None

        return typer

    @lower_builtin(operation, VectorType, VectorType)
    @lower_builtin(operation, VectorType, types.Number)
    @lower_builtin(operation, types.Number, VectorType)
    def _lower(context: Node, builder: Node, signature: Node, args: Node) -> Node:
        vector_type = _get_vector_type(*signature.args)
        a, b = (
            _broadcast(context, builder, args[i], signature.args[i], vector_type) for i in (0, 1)
        )
        return emit(builder, vector_type.scalar == types.float32, a, b)


def _make_arithmetic(name: str) -> Node:
    def emit(builder: Node, is_float: bool, a: Node, b: Node) -> Node:
        if is_float:
            return getattr(builder, f"f{name}")(a, b, flags=_FUSABLE)
        return getattr(builder, name)(a, b)

    return emit


def _make_comparison(symbol: str) -> Node:
    def emit(builder: Node, is_float: bool, a: Node, b: Node) -> Node:
        return (builder.fcmp_ordered if is_float else builder.icmp_signed)(symbol, a, b)

    return emit


for _operations, _instruction in (
    ((operator.add, operator.iadd), "add"),
    ((operator.sub, operator.isub), "sub"),
    ((operator.mul, operator.imul), "mul"),
    ((operator.truediv,), "div"),
    ((operator.and_, operator.iand), "and_"),
    ((operator.or_, operator.ior), "or_"),
    ((operator.xor,), "xor"),
):
    for _operation in _operations:
        _define_operator(_operation, _make_arithmetic(_instruction))
for _operation, _symbol in (
    (operator.lt, "<"),
    (operator.le, "<="),
    (operator.gt, ">"),
    (operator.ge, ">="),
    (operator.eq, "=="),
    (operator.ne, "!="),
):
    _define_operator(_operation, _make_comparison(_symbol), _MASK)


@type_callable(operator.invert)
def _type_invert(context: Node) -> Node:
    return lambda mask: mask if mask == _MASK else None


@lower_builtin(operator.invert, VectorType)
def _lower_invert(context: Node, builder: Node, signature: Node, args: Node) -> Node:
    return builder.xor(args[0], ir.Constant(_MASK.llvm, [1] * LANES))


def _get_pointer(
    context: Node, builder: Node, signature: Node, args: Node, is_accessed: bool = True
) -> Node:
    """Point at LANES items of ``args[0]`` from index ``args[1]`` along its dense last axis."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    index = [
        context.cast(builder, value, source, types.intp)
        for value, source in zip(cgutils.unpack_tuple(builder, args[1]), index_type, strict=True)
    ]
    shape = cgutils.unpack_tuple(builder, array.shape)
    if context.enable_boundscheck and is_accessed:
        last = builder.add(index[-1], index[-1].type(LANES - 1))
        for position, size in zip([*index, last], [*shape, shape[-1]], strict=True):
            cgutils.do_boundscheck(context, builder, position, size)
    element = context.get_data_type(array_type.dtype)
    strides = cgutils.unpack_tuple(builder, array.strides)
    strides[-1] = strides[-1].type(context.get_abi_sizeof(element))
    pointer = builder.bitcast(array.data, ir.IntType(8).as_pointer())
    for position, stride in zip(index, strides, strict=True):
        pointer = builder.gep(pointer, [builder.mul(position, stride)])
    return builder.bitcast(pointer, ir.VectorType(element, LANES).as_pointer())


@intrinsic
def load(typing: Node, array: Node, index: Node) -> Node:
    """``array[..., x:x + LANES]`` for ``index = (..., x)``. Bytes are read as floats."""
    vector_type = {types.float32: FLOATS, types.uint8: FLOATS, types.int32: INTS}[array.dtype]

    def emit(context: Node, builder: Node, signature: Node, args: Node) -> Node:
        value = builder.load(_get_pointer(context, builder, signature, args), align=1)
        return builder.uitofp(value, vector_type.llvm) if array.dtype == types.uint8 else value

    return vector_type(array, index), emit


@intrinsic
def prefetch(typing: Node, array: Node, index: Node) -> Node:
    """Start to load the cache line of ``array[index]``, which may be out of bounds."""

    def emit(context: Node, builder: Node, signature: Node, args: Node) -> Node:
        pointer = _get_pointer(context, builder, signature, args, is_accessed=False)
        pointer = builder.bitcast(pointer, ir.IntType(8).as_pointer())
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, *map(INT32, (0, 3, 1)))
        return context.get_dummy_value()

    return types.none(array, index), emit


class _Volatile:
    """Marks a load or store as volatile, for which llvmlite has no option."""

    opname: str

    def descr(self, buffer: list[str]) -> None:
        super().descr(buffer)  # type: ignore[misc]
        buffer[-1] = buffer[-1].replace(self.opname, f"{self.opname} volatile", 1)


class _VolatileLoad(_Volatile, ir.LoadInstr): ...


class _VolatileStore(_Volatile, ir.StoreInstr): ...


def load_volatile(builder: Node, pointer: Node) -> Node:
    instruction = builder.load(pointer)
    instruction.__class__ = _VolatileLoad
    return instruction


def store_volatile(builder: Node, value: Node, pointer: Node, align: int) -> None:
    builder.store(value, pointer, align=align).__class__ = _VolatileStore


@intrinsic
def store(typing: Node, array: Node, index: Node, value: Node) -> Node:
    """``array[..., x:x + LANES] = value`` for ``index = (..., x)``."""
    vector_type = {types.float32: FLOATS, types.int32: INTS}[array.dtype]

    def emit(context: Node, builder: Node, signature: Node, args: Node) -> Node:
        vector = _broadcast(context, builder, args[2], value, vector_type)
        # LLVM cannot turn a volatile store into a masked one, which is slow on AMD's AVX2.
        store_volatile(builder, vector, _get_pointer(context, builder, signature, args), 1)
        return context.get_dummy_value()

    return types.none(array, index, value), emit


@intrinsic
def splat(typing: Node, value: Node) -> Node:
    """A scalar in every lane."""
    vector_type = _get_vector_type(value)
    return vector_type(value), lambda context, builder, _, args: _broadcast(
        context, builder, args[0], value, vector_type
    )


@intrinsic
def get_lane_indices(typing: Node) -> Node:
    """0, 1, ..., LANES - 1."""
    return INTS(), lambda *_: make_indices(range(LANES))


@intrinsic
def where(typing: Node, mask: Node, a: Node, b: Node) -> Node:
    """`a` in the lanes where `mask` holds, `b` in the others."""
    vector_type = _get_vector_type(a, b)

    def emit(context: Node, builder: Node, signature: Node, args: Node) -> Node:
        choices = (
            _broadcast(context, builder, args[i], signature.args[i], vector_type) for i in (1, 2)
        )
        return builder.select(args[0], *choices)

    return vector_type(mask, a, b), emit


def _define_binary(emit: Callable[[Node, Node, Node], Node]) -> Node:
    def define(typing: Node, a: Node, b: Node) -> Node:
        vector_type = _get_vector_type(a, b)
        return vector_type(a, b), lambda context, builder, _, args: emit(
            builder,
            _broadcast(context, builder, args[0], a, vector_type),
            _broadcast(context, builder, args[1], b, vector_type),
        )

    return intrinsic(define)


def _define_unary(source: Node, result: Node, emit: Callable[[Node, Node], Node]) -> Node:
    def define(typing: Node, value: Node) -> Node:
        return result(source), lambda context, builder, _, args: emit(builder, args[0])

    return intrinsic(define)


def _define_shuffle(lanes: Iterable[int]) -> Node:
    """Pick the given lanes from two vectors laid end to end."""
    indices = make_indices(lanes)
    return _define_binary(lambda builder, a, b: builder.shuffle_vector(a, b, indices))


def _define_reduction(combine: Callable[[Node, Node, Node], Node]) -> Node:
    """Reduce by halves: a fixed order, so that a sum does not depend on the instruction set."""

    def emit(builder: Node, value: Node) -> Node:
        while (half := value.type.count // 2) > 0:
            low = builder.shuffle_vector(value, value, make_indices(range(half)))
            high = builder.shuffle_vector(value, value, make_indices(range(half, 2 * half)))
            value = combine(builder, low, high)
        return builder.extract_element(value, INT32(0))

    return _define_unary(FLOATS, types.float32, emit)


def _make_selector(symbol: str) -> Callable[[Node, Node, Node], Node]:
    compare = _make_comparison(symbol)
    return lambda builder, a, b: builder.select(
        compare(builder, a.type.element != INT32, a, b), a, b
    )


# These return their second operand where either is NaN.
minimum, maximum = _define_binary(_make_selector("<")), _define_binary(_make_selector(">"))

is_number = _define_unary(FLOATS, _MASK, lambda ir_, v: ir_.fcmp_ordered("ord", v, v))
sqrt = _define_unary(
    FLOATS, FLOATS, lambda ir_, v: call_llvm(ir_, f"llvm.sqrt.v{LANES}f32", v.type, v)
)
to_floats = _define_unary(INTS, FLOATS, lambda ir_, v: ir_.sitofp(v, FLOATS.llvm))
to_ints = _define_unary(FLOATS, INTS, lambda ir_, v: ir_.fptosi(v, INTS.llvm))
mask_to_ints = _define_unary(_MASK, INTS, lambda ir_, v: ir_.sext(v, INTS.llvm))  # -1 or 0.
float_bits = _define_unary(FLOATS, INTS, lambda ir_, v: ir_.bitcast(v, INTS.llvm))
from_bits = _define_unary(INTS, FLOATS, lambda ir_, v: ir_.bitcast(v, FLOATS.llvm))

reduce_sum = _define_reduction(lambda ir_, a, b: ir_.fadd(a, b))
reduce_min, reduce_max = (
    _define_reduction(_make_selector("<")),
    _define_reduction(_make_selector(">")),
)
# A mask as an integer whose bit i is lane i, and the two counts that are taken of one.
to_bitmask = _define_unary(
    _MASK, types.int64, lambda ir_, v: ir_.zext(ir_.bitcast(v, ir.IntType(LANES)), ir.IntType(64))
)
count_bits = _define_unary(types.int64, types.int64, lambda ir_, v: ir_.ctpop(v))
count_trailing_zeros = _define_unary(
    types.int64, types.int64, lambda ir_, v: ir_.cttz(v, cgutils.true_bit)
)

take_even = _define_shuffle(range(0, 2 * LANES, 2))
take_odd = _define_shuffle(range(1, 2 * LANES, 2))
zip_low = _define_shuffle(i // 2 + i % 2 * LANES for i in range(LANES))
zip_high = _define_shuffle(i // 2 + i % 2 * LANES for i in range(LANES, 2 * LANES))


@intrinsic
def unzip3(typing: Node, a: Node, b: Node, c: Node) -> Node:
    """Split three vectors of interleaved triples into a vector for each component."""

    def emit(context: Node, builder: Node, signature: Node, args: Node) -> Node:
        both = make_indices(range(2 * LANES))
        head = builder.shuffle_vector(args[0], args[1], both)
        tail = builder.shuffle_vector(args[2], args[2], both)
        parts = [
            builder.shuffle_vector(head, tail, make_indices(range(i, 3 * LANES, 3)))
            for i in range(3)
        ]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(a, 3)(a, b, c), emit


@intrinsic
def disable_unrolling(typing_context: Any) -> Any:
    """Stop LLVM from unrolling the calling kernel's loops, which are too short to benefit."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.function.attributes.add("optsize")
        return context.get_dummy_value()

    return types.none(), emit
