"""Read and write arrays: NumPy, MATLAB, HDF5, Zarr and TIFF stacks."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ranksplit._utils.typing import Array, Entries
from ranksplit.io.dataset import Dataset, OutputFormat, ReadOptions
from ranksplit.io.frames import open_frame_writer, tiff
from ranksplit.io.frames.source import FrameSource
from ranksplit.io.lazy import LazyArray, iter_row_slices
from ranksplit.io.npy import NpyWriter
from ranksplit.io.packing import read_hdf5_packing, read_zarr_packing, unpack_array
from ranksplit.io.tables.numbers import parse_numeric_codes
from ranksplit.io.validation import get_uncompressed_size, wrap_read_errors

FORMATS = {
    ".npy": "npy",
    ".npz": "npz",
    ".mat": "mat",
    ".zarr": "zarr",
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), "h5"),
    **dict.fromkeys((".tif", ".tiff", ".btf"), "tiff"),
}
MAX_MAT_BYTES = 2**31  # MATLAB's limit for one variable of a version 5 file
OPTIONAL_PACKAGES = {"h5": "h5py", "zarr": "zarr"}
_CHUNK_COPIES = 6  # peak memory, in chunks, while two are decoded concurrently

type AllocationCheck = Callable[[int], None]
"""Raises an error if the byte count exceeds the memory that may be allocated."""


class _Variable(NamedTuple):
    """An array's stored values, and the CF attributes that decode them."""

    name: str
    values: Entries
    packing: dict[str, Any] | None = None


def open_array(path: Path, options: ReadOptions, check_allocation: AllocationCheck) -> Dataset:
    """Open an array file, as a memory map or a `LazyArray` if its format allows."""
    output_format = OutputFormat(FORMATS[path.suffix.lower()])
    stored: Entries
    packing = None
    if output_format.name == "tiff":
        stacks = tiff.open_stacks(path)
        name = _select_variable(list(stacks), options.variable)
        stored, calibration = stacks[name]
        output_format = replace(output_format, calibration=calibration)
    else:
        open_variable = _OPENERS[output_format.name]
        name, stored, packing = open_variable(path, options.variable, check_allocation)
    values = unpack_array(stored, packing) if packing and isinstance(stored, LazyArray) else stored
    codes = parse_numeric_codes(options.na)
    if len(codes) < len(options.na):
        raise ValueError(f"`na` must be numbers for an array, not {', '.join(options.na)}")
    if codes and values.shape:
        values = _replace_with_nan(values, stored, codes)
    return Dataset(values, output_format, metadata={"variable": name} if name else {})


def _replace_with_nan(values: Entries, stored: Entries, codes: list[float]) -> LazyArray:
    """Set an entry to NaN if its decoded or its stored value is in `codes`."""

    def read(rows: slice) -> Array:
        block: Array = values[rows]
        stored_block = block if stored is values else stored[rows]
        for code in codes:  # unlike np.isin, this compares in the array's precision
            block = np.where((block == code) | (stored_block == code), np.float32(np.nan), block)
        return block

    dtype = np.result_type(values.dtype, np.float32)
    return LazyArray(values.shape, dtype, read, getattr(values, "chunks", None))


def _select_variable(names: list[str], variable: str | None) -> str:
    if not names:
        raise ValueError("it contains no numeric array with two or more axes")
    if variable is None and len(names) == 1:
        return names[0]
    if variable is None or variable.strip("/") not in names:
        detail = "" if variable is None else f", but not {variable!r}"
        listing = ", ".join(map(repr, names))
        raise ValueError(f"it contains {listing}{detail}; choose with `variable`")
    return variable.strip("/")


def _list_matrices(arrays: Mapping[str, Any]) -> list[str]:
    """Return the names of numeric arrays with two axes longer than 1 (MATLAB's vectors are 2-D)."""
    return [
        name
        for name, array in arrays.items()
        if sum(size > 1 for size in getattr(array, "shape", None) or ()) > 1
        and (array.dtype.kind in "biufc" or array.dtype.names == ("real", "imag"))
    ]


def _open_npy(path: Path, variable: str | None, check: AllocationCheck) -> _Variable:
    values = np.lib.format.open_memmap(path, mode="r")
    if values.dtype.kind not in "biufc":
        raise ValueError(f"it contains {values.dtype} values, not numbers")
    return _Variable("", np.asarray(values))


def _open_npz(path: Path, variable: str | None, check: AllocationCheck) -> _Variable:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as npz:
        check(get_uncompressed_size(npz))
        arrays = {variable: npz[variable]} if variable and variable in npz else dict(npz)
    name = _select_variable(_list_matrices(arrays), variable)
    return _Variable(name, arrays[name])


def _open_mat(path: Path, variable: str | None, check: AllocationCheck) -> _Variable:
    from scipy.io.matlab import loadmat, matfile_version

    if matfile_version(path)[0] == 2:  # version 7.3 is HDF5, with the axes reversed
        return _open_hdf5(path, variable, check, transpose=True)
    shapes = _list_mat_shapes(path)
    names = [variable] if variable in shapes else list(shapes)
    check(sum(8 * math.prod(shapes[name]) for name in names))
    arrays = loadmat(path, variable_names=names)
    name = _select_variable(_list_matrices(arrays), variable)
    array = arrays[name]
    return _Variable(name, array if isinstance(array, np.ndarray) else array.toarray())


def _list_mat_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """Omit objects such as `string` and `table`, on which `whosmat` raises TypeError."""
    from scipy.io.matlab import varmats_from_mat, whosmat

    with suppress(TypeError):
        return {name: shape for name, shape, _ in whosmat(path)}
    shapes: dict[str, tuple[int, ...]] = {}
    with path.open("rb") as file:
        for _, variable_file in varmats_from_mat(file):
            with suppress(TypeError):
                shapes |= {name: shape for name, shape, _ in whosmat(variable_file)}
    return shapes


def _list_hdf5_objects(file: Any, variable: str | None) -> dict[str, Any]:
    """Return each object once, including the targets of soft and external links."""
    link_names: list[str] = []
    file.visit_links(link_names.append)
    names = [variable.strip("/")] if variable else []
    file.visit(names.append)
    objects: dict[Any, str] = {}
    for name in names + link_names:
        if not name.startswith("#"):  # MATLAB's internal groups
            objects.setdefault(file.get(name), name)  # None for a dangling link
    return {name: item for item, name in objects.items()}


def _open_hdf5(
    path: Path, variable: str | None, check: AllocationCheck, transpose: bool = False
) -> _Variable:
    h5py = import_format_package("h5")
    with h5py.File(path, "r") as file:
        name = _select_variable(_list_matrices(_list_hdf5_objects(file, variable)), variable)
    array = h5py.File(path, "r")[name]  # the file stays open while `array` is referenced
    axis_order = slice(None, None, -1 if transpose else 1)

    def read(rows: slice) -> Array:
        with wrap_read_errors(path):
            block: Array = array[..., rows].T if transpose else array[rows]
        return block["real"] + 1j * block["imag"] if block.dtype.names else block

    chunks = array.chunks and array.chunks[axis_order]
    values = LazyArray(array.shape[axis_order], read(slice(0, 0)).dtype, read, chunks)
    check(_estimate_decoding_bytes(values))
    return _Variable(name, values, read_hdf5_packing(array))


def _open_zarr(path: Path, variable: str | None, check: AllocationCheck) -> _Variable:
    zarr = import_format_package("zarr")
    root = zarr.open(path, mode="r")
    arrays = {"": root} if isinstance(root, zarr.Array) else dict(root.members(max_depth=None))
    name = _select_variable(sorted(_list_matrices(arrays)), variable)
    array = arrays[name]

    def read(rows: slice) -> Array:
        with wrap_read_errors(path), zarr.config.set({"async.concurrency": 2}):
            return np.asarray(array[rows])

    values = LazyArray(array.shape, array.dtype, read, array.chunks)
    check(_estimate_decoding_bytes(values))
    return _Variable(name, values, read_zarr_packing(array))


def _estimate_decoding_bytes(values: LazyArray) -> int:
    return _CHUNK_COPIES * math.prod(values.chunks or ()) * values.dtype.itemsize


_OPENERS: dict[str, Callable[[Path, str | None, AllocationCheck], _Variable]] = {
    "npy": _open_npy,
    "npz": _open_npz,
    "mat": _open_mat,
    "h5": _open_hdf5,
    "zarr": _open_zarr,
}


def import_format_package(format: str) -> Any:
    """Import the optional package that reads and writes `format`."""
    package = OPTIONAL_PACKAGES[format]
    try:
        return import_module(package)
    except ImportError as error:
        raise ValueError(
            f"{format} files need the extra ranksplit[formats]: pip install {package}"
        ) from error


@contextmanager
def _create_hdf5_file(path: Path) -> Iterator[Any]:
    """Write through a Python file, so that a failed write raises an OSError with its errno."""
    try:
        with path.open("w+b") as stream, import_format_package("h5").File(stream, "w") as file:
            yield file
    except SystemError as error:  # h5py wraps each OSError that occurs while it closes the file
        cause: BaseException | None = error
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if isinstance(cause, OSError):
            raise cause from None
        raise


def write_array(path: Path, values: Entries, output_format: OutputFormat, block_size: int) -> None:
    """Write `values` in the format of `path.suffix`, as the variable `path.stem` if it has any."""
    shape, dtype = values.shape, values.dtype
    row_slices = list(iter_row_slices(shape, block_size))

    def write_blocks(target: Any) -> None:
        for rows in row_slices:
            target[rows] = np.ascontiguousarray(values[rows])

    if path.suffix == ".npy":
        with NpyWriter(path, shape, dtype) as writer:
            write_blocks(writer)
    elif path.suffix == ".npz":
        np.savez(path, allow_pickle=False, **{path.stem: np.asarray(values)})
    elif path.suffix == ".mat":
        from scipy.io import savemat

        savemat(path, {path.stem: np.asarray(values)})
    elif path.suffix == ".tif":
        images = (image for rows in row_slices for image in np.ascontiguousarray(values[rows]))
        source = replace(FrameSource.from_frames(images), calibration=output_format.calibration)
        with open_frame_writer(path, source) as write:
            for frame in source.read():
                write(frame.image, frame)
    elif path.suffix == ".h5":
        with _create_hdf5_file(path) as file:
            write_blocks(file.create_dataset(path.stem, shape, dtype))
    else:
        zarr, chunks = import_format_package("zarr"), (row_slices[0].stop, *shape[1:])
        write_blocks(zarr.create_array(path, shape=shape, dtype=dtype, chunks=chunks))
