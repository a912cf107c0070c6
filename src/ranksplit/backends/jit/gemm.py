"""Matrix multiplication for cache-sized blocks.

BLAS first packs its operands, which costs more than the product when one factor is narrow. This
kernel reads them in place, in any memory order, and accumulates a tile in vector registers.
"""

from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ranksplit._utils.typing import Array
from ranksplit.backends.jit.compiler import kernel

_CPU_FEATURES = binding.get_host_cpu_features()
_HAS_AVX512 = bool(_CPU_FEATURES.get("avx512f"))
_REGISTER_BYTES = 64 if _HAS_AVX512 else 32
_MAX_TILE_VECTORS = 4 if _HAS_AVX512 else 2  # per row of the largest tile; fills the registers
_PANEL_DEPTH = 256  # terms of the inner dimension per panel, so that the operands stay in cache


def is_faster_than_blas(a: Array, b: Array) -> bool:
    """Return True if `multiply_matrices` supports these operands and outperforms BLAS."""
    if not (_CPU_FEATURES.get("fma") and a.ndim == b.ndim == 2 and a.dtype == b.dtype):
        return False
    (m, depth), n = a.shape, b.shape[1]
    is_store_bound = depth < 32 and n > 256
    is_narrow = 0 < min(m, depth, n) <= (256 if _HAS_AVX512 else 32)
    return a.dtype.kind == "f" and b.strides[1] == b.itemsize and is_narrow and not is_store_bound


def multiply_matrices(a: Array, b: Array, symmetric: bool = False) -> Array:
    """Return `a @ b`. If `symmetric`, compute the upper triangle and mirror it."""
    out = np.empty((len(a), b.shape[1]), a.dtype)
    _compile_gemm(a.dtype)(out, a, b, symmetric)
    return out


@cache
def _compile_gemm(dtype: np.dtype[Any]) -> Any:
    """Compile one signature that accepts every memory order."""
    scalar_type = numba.from_dtype(dtype)
    operand = types.Array(scalar_type, 2, "A", readonly=True)
    dispatcher: Any = kernel(_run_gemm)
    dispatcher.compile(types.void(scalar_type[:, ::1], operand, operand, types.boolean))
    dispatcher.disable_compile()
    return dispatcher


def _run_gemm(out: Array, a: Array, b: Array, symmetric: bool) -> None:
    (m, n), lane_count = out.shape, _REGISTER_BYTES // out.itemsize
    height = 6 if n > 2 * lane_count else 8
    for start in range(0, len(b), _PANEL_DEPTH):
        stop = min(start + _PANEL_DEPTH, len(b))
        for i in range(0, m, height):
            j = i // lane_count * lane_count * symmetric
            while j < n:
                if height == 6 and n - j > 2 * lane_count:
                    j += _accumulate_tile(out, a, b, i, j, start, stop, 6, _MAX_TILE_VECTORS)
                elif height == 6:
                    j += _accumulate_tile(out, a, b, i, j, start, stop, 6, 2)
                elif n > lane_count and _HAS_AVX512:
                    j += _accumulate_tile(out, a, b, i, j, start, stop, 8, 2)
                else:
                    j += _accumulate_tile(out, a, b, i, j, start, stop, 8, 1)
    for i in range(m * symmetric):
        for j in range(i):
            out[i, j] = out[j, i]


@intrinsic(prefer_literal=True)
def _accumulate_tile(
    _: Any,
    out: Any,
    a: Any,
    b: Any,
    i: Any,
    j: Any,
    start: Any,
    stop: Any,
    height: Any,
    vector_count: Any,
) -> Any:
    """Add `a[:, start:stop] @ b[start:stop]` to the tile of `out` at [i, j]; return its width.

    Out-of-range rows are clamped to the last row, and out-of-range columns are masked.
    """
    lane_count = vector_count.literal_value * _REGISTER_BYTES * 8 // out.dtype.bitwidth

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array_types, (i, j, start, stop) = signature.args[:3], arguments[3:7]
        arrays = [
            context.make_array(k)(context, builder, x)
            for k, x in zip(array_types, arguments, strict=False)
        ]
        vector = ir.VectorType(context.get_data_type(out.dtype), lane_count)
        m, n = cgutils.unpack_tuple(builder, arrays[0].shape)

        def get_pointer(operand_index: int, *index: Any) -> Any:
            return cgutils.get_item_pointer(
                context, builder, array_types[operand_index], arrays[operand_index], index
            )

        def broadcast_scalar(scalar: Any) -> Any:
            first = builder.insert_element(
                ir.VectorType(scalar.type, lane_count)(None), scalar, i.type(0)
            )
            return builder.shuffle_vector(
                first, first, ir.VectorType(ir.IntType(32), lane_count)(None)
            )

        def call_masked(operation: str, result_type: Any, *operands: Any) -> Any:
            name = f"llvm.masked.{operation}.v{lane_count}f{out.dtype.bitwidth}.p0"
            function_type = ir.FunctionType(result_type, [x.type for x in operands])
            return builder.call(
                cgutils.get_or_insert_function(builder.module, function_type, name), operands
            )

        lane_indices = ir.VectorType(i.type, lane_count)(list(range(lane_count)))
        column_mask = builder.icmp_signed("<", lane_indices, broadcast_scalar(builder.sub(n, j)))
        accumulate_mask = builder.and_(
            column_mask, broadcast_scalar(builder.icmp_signed(">", start, i.type(0)))
        )
        last_row, alignment = builder.sub(m, i.type(1)), ir.IntType(32)(4)
        rows = [builder.add(i, i.type(k)) for k in range(height.literal_value)]
        rows = [builder.select(builder.icmp_signed("<", row, m), row, last_row) for row in rows]

        def load_masked(address: Any, mask: Any) -> Any:
            return call_masked("load", vector, address, alignment, mask, vector(None))

        sums = [
            cgutils.alloca_once_value(builder, load_masked(get_pointer(0, row, j), accumulate_mask))
            for row in rows
        ]
        with cgutils.for_range(builder, stop, start) as loop:
            terms = load_masked(get_pointer(2, loop.index, j), column_mask)
            for row, total in zip(rows, sums, strict=True):
                factor = broadcast_scalar(builder.load(get_pointer(1, row, loop.index)))
                term = builder.fmul(factor, terms, flags=("contract",))
                builder.store(builder.fadd(builder.load(total), term, flags=("contract",)), total)
        for row, total in zip(rows, sums, strict=True):
            value, address = builder.load(total), get_pointer(0, row, j)
            call_masked("store", ir.VoidType(), value, address, alignment, column_mask)
        return i.type(lane_count)

    return types.intp(out, a, b, *[types.intp] * 4, height, vector_count), generate_code
