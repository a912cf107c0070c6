"""The option `out`: validation of the destination, and block-wise writing of the parts."""

import math
import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from ranksplit._utils.arrays import get_dtype, get_float_dtype
from ranksplit._utils.sizes import format_bytes
from ranksplit._utils.typing import Entries
from ranksplit.decomposition.parts import PART_NAMES, Parts
from ranksplit.io.atomic import write_atomically
from ranksplit.io.npy import NpyWriter
from ranksplit.storage import Storage

type PartWriter = Callable[[Parts], dict[str, Any]]
"""Writes the parts, and returns the arrays that hold them by name."""


def make_part_writer(out: Any, values: Entries, storage: Storage) -> PartWriter:
    """Validate `out` before solving, so that the writer cannot fail on it afterwards."""
    shape, dtype = tuple(values.shape), get_float_dtype(get_dtype(values))
    storage.check_output_support(out)
    if isinstance(out, str | os.PathLike):
        return _make_directory_writer(Path(out), shape, dtype)
    if isinstance(out, tuple) and len(out) <= len(PART_NAMES):
        out = {name: x for name, x in zip(PART_NAMES, out, strict=False) if x is not None}
    if not isinstance(out, Mapping) or out.keys() - PART_NAMES:
        raise ValueError(
            f"out must be a directory, or a dict or tuple of arrays for {', '.join(PART_NAMES)}"
        )
    for name, array in out.items():
        if tuple(getattr(array, "shape", ())) != shape or get_dtype(array).kind != dtype.kind:
            raise ValueError(f"out[{name!r}] must be an array of shape {shape} and dtype {dtype}")
        if not getattr(getattr(array, "flags", None), "writeable", True):
            raise ValueError(f"out[{name!r}] is read-only")
        other_parts = (out[key] for key in out if key != name)
        if any(_may_overlap(array, other) for other in (values, *other_parts)):
            raise ValueError(f"out[{name!r}] shares its memory or file with X or with another part")

    def write_arrays(parts: Parts) -> dict[str, Any]:
        if out:
            parts.write_to(out)
        return dict(out)

    return write_arrays


def check_free_space(directory: Path, byte_count: float) -> None:
    """Raise OSError unless `directory` has `byte_count` bytes free."""
    if byte_count > (free_bytes := shutil.disk_usage(directory).free):
        raise OSError(
            f"the results need {format_bytes(byte_count)}, "
            f"but {directory} has {format_bytes(free_bytes)} free"
        )


def is_read_only_map(array: Any) -> bool:
    """Return whether `array` is a view of a file that is memory-mapped for reading only."""
    base = _get_base_array(array)
    return isinstance(base, np.memmap) and base.mode == "r"


def _make_directory_writer(
    directory: Path, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> PartWriter:
    paths = {name: directory / f"{name}.npy" for name in PART_NAMES}
    for path in filter(Path.exists, paths.values()):
        raise FileExistsError(f"{path} already exists; choose another directory for out")
    directory.mkdir(parents=True, exist_ok=True)
    check_free_space(directory, len(paths) * math.prod(shape) * dtype.itemsize)

    def write_files(parts: Parts) -> dict[str, Any]:
        with ExitStack() as stack:
            writers = {}
            for name, path in paths.items():
                temporary_path = stack.enter_context(write_atomically(path, overwrite=False))
                writers[name] = stack.enter_context(NpyWriter(temporary_path, shape, dtype))
            parts.write_to(writers)
        return {name: np.load(path, mmap_mode="r") for name, path in paths.items()}

    return write_files


def _may_overlap(first: Any, second: Any) -> bool:
    if _get_buffer_id(first) == _get_buffer_id(second):
        return True
    are_numpy = isinstance(first, np.ndarray) and isinstance(second, np.ndarray)
    return are_numpy and np.may_share_memory(first, second)


def _get_base_array(array: Any) -> Any:
    while (
        isinstance(array, np.ndarray)
        and not isinstance(array, np.memmap)
        and array.base is not None
    ):
        array = array.base
    return array


def _get_buffer_id(array: Any) -> Any:
    """Return a key that is equal for two handles of the same file, dataset or device buffer."""
    array = _get_base_array(array)
    if isinstance(array, np.memmap) and array.filename:
        return Path(array.filename).resolve(), array.offset
    if hasattr(array, "data_ptr"):
        return array.data_ptr()
    if hasattr(array, "store_path"):
        return str(array.store_path)
    return getattr(array, "id", id(array))
