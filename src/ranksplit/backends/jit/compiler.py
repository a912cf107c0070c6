"""The `kernel` decorator, and the scalar overloads of `prox.ops`."""

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.extending import overload, register_jitable

from ranksplit.prox import ops

# These flags permit vectorized sums, and preserve the semantics of NaN and infinity.
_JIT_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "error_model": "numpy",
}

# A loop is vectorized only if every callee is inlined and does no reference counting.
INLINE_OPTIONS = {**_JIT_OPTIONS, "forceinline": True, "_nrt": False}

IS_JIT_DISABLED = bool(numba.config.DISABLE_JIT)
"""Whether the environment variable NUMBA_DISABLE_JIT makes kernels run as Python."""

_registration_lock = threading.Lock()
_register_function = cache(register_jitable(**INLINE_OPTIONS))


class _FaultTolerantCache(FunctionCache):  # type: ignore[misc]
    """Treats a damaged file or a failed write as a cache miss, where numba would raise."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # unpickling raises arbitrary types
            with suppress(OSError):
                self.flush()  # replace a damaged index, so that the next write succeeds
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, result)


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on first call, releasing the GIL, and cache it on disk if possible.

    Kernels are serial and run on `pool.ThreadPool`, because numba's threading layers fail after a
    fork or under threads. They may call the entrywise functions of `prox` on scalars.
    """
    if IS_JIT_DISABLED:
        return np.errstate(all="ignore")(function)  # like compiled code
    with _registration_lock:
        for entrywise_function in ops.ENTRYWISE_FUNCTIONS:
            _register_function(entrywise_function)
    dispatcher = numba.njit(nogil=True, **_JIT_OPTIONS)(function)
    with suppress(RuntimeError):  # no writable cache directory
        dispatcher._cache = _FaultTolerantCache(function)  # as `enable_caching` does
    return cast(F, dispatcher)


def _overload_scalar(primitive: Callable[..., Any], real: Any, complex_: Any = None) -> None:
    """Register the implementations of a `prox.ops` primitive for real and complex scalars."""

    def select_implementation(*operands: Any) -> Any:
        return complex_ if complex_ and isinstance(operands[0], numba.types.Complex) else real

    overload(primitive, jit_options=INLINE_OPTIONS, strict=False)(select_implementation)


def _approximate_log2(x: Any) -> Any:
    return np.float64(x).view(np.int64) * 2.0**-52 - 1023  # IEEE 754 exponent plus mantissa


def _interpolate_scalar(table: Any, position: Any) -> Any:
    index = np.int64(position)
    pair = table[np.uint64(index)]
    return pair.real + (position - index) * pair.imag


_overload_scalar(ops.where, lambda condition, x, y: x if condition else y)
_overload_scalar(ops.maximum, lambda x, y: x if x > y else y)
_overload_scalar(ops.minimum, lambda x, y: x if x < y else y)
_overload_scalar(ops.inner, lambda x, y: x * y, lambda x, y: x.real * y.real + x.imag * y.imag)
_overload_scalar(ops.magnitude, lambda x: abs(x), lambda x: math.sqrt(ops.inner(x, x)))
_overload_scalar(
    ops.clip,
    lambda x, bound: ops.minimum(ops.maximum(x, -bound), bound),
    lambda x, bound: ops.clip_radially(x, bound),
)
_overload_scalar(ops.approximate_log2, _approximate_log2)
_overload_scalar(ops.interpolate, _interpolate_scalar)
