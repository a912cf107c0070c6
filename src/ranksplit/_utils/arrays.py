"""Helpers for arrays of NumPy, torch, CuPy, Dask or any other array API library."""

import sys
from typing import Any

import numpy as np

from ranksplit._utils.typing import Array, Entries


def is_instance_of(value: Any, module_name: str, class_name: str) -> bool:
    """Test `isinstance` without importing `module_name`: False if that module is not loaded."""
    return isinstance(value, getattr(sys.modules.get(module_name), class_name, ()))


def is_on_host(x: Entries) -> bool:
    """Return True for a NumPy array or a scalar."""
    return isinstance(x, (np.ndarray, np.generic, float, int, complex))


def get_namespace(x: Entries) -> Any:
    """Return the array API namespace of `x`."""
    if type(x) is np.ndarray or is_on_host(x):
        return np
    if is_instance_of(x, "torch", "Tensor"):  # torch.compile warns about array_namespace's caches
        from array_api_compat import torch

        return torch
    from array_api_compat import array_namespace

    return array_namespace(x)


def get_dtype(x: Entries) -> np.dtype[Any]:
    """Return the dtype of `x` as a NumPy dtype."""
    dtype = x.dtype
    return dtype if isinstance(dtype, np.dtype) else np.dtype(str(dtype).rpartition(".")[2])


def to_namespace_dtype(xp: Any, dtype: Any) -> Any:
    """Convert a NumPy dtype to its equivalent in the namespace `xp`."""
    return dtype if xp is np else getattr(xp, np.dtype(dtype).name)


def cast(x: Entries, dtype: Any) -> Entries:
    """Convert `x` to a NumPy `dtype`, without copying if it already has that dtype."""
    if type(x) is np.ndarray:
        return x.astype(dtype, copy=False)
    xp = get_namespace(x)
    return xp.astype(x, to_namespace_dtype(xp, dtype), copy=False)


def make_scale_factor(x: Entries, value: float) -> Entries:
    """Return `value` as a float64 operand for `x`; a Python float could underflow in x's dtype."""
    return np.float64(value) if is_on_host(x) else move_like(x, np.array([value]))


def to_host(x: Entries) -> Array:
    """Convert `x` to a NumPy array, sharing memory where possible."""
    if is_instance_of(x, "torch", "Tensor"):
        return np.asarray(x.numpy(force=True))
    if is_instance_of(x, "cupy", "ndarray"):
        return np.asarray(x.get())
    if is_on_host(x) or not hasattr(x, "__dlpack__"):
        return np.asarray(x)
    return np.from_dlpack(x, device="cpu")


def move_like(template: Entries, x: Entries) -> Entries:
    """Convert `x` to the array library and device of `template`."""
    if is_on_host(template):
        return to_host(x)
    if is_instance_of(template, "dask.array", "Array"):
        return get_namespace(template).asarray(x)
    if is_on_host(x):
        x = np.require(x, requirements=["C", "W"])  # required by torch
        if x.dtype.char in "dD" and not _supports_float64(template):
            x = x.astype(get_single_precision_dtype(x.dtype))
    elif type(x) is not type(template):
        x = get_namespace(template).from_dlpack(x)
    return get_namespace(template).asarray(x, device=template.device)


def _supports_float64(x: Entries) -> bool:
    """Return whether the device of `x` has double precision; Apple's MPS does not."""
    return "float64" in get_namespace(x).__array_namespace_info__().dtypes(device=x.device)


def multiply_at_full_precision(a: Entries, b: Entries) -> Entries:
    """Return `a @ b`, even if the process lets torch round float32 operands to TF32's 11 bits."""
    if is_instance_of(a, "torch", "Tensor") and get_dtype(a).char in "fF":
        torch = sys.modules["torch"]
        if torch.backends.cuda.matmul.fp32_precision == "tf32":
            double = torch.promote_types(a.dtype, torch.float64)
            return (a.to(double) @ b.to(double)).to(a.dtype)
    return a @ b


def take_rows(x: Entries, rows: Array | slice) -> Array:
    """Return `x[rows]` as a NumPy array."""
    if isinstance(rows, slice) or not hasattr(x, "__dlpack__") or is_on_host(x):
        return to_host(x[rows, ...])
    return to_host(get_namespace(x).take(x, move_like(x, rows), axis=0))


def select_broadcast_rows(array: Entries, rows: Array | slice) -> Entries:
    """Return `array[rows]`, or `array` itself if it has one row and so broadcasts."""
    return array if array.shape[0] == 1 else array[rows, ...]


def get_float_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the working dtype: single precision for half and single, otherwise double."""
    if dtype.kind == "c":
        return np.dtype(np.complex64 if dtype.itemsize == 8 else np.complex128)
    return np.dtype(np.float32 if dtype.kind == "f" and dtype.itemsize <= 4 else np.float64)


def get_single_precision_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return complex64 for a complex `dtype`, otherwise float32."""
    return np.dtype(np.complex64 if dtype.kind == "c" else np.float32)
