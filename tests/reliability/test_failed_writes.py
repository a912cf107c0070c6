"""A failed write prints a one-line error and leaves existing outputs unchanged."""

import errno
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image

from ranksplit.cli import main
from ranksplit.io.atomic import write_atomically
from ranksplit.io.npy import NpyWriter

resource = pytest.importorskip("resource")


@contextmanager
def limit_file_size(size):
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


def snapshot_directory(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.mark.parametrize(
    "command_line",
    [
        *(f"split x.npy -o out --method ialm --format {f}" for f in ("csv", "xlsx", "parquet")),
        *(f"split x.npy -o out --method ialm --format {f}" for f in ("npy", "mat")),
        *(f"video v.npy -o out --format {format}" for format in ("mkv", "png", "tiff")),
        *(f"denoise p.png -o out/p.{suffix}" for suffix in ("png", "jpg", "jp2")),
    ],
)
def test_failed_write_preserves_existing_outputs(tmp_path, monkeypatch, capsys, command_line):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    np.save("x.npy", np.outer(rng.random(60), rng.random(8)))
    np.save("v.npy", rng.integers(0, 256, (4, 48, 64, 3), np.uint8))
    Image.fromarray(rng.integers(100, 110, (96, 96, 3), np.uint8)).save("p.png")
    with pytest.raises(SystemExit):
        main(command_line.split())
    expected = snapshot_directory(tmp_path / "out")
    capsys.readouterr()
    with pytest.raises(SystemExit) as exit_info, limit_file_size(1000):
        main([*command_line.split(), "--overwrite"])
    assert (exit_info.value.code, capsys.readouterr().err.count("\n")) == (2, 1)
    assert expected and snapshot_directory(tmp_path / "out") == expected


def test_disk_full_error_names_output_directory(tmp_path):
    with (
        pytest.raises(OSError, match=f"disk is full: '{tmp_path}'"),
        write_atomically(tmp_path / "a", overwrite=False) as temporary_path,
    ):
        raise OSError(errno.ENOSPC, "No space left on device", str(temporary_path))


def test_npy_writer_error_names_directory(tmp_path):
    with (
        pytest.raises(OSError, match=f"no space left in {tmp_path}"),
        limit_file_size(1000),
        NpyWriter(tmp_path / "a.npy", (0, 100), np.dtype(float)) as writer,
    ):
        writer.append(np.ones((2, 100)))


WRITER_SCRIPT = """
import pathlib, sys
from ranksplit.io.atomic import write_atomically
with write_atomically(pathlib.Path(sys.argv[1]), overwrite=True) as temporary_path:
    temporary_path.write_text("new")
    print(flush=True)
    sys.stdin.read()
"""


def test_only_staging_directories_of_dead_processes_are_removed(tmp_path):
    def start_writer(name):
        command = [sys.executable, "-c", WRITER_SCRIPT, tmp_path / name]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        process.stdout.readline()
        return process

    (tmp_path / "killed").write_text("earlier")
    with start_writer("running"):
        with start_writer("killed") as killed:
            killed.send_signal(signal.SIGKILL)
        assert len(list(tmp_path.glob(".partial-*"))) == 2
        with write_atomically(tmp_path / "next", overwrite=False) as temporary_path:
            temporary_path.write_text("new")
    actual = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert actual == {"killed": "earlier", "running": "new", "next": "new"}


def test_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with (
        pytest.raises(ValueError, match="pipe"),
        write_atomically(tmp_path / "pipe", overwrite=True),
    ):
        pass
