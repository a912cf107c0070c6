"""A SIMD vector type of 16 float32 lanes, for use in kernels.

A 36 x 36 factorization is too small for LAPACK or for loop vectorization. With one matrix per lane,
scalar-style code uses the full vector width. LLVM splits the type to fit the processor's registers.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from ranksplit.backends.jit.compiler import IS_JIT_DISABLED

LANE_COUNT = 16
_LLVM_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)

_VectorType = type("_VectorType", (types.Type,), {"__module__": __name__})
_vector_type = _VectorType("Float32x16")
register_model(_VectorType)(
    lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _LLVM_VECTOR)
)


def _get_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array_type, index_type = signature.args[:2]
    if array_type.dtype != types.float32 or array_type.layout != "C":
        raise TypeError(f"array has type {array_type}; expected a C-contiguous float32 array")
    array = context.make_array(array_type)(context, builder, arguments[0])
    index = [
        context.cast(builder, value, numba_type, types.intp)
        for value, numba_type in zip(
            cgutils.unpack_tuple(builder, arguments[1]), index_type, strict=True
        )
    ]
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(pointer, _LLVM_VECTOR.as_pointer())


def _load_vector(_: Any, array: Any, index: Any) -> Any:
    """Load 16 consecutive entries of a C-contiguous float32 `array`, starting at `index`."""
    return _vector_type(array, index), lambda context, builder, *call: builder.load(
        _get_address(context, builder, *call), align=4, typ=_LLVM_VECTOR
    )


def _store_vector(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Store the lanes of `value` in consecutive entries of `array`, starting at `index`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _get_address(context, builder, signature, arguments), align=4)

    return types.void(array, index, value), generate_code


def _broadcast_scalar(_: Any, scalar: Any) -> Any:
    """Return a vector with `scalar` in every lane."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = context.cast(builder, arguments[0], scalar, types.float32)
        first = builder.insert_element(_LLVM_VECTOR(ir.Undefined), value, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANE_COUNT)(None))

    return _vector_type(scalar), generate_code


def _overload_operator(operation: Callable[[Any, Any], Any], instruction: str) -> None:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments, flags=("contract",))

    apply = intrinsic(lambda _, a, b: (_vector_type(a, b), generate_code))
    overload(operation)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == _vector_type else None)


def _view_lanes(array: Any, index: Any) -> Any:
    return array[index[:-1]][index[-1] : index[-1] + LANE_COUNT]


load_vector: Any
store_vector: Any
broadcast_scalar: Any
load_vector, store_vector, broadcast_scalar = (
    (
        lambda array, index: _view_lanes(array, index).copy(),
        lambda array, index, value: np.copyto(_view_lanes(array, index), value),
        lambda scalar: np.full(LANE_COUNT, scalar, np.float32),
    )
    if IS_JIT_DISABLED
    else map(intrinsic, (_load_vector, _store_vector, _broadcast_scalar))
)
_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")
_overload_operator(operator.truediv, "fdiv")
