"""Large arrays in host or device memory."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import starmap
from typing import Any

import numpy as np

from ranksplit._utils.arrays import cast, get_dtype, get_namespace, move_like, to_host
from ranksplit._utils.typing import Array, Entries
from ranksplit.backends import Backend, open_backend
from ranksplit.backends.device import DeviceBackend
from ranksplit.io.lazy import BLOCK_SIZE, LazyArray, iter_row_slices
from ranksplit.storage.blocks import Blocks
from ranksplit.storage.paging import BlockStore, PagedBlocks

type Fill = Callable[[Backend, slice, Sequence[Entries]], None]
"""Writes the given rows of one or more matrices into the given buffers."""


class Storage:
    """Host memory, and the base class of every storage. Arrays are partitioned along axis 0.

    Passes run on `gpu` if one is given. With `stream`, a block is on it only while it is processed.
    """

    copies_input = False
    """Whether `ingest` always copies, so that the caller may modify X before results are read."""
    is_on_disk = False
    max_block_size = BLOCK_SIZE
    """The preferred upper bound, in entries, on the `block_size` of the `map_*_blocks` methods."""
    max_host_entries = 2**21
    """The maximum number of sampled entries to load on the host at once."""
    max_training_size = 2**22
    """The maximum number of entries from which to fit a model on the host."""

    def __init__(self, gpu: DeviceBackend | None = None, stream: bool = False) -> None:
        self._gpu, self._stream = gpu, stream

    @contextmanager
    def open_blocks(self, matrix: Entries, identity: Any = None) -> Iterator[Blocks]:
        """Yield the blocks for one run. Runs with equal `identity` must produce equal sums."""
        shape = tuple(matrix.shape)
        with nullcontext(self._gpu) if self._gpu else self._open_backend(shape) as backend:
            if self._stream:
                yield PagedBlocks(self, backend, shape, BlockStore())
            else:
                yield Blocks(self, backend, shape)

    def ingest(self, values: Entries) -> Entries:
        """Convert an input array to one that this storage can read block by block."""
        array = to_host(values)
        return array.astype(array.dtype.newbyteorder("="), copy=False)

    def ingest_like(self, values: Entries, array: Entries) -> Entries:
        """Ingest an `array` that has the shape of the ingested `values`."""
        return self.ingest(array)

    def cache_input(self, values: Entries) -> Entries:
        """Return `values` in a form that is cheap to read repeatedly."""
        return self.ingest(values)

    def check_output_support(self, out: Any) -> None:
        """Raise ValueError if this storage cannot write to the option `out`."""

    def map_entries(self, function: Callable[..., Entries], *arrays: Entries) -> Entries:
        """Apply an entrywise `function` to arrays of one shape, and store the result."""
        shape = tuple(arrays[0].shape)
        target = self.allocate_array(shape, get_dtype(function(*(x[:1, ...] for x in arrays))))

        def write_block(_: Backend, rows: slice) -> None:
            target[rows, ...] = function(*(x[rows, ...] for x in arrays))

        self._map_row_slices(write_block, shape, BLOCK_SIZE)
        return self.finalize_array(target)

    def map_elementwise(
        self, function: Callable[..., Entries], dtype: np.dtype[Any], arrays: Sequence[Entries]
    ) -> Entries:
        """Like `map_entries`, but evaluated whenever rows are read. An array may be None."""
        return LazyArray(
            arrays[0].shape,
            dtype,
            lambda rows: function(*_slice_rows(arrays, rows)).astype(dtype, copy=False),
        )

    def map_concat(self, function: Callable[..., Entries], *arrays: Entries) -> Entries:
        """Apply `function` to each block of rows, and concatenate its small results."""
        results = self._map_row_slices(
            lambda _, rows: function(*(x[rows, ...] for x in arrays)),
            tuple(arrays[0].shape),
            BLOCK_SIZE,
        )
        return get_namespace(results[0]).concat(results)

    def map_row_blocks[R](
        self, function: Callable[..., R], arrays: Sequence[Entries], block_size: int
    ) -> Iterator[tuple[slice, R]]:
        """Yield `(rows, function(*blocks))` for blocks flattened to 2-D. An array may be None."""

        def call_flattened(*blocks: Array | None) -> R:
            return function(*(x if x is None else x.reshape(len(x), -1) for x in blocks))

        slices = list(iter_row_slices(arrays[0].shape, block_size))
        results = self._run_tasks(call_flattened, (_slice_rows(arrays, rows) for rows in slices))
        return zip(slices, results, strict=True)

    def map_column_blocks[R](
        self, function: Callable[[Array], R], array: Entries, row_step: int, block_size: int
    ) -> list[R]:
        """Apply `function` to each block of columns of `array[::row_step]`, flattened to 2-D."""
        sample = self._cache_row_sample(array, row_step)  # each column block spans every row block
        sample = sample.reshape(sample.shape[0], -1)
        slices = iter_row_slices(sample.shape[::-1], block_size)
        return list(self._run_tasks(function, ([sample[:, columns]] for columns in slices)))

    def build_matrices(
        self,
        fill: Fill,
        shape: tuple[int, int],
        dtype: Any,
        count: int,
        transposed_fill: Callable[[], Fill] | None = None,
    ) -> list[Entries]:
        """Return `count` new matrices of `shape`, written by `fill`.

        If the blocks were those of the transposed matrix, `transposed_fill()` must return the fill
        function of the transposes, for a storage that cannot repartition its arrays.
        """
        matrices = [self.allocate_array(shape, dtype) for _ in range(count)]
        self._map_row_slices(
            lambda backend, rows: fill(backend, rows, [x[rows, :] for x in matrices]), shape
        )
        return matrices

    def build_lazily(
        self,
        fill: Fill,
        shape: tuple[int, int],
        dtype: Any,
        count: int,
        transposed_fill: Callable[[], Fill] | None = None,
        array_shape: tuple[int, ...] | None = None,
    ) -> list[Entries]:
        """Like `build_matrices`, but reshaped to `array_shape` and evaluated when rows are read."""
        array_shape = array_shape or shape

        def read_rows(index: int, rows: slice) -> Array:
            matrix = self.build_rows(fill, shape, dtype, count, rows)[index]
            return matrix.reshape(-1, *array_shape[1:])

        return [LazyArray(array_shape, dtype, partial(read_rows, k)) for k in range(count)]

    def build_rows(
        self, fill: Fill, shape: tuple[int, int], dtype: Any, count: int, rows: slice
    ) -> list[Array]:
        """Return `rows` of the result of `build_matrices`, on the host."""
        with self._open_backend(shape) as backend:
            block_shape = rows.stop - rows.start, shape[1]
            buffers = [backend.zeros(block_shape, dtype) for _ in range(count)]
            fill(backend, rows, buffers)
        return [to_host(buffer) for buffer in buffers]

    def write_blocks(self, fill: Fill, dtype: Any, targets: Sequence[Any]) -> None:
        """Assign the output of `fill` to `targets` of one shape. A None target is skipped."""
        first = next(target for target in targets if target is not None)
        shape, lock = tuple(first.shape), threading.Lock()  # blocks may share a file chunk

        def write_block(backend: Backend, rows: slice) -> None:
            height = rows.stop - rows.start
            buffers = [backend.zeros((height, math.prod(shape[1:])), dtype) for _ in targets]
            fill(backend, rows, buffers)
            for target, buffer in zip(targets, buffers, strict=True):
                if target is not None:
                    values = backend.xp.reshape(buffer, (height, *shape[1:]))
                    is_array = hasattr(target, "__dlpack__")
                    values = move_like(target, values) if is_array else to_host(values)
                    with lock:
                        target[rows, ...] = values

        self._map_row_slices(write_block, shape, get_aligned_block_size(first))

    def allocate_array(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        """Return a target for row assignments. Call `finalize_array` before reading it."""
        return np.empty(shape, dtype)

    def write_rows(self, target: Any, rows: slice, values: Entries) -> None:
        """Assign `rows` of a matrix, or of a batch of matrices, from `allocate_array`."""
        target[..., rows, :] = cast(move_like(target, values), get_dtype(target))

    def finalize_array(self, target: Any) -> Entries:
        """Finalize `target` and return a readable array."""
        return target

    def _open_backend(self, shape: tuple[int, ...]) -> AbstractContextManager[Backend]:
        return open_backend(math.prod(shape))

    def _get_max_rows(self, column_count: int, block_size: int | None) -> int | None:
        return block_size and max(block_size // column_count, 1)

    def _cache_row_sample(self, array: Entries, step: int) -> Entries:
        def read_rows(rows: slice) -> Any:
            return array[rows.start * step : rows.stop * step : step]

        shape = (-(-array.shape[0] // step), *array.shape[1:])
        return self.ingest(LazyArray(shape, array.dtype, read_rows))

    def _run_tasks[R](
        self, function: Callable[..., R], argument_lists: Iterable[list[Entries]]
    ) -> Iterator[R]:
        return starmap(function, argument_lists)

    def _map_row_slices[R](
        self,
        function: Callable[[Backend, slice], R],
        shape: tuple[int, ...],
        block_size: int | None = None,
    ) -> list[R]:
        """Map over row slices of about `block_size` entries; by default, the backend's blocks."""
        row_count, column_count = shape[0], math.prod(shape[1:])
        with self._open_backend(shape) as backend:
            slices = backend.partition((row_count, column_count))
            if height := self._get_max_rows(column_count, block_size):
                slices = list(iter_row_slices((row_count,), height))
            return list(backend.map_reduce(lambda rows: ([function(backend, rows)],), slices)[0])


class DeviceStorage(Storage):
    """The memory of the device that stores the input array."""

    def __init__(self, backend: DeviceBackend) -> None:
        super().__init__(backend)
        self._backend = backend

    def ingest(self, values: Entries) -> Entries:
        return self._backend.upload(values)

    def allocate_array(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        return self._backend.zeros(shape, dtype)

    def _open_backend(self, shape: tuple[int, ...]) -> AbstractContextManager[Backend]:
        return nullcontext(self._backend)

    def _get_max_rows(self, column_count: int, block_size: int | None) -> int | None:
        return None


def get_aligned_block_size(array: Any) -> int:
    """Return `BLOCK_SIZE` rounded up to a multiple of a Zarr, HDF5 or Dask array's chunk height."""
    chunks = getattr(array, "chunksize", None) or getattr(array, "chunks", None) or (1,)
    alignment = int(chunks[0] * math.prod(array.shape[1:]))
    return alignment * -(-BLOCK_SIZE // alignment)


def _slice_rows(arrays: Iterable[Entries], rows: slice) -> list[Entries]:
    return [None if array is None else array[rows] for array in arrays]
