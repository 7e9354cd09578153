"""Operations that move values between lanes: permutation, compression and table rows.

A quad is a vector of four floats, and one row of one plane of a region table.
"""

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .vector import (
    FLOATS,
    INT32,
    INTS,
    LANES,
    Node,
    VectorType,
    call_llvm,
    load_volatile,
    make_indices,
    store_volatile,
)

QUAD = VectorType(types.float32, ir.FloatType(), 4)

_BITS = np.arange(1 << LANES)[:, None] >> np.arange(LANES) & 1
# For each bitmask: the permutation that moves its lanes to the front, and its running bit count.
COMPRESSIONS = np.argsort(1 - _BITS, axis=1, kind="stable").astype(np.int32)
PREFIX_COUNTS = np.cumsum(_BITS, axis=1, dtype=np.int32)


@intrinsic
def permute(typing: Node, values: Node, indices: Node) -> Node:
    """``values[indices]``, for indices below LANES."""

    def emit(context: Node, builder: Node, signature: Node, args: Node) -> Node:
        if "+avx2" in context.codegen().magic_tuple()[2]:  # LLVM does not find this by itself.
            name = "llvm.x86.avx2." + ("permd" if values == INTS else "permps")
            return call_llvm(builder, name, values.llvm, *args)
        result = ir.Constant(values.llvm, ir.Undefined)
        for lane in map(INT32, range(LANES)):
            value = builder.extract_element(args[0], builder.extract_element(args[1], lane))
            result = builder.insert_element(result, value, lane)
        return result

    return values(values, indices), emit


def _transpose_halves(builder: Node, rows: Node) -> Node:
    """Transpose the 4x4 matrix in the low halves of four vectors, and that in the high halves."""

    def shuffle(pair: Node, pattern: tuple[int, ...]) -> Node:
        lanes = (i % 4 + i // 4 * LANES + half for half in (0, 4) for i in pattern)
        return builder.shuffle_vector(*pair, make_indices(lanes))

    zipped = [shuffle(rows[i : i + 2], p) for p in ((0, 4, 1, 5), (2, 6, 3, 7)) for i in (0, 2)]
    return [shuffle(zipped[i : i + 2], p) for i in (0, 2) for p in ((0, 1, 4, 5), (2, 3, 6, 7))]


def _get_row_pointer(context: Node, builder: Node, table_type: Node, args: Node) -> Node:
    """Point at ``table[quad, row]`` for ``args = (table, quad, row)``."""
    table = context.make_array(table_type)(context, builder, args[0])
    n_quads, n_rows, _ = cgutils.unpack_tuple(builder, table.shape)
    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, args[1], n_quads)
        cgutils.do_boundscheck(context, builder, args[2], n_rows)
    quads = builder.bitcast(table.data, QUAD.llvm.as_pointer())
    return builder.gep(builder.gep(quads, [builder.mul(args[1], n_rows)]), [args[2]])


@intrinsic
def gather_quads(typing: Node, table: Node, quad: Node, rows: Node) -> Node:
    """The four columns of ``table[quad, rows]``, for a vector of non-negative `rows`."""

    def emit(context: Node, builder: Node, signature: Node, args: Node) -> Node:
        quad_index = context.cast(builder, args[1], quad, types.intp)
        first = _get_row_pointer(context, builder, table, [args[0], quad_index, quad_index.type(0)])
        first = builder.bitcast(first, ir.FloatType().as_pointer())
        # Scalar loads of a stored vector are faster than extracting its lanes.
        offsets = cgutils.alloca_once(builder, INTS.llvm)
        store_volatile(builder, builder.shl(args[2], make_indices([2] * LANES)), offsets, 32)
        offsets, quads = builder.bitcast(offsets, INT32.as_pointer()), []
        for lane in map(INT32, range(LANES)):
            offset = load_volatile(builder, builder.gep(offsets, [lane]))
            offset = builder.zext(offset, quad_index.type)
            if context.enable_boundscheck:
                row = builder.lshr(offset, offset.type(2))
                _get_row_pointer(context, builder, table, [args[0], quad_index, row])
            pointer = builder.bitcast(builder.gep(first, [offset]), QUAD.llvm.as_pointer())
            quads.append(builder.load(pointer, align=4))
        both = make_indices(range(LANES))
        pairs = [builder.shuffle_vector(quads[i], quads[i + 4], both) for i in range(4)]
        return context.make_tuple(builder, signature.return_type, _transpose_halves(builder, pairs))

    return types.UniTuple(FLOATS, 4)(table, quad, rows), emit


@intrinsic
def store_prefix_sums(typing: Node, buffer: Node, start: Node, columns: Node, carry: Node) -> Node:
    """Store the running sums of four `columns` as a quad per lane, from row `start` of `buffer`.

    `carry` holds the sums so far in both halves. Returns the next carry.
    """

    def emit(context: Node, builder: Node, signature: Node, args: Node) -> Node:
        sums = _transpose_halves(builder, cgutils.unpack_tuple(builder, args[2]))
        for i in range(1, 4):
            sums[i] = builder.fadd(sums[i - 1], sums[i])
        zero = ir.Constant(FLOATS.llvm, None)
        low_total = builder.shuffle_vector(zero, sums[3], make_indices([0, 1, 2, 3, 8, 9, 10, 11]))
        swapped = builder.shuffle_vector(sums[3], zero, make_indices([4, 5, 6, 7, 0, 1, 2, 3]))
        base, first = builder.fadd(args[3], low_total), args[1]
        for lane in range(LANES):
            half = make_indices(range(lane // 4 * 4, lane // 4 * 4 + 4))
            quad = builder.shuffle_vector(builder.fadd(base, sums[lane % 4]), zero, half)
            row = [args[0], first.type(0), builder.add(first, first.type(lane))]
            builder.store(quad, _get_row_pointer(context, builder, buffer, row), align=4)
        return builder.fadd(args[3], builder.fadd(sums[3], swapped))

    return FLOATS(buffer, types.intp, columns, carry), emit


@intrinsic
def load_quad(typing: Node, table: Node, quad: Node, row: Node) -> Node:
    """``table[quad, row]``."""
    return QUAD(table, types.intp, types.intp), lambda context, builder, _, args: builder.load(
        _get_row_pointer(context, builder, table, args), align=4
    )


@intrinsic
def store_quad(typing: Node, table: Node, quad: Node, row: Node, value: Node) -> Node:
    """``table[quad, row] = value``."""

    def emit(context: Node, builder: Node, signature: Node, args: Node) -> Node:
        builder.store(args[3], _get_row_pointer(context, builder, table, args[:3]), align=4)
        return context.get_dummy_value()

    return types.none(table, types.intp, types.intp, QUAD), emit


@intrinsic
def make_quad(typing: Node, a: Node, b: Node, c: Node, d: Node) -> Node:
    """A quad of four scalars."""

    def emit(context: Node, builder: Node, signature: Node, args: Node) -> Node:
        quad = ir.Constant(QUAD.llvm, ir.Undefined)
        for lane, value in enumerate(args):
            quad = builder.insert_element(quad, value, INT32(lane))
        return quad

    return QUAD(*[types.float32] * 4), emit
