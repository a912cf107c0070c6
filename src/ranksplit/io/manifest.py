"""The record of what each run wrote in an output directory, and fingerprints of runs."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from ranksplit._utils.version import __version__
from ranksplit.io.atomic import write_atomically
from ranksplit.io.directories import list_image_files

MANIFEST_FILE_NAME = ".ranksplit-manifest"


class RunRecord(NamedTuple):
    """One line of a manifest. `files` maps each relative path to its `get_file_signature`."""

    key: str
    fingerprint: str | None
    files: dict[str, str | None]
    summary: dict[str, Any]


def get_file_signature(path: Path) -> str | None:
    """Return the size and modification time, which a rename preserves; None for a missing file."""
    try:
        status = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return f"{status.st_size}@{status.st_mtime_ns}"


def compute_fingerprint(inputs: Iterable[Path | None], options: Mapping[str, object]) -> str | None:
    """Hash the version, `options`, and the content of each input file or image directory.

    Returns None if an input, such as a stream or a pipe, cannot be read twice.
    """
    digests = []
    for path in inputs:
        if path is None or not (path.is_file() or path.is_dir()):
            return None
        for file_path in list_image_files(path) if path.is_dir() else [path]:
            with file_path.open("rb") as file:
                digests.append((file_path.name, hashlib.file_digest(file, "sha256").hexdigest()))
    text = json.dumps([__version__, digests, options], default=str, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def read_manifest(directory: Path) -> list[RunRecord]:
    """Return the valid records; a killed process may have left a truncated one."""
    path, records = directory / MANIFEST_FILE_NAME, []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError, TypeError, AttributeError):
            record = RunRecord(**json.loads(line))
            names = map(PurePath, record.files.keys())
            if not any(name.anchor or ".." in name.parts for name in names):
                records.append(record)
    return records


def append_record(directory: Path, record: RunRecord) -> None:
    with (directory / MANIFEST_FILE_NAME).open("a", encoding="utf-8") as file:
        file.write(_format_record(record))


def write_manifest(directory: Path, records: Iterable[RunRecord]) -> None:
    with write_atomically(directory / MANIFEST_FILE_NAME, overwrite=True) as path:
        path.write_text("".join(map(_format_record, records)), "utf-8")


def _format_record(record: RunRecord) -> str:
    """The leading newline terminates a truncated record. Summaries may hold NumPy scalars."""
    return "\n" + json.dumps(record._asdict(), default=lambda scalar: scalar.item())
