"""Primitives from which entrywise rules are built.

These definitions act on arrays of any array API library. `backends.jit` overloads each for scalars,
so a rule that uses only these primitives and arithmetic also compiles into a single loop.
"""

from collections.abc import Callable
from typing import Any

from ranksplit._utils.arrays import get_namespace, is_on_host
from ranksplit._utils.typing import Entries

ENTRYWISE_FUNCTIONS: list[Callable[..., Any]] = []


def entrywise[F: Callable[..., Any]](function: F) -> F:
    """Register a branch-free function of the primitives as callable from compiled code."""
    ENTRYWISE_FUNCTIONS.append(function)
    return function


def _is_complex(x: Entries) -> bool:
    xp = get_namespace(x)
    return bool(x.dtype == xp.complex128 or x.dtype == xp.complex64)


def _promote_scalar(x: Entries, y: Entries) -> Entries:
    """Create a scalar `y` on the device of `x`; a transfer would synchronize and prevent fusion."""
    if is_on_host(x) or not isinstance(y, float):
        return y
    return get_namespace(x).full((), y, dtype=x.dtype, device=x.device)


def where(condition: Entries, x: Entries, y: Entries) -> Entries:
    """Return `x` where `condition` is true and `y` elsewhere."""
    return get_namespace(condition).where(condition, x, y)


def maximum(x: Entries, y: Entries) -> Entries:
    """Return the entrywise maximum of real operands."""
    return get_namespace(x).maximum(x, _promote_scalar(x, y))


def minimum(x: Entries, y: Entries) -> Entries:
    """Return the entrywise minimum of real operands."""
    return get_namespace(x).minimum(x, _promote_scalar(x, y))


def inner(x: Entries, y: Entries) -> Entries:
    """Return Re(conj(x) y), entrywise."""
    xp = get_namespace(x)
    return xp.real(xp.conj(x) * y) if _is_complex(x) else x * y


def magnitude(x: Entries) -> Entries:
    """Return |x|. In compiled code, |x|^2 must not overflow."""
    return abs(x)


def clip(x: Entries, bound: Entries) -> Entries:
    """Project `x` onto the values of magnitude at most `bound`."""
    if _is_complex(x):
        return clip_radially(x, bound)
    return minimum(maximum(x, -bound), bound)


@entrywise
def clip_radially(x: Entries, bound: Entries) -> Entries:
    """Clip the modulus of a complex `x` to `bound`, preserving its phase."""
    modulus = magnitude(x)
    exceeds_bound = modulus > bound
    return x * where(exceeds_bound, bound / where(exceeds_bound, modulus, 1.0), 1.0)


def approximate_log2(x: Entries) -> Entries:
    """Return log2(x) for x >= 1, exact at powers of two and linear between them."""
    xp = get_namespace(x)
    exponent = xp.floor(xp.log2(x))
    return exponent + x / 2.0**exponent - 1


def interpolate(table: Entries, position: Entries) -> Entries:
    """Interpolate linearly in a complex `table` of (value, increment to the next value) pairs."""
    xp = get_namespace(position)
    cell = xp.floor(position)
    index = xp.reshape(xp.astype(cell, xp.int64), (-1,))
    # Two real lookups, because torch cannot fuse a complex lookup into the step's kernel.
    value, increment = (
        xp.reshape(xp.take(component, index), position.shape)
        for component in (xp.real(table), xp.imag(table))
    )
    return value + (position - cell) * increment
