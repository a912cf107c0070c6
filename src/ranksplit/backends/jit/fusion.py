"""Loop fusion: compiles an entrywise step and the rules that it calls into one vectorized loop."""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload_method

from ranksplit._utils.typing import Array
from ranksplit.backends.base import Operands, Step
from ranksplit.backends.jit.compiler import INLINE_OPTIONS, kernel
from ranksplit.prox import ops, rules


def run_fused(step: Step, state: Operands, data: Operands) -> Array:
    """Overwrite `state` with the outputs of `step`, and return the sum of each of its terms.

    Arrays have at most three axes, are contiguous along the last, and do not overlap.
    """
    shape = state[0].shape
    arrays = [x for x in (*state, *data) if isinstance(x, np.ndarray)]
    is_flat = all(x.shape == shape and x.flags.c_contiguous for x in arrays)

    def normalize_layout(x: Array) -> Array:
        if is_flat:
            return x.reshape(1, 1, -1)
        x = x.reshape((1,) * (3 - x.ndim) + x.shape)
        if x.shape[-1] < shape[-1]:
            return x[:, :, 0]
        assert shape[-1] == 1 or x.strides[-1] == x.itemsize
        return x

    def mark_read_only(x: Array) -> Array:  # one signature for writable and read-only inputs
        x.flags.writeable = False
        return x

    inputs = tuple(
        mark_read_only(normalize_layout(x)) if isinstance(x, np.ndarray) else x for x in data
    )
    return np.array(_compile_loop(type(step))(step, tuple(map(normalize_layout, state)), inputs))


@cache
def _compile_loop(step_type: type[Step]) -> Callable[..., Any]:
    sources = b"".join(Path(inspect.getfile(x)).read_bytes() for x in (step_type, ops, rules))
    source_hash = hashlib.sha256(sources).hexdigest()[:8]

    def run_loop(step: Any, state: Any, data: Any) -> Any:
        _assume_no_alias()
        first_state, first_data = _load_entry(state, 0, 0, 0), _load_entry(data, 0, 0, 0)
        totals = _zeros_like(step.update_entry(first_state, first_data)[1])
        layer_count, row_count, column_count = state[0].shape
        for k in range(layer_count):
            for i in range(row_count):
                for j in range(column_count):
                    old, inputs = _load_entry(state, k, i, j), _load_entry(data, k, i, j)
                    updated, terms = step.update_entry(old, inputs)
                    _store_entry(state, k, i, j, updated)
                    totals = _add_terms(totals, terms)
        return totals

    # numba keys its cache by function name, and does not detect a change in a callee.
    run_loop.__qualname__ = f"{step_type.__name__}_{source_hash}"
    return kernel(run_loop)


# Make the methods of steps and rules, which are named tuples, callable from compiled code.
_overload_tuple_method = partial(
    overload_method, types.BaseNamedTuple, jit_options=INLINE_OPTIONS, strict=False
)
_overload_tuple_method("update_entry")(lambda self, state, data: self.instance_class.update_entry)
_overload_tuple_method("compute_residual")(
    lambda self, t, d, w: self.instance_class.compute_residual
)


# These intrinsics unroll heterogeneous tuples at compile time; numba's own iteration has overhead.


def _get_address(
    context: Any, builder: Any, numba_type: Any, value: Any, k: Any, i: Any, j: Any
) -> Any:
    """Return a pointer to entry [k, i, j]. Axes 0 and 1 broadcast, as does an absent axis 2."""
    array = context.make_array(numba_type)(context, builder, value)
    pointer = array.data
    for axis, index in enumerate((k, i)):
        length, stride = (builder.extract_value(x, axis) for x in (array.shape, array.strides))
        stride = builder.select(
            builder.icmp_signed("==", length, length.type(1)), j.type(0), stride
        )
        offset = builder.sdiv(
            stride, stride.type(context.get_abi_sizeof(context.get_data_type(numba_type.dtype)))
        )
        pointer = builder.gep(pointer, [builder.mul(index, offset)])
    return builder.gep(pointer, [j]) if numba_type.ndim == 3 else pointer


@intrinsic
def _load_entry(typing_context: Any, operands: Any, k: Any, i: Any, j: Any) -> Any:
    result = types.Tuple([x.dtype if isinstance(x, types.Array) else x for x in operands])

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = cgutils.unpack_tuple(builder, arguments[0])
        for n, numba_type in enumerate(operands):
            if isinstance(numba_type, types.Array):
                address = _get_address(context, builder, numba_type, values[n], *arguments[1:])
                values[n] = context.unpack_value(builder, numba_type.dtype, address)
        return context.make_tuple(builder, result, values)

    return result(operands, types.intp, types.intp, types.intp), generate_code


@intrinsic
def _store_entry(typing_context: Any, arrays: Any, k: Any, i: Any, j: Any, values: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for n, numba_type in enumerate(arrays):
            array, value = (builder.extract_value(x, n) for x in (arguments[0], arguments[4]))
            address = _get_address(context, builder, numba_type, array, *arguments[1:4])
            value = context.cast(builder, value, values[n], numba_type.dtype)
            context.pack_value(builder, numba_type.dtype, value, address)

    return types.void(arrays, types.intp, types.intp, types.intp, values), generate_code


@intrinsic
def _zeros_like(typing_context: Any, terms: Any) -> Any:
    result = types.Tuple([types.float64] * len(terms))

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zero = context.get_constant(types.float64, 0.0)
        return context.make_tuple(builder, result, [zero] * len(terms))

    return result(terms), generate_code


@intrinsic
def _add_terms(typing_context: Any, totals: Any, terms: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums = []
        for n, numba_type in enumerate(terms):
            total, term = (builder.extract_value(x, n) for x in arguments)
            term = context.cast(builder, term, numba_type, types.float64)
            sums.append(builder.fadd(total, term, flags=("reassoc", "contract", "nsz")))
        return context.make_tuple(builder, totals, sums)

    return totals(totals, terms), generate_code


@intrinsic
def _assume_no_alias(typing_context: Any) -> Any:
    """Mark pointer arguments `noalias`, so that loops with lookups or many outputs vectorize."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for argument in builder.function.args:
            if argument.type.is_pointer:
                argument.add_attribute("noalias")

    return types.void(), generate_code
