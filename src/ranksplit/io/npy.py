"""Streaming array writers.

They call `write` instead of assigning to a memory map: it is many times faster, and a full disk
raises OSError instead of killing the process.
"""

import errno
import io
import math
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Self

import numpy as np

from ranksplit._utils.typing import Array


@contextmanager
def wrap_disk_full_errors(directory: Path) -> Iterator[None]:
    """Add `directory` to out-of-space errors, which do not identify the file system."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        message = f"no space left in {directory}; free some space or choose another directory"
        raise OSError(error.errno, message) from error


class ArrayFile:
    """A thread-safe file of raw arrays at byte offsets.

    With `temporary`, `path` is a directory, and the file is an anonymous one in it.
    """

    def __init__(self, path: Path, *, temporary: bool = False) -> None:
        self._directory, self._lock = path if temporary else path.parent, threading.Lock()
        self.file: IO[bytes] = tempfile.TemporaryFile(dir=path) if temporary else path.open("w+b")  # noqa: SIM115

    def write(self, offset: int, array: Array) -> None:
        contiguous = np.ascontiguousarray(array)
        with self._lock, wrap_disk_full_errors(self._directory):
            self.file.seek(offset)
            self.file.write(contiguous.reshape(-1).view(np.uint8).data)
            self.file.flush()

    def read(self, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        array = np.empty(shape, dtype)
        with self._lock:
            self.file.seek(offset)
            self.file.readinto(array.reshape(-1).view(np.uint8))  # type: ignore[attr-defined]
        return array

    def close(self) -> None:
        with wrap_disk_full_errors(self._directory):
            self.file.close()


class NpyWriter:
    """Write a `.npy` file in blocks of whole rows. `path` and `temporary` are as in `ArrayFile`.

    Assignment is thread-safe; `append` is not.
    """

    def __init__(
        self, path: Path, shape: tuple[int, ...], dtype: np.dtype[Any], *, temporary: bool = False
    ) -> None:
        self.shape, self.dtype = shape, dtype
        self._file = ArrayFile(path, temporary=temporary)
        self._data_offset = self._write_header()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def __setitem__(self, index: slice | tuple[slice, Any], values: Array) -> None:
        rows = index[0] if isinstance(index, tuple) else index
        offset = rows.start * math.prod(self.shape[1:]) * self.dtype.itemsize
        self._file.write(self._data_offset + offset, values.astype(self.dtype, copy=False))

    def append(self, rows: Array) -> None:
        """Extend the first axis by `rows`."""
        self[self.shape[0] :] = rows
        self.shape = (self.shape[0] + len(rows), *self.shape[1:])
        self._write_header()  # NumPy pads the header, so its length does not change

    def close(self) -> None:
        self._file.close()

    def to_memmap(self) -> Array:
        """Close the file and return a read-only map, which keeps a temporary file alive."""
        with self._file.file as file:
            return np.memmap(file, self.dtype, "r", self._data_offset, self.shape)

    def _write_header(self) -> int:
        """Return the length of the header in bytes."""
        buffer = io.BytesIO()
        header = {"descr": self.dtype.str, "fortran_order": False, "shape": self.shape}
        np.lib.format.write_array_header_1_0(buffer, header)
        self._file.write(0, np.frombuffer(buffer.getvalue(), np.uint8))
        return buffer.tell()
