"""The only writer of a command's output directory."""

import shutil
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, count
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from ranksplit.io.atomic import ProtectedInputs, check_ancestors, open_staging_directory
from ranksplit.io.directories import IMAGE_SUFFIXES
from ranksplit.io.manifest import (
    RunRecord,
    append_record,
    get_file_signature,
    read_manifest,
    write_manifest,
)

_LOCK_FILE_NAME = ".ranksplit-lock"
_FILE_SUFFIXES = IMAGE_SUFFIXES | {
    *(".avi", ".gif", ".mkv", ".mov", ".mp4", ".webm", ".html", ".json"),
    *(".csv", ".tsv", ".xlsx", ".parquet", ".npy", ".npz", ".mat", ".h5"),
}


class Run(NamedTuple):
    """Outputs that are committed together, and replace those of the previous run.

    Attributes
    ----------
    names
        Relative paths of files or directories, in commit order.
    fingerprint
        Identifies the inputs and options. A run without one is never resumed.
    key
        Distinguishes runs that share a directory, such as one per image; "" for the only run.
    patterns
        Glob patterns of everything that the command writes under any options. They identify
        the remainder of a previous run in a directory that has no manifest.
    """

    names: Sequence[str]
    fingerprint: str | None = None
    key: str = ""
    patterns: Sequence[str] = ()


class StagedRun(NamedTuple):
    """The directory in which to write `Run.names`, and a summary to store for a resume."""

    directory: Path
    summary: dict[str, Any]


def check_directory_path(path: Path) -> None:
    """Raise ValueError unless the `output` option `path` is a directory, or could become one."""
    check_ancestors(path)
    if not path.exists() and path.suffix.lower() in _FILE_SUFFIXES:
        raise ValueError(
            f"`output={path}` is a file name, but this command writes a directory; omit "
            f"{path.suffix}, or create the directory first"
        )


@contextmanager
def lock_directory(path: Path) -> Iterator[None]:
    """Create and lock `path`. The operating system releases the lock of a killed process."""
    from filelock import FileLock, Timeout

    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path / _LOCK_FILE_NAME).acquire(blocking=False)
    except Timeout:
        raise BlockingIOError(
            f"another run is writing to {path}; wait for it, or choose another `output`"
        ) from None
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows cannot delete an open file
                (path / _LOCK_FILE_NAME).unlink()


@contextmanager
def open_output_directory(
    path: Path, *, overwrite: bool = False, inputs: Iterable[str | Path | None] = ()
) -> Iterator["OutputDirectory"]:
    """Lock `path` and yield its owner, which never replaces or moves one of `inputs`."""
    with lock_directory(path):
        directory = OutputDirectory(path, overwrite, ProtectedInputs(inputs))
        yield directory
        directory.compact_manifest()


class OutputDirectory:
    """A locked directory, in which only files that match the manifest are ever deleted.

    With `overwrite`, any other file that is in the way is moved to a `backup-N` subdirectory.
    """

    def __init__(self, path: Path, overwrite: bool, inputs: ProtectedInputs) -> None:
        self.path, self._overwrite, self._inputs = path, overwrite, inputs
        self._records = defaultdict[str, list[RunRecord]](list)
        for record in read_manifest(path):
            self._records[record.key].append(record)
        self._has_obsolete_records = False
        self._backup_directory: Path | None = None

    def get_summary(self, run: Run) -> dict[str, Any] | None:
        """Return the summary of `run` if it was completed earlier and its outputs are unchanged."""
        if self._overwrite or not run.fingerprint:
            return None
        for record in self._records.get(run.key, ()):
            is_match = record.fingerprint == run.fingerprint
            if is_match and self._find_unchanged([record]) == record.files.keys():
                return record.summary
        return None

    def check_run(self, run: Run) -> None:
        """Raise an error if `run` would replace an input, or other files without `overwrite`."""
        previous = self._find_previous_outputs(run)
        top_level_names = {PurePath(name).parts[0] for name in (*run.names, *previous)}
        self._inputs.check_outputs(self.path / name for name in sorted(top_level_names))
        if self._overwrite:
            return
        records = self._get_superseded_records(run)
        matches = [r for r in records if run.fingerprint and r.fingerprint == run.fingerprint]
        conflicts = {*previous, *_list_files(self.path, run.names)} - self._find_unchanged(matches)
        if conflicts:
            name = min(conflicts)
            is_stale = run.fingerprint and name in self._find_unchanged(records)
            detail = ", but was written with other options or inputs" if is_stale else ""
            raise FileExistsError(
                f"{self.path / name} already exists{detail}; pass `overwrite=True` to replace it"
            )

    @contextmanager
    def stage_run(self, run: Run) -> Iterator[StagedRun]:
        """Yield a staging directory, and commit `run.names` from it on success."""
        self.check_run(run)
        with open_staging_directory(self.path) as staging_directory:
            staged = StagedRun(staging_directory / "new", {})
            for name in ("_", *run.names):
                (staged.directory / name).parent.mkdir(parents=True, exist_ok=True)
            yield staged
            self._commit_run(run, staged, staging_directory / "old")

    def compact_manifest(self) -> None:
        """Drop the records of replaced runs."""
        if self._has_obsolete_records:
            write_manifest(self.path, chain.from_iterable(self._records.values()))
            self._has_obsolete_records = False

    def _commit_run(self, run: Run, staged: StagedRun, trash_directory: Path) -> None:
        names = _list_files(staged.directory, run.names)
        records = self._get_superseded_records(run)
        own_names = self._find_unchanged(records)
        old_names = self._find_previous_outputs(run)
        old_names.update(name for name in names if get_file_signature(self.path / name))
        old_names.update(name for name in run.names if (self.path / name).is_file())
        files = {name: get_file_signature(staged.directory / name) for name in names}
        record = RunRecord(run.key, run.fingerprint, files, staged.summary)
        # Recorded first, so that a kill at any point leaves no file without a record.
        append_record(self.path, record)
        with ExitStack() as rollback:
            # The last output marks a complete run, so it is removed first.
            for name in sorted(old_names, key=lambda name: name not in run.names[-1:]):
                parent = trash_directory if name in own_names else self._get_backup_directory()
                _move_file(self.path / name, parent / name, rollback)
            for name in names:
                _move_file(staged.directory / name, self.path / name, rollback)
            rollback.pop_all()
        _remove_empty_parents(self.path, old_names)
        replaced_keys = {record.key for record in records}
        for key in replaced_keys:
            del self._records[key]
        self._records[run.key].append(record)
        self._has_obsolete_records |= bool(records)
        if replaced_keys - {run.key}:  # after a kill, they would claim the files of this run
            self.compact_manifest()

    def _get_superseded_records(self, run: Run) -> list[RunRecord]:
        keys = ("", run.key) if run.key else self._records
        return [record for key in keys for record in self._records.get(key, ())]

    def _find_unchanged(self, records: Iterable[RunRecord]) -> set[str]:
        files = (item for record in records for item in record.files.items())
        return {name for name, old in files if get_file_signature(self.path / name) == old}

    def _find_previous_outputs(self, run: Run) -> set[str]:
        """Return the existing files of the runs that `run` replaces, whether modified or not."""
        names = {name for record in self._get_superseded_records(run) for name in record.files}
        if not self._records and any((self.path / name).is_file() for name in run.names):
            paths = chain.from_iterable(map(self.path.glob, run.patterns))
            files = (path for path in paths if path.is_file() and path not in self._inputs)
            names.update(path.relative_to(self.path).as_posix() for path in files)
        return {name for name in names if get_file_signature(self.path / name)}

    def _get_backup_directory(self) -> Path:
        if not self._backup_directory:
            paths = (self.path / f"backup-{number}" for number in count(1))
            self._backup_directory = next(path for path in paths if not path.exists())
            warnings.warn(
                "existing files that are modified or not recorded as outputs of ranksplit "
                f"are moved to {self._backup_directory}",
                stacklevel=1,
            )
        return self._backup_directory


def _list_files(directory: Path, names: Iterable[str]) -> list[str]:
    """Return the relative paths of the existing files among `names`, or inside them."""
    paths = (directory / name for name in names)
    entries = chain.from_iterable(path.rglob("*") if path.is_dir() else [path] for path in paths)
    return [path.relative_to(directory).as_posix() for path in entries if path.is_file()]


def _move_file(source: Path, target: Path, rollback: ExitStack) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    # Registered before the move, because KeyboardInterrupt may be raised right after it.
    rollback.callback(lambda: get_file_signature(source) or shutil.move(target, source))
    shutil.move(source, target)  # a subdirectory may be a link to another file system


def _remove_empty_parents(directory: Path, names: Collection[str]) -> None:
    parents = {parent for name in names for parent in PurePath(name).parents[:-1]}
    for parent in sorted(parents, reverse=True):
        with suppress(OSError):
            (directory / parent).rmdir()
