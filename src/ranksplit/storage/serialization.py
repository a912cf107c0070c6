"""Serializes a pass for the Dask worker that stores a shard, which is a range of blocks.

The function is pickled with the small matrices that it references. A large array is replaced by a
placeholder, for which the worker substitutes its own rows of that array.
"""

import io
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle

from ranksplit._utils.allocator import tune_allocator
from ranksplit._utils.trees import iterate_leaves
from ranksplit._utils.typing import Array
from ranksplit.backends import Backend, open_backend
from ranksplit.storage.blocks import Block, Blocks
from ranksplit.storage.memory import Storage


def serialize_task(
    function: Callable[..., Any], is_large: Callable[[Any], bool]
) -> tuple[bytes, list[Any]]:
    """Return the pickled payload, and the large arrays that were excluded from it."""
    file, large_arrays = io.BytesIO(), list[Any]()

    class TaskPickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: Any) -> Any:
            if isinstance(value, Backend | Blocks | Storage):
                return "backend" if isinstance(value, Backend) else "none"
            if not is_large(value):
                return None
            if not any(value is x for x in large_arrays):
                large_arrays.append(value)
            return next(k for k, x in enumerate(large_arrays) if x is value), value.shape

    TaskPickler(file, pickle.HIGHEST_PROTOCOL).dump(function)
    return file.getvalue(), large_arrays


def deserialize_task(payload: bytes, backend: Backend, start: int, chunks: Sequence[Array]) -> Any:
    """Return the function in `payload`, bound to the shard whose first row is `start`."""

    class TaskUnpickler(pickle.Unpickler):
        def persistent_load(self, key: Any) -> Any:
            if isinstance(key, str):
                return backend if key == "backend" else None
            return _ShardView(chunks[key[0]], start, key[1])

    return TaskUnpickler(io.BytesIO(payload)).load()


class _ShardView:
    """One shard's rows of a matrix, indexed by their global row indices."""

    def __init__(self, chunk: Array, start: int, shape: tuple[int, int]) -> None:
        self._chunk, self._start, self.shape, self.dtype = chunk, start, shape, chunk.dtype

    def __getitem__(self, index: tuple[Any, ...]) -> Array:
        rows = next(item for item in index if isinstance(item, slice))
        return self._chunk[rows.start - self._start : rows.stop - self._start]


@dataclass(frozen=True)
class Shard:
    """The blocks of one worker thread."""

    rows: slice
    column_count: int
    blocks: list[Block] | None = None

    def __sizeof__(self) -> int:
        """Report the size, so that the scheduler moves tasks to the shard and not the reverse."""
        fields = [(block.state, block.svd_input, block.left) for block in self.blocks or ()]
        return sum(getattr(x, "nbytes", 0) for x in iterate_leaves(fields))


@contextmanager
def open_worker_backend(size: int) -> Iterator[Backend]:
    """Yield the single-threaded backend for a task of `size` entries on a Dask worker."""
    tune_allocator()
    with open_backend(size, thread_count=1) as backend:
        yield backend


def run_shard_pass(
    previous: tuple[Shard, Any], payload: bytes, *chunks: Array
) -> tuple[Shard, Any]:
    """Return the shard after one pass, and the result of the pass.

    The pass runs on a copy of the solver's state, because Dask may run a task twice on one input.
    """
    shard = previous[0]
    start, shape = shard.rows.start, (shard.rows.stop - shard.rows.start, shard.column_count)
    with open_worker_backend(shape[0] * shape[1]) as backend:
        blocks = [replace(x, state=deepcopy(x.state)) for x in shard.blocks or ()] or [
            Block(slice(start + rows.start, start + rows.stop)) for rows in backend.partition(shape)
        ]
        result = deserialize_task(payload, backend, start, chunks)(backend, blocks)
    return replace(shard, blocks=blocks), result
