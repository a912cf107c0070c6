"""Commands replace only their own files, never mix runs, and resume only what matches."""

import errno
import json
import os
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest
import tifffile
import typer.core
from PIL import Image

import ranksplit as rs
from ranksplit.cli import main
from ranksplit.io.npy import NpyWriter
from ranksplit.io.output_directory import Run, open_output_directory
from ranksplit.storage import checkpoints
from ranksplit.tables import pipeline
from ranksplit.video import demo
from ranksplit.video.batch import process_inputs
from ranksplit.video.pipeline import VideoOptions

MANIFEST = ".ranksplit-manifest"


def make_frames(first_frame=3):
    """12 frames of a gradient, with a moving box in four of them."""
    y, x = np.mgrid[:32, :48]
    frames = np.stack([(40 + x + y).astype(np.uint8)] * 12)
    for step in range(4):
        frames[first_frame + step, 8:20, 12 * step : 12 * step + 10] = 250
    return frames


def write_frames(directory, frames):
    Path(directory).mkdir()
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(f"{directory}/{index}.png")


def write_text(path, text="user data"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def read_files(directory):
    paths = (path for path in Path(directory).rglob("*") if path.is_file())
    files = {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}
    return {name: content for name, content in files.items() if name != MANIFEST}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", make_frames())
    np.save("b.npy", make_frames(6))
    np.save("x.npy", np.outer(np.arange(1.0, 41), np.arange(1.0, 13)))


@pytest.fixture
def run_command(capsys):
    """Return the summaries of a command line, and its standard error."""

    def run_command(command_line, exit_code=0):
        with pytest.raises(SystemExit) as exit_info:
            main([*command_line.split(), "--json"])
        stdout, stderr = capsys.readouterr()
        assert (exit_info.value.code or 0) == exit_code, stderr
        return list(map(json.loads, stdout.splitlines())), stderr

    return run_command


def test_overwrite_preserves_user_files_inside_output_subdirectories(run_command):
    write_frames("frames", make_frames())
    write_text("proj/mask/labels.txt")
    write_text("proj/background/sub/a.docx")
    expected = read_files("proj")
    for options in ("", "--end 8", "--format npy"):
        assert not run_command(f"video frames -o proj --overwrite {options}")[1]
        assert expected.items() <= read_files("proj").items()
        mask_count = {"": 12, "--end 8": 8}.get(options, 0)
        assert len(list(Path("proj/mask").glob("*.png"))) == mask_count
    assert not Path("proj/foreground").exists()


def test_overwrite_backs_up_unrecorded_and_modified_files(run_command):
    write_text("out/events.csv", "unrecorded")
    assert "backup-1" in run_command("video a.npy -o out --outputs events,activity --overwrite")[1]
    write_text("out/activity.csv", "modified")
    run_command("video a.npy -o out --outputs events --overwrite")
    files = read_files("out")
    assert files.pop("backup-1/events.csv") == b"unrecorded"
    assert files.pop("backup-2/activity.csv") == b"modified"
    assert files.keys() == {"events.csv", "summary.json"}


@pytest.mark.parametrize("has_manifest", [True, False])
@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("video a.npy --format png", "video b.npy --outputs events", "events.csv summary.json"),
        (
            "split x.npy --method pcp --format zarr",
            "split x.npy --method pcp --outputs sparse,outliers",
            "sparse.npy outliers.csv",
        ),
    ],
)
def test_directory_never_mixes_runs(run_command, first, second, expected, has_manifest):
    run_command(f"{first} -o out")
    first_files = read_files("out")
    if not has_manifest:  # as earlier versions wrote it
        Path("out", MANIFEST).unlink()
    assert "--overwrite" in run_command(f"{second} -o out", 2)[1]
    assert read_files("out") == first_files
    run_command(f"{second} -o out --overwrite")
    if not has_manifest:
        assert read_files("out/backup-1") == first_files
        shutil.rmtree("out/backup-1")
    assert {path.name for path in Path("out").iterdir()} == {MANIFEST, *expected.split()}


def test_output_of_a_previous_run_is_not_removed_while_it_is_an_input(run_command):
    run_command("split x.npy -o out --method pcp --outputs cleaned")
    command_line = "split out/cleaned.npy -o out --outputs sparse --overwrite"
    assert "would replace the input" in run_command(command_line, 2)[1]


@pytest.mark.parametrize("changed", ["b.npy", "roi.npy", "model.npz", "out/b/events.csv"])
def test_batch_resumes_only_if_no_file_changed(run_command, changed):
    np.save("roi.npy", np.ones((32, 48), bool))
    rs.video.fit(make_frames()).save("model.npz")
    command_line = "video a.npy b.npy -o out --outputs events --roi roi.npy --model model.npz"
    run_command(command_line)
    assert all("skipped" in summary for summary in run_command(command_line)[0])
    status = Path(changed).stat()
    if changed == "b.npy":
        np.save(changed, make_frames(1))
    elif changed == "roi.npy":
        np.save(changed, np.tri(32, 48, dtype=bool))
    elif changed == "model.npz":
        rs.video.fit(make_frames() // 2).save(changed)
    else:
        write_text(changed)
    os.utime(changed, ns=(status.st_atime_ns, status.st_mtime_ns))
    summaries, stderr = run_command(command_line, 2)
    assert "b.npy" not in [summary["input"] for summary in summaries]
    assert "--overwrite" in stderr


@pytest.mark.parametrize(
    "command_line",
    ["video b.npy", "video a.npy b.npy", "split x.npy", "compare x.npy", "denoise in", "align in"],
)
def test_concurrent_run_is_refused(run_command, command_line):
    write_frames("in", make_frames()[:2])
    first_run = process_inputs(VideoOptions(("events",)), ["a.npy", "b.npy"], Path("out"))
    next(first_run)
    assert (
        "another run is writing to out" in run_command(f"{command_line} -o out --overwrite", 2)[1]
    )
    assert len(list(first_run)) == 1
    assert {path.name for path in Path("out").iterdir()} == {"a", "b"}


KILL_SCRIPT = """
import os
from pathlib import Path
from ranksplit.image.batch import ImageBatch
from ranksplit.image.file_operations import denoise_files
denoise_files(ImageBatch(Path("in"), Path("out"), on_summary=lambda _: os.kill(os.getpid(), 9)))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGKILL")
def test_killed_image_command_resumes(run_command):
    write_frames("in", make_frames()[2:5])
    assert subprocess.run([sys.executable, "-c", KILL_SCRIPT]).returncode == -signal.SIGKILL
    with Path("out", MANIFEST).open("a") as file:
        file.write('\n{"key": "1.p')
    summaries, _ = run_command("denoise in -o out --report")
    assert ["skipped" in summary for summary in summaries] == [True, False, False]
    run_command("denoise in -o expected --report")
    assert read_files("out") == read_files("expected")
    assert "other options" in run_command("denoise in -o out --method pcp", 2)[1]
    run_command("denoise in -o out --format tif --overwrite")
    assert read_files("out").keys() == {"0.tif", "1.tif", "2.tif"}


@pytest.mark.parametrize("failing_move", range(4))
def test_interrupted_commit_restores_the_previous_run(monkeypatch, failing_move):
    def write_run(text):
        with (
            open_output_directory(Path("out"), overwrite=True) as directory,
            directory.stage_run(Run(["a", "b"])) as staged,
        ):
            for name in "ab":
                write_text(staged.directory / name, text)

    def move_and_interrupt(source, target):
        move(source, target)
        moves.append(source)
        if len(moves) == failing_move + 1:
            raise KeyboardInterrupt

    write_run("old")
    move, moves = shutil.move, []
    monkeypatch.setattr(shutil, "move", move_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_run("new")
    assert read_files("out") == {"a": b"old", "b": b"old"}
    write_run("new")
    assert read_files("out") == {"a": b"new", "b": b"new"}


@pytest.mark.parametrize("command", ["video a.npy", "split x.npy", "compare x.npy", "demo"])
def test_output_must_name_a_directory(run_command, command):
    for output in ("a.npy", "a.npy/out"):
        assert (
            "a.npy is a file; expected a directory" in run_command(f"{command} -o {output}", 2)[1]
        )
    assert "-o still.png is a file name" in run_command(f"{command} -o still.png", 2)[1]
    assert not Path("still.png").exists()


def test_parent_of_an_output_file_must_be_a_directory(run_command):
    write_frames("in", make_frames()[:1])
    assert "a.npy is a file" in run_command("denoise in/0.png -o a.npy/0.png", 2)[1]


def test_demo_replaces_only_a_previous_demo(run_command, monkeypatch):
    frames = np.stack([make_frames().repeat(2, axis=0)] * 3, axis=-1)
    clip = SimpleNamespace(frames=frames, masks=frames[..., 0] == 250)
    monkeypatch.setattr(demo, "make_street_clip", lambda: clip)
    for _ in range(2):
        run_command("demo")
    run_command("video a.npy -o out --outputs events")
    assert "--overwrite" in run_command("demo -o out", 2)[1]


@pytest.mark.parametrize("interface", ["command", "function"])
def test_checkpoint_is_kept_until_the_outputs_are_written(run_command, monkeypatch, interface):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill_disk(done, total):
        if done == 3:
            patch.setattr(NpyWriter, "__setitem__", raise_disk_full)

    def run_decomposition(has_space):
        options = {"memory_limit": "1500kB", "scratch": "scratch", "max_iter": 3}
        if interface == "command":
            flags = " ".join(f"--{k.replace('_', '-')} {v}" for k, v in options.items())
            run_command(f"split big.npy -o out --method pcp {flags}", 0 if has_space else 2)
        else:
            progress = None if has_space else fill_disk
            rs.decompose(np.load("big.npy"), "pcp", out="out", progress=progress, **options)

    np.save("big.npy", np.random.default_rng(0).random((1500, 40)))
    Path("scratch").mkdir()
    monkeypatch.setattr(checkpoints, "CHECKPOINT_INTERVAL_SECONDS", 0)
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "write_dataset", raise_disk_full)
        if interface == "command":
            run_decomposition(has_space=False)
        else:
            with pytest.raises(OSError, match="No space left"):
                run_decomposition(has_space=False)
    assert list(Path("scratch").glob("ranksplit-checkpoint-*/last/run.npz"))
    run_decomposition(has_space=True)
    assert not list(Path("scratch").iterdir())


@pytest.mark.parametrize("source", ["a.tif", "a.npy", "frames", "a.mkv"])
def test_split_writes_frames_as_float32_without_a_pixel_list(run_command, source):
    frames = make_frames()
    tifffile.imwrite("a.tif", frames)
    write_frames("frames", frames)
    with av.open("a.mkv", "w") as container:
        stream = container.add_stream("ffv1", 10, width=48, height=32, pix_fmt="gray")
        for frame in (*(av.VideoFrame.from_ndarray(image, "gray") for image in frames), None):
            container.mux(stream.encode(frame))
    run_command(f"split {source} -o out --method pcp")
    suffix, read = ("tif", tifffile.imread) if source == "a.tif" else ("npy", np.load)
    low_rank, sparse = read(f"out/low_rank.{suffix}"), read(f"out/sparse.{suffix}")
    assert low_rank.dtype == sparse.dtype == np.float32
    np.testing.assert_allclose(low_rank, frames[[0] * 12], atol=0.5)
    np.testing.assert_allclose(sparse, frames - frames[0], atol=0.5)
    assert "Norm of the sparse part" in Path("out/report.html").read_text("utf-8")
    assert not Path("out/outliers.csv").exists()
    run_command(f"split {source} -o listed --method pcp --outputs outliers")
    assert Path("listed/outliers.csv").read_text().count("\n") > 4 * 120


def test_wildcards_are_expanded_on_windows(monkeypatch):
    monkeypatch.setattr(typer.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr("ranksplit.cli.gc", SimpleNamespace(set_threshold=int, freeze=int))
    monkeypatch.setattr(
        sys, "argv", ["ranksplit", "video", "[ab].npy", "-o", "out", "--outputs", "events"]
    )
    with pytest.raises(SystemExit):
        main()
    assert {path.name for path in Path("out").iterdir()} == {"a", "b"}


def test_staging_directory_has_default_permissions():
    """On Windows, files keep the access control list of the directory they were created in."""
    with open_output_directory(Path("out")) as directory, directory.stage_run(Run([])):
        (staging_directory,) = Path("out").glob(".partial-*")
        actual, expected = (
            stat.S_IMODE(x.stat().st_mode) for x in (staging_directory, Path("out"))
        )
    assert actual == expected


def test_convergence_warning_advises_only_available_options(run_command, monkeypatch):
    from ranksplit.decomposition import api

    def compute_one_iteration(data, method, layout, options, *arguments):
        return compute_solution(data, method, layout, {**options, "max_iter": 1}, *arguments)

    compute_solution = api.compute_solution
    monkeypatch.setattr(api, "compute_solution", compute_one_iteration)
    assert "max_iter" in run_command("split x.npy -o split --method pcp --outputs sparse")[1]
    (summary,), _ = run_command("compare x.npy -o compare --method pcp")
    stderr = run_command("video a.npy -o video --method pcp --outputs events")[1]
    for message in (summary["methods"][0]["warning"], stderr):
        assert "did not converge" in message and "increase" not in message
