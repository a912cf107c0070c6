"""Just-in-time compilation. No other package imports numba or LLVM."""

from ranksplit.backends.jit.compiler import IS_JIT_DISABLED, kernel

__all__ = ["IS_JIT_DISABLED", "kernel"]
