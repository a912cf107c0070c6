"""Selects the storage for a decomposition, or raises an error that gives the size required."""

import math
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ranksplit._utils.arrays import get_dtype, get_float_dtype, is_on_host
from ranksplit._utils.sizes import format_bytes, get_memory_limit
from ranksplit._utils.typing import Entries
from ranksplit.backends import gpu
from ranksplit.backends.device import DeviceBackend
from ranksplit.backends.pool import get_thread_count
from ranksplit.storage.dask_arrays import is_dask_array
from ranksplit.storage.memory import DeviceStorage, Storage

_DATA_COPIES = 4  # as floats: the output parts, or the solver's state at a high rank
_BLOCK_COPIES = 24  # in double precision, per thread
_MAX_UNCHECKED_BYTES = 2**28  # free memory is not queried up to this size


@dataclass(frozen=True)
class ResourceRequirements:
    """The properties of a method and its options that determine the storage."""

    method: str
    portable: bool
    """Whether the method supports GPU, disk and cluster storage."""
    certified: bool
    """Whether it computes a duality gap, which requires the full Gram matrix."""
    keeps_parts: bool
    """Whether the output parts are allocated in the storage, rather than written to `out`."""
    device: str = "cpu"
    memory_limit: float | str | None = None
    scratch: str | os.PathLike[str] | None = None


def select_storage(values: Entries, requirements: ResourceRequirements) -> Storage:
    """Select the GPU or cluster that stores `values`; otherwise memory if it suffices, or disk."""
    float_bytes = math.prod(values.shape) * get_float_dtype(get_dtype(values)).itemsize
    working_bytes = _DATA_COPIES * float_bytes
    if gpu.is_on_gpu(values):
        _require_portable(requirements, "a GPU")
        backend = gpu.create_backend_for_array(values)
        if working_bytes > backend.get_free_memory():
            raise MemoryError(
                f"{_describe_requirement(values, working_bytes)} on its GPU, which has "
                f"{format_bytes(backend.get_free_memory())} free; to stream it, pass a NumPy "
                "array with device='cuda'"
            )
        return DeviceStorage(backend)
    if client := _find_dask_client(values):
        from ranksplit.storage.cluster import ClusterStorage

        _require_portable(requirements, "a Dask cluster")
        if requirements.device != "cpu":
            raise ValueError(
                f"device={requirements.device!r} is not supported on a Dask cluster, which runs "
                "on the CPUs of its workers; omit device"
            )
        return ClusterStorage(client)

    device = None
    if requirements.device != "cpu":
        _require_portable(requirements, "a GPU")
        device = gpu.create_backend(requirements.device)
    required_bytes = working_bytes + (0 if is_on_host(values) else float_bytes)
    limit: float = _MAX_UNCHECKED_BYTES
    if requirements.memory_limit is not None or required_bytes > limit:
        limit = get_memory_limit(requirements.memory_limit)
    if required_bytes <= limit:
        return Storage(device, stream=bool(device and working_bytes > device.get_free_memory()))
    shortage = (
        f"{_describe_requirement(values, required_bytes)} of memory, but the limit is "
        f"{format_bytes(limit)}"
    )
    if not requirements.portable:
        raise MemoryError(
            f"{shortage}, and method {requirements.method!r} cannot work on disk; 'auto' can"
        )
    return _create_disk_storage(values, requirements, float_bytes, limit, device, shortage)


def _create_disk_storage(
    values: Entries,
    requirements: ResourceRequirements,
    float_bytes: int,
    limit: float,
    device: DeviceBackend | None,
    shortage: str,
) -> Storage:
    from ranksplit.storage.disk import DiskStorage, can_view_as_matrix

    directory = get_scratch_directory(requirements.scratch)
    sample_count, feature_count = values.shape[0], math.prod(values.shape[1:])
    input_bytes = sample_count * feature_count * get_dtype(values).itemsize
    solver_bytes = 1.1 * float_bytes + input_bytes * (sample_count < feature_count)  # transposed
    disk_bytes = max(solver_bytes, 2 * float_bytes * requirements.keeps_parts)
    disk_bytes += input_bytes * (not can_view_as_matrix(values))
    if disk_bytes > (free_bytes := shutil.disk_usage(directory).free):
        raise MemoryError(
            f"{shortage}; or {format_bytes(disk_bytes)} of scratch space, but {directory} has "
            f"{format_bytes(free_bytes)} free"
        )

    thread_count, n = get_thread_count(), min(sample_count, feature_count)
    gram_bytes = 8 * (thread_count + 4) * n * (n if requirements.certified else min(n, 512))
    min_bytes = gram_bytes + 8 * thread_count * max(_BLOCK_COPIES * 16 * n, 6 * feature_count)
    if min_bytes > limit:
        raise MemoryError(
            f"{_describe_requirement(values, min_bytes)} of memory even when it works on disk, "
            f"but the limit is {format_bytes(limit)}"
        )
    max_entries = int((limit - gram_bytes) / (8 * thread_count * _BLOCK_COPIES))
    return DiskStorage(directory, max_entries, device)


def get_scratch_directory(scratch: str | os.PathLike[str] | None) -> Path:
    """Return the directory for the option `scratch`; by default, the temporary directory."""
    directory = Path(scratch or tempfile.gettempdir())
    if not directory.is_dir():
        raise ValueError(f"scratch must be an existing directory, not {str(directory)!r}")
    return directory


def _describe_requirement(values: Entries, byte_count: float) -> str:
    return f"X has shape {tuple(values.shape)}, and needs {format_bytes(byte_count)}"


def _require_portable(requirements: ResourceRequirements, location: str) -> None:
    if not requirements.portable:
        raise ValueError(
            f"method {requirements.method!r} does not run on {location}; 'auto' and 'pcp' do"
        )


def _find_dask_client(values: Entries) -> Any:
    """Return the active Dask client if `values` is a Dask array, else None."""
    if is_dask_array(values) and "distributed" in sys.modules:
        with suppress(ValueError):
            return sys.modules["distributed"].get_client()
    return None
