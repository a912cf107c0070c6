"""Blocks that exceed the backend's memory, and are paged out to a store between uses."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from ranksplit._utils.arrays import to_host
from ranksplit._utils.trees import map_leaves
from ranksplit._utils.typing import Array, Entries
from ranksplit.backends.base import Backend, Operands
from ranksplit.io.npy import ArrayFile
from ranksplit.storage.blocks import ArrayStorage, Block, BlockFunction, Blocks


@dataclass(frozen=True)
class ArrayHandle:
    """A reference to an array in a `BlockStore`."""

    load: Callable[[], Array]


class BlockStore:
    """Stores arrays in host memory."""

    def store_array(self, key: Hashable, array: Array) -> ArrayHandle:
        """Store `array`. This may overwrite the array previously stored under `key`."""
        return ArrayHandle(lambda: array)

    def store_arrays(self, key: Hashable, tree: Any) -> Any:
        """Store every array in `tree`, and return the tree with handles substituted."""
        indices = count()

        def store_leaf(leaf: Any) -> Any:
            is_array = getattr(leaf, "ndim", 0)
            return self.store_array((key, next(indices)), to_host(leaf)) if is_array else leaf

        return map_leaves(store_leaf, tree)


class FileBlockStore(BlockStore):
    """Stores arrays in one temporary file per thread, because the OS serializes writes per file."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._thread_files: dict[int, tuple[ArrayFile, int]] = {}  # file, end offset
        self._extents: dict[Hashable, tuple[ArrayFile, int, int]] = {}  # file, offset, byte count

    def store_array(self, key: Hashable, array: Array) -> ArrayHandle:
        if not array.flags.writeable:  # a view of the input or of a file
            return super().store_array(key, array)
        if key not in self._extents or self._extents[key][2] < array.nbytes:
            thread = threading.get_ident()
            if thread not in self._thread_files:
                self._thread_files[thread] = ArrayFile(self._directory, temporary=True), 0
            file, end = self._thread_files[thread]
            self._extents[key] = file, end, array.nbytes
            self._thread_files[thread] = file, end + array.nbytes
        file, offset, _ = self._extents[key]
        file.write(offset, array)
        return ArrayHandle(partial(file.read, offset, array.shape, array.dtype))

    def close(self) -> None:
        for file, _ in self._thread_files.values():
            file.close()


def load_arrays(tree: Any, upload: Callable[[Array], Entries] = np.asarray) -> Any:
    """Return `tree` with every handle replaced by its array."""
    return map_leaves(lambda x: upload(x.load()) if isinstance(x, ArrayHandle) else x, tree)


class PagedBlocks(Blocks):
    """Loads only the fields that a pass reads, and stores only those that it may have modified."""

    def __init__(
        self,
        storage: ArrayStorage,
        backend: Backend,
        shape: tuple[int, int],
        store: BlockStore,
        max_rows: int | None = None,
    ) -> None:
        super().__init__(storage, backend, shape, max_rows)
        self._store = store

    def map_reduce_uncached(self, function: BlockFunction) -> tuple[Any, ...]:
        def process_block(block: Block) -> Operands:
            proxy: Any = _BlockProxy(block, self.backend.upload_contiguous)
            sums = function(proxy)
            self._store_fields(block, vars(proxy))
            return sums

        return super().map_reduce_uncached(process_block)

    def make_zeros_factory(self, dtype: np.dtype[Any]) -> Callable[[Block], Entries]:
        return lambda block: self.backend.zeros((block.height, self.shape[1]), dtype)

    def make_lazy_zeros_factory(self, dtype: np.dtype[Any]) -> Callable[[Block], Entries]:
        return lambda block: ArrayHandle(partial(np.zeros, (block.height, self.shape[1]), dtype))

    def _store_fields(self, block: Block, fields: dict[str, Any]) -> None:
        for name, value in fields.items():
            setattr(block, name, self._store.store_arrays((block.rows.start, name), value))


class _BlockProxy:
    """Loads the fields of a block on first access. Its `vars` are the possibly modified fields."""

    __slots__ = ("__dict__", "_block", "_clean_fields", "_upload")

    def __init__(self, block: Block, upload: Callable[[Array], Entries]) -> None:
        self._block, self._upload = block, upload
        self._clean_fields: dict[str, Any] = {}

    def __getattr__(self, name: str) -> Any:
        fields = vars(self) if name == "state" else self._clean_fields
        if name not in fields:
            fields[name] = load_arrays(getattr(self._block, name), self._upload)
        return fields[name]
