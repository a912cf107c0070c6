"""Large arrays on a Dask cluster, with one shard of the longer axis per worker thread."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from itertools import accumulate, batched, pairwise
from operator import getitem
from typing import Any

import dask
import dask.array as da
import numpy as np

from ranksplit._utils.arrays import get_namespace, move_like
from ranksplit._utils.typing import Array, Entries
from ranksplit.backends import Backend, Operands, open_backend
from ranksplit.backends.reduction import sum_tuples
from ranksplit.storage.blocks import ArraySpec, Block, BlockFunction, Blocks
from ranksplit.storage.memory import Fill, Storage
from ranksplit.storage.serialization import (
    Shard,
    deserialize_task,
    open_worker_backend,
    run_shard_pass,
    serialize_task,
)

_FAN_IN = 16  # more partial sums than this are first reduced on the workers
_RESULT_CHUNK_SIZE = 2**24  # entries
_TASK_BATCH_SIZE = 16  # blocks computed concurrently by the `map_*_blocks` methods


class ClusterStorage(Storage):
    """Dask arrays. `map_entries`, `map_concat` and `build_matrices` return lazy results."""

    copies_input = True
    max_block_size = 2**22  # amortizes the overhead of a task

    def __init__(self, client: Any) -> None:
        super().__init__()
        client.wait_for_workers(1)
        self._client = client
        self._workers = [name for name, count in client.nthreads().items() for _ in range(count)]
        self.shard_heights: tuple[int, ...] = ()
        self._distributed: dict[Any, tuple[Any, list[Any]]] = {}

    @contextmanager
    def open_blocks(self, matrix: Entries, identity: Any = None) -> Iterator[Blocks]:
        self.shard_heights = matrix.chunks[0]
        with open_backend(matrix.size) as backend:
            yield _ShardedBlocks(self, backend, matrix.shape)

    def ingest(self, values: Entries) -> Entries:
        """Read `values` once, sharded on axis 0 or 1 so that it reshapes without a transfer."""
        axis = int(values.shape[0] < math.prod(values.shape[1:]))
        count = min(len(self._workers), values.shape[axis])
        lengths = np.diff(np.linspace(0, values.shape[axis], count + 1).astype(int)).tolist()
        sharded = values.rechunk(dict.fromkeys(range(values.ndim), -1) | {axis: tuple(lengths)})
        chunks = self._client.compute(list(sharded.to_delayed().ravel()))
        chunks = [self.submit_task(k, np.ascontiguousarray, x) for k, x in enumerate(chunks)]
        return assemble_array(chunks, values.shape, values.dtype, lengths, axis).persist()

    def ingest_like(self, values: Entries, array: Entries) -> Entries:
        return self.ingest(move_like(values, array))

    def cache_input(self, values: Entries) -> Entries:
        return values

    def check_output_support(self, out: Any) -> None:
        if not isinstance(out, dict) or out:
            raise ValueError(
                "out is not supported on a Dask cluster; the parts are lazy arrays, so write them "
                "with to_zarr"
            )

    def map_entries(self, function: Callable[..., Entries], *arrays: Entries) -> Entries:
        return function(*(x.rechunk(arrays[0].chunks) for x in arrays))

    map_concat = map_entries

    def map_elementwise(
        self, function: Callable[..., Entries], dtype: np.dtype[Any], arrays: Sequence[Entries]
    ) -> Entries:
        return function(*arrays).astype(dtype)

    def build_matrices(
        self,
        fill: Fill,
        shape: tuple[int, int],
        dtype: Any,
        count: int,
        transposed_fill: Callable[[], Fill] | None = None,
    ) -> list[Entries]:
        if transposed_fill:
            return [x.T for x in self.build_matrices(transposed_fill(), shape[::-1], dtype, count)]
        payload, large_arrays = serialize_task(fill, self.is_large)
        step, tasks, heights = max(_RESULT_CHUNK_SIZE // shape[1], 1), [], []
        for shard, chunks in zip(self.shards, self.get_shard_chunks(large_arrays), strict=True):
            for start in range(shard.start, shard.stop, step):
                rows = slice(start, min(start + step, shard.stop))
                heights.append(rows.stop - start)
                spec = (count, heights[-1], shape[1]), dtype
                tasks.append(dask.delayed(_fill_chunk)(payload, shard.start, rows, spec, *chunks))
        return [assemble_array([x[k] for x in tasks], shape, dtype, heights) for k in range(count)]

    def build_lazily(
        self,
        fill: Fill,
        shape: tuple[int, int],
        dtype: Any,
        count: int,
        transposed_fill: Callable[[], Fill] | None = None,
        array_shape: tuple[int, ...] | None = None,
    ) -> list[Entries]:
        matrices = self.build_matrices(fill, shape, dtype, count, transposed_fill)
        return [get_namespace(x).reshape(x, array_shape or shape) for x in matrices]

    @property
    def shards(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(accumulate(self.shard_heights, initial=0))]

    def submit_task(self, shard_index: int, function: Callable[..., Any], *arguments: Any) -> Any:
        """Submit a task to the worker of a shard, or to any worker if that one has died."""
        worker = self._workers[shard_index % len(self._workers)]
        return self._client.submit(
            function, *arguments, pure=False, workers=[worker], allow_other_workers=True
        )

    def reduce_sums(self, futures: list[Any]) -> tuple[Any, ...]:
        """Wait for the partial sums of all shards, and return their total."""
        while len(futures) > _FAN_IN:
            groups = batched(futures, _FAN_IN)
            futures = [self._client.submit(_add_sums, list(x), pure=False) for x in groups]
        return _add_sums(self._client.gather(futures))

    def is_large(self, value: Any) -> bool:
        return isinstance(value, da.Array) or id(value) in self._distributed

    def distribute_rows(self, array: Entries, chunks: list[Any] | None = None) -> list[Any]:
        """Return one future per shard for the rows of `array`, computed or sent only once."""
        key = array.name if isinstance(array, da.Array) else id(array)
        if key not in self._distributed:
            if chunks is None:
                sharded = da.asarray(array).rechunk((self.shard_heights, -1))
                chunks = self._client.compute(list(sharded.to_delayed().ravel()))
            self._distributed[key] = array, chunks
        return self._distributed[key][1]

    def get_shard_chunks(self, arrays: list[Entries]) -> list[list[Any]]:
        """Return, for each shard, the futures of its rows of each array."""
        futures = [self.distribute_rows(array) for array in arrays]
        return [[chunks[k] for chunks in futures] for k in range(len(self.shard_heights))]

    def _cache_row_sample(self, array: Entries, step: int) -> Entries:
        return array[::step].persist()

    def _run_tasks[R](
        self, function: Callable[..., R], argument_lists: Iterable[list[Entries]]
    ) -> Iterator[R]:
        tasks = (dask.delayed(function)(*arguments) for arguments in argument_lists)
        for batch in batched(tasks, _TASK_BATCH_SIZE):
            yield from dask.compute(*batch)


class _ShardedBlocks(Blocks):
    """Each shard is a chain of tasks. Only the latest is referenced, so passes cost the same."""

    def __init__(self, storage: ClusterStorage, backend: Backend, shape: tuple[int, int]) -> None:
        self.storage = self._cluster = storage
        self.backend, self.shape = backend, shape
        self._latest: list[Any] = [(Shard(rows, shape[1]), None) for rows in storage.shards]

    def map_reduce_uncached(self, function: BlockFunction) -> tuple[Any, ...]:
        self._submit_pass(lambda backend, blocks: backend.map_reduce(function, blocks))
        return self._cluster.reduce_sums(self._get_results())

    def for_each(self, function: Callable[[Block], object]) -> None:
        self._submit_pass(lambda backend, blocks: backend.for_each(function, blocks))

    def gather(self, function: BlockFunction, *specs: ArraySpec) -> Sequence[Entries]:
        def concatenate_results(backend: Backend, blocks: list[Block]) -> Operands:
            outputs = zip(zip(*map(function, blocks), strict=True), specs, strict=True)
            return tuple(np.concatenate(values, dtype=dtype) for values, (_, dtype) in outputs)

        self._submit_pass(concatenate_results)
        cluster, results, arrays = self._cluster, self._get_results(), []
        for index, spec in enumerate(specs):
            chunks = [cluster.submit_task(k, getitem, x, index) for k, x in enumerate(results)]
            arrays.append(assemble_array(chunks, *spec, cluster.shard_heights).persist())
            cluster.distribute_rows(arrays[-1], chunks)
        return arrays

    def make_zeros_factory(self, dtype: np.dtype[Any]) -> Callable[[Block], Entries]:
        column_count = self.shape[1]
        return lambda block: np.zeros((block.height, column_count), dtype)

    def distribute(self, array: Array) -> None:
        self._cluster.distribute_rows(array)

    def _submit_pass(self, task: Callable[[Backend, list[Block]], Any]) -> None:
        cluster = self._cluster
        payload, large_arrays = serialize_task(task, cluster.is_large)
        self._latest = [
            cluster.submit_task(k, run_shard_pass, self._latest[k], payload, *chunks)
            for k, chunks in enumerate(cluster.get_shard_chunks(large_arrays))
        ]

    def _get_results(self) -> list[Any]:
        return [self._cluster.submit_task(k, getitem, x, 1) for k, x in enumerate(self._latest)]


def _add_sums(sums: list[tuple[Any, ...]]) -> tuple[Any, ...]:
    return sum_tuples([deepcopy(sums[0]), *sums[1:]])  # task inputs must not be modified


def _fill_chunk(payload: bytes, start: int, rows: slice, spec: ArraySpec, *chunks: Array) -> Array:
    buffers = np.empty(*spec)
    with open_worker_backend(buffers[0].size) as backend:
        fill = deserialize_task(payload, backend, start, chunks)
        for local in backend.partition(buffers.shape[1:]):
            global_rows = slice(rows.start + local.start, rows.start + local.stop)
            fill(backend, global_rows, buffers[:, local])
    return buffers


def assemble_array(
    chunks: list[Any], shape: tuple[int, ...], dtype: Any, lengths: Sequence[int], axis: int = 0
) -> Entries:
    """Concatenate futures or delayed values with `lengths` along `axis` into a Dask array."""
    shapes = [(*shape[:axis], length, *shape[axis + 1 :]) for length in lengths]
    meta = np.empty((0,) * len(shape), dtype)
    pairs = zip(chunks, shapes, strict=True)
    return da.concatenate([da.from_delayed(x, size, meta=meta) for x, size in pairs], axis)
