"""Checkpoints, from which an interrupted run resumes.

A checkpoint contains the blocks and a journal of the sums of every pass. Solvers are deterministic,
so their state is not saved: replaying the journal restores it without reading the data.
"""

import hashlib
import shutil
import time
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info

from ranksplit._utils.trees import iterate_leaves
from ranksplit._utils.typing import Entries
from ranksplit._utils.version import __version__
from ranksplit.backends import Backend
from ranksplit.io.archive import read_archive, write_archive
from ranksplit.io.atomic import write_atomically
from ranksplit.storage.blocks import ArraySpec, ArrayStorage, Block, BlockFunction
from ranksplit.storage.paging import BlockStore, PagedBlocks, load_arrays

CHECKPOINT_INTERVAL_SECONDS = 60.0
"""The minimum interval. It is extended to keep checkpointing under 10% of the run time."""
_INPUT_FIELDS = ("rows", "values", "weights")  # rebuilt from the input, so not saved
_finished_checkpoints = ContextVar[list[Path]]("finished_checkpoints")


@contextmanager
def defer_checkpoint_removal() -> Iterator[list[Path]]:
    """Keep the checkpoint of a finished solver until the outermost such context succeeds."""
    if (directories := _finished_checkpoints.get(None)) is not None:
        yield directories
        return
    token = _finished_checkpoints.set(directories := [])
    try:
        yield directories
    finally:
        _finished_checkpoints.reset(token)
    _remove_checkpoints(directories)


def _remove_checkpoints(directories: list[Path]) -> None:
    while directories:
        shutil.rmtree(directories.pop(), ignore_errors=True)


class ResumableBlocks(PagedBlocks):
    """Checkpointed blocks. `identity` is a tree of the settings and arrays that define the run."""

    def __init__(
        self,
        storage: ArrayStorage,
        backend: Backend,
        shape: tuple[int, int],
        store: BlockStore,
        max_rows: int | None,
        identity: Any,
    ) -> None:
        super().__init__(storage, backend, shape, store, max_rows)
        self._identity = identity
        self._journal: list[Any] = []
        self._pass_count = 0
        self._next_checkpoint_time = time.monotonic() + CHECKPOINT_INTERVAL_SECONDS

    @contextmanager
    def resume_run(self, scratch_directory: Path) -> Iterator[None]:
        """Restore a matching checkpoint on entry, and delete it if the run succeeds."""
        self._directory = scratch_directory / f"ranksplit-checkpoint-{self._compute_fingerprint()}"
        with defer_checkpoint_removal() as directories:
            _remove_checkpoints(directories)  # scratch space is budgeted for one solver at a time
            with suppress(FileNotFoundError, ValueError):  # missing or corrupt: start from pass 0
                self._restore_checkpoint(self._directory / "last")
            yield
            directories.append(self._directory)

    def map_reduce(self, function: BlockFunction) -> tuple[Any, ...]:
        self._pass_count += 1
        if self._pass_count <= len(self._journal):
            return tuple(load_arrays(self._journal[self._pass_count - 1]))
        sums = self.map_reduce_uncached(function)
        self._journal.append(self._store.store_arrays(len(self._journal), sums))
        if (start := time.monotonic()) >= self._next_checkpoint_time:
            self._save_checkpoint()
            end, interval = time.monotonic(), CHECKPOINT_INTERVAL_SECONDS
            self._next_checkpoint_time = end + (interval and max(interval, 10 * (end - start)))
        return sums

    def gather(self, function: BlockFunction, *specs: ArraySpec) -> Sequence[Entries]:
        name = f"gathered in pass {self._pass_count}"  # a block field, so checkpoints include it
        self.for_each(lambda block: setattr(block, name, function(block)))
        return super().gather(lambda block: getattr(block, name), *specs)

    def _compute_fingerprint(self) -> str:
        """Hash everything that affects rounding, the block fields, and a prefix of each array."""
        blas = [(lib["version"], lib.get("architecture")) for lib in threadpool_info()[:1]]
        layout = list(Block.__dataclass_fields__), [block.rows for block in self._blocks]
        inputs = [
            (x.shape, x.dtype, x.flat[:64].tobytes()) if isinstance(x, np.ndarray) else x
            for x in iterate_leaves(self._identity)
        ]
        text = repr((__version__, np.__version__, blas, self.backend.thread_count, layout, inputs))
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    @cached_property
    def _checksum(self) -> int:
        """The CRC of all input values, to detect a change since the checkpoint was written."""

        def compute_crc(values: Entries) -> Entries:
            return np.array([zlib.crc32(np.ascontiguousarray(values).view(np.uint8).data)])

        arrays = [x for x in iterate_leaves(self._identity) if isinstance(x, np.ndarray)]
        checksums = [self.storage.map_concat(compute_crc, array) for array in arrays]
        return zlib.crc32(np.concatenate(checksums).data)

    def _save_checkpoint(self) -> None:
        def save_block(block: Block) -> None:
            names = vars(block).keys() - _INPUT_FIELDS
            fields = {name: load_arrays(getattr(block, name)) for name in names}
            write_archive(temporary_path / f"rows-{block.rows.start}.npz", fields)

        try:
            self._directory.mkdir(0o700, exist_ok=True)
            with write_atomically(self._directory / "last", overwrite=True) as temporary_path:
                write_archive(temporary_path / "run.npz", (self._checksum, len(self._journal)))
                for index, sums in enumerate(self._journal):
                    write_archive(temporary_path / f"pass-{index}.npz", load_arrays(sums))
                self.backend.for_each(save_block, self._blocks)
        except OSError as error:
            warnings.warn(f"cannot write a checkpoint; the run continues: {error}", stacklevel=1)

    def _restore_checkpoint(self, directory: Path) -> None:
        checksum, pass_count = read_archive(directory / "run.npz")
        if checksum == self._checksum:
            journal = [
                self._store.store_arrays(index, read_archive(directory / f"pass-{index}.npz"))
                for index in range(pass_count)
            ]
            for block in self._blocks:
                self._store_fields(block, read_archive(directory / f"rows-{block.rows.start}.npz"))
            self._journal = journal
