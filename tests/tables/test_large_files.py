"""`ranksplit split` and its results, for data larger than memory and on a cluster."""

import json
import re
import shutil
import socket
import sys
import tracemalloc
from pathlib import Path

import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr
from distributed import Client, LocalCluster
from matplotlib import pyplot
from problems import make_planted_problem

import ranksplit as rs
from ranksplit import cli
from ranksplit.decomposition import METHODS, outliers, serialization
from ranksplit.io.lazy import LazyArray
from ranksplit.storage import checkpoints, connection
from ranksplit.storage.paging import PagedBlocks
from ranksplit.tables import pipeline
from ranksplit.tables.budget import MemoryBudget

pytestmark = [
    pytest.mark.filterwarnings("ignore::ranksplit.ConvergenceWarning"),
    pytest.mark.xdist_group("command"),
]
rng = np.random.default_rng(0)
COUNTS = rng.integers(1, 9, (40, 2)) @ rng.integers(1, 9, (2, 1600))
STACK = np.where(rng.random(COUNTS.shape) < 0.02, 250, COUNTS).astype("u1").reshape(40, 40, 40)
STACK[3, 4, 5] = 0  # the code for a missing value
TALL = make_planted_problem(1500, 40, 2, outliers=0.02).X + 0.01 * rng.normal(size=(1500, 40))
LOW_MEMORY = ("--memory-limit", "1.5MB")
ALL_OUTPUTS = "--outputs", ",".join(pipeline.OUTPUTS)
FEW_ITERATIONS = ("--method", "ialm", "--max-iter", "3")  # comparing two runs needs no convergence
ARRAYS = ("low_rank", "sparse", "noise", "cleaned", "components")


@pytest.fixture
def run_split(tmp_path, monkeypatch, capsys):
    """Return the summary, or standard error if `expect_error` is set."""
    monkeypatch.chdir(tmp_path)
    Path("scratch").mkdir()
    np.save("tall.npy", TALL)

    def run_command(source, *options, expect_error=False):
        with pytest.raises(SystemExit) as exit_info:
            cli.main(["split", source, "-o", "out", "--json", "--scratch", "scratch", *options])
        out, error = capsys.readouterr()
        assert (exit_info.value.code or 0) == (2 if expect_error else 0), error
        assert not expect_error or error.count("\n") == 1
        return error if expect_error else json.loads(out)

    return run_command


@pytest.fixture(scope="module")
def scheduler():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(**options, host="127.0.0.1") as cluster:
        yield cluster.scheduler_address


def write_hdf5(path, values):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=values, compression="gzip")


def read_hdf5(path):
    with h5py.File(path) as file:
        return file[Path(path).stem][()]


def write_zarr(path, values):
    zarr.create_group(path).create_array("a/x", data=values, chunks=(7, *values.shape[1:]))


FILES = {
    "npy": (np.save, np.load),
    "h5": (write_hdf5, read_hdf5),
    "zarr": (write_zarr, lambda path: zarr.open(path)[...]),
    "tif": (lambda path, x: tifffile.imwrite(path, x, compression="zlib"), tifffile.imread),
}


def assert_same_results(suffix):
    """Compare the directories `out` and `memory`."""
    read = FILES[suffix][1]
    for name in ARRAYS:
        actual, expected = read(f"out/{name}.{suffix}"), np.load(f"memory/{name}.npy")
        assert actual.dtype == expected.dtype
        np.testing.assert_allclose(actual, expected, atol=1e-2)
    actual, expected = (
        pd.read_csv(f"{directory}/outliers.csv", index_col=["row", "column"])
        for directory in ("out", "memory")
    )
    top_outliers = actual[:100]
    assert len(top_outliers) == 100
    np.testing.assert_allclose(top_outliers.score, expected.score[:100], rtol=1e-2)
    np.testing.assert_allclose(top_outliers, expected.loc[top_outliers.index], rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize("suffix", FILES)
def test_stack_larger_than_memory_limit_gives_the_same_results(run_split, suffix):
    FILES[suffix][0](f"in.{suffix}", STACK)
    options = (
        f"in.{suffix}",
        "--na",
        "0",
        *FEW_ITERATIONS,
        "--outputs",
        ",".join([*ARRAYS, "outliers"]),
    )
    run_split(*options, "-o", "memory", "--format", "npy")
    summary = run_split(*options, "--memory-limit", "1MB")
    assert summary["missing_cells"] == 1
    assert_same_results(suffix)
    assert not list(Path("scratch").iterdir())


@pytest.mark.parametrize("shape", [(30_000, 60), (100, 120, 150)])
def test_peak_memory_stays_under_the_limit(run_split, shape):
    values = make_planted_problem(shape[0], np.prod(shape[1:]), 2, outliers=0.02).X.reshape(shape)
    np.save("in.npy", values)
    options = "in.npy", "--na", "-999", "--memory-limit", "12MB", "--overwrite", *FEW_ITERATIONS
    options += ALL_OUTPUTS
    run_split(*options)  # compiles and imports
    tracemalloc.start()
    summary = run_split(*options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12e6 < values.nbytes
    assert summary["outliers_listed"] == len(pd.read_csv("out/outliers.csv")) < summary["outliers"]


def test_truncated_outlier_list_keeps_the_highest_scores(run_split, monkeypatch):
    run_split("tall.npy", *LOW_MEMORY, "-o", "memory")  # the limit decides the model's sample
    monkeypatch.setattr(MemoryBudget, "max_outliers", 50)
    run_split("tall.npy", *LOW_MEMORY, "--outputs", "outliers")
    assert [path.name for path in Path("out").glob("[!.]*")] == ["outliers.csv"]
    all_outliers = pd.read_csv("memory/outliers.csv")
    pd.testing.assert_frame_equal(pd.read_csv("out/outliers.csv"), all_outliers[:50], rtol=1e-3)
    monkeypatch.setattr(outliers, "_MEDIAN_ROW_RANGE", (500, 500))
    run_split("tall.npy", "--outputs", "outliers", "--overwrite")
    np.testing.assert_allclose(
        pd.read_csv("out/outliers.csv").score, all_outliers.score[:50], rtol=0.15
    )


def test_invalid_requests_fail_before_decomposing(run_split, monkeypatch):
    monkeypatch.setattr(pipeline, "decompose", None)
    np.savez("in.npz", TALL)
    np.save("wide.npy", TALL.T)
    np.savetxt("in.csv", TALL, delimiter=",")
    zarr.create_array("in.zarr", data=TALL, chunks=TALL.shape)
    low_memory = "--memory-limit", "400kB"
    for arguments, message in [
        (("in.npz", *low_memory), "needs 480.1 kB of memory"),
        (
            ("in.csv", *low_memory),
            "MB of memory, but the limit is 400.0 kB; increase --memory-limit",
        ),
        (("in.zarr", *low_memory), "in small chunks"),
        (("tall.npy", *low_memory, "--format", "csv"), "writing csv needs 1.4 MB"),
        (("tall.npy", *low_memory, "--method", "lsd"), "cannot work on disk"),
        (("wide.npy", "--memory-limit", "200kB"), "listing outliers needs 270.0 kB"),
        (("tall.npy", "--memory-limit", "lots"), "a size such as '2GB'"),
        (("tall.npy", "--scratch", "nowhere"), "directory"),
        (("tall.npy", "--outputs", "sparse,mask"), "unknown output 'mask'"),
        (("tall.npy", "--device", "cuda:99"), "'gpu' extra"),
    ]:
        assert message in run_split(*arguments, expect_error=True)
    usage = shutil.disk_usage(".")._replace(free=10**5)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "results need 960.0 kB" in run_split(
        "tall.npy", "--outputs", "sparse,noise", expect_error=True
    )
    monkeypatch.setitem(sys.modules, "zarr", None)
    assert "ranksplit[formats]" in run_split("in.zarr", expect_error=True)
    assert not list(Path("out").iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="requires RLIMIT_FSIZE")
@pytest.mark.parametrize("format", ["npy", "h5"])
def test_full_disk_preserves_earlier_outputs(run_split, format):
    import resource

    def read_outputs():
        return {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}

    options = "tall.npy", "--format", format, "--overwrite", "--outputs", "scores,noise"
    run_split(*options, "--rank", "1", "--max-iter", "2")
    before, original_limits = read_outputs(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, original_limits[1]))
    try:
        assert "no space left in out" in run_split(*options, expect_error=True)
        assert "no space left in scratch" in run_split(*options, *LOW_MEMORY, expect_error=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
    assert read_outputs() == before


def test_interrupted_command_resumes_from_its_checkpoint(run_split, monkeypatch):
    passes, map_reduce, failing_pass = [], PagedBlocks.map_reduce_uncached, None

    def count_pass(*arguments):
        passes.append(1)
        if len(passes) == failing_pass:
            raise ValueError("stopped")
        return map_reduce(*arguments)

    monkeypatch.setattr(PagedBlocks, "map_reduce_uncached", count_pass)
    write_hdf5("in.h5", TALL)
    options = (
        "in.h5",
        *LOW_MEMORY,
        "--outputs",
        "low_rank",
        "--format",
        "npy",
        *FEW_ITERATIONS[:3],
        "9",
    )
    run_split(*options, "-o", "uninterrupted")
    pass_count, failing_pass = len(passes), 2 * len(passes) - 2
    monkeypatch.setattr(checkpoints, "CHECKPOINT_INTERVAL_SECONDS", 0)
    run_split(*options, expect_error=True)
    run_split(*options)
    assert len(passes) - failing_pass < pass_count / 2
    np.testing.assert_array_equal(
        np.load("out/low_rank.npy"), np.load("uninterrupted/low_rank.npy")
    )
    assert not list(Path("scratch").iterdir())


@pytest.mark.parametrize(("suffix", "shape"), [("zarr", (1500, 40)), ("tif", (6, 100, 100))])
def test_cluster_gives_the_same_results(run_split, scheduler, suffix, shape, monkeypatch):
    noise = 0.01 * np.random.default_rng(2).normal(size=shape)
    values = (
        make_planted_problem(shape[0], np.prod(shape[1:]), 1, outliers=0.02).X.reshape(shape)
        + noise
    )
    values.flat[77] = -999
    FILES[suffix][0](f"in.{suffix}", values)
    options = f"in.{suffix}", "--na", "-999", *FEW_ITERATIONS, *ALL_OUTPUTS
    run_split(*options, "-o", "memory", "--format", "npy")
    read = LazyArray.__getitem__

    def reject_input_reads(array, index):
        assert "io.arrays" not in array.read.__module__
        return read(array, index)

    monkeypatch.setattr(LazyArray, "__getitem__", reject_input_reads)
    run_split(*options, "--scheduler", scheduler, "--memory-limit", "8MB")
    assert Path("out/report.html").stat().st_size > 10_000
    assert_same_results(suffix)


def test_unusable_cluster_is_reported(run_split, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_TIMEOUT_SECONDS", 0.5)
    with socket.socket() as unresponsive_socket:
        unresponsive_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unresponsive_socket.getsockname()[1]}"
        error = run_split("tall.npy", "--scheduler", address, expect_error=True)
        assert f"cannot connect to a Dask scheduler at {address}" in error
        monkeypatch.setitem(sys.modules, "distributed", None)
        assert "ranksplit[dask]" in run_split("tall.npy", "--scheduler", address, expect_error=True)


@pytest.mark.parametrize("location", ["disk", "zarr", "torch", "cluster"])
def test_results_in_any_storage_can_be_saved_and_plotted(location, tmp_path, monkeypatch, request):
    monkeypatch.setattr(serialization, "_MAX_LOADED_ENTRIES", 40_000)
    data, options = STACK if location == "disk" else TALL, {"standardize": True, "max_iter": 3}
    expected = rs.decompose(data, "ialm", **options)
    if location == "torch":
        data = pytest.importorskip("torch").asarray(data)
    elif location == "cluster":
        request.addfinalizer(Client(request.getfixturevalue("scheduler")).close)
        data = da.from_array(data, 800)
    else:
        options |= {"memory_limit": "1.5MB", "scratch": tmp_path}
    if location == "zarr":
        options["out"] = {"noise": zarr.zeros(data.shape, store=tmp_path / "noise")}
    result = rs.decompose(data, "ialm", **options)
    pyplot.close(result.plot())
    assert "data:image" in result._repr_html_()
    assert location == "cluster" or "low_rank" not in result._built_parts
    result.save(tmp_path / "saved")
    loaded = rs.load(tmp_path / "saved")
    for name in ("low_rank", "sparse", "noise", "scores"):
        np.testing.assert_allclose(getattr(loaded, name), getattr(expected, name), atol=1e-2)
    np.testing.assert_allclose(
        loaded.factors.reconstruct(), expected.factors.reconstruct(), atol=1e-2
    )


def test_manual_lists_the_portable_methods():
    page = (Path(__file__).parents[2] / "docs/large-data.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (`.*`) \| yes \| (yes|no) \| \2 \| \2 \|$", page, re.MULTILINE)
    documented = {name: word == "yes" for names, word in rows for name in re.findall(r"\w+", names)}
    assert documented == {name: method.is_portable for name, method in METHODS.items()}
