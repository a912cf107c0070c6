"""Large arrays in temporary files, with only a few blocks in memory at a time."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from ranksplit._utils.arrays import get_dtype, to_host
from ranksplit._utils.typing import Entries
from ranksplit.backends.device import DeviceBackend
from ranksplit.backends.pool import get_thread_count
from ranksplit.io.lazy import BLOCK_SIZE, iter_row_slices
from ranksplit.io.npy import NpyWriter
from ranksplit.storage.blocks import Blocks
from ranksplit.storage.checkpoints import ResumableBlocks
from ranksplit.storage.memory import Fill, Storage, get_aligned_block_size
from ranksplit.storage.paging import FileBlockStore, PagedBlocks

_COPY_BLOCKS_PER_THREAD = 6  # a quarter of the memory limit


class DiskStorage(Storage):
    """Files in `directory`. Each thread processes at most `max_entries` entries at a time."""

    is_on_disk = True

    def __init__(self, directory: Path, max_entries: int, gpu: DeviceBackend | None = None) -> None:
        super().__init__(gpu)
        self._directory, self._max_entries = directory, max_entries
        self.max_host_entries = min(self.max_host_entries, max_entries)
        self.max_training_size = int(np.clip(get_thread_count() * max_entries // 3, 2**15, 2**22))

    @contextmanager
    def open_blocks(self, matrix: Entries, identity: Any = None) -> Iterator[Blocks]:
        shape, max_rows = matrix.shape, max(self._max_entries // matrix.shape[1], 1)
        with (
            nullcontext(self._gpu) if self._gpu else self._open_backend(shape) as backend,
            closing(FileBlockStore(self._directory)) as store,
        ):
            if identity is None:
                yield PagedBlocks(self, backend, shape, store, max_rows)
                return
            blocks = ResumableBlocks(self, backend, shape, store, max_rows, identity)
            with blocks.resume_run(self._directory):
                yield blocks

    def ingest(self, values: Entries) -> Entries:
        """Return a read-only view, or copy to a file once to avoid decoding in every pass."""
        if can_view_as_matrix(values):
            view = np.asarray(values).view()
            view.flags.writeable = False
            return view
        copy = self.allocate_array(tuple(values.shape), get_dtype(values).newbyteorder("="))
        # Copy large blocks sequentially: a chunk is decoded once per block that intersects it.
        max_size = _COPY_BLOCKS_PER_THREAD * get_thread_count() * self._max_entries
        for rows in iter_row_slices(values.shape, min(get_aligned_block_size(values), max_size)):
            copy[rows, ...] = to_host(values[rows, ...])
        return self.finalize_array(copy)

    def build_matrices(
        self,
        fill: Fill,
        shape: tuple[int, int],
        dtype: Any,
        count: int,
        transposed_fill: Callable[[], Fill] | None = None,
    ) -> list[Entries]:
        writers = [self.allocate_array(shape, dtype) for _ in range(count)]
        self.write_blocks(fill, dtype, writers)
        return [writer.to_memmap() for writer in writers]

    def allocate_array(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        if not math.prod(shape):
            return np.empty(shape, dtype)
        return NpyWriter(self._directory, shape, dtype, temporary=True)

    def write_rows(self, target: Any, rows: slice, values: Entries) -> None:
        target[rows, ...] = to_host(values)

    def finalize_array(self, target: Any) -> Entries:
        return np.asarray(target.to_memmap()) if isinstance(target, NpyWriter) else target

    def _get_max_rows(self, column_count: int, block_size: int | None) -> int | None:
        return max(min(block_size or BLOCK_SIZE, self._max_entries) // column_count, 1)


def can_view_as_matrix(values: Entries) -> bool:
    """Return True if `values` can be viewed as a matrix in native byte order without a copy."""
    return (
        isinstance(values, np.ndarray)
        and values.dtype.isnative
        and (values.ndim == 2 or values.flags.c_contiguous)
    )
