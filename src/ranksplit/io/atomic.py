"""Atomic writes: an output appears under its final name only when it is complete."""

import errno
import glob
import os
import platform
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path

import psutil

_STAGING_PREFIX = f".partial-{platform.node()}@"  # followed by the process ID


@contextmanager
def write_atomically(target: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and rename it to `target` on success."""
    check_overwrite(target, overwrite)
    with open_staging_directory(target.parent) as staging_directory:
        temporary_path = staging_directory / target.name
        yield temporary_path
        check_overwrite(target, overwrite)  # another process may have created it since
        if temporary_path.is_dir() and target.is_dir():  # rename fails on a non-empty directory
            target.replace(staging_directory / f"{target.name}.replaced")
        temporary_path.replace(target)


@contextmanager
def open_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield a new hidden directory in `parent`, and delete it on exit."""
    staging_directory = _create_staging_directory(parent)
    try:
        yield staging_directory
    except OSError as error:
        # Some writers set no errno, and report only "18000 requested and 2032 written".
        if error.errno == errno.ENOSPC or not shutil.disk_usage(staging_directory).free:
            raise OSError(errno.ENOSPC, "The disk is full", str(parent)) from error
        raise
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def check_overwrite(target: Path, overwrite: bool) -> None:
    """Raise an error if `target` exists and may not be replaced."""
    if target.exists() and not overwrite:
        raise FileExistsError(f"{target} already exists; pass `overwrite=True` to replace it")
    if target.exists() and not (target.is_file() or target.is_dir()):
        raise ValueError(f"{target} is a device or a pipe; expected a regular file")


def check_ancestors(directory: Path) -> None:
    """Raise ValueError if `directory` is a URL, or if it or one of its ancestors is a file."""
    if (scheme := re.match(r"\w[\w+.-]+:(?=/|$)", directory.as_posix())) and not directory.exists():
        raise ValueError(f"the output is a URL ({scheme[0]}//...); expected a local path")
    existing = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise ValueError(f"{existing} is a file; expected a directory for the output")


class ProtectedInputs:
    """The input files and their ancestors, identified independently of links and letter case."""

    def __init__(self, inputs: Iterable[str | Path | None]) -> None:
        self._sources = [Path(source) for source in inputs if source]

    def __contains__(self, path: Path) -> bool:
        return path.exists() and _get_file_id(path) in self._sources_by_id

    def check_outputs(self, outputs: Iterable[Path]) -> None:
        """Raise ValueError if an output is the same file as an input, or one of its ancestors."""
        for output in outputs:
            if output in self:
                source = self._sources_by_id[_get_file_id(output)]
                raise ValueError(
                    f"{output} would replace the input {source}; choose another `output`"
                )

    @cached_property
    def _sources_by_id(self) -> dict[tuple[int, int], Path]:
        return {
            _get_file_id(path): source
            for source in filter(Path.exists, self._sources)
            for path in (source, *source.resolve().parents)
        }


def check_output_paths(inputs: Iterable[str | Path | None], outputs: Iterable[Path]) -> None:
    """Raise ValueError if an output is the same file as an input, or one of its ancestors."""
    ProtectedInputs(inputs).check_outputs(outputs)


def _get_file_id(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _create_staging_directory(parent: Path) -> Path:
    check_ancestors(parent)
    parent.mkdir(parents=True, exist_ok=True)
    _remove_stale_directories(parent.absolute())
    # Not `mkdtemp`: on Windows, the outputs would inherit its private access control list.
    directory = parent / f"{_STAGING_PREFIX}{os.getpid()}-{secrets.token_hex(4)}"
    try:
        directory.mkdir()
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(parent)) from error
    return directory


@lru_cache(maxsize=16)  # list `parent` once, not once per output
def _remove_stale_directories(parent: Path) -> None:
    """Delete the staging directories of this host's processes that no longer exist."""
    for directory in parent.glob(f"{glob.escape(_STAGING_PREFIX)}*"):
        pid = directory.name.removeprefix(_STAGING_PREFIX).partition("-")[0]
        if pid.isdecimal() and not psutil.pid_exists(int(pid)):
            shutil.rmtree(directory, ignore_errors=True)
