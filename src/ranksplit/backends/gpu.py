"""GPU backends. torch fuses frequently run steps; CuPy runs one operation at a time."""

import math
import re
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from types import FunctionType
from typing import Any

import numpy as np

from ranksplit._utils.arrays import get_dtype, is_instance_of, is_on_host
from ranksplit._utils.typing import Entries
from ranksplit.backends.arrays import run_on_arrays
from ranksplit.backends.base import Operands, Step
from ranksplit.backends.device import DeviceBackend

# A step is compiled once its cumulative unfused overhead matches the compile time of seconds.
COMPILE_THRESHOLD_ENTRIES = 2**34
_processed_entry_counts: Counter[tuple[type[Step], int]] = Counter()


def is_on_gpu(values: Entries) -> bool:
    """Return True for a CuPy array or a CUDA tensor."""
    return is_instance_of(values, "cupy", "ndarray") or (
        is_instance_of(values, "torch", "Tensor") and values.is_cuda
    )


def is_device_name(name: Any) -> bool:
    return bool(re.fullmatch(r"cpu|cuda(:\d+)?", str(name)))


def create_backend(device_name: str) -> DeviceBackend:
    """Create the backend for a `device_name` such as "cuda" or "cuda:1"."""
    index = int(device_name.partition(":")[2] or 0)
    if (torch := find_gpu_library("torch")) and index < torch.cuda.device_count():
        return TorchBackend(torch.zeros(1, device=device_name))
    if (cupy := find_gpu_library("cupy")) and index < cupy.cuda.runtime.getDeviceCount():
        cupy.cuda.Device(index).use()
        return CuPyBackend(cupy.zeros(1))
    raise ValueError(
        f"device={device_name!r}: no such GPU is available. An NVIDIA GPU is required, with a CUDA "
        "build of torch (the 'gpu' extra) or CuPy; omit device to use the CPU"
    )


def create_backend_for_array(values: Entries) -> DeviceBackend:
    """Create the backend for the GPU that stores `values`, preferring torch to CuPy."""
    if is_instance_of(values, "torch", "Tensor"):
        return TorchBackend(values)
    if find_gpu_library("torch"):
        return create_backend(f"cuda:{values.device.id}")
    return CuPyBackend(values)


def find_gpu_library(name: str) -> Any:
    """Import and return the module `name` if it is installed and detects a GPU, else None."""
    module = import_module(name) if find_spec(name) else None
    return module if module and module.cuda.is_available() else None


class _GpuBackend(DeviceBackend):
    def __init__(self, template: Entries) -> None:
        super().__init__(template)
        # Large enough to amortize kernel launches, small enough for a step's temporaries.
        self.block_size = int(min(2**26, max(self.get_free_memory() / 1000, 2**16)))


class CuPyBackend(_GpuBackend):
    """Runs on CuPy's current device."""

    def get_free_memory(self) -> float:
        cached_bytes = import_module("cupy").get_default_memory_pool().free_bytes()
        return float(self._template.device.mem_info[0] + cached_bytes)


class TorchBackend(_GpuBackend):
    """Runs on a torch device. It also accepts CuPy arrays, without copying."""

    def get_free_memory(self) -> float:
        cuda, device = import_module("torch").cuda, self._template.device
        cached_bytes = cuda.memory_reserved(device) - cuda.memory_allocated(device)
        return float(cuda.mem_get_info(device)[0] + cached_bytes)

    def upload(self, array: Entries) -> Entries:
        if not is_on_host(array):
            return super().upload(array)
        if array.ndim == 2 and array.strides[0] < array.strides[1] and min(array.shape) > 1:
            return self.upload(array.T).T  # transposing is much faster on the device
        tensor = import_module("torch").from_numpy(np.require(array, requirements=["C", "W"]))
        return tensor.to(self._template.device, non_blocking=True)

    def get_step_runner(self, step_type: type[Step], state: Operands) -> Callable[..., Entries]:
        if get_dtype(state[0]).kind != "f":
            return run_on_arrays
        variant = step_type, int(state[0].shape[-1])
        _processed_entry_counts[variant] += math.prod(state[0].shape)
        should_compile = _processed_entry_counts[variant] > COMPILE_THRESHOLD_ENTRIES
        return compile_step(*variant) if should_compile and _has_compiler() else run_on_arrays


@cache
def _has_compiler() -> bool:
    return find_spec("triton") is not None


@cache
def compile_step(
    step_type: type[Step], column_count: int, **options: Any
) -> Callable[..., Entries]:
    """Fuse a step into one kernel. Without a fixed width and row-wise sums, torch emits four.

    torch limits recompilations per code object, so each step and width gets its own copy.
    """
    code = run_on_arrays.__code__.replace(co_name=f"{step_type.__name__}_{column_count}")
    function = FunctionType(code, run_on_arrays.__globals__)
    return partial(import_module("torch").compile(function, **options), by_rows=True)
