"""DiskStorage storage and checkpoints, for inputs that exceed the memory limit."""

import errno
import shutil
import signal
import subprocess
import sys
import tracemalloc

import dask.array as da
import h5py
import numpy as np
import pytest
import zarr
from problems import compute_relative_error, make_planted_problem
from scenarios import NONPORTABLE_METHODS, SCENARIOS, X, assert_same_as_in_memory

import ranksplit as rs
from ranksplit.storage import checkpoints, selection
from ranksplit.storage.disk import DiskStorage
from ranksplit.storage.paging import PagedBlocks

pytestmark = pytest.mark.filterwarnings("ignore::ranksplit.ConvergenceWarning")
PARTS = ("low_rank", "sparse", "noise")


@pytest.fixture
def disk_options(monkeypatch, tmp_path):
    """Options that force disk storage for any input, in blocks of 8,000 entries."""
    monkeypatch.setattr(selection, "_DATA_COPIES", 10**9)
    monkeypatch.setattr(selection, "_BLOCK_COPIES", 1)
    original_init = DiskStorage.__init__

    def init_with_small_blocks(self, directory, max_entries, gpu=None):
        original_init(self, directory, 8000, gpu)

    monkeypatch.setattr(DiskStorage, "__init__", init_with_small_blocks)
    (tmp_path / "scratch").mkdir()
    yield {"memory_limit": "50MB", "scratch": tmp_path / "scratch"}
    assert not list((tmp_path / "scratch").iterdir())


def store_array(container, path, data):
    if container == "memmap":
        np.save(path.with_suffix(".npy"), data)
        return np.load(path.with_suffix(".npy"), mmap_mode="r+")
    if container == "zarr":
        return zarr.create_array(path, data=data, chunks=(7, *data.shape[1:]))
    if container == "dask":
        return da.from_array(data, chunks=20)
    return h5py.File(path, "w").create_dataset("x", data=data, compression="gzip")


@pytest.mark.parametrize("name", SCENARIOS)
def test_result_matches_memory_storage(name, disk_options, tmp_path):
    def decompose_stored(data, method, **options):
        return rs.decompose(
            store_array("memmap", tmp_path / "x", data), method, **options, **disk_options
        )

    assert not assert_same_as_in_memory(name, decompose_stored).sparse.flags.writeable


@pytest.mark.parametrize("name", ["pcp", "frames"])
@pytest.mark.parametrize("container", ["zarr", "h5", "dask"])
@pytest.mark.parametrize("fits_in_memory", [False, True])
def test_stored_arrays(fits_in_memory, container, name, request, tmp_path):
    options = {} if fits_in_memory else request.getfixturevalue("disk_options")

    def decompose_stored(data, method):
        return rs.decompose(store_array(container, tmp_path / "x", data), method, **options)

    result = assert_same_as_in_memory(name, decompose_stored)
    assert isinstance(result.low_rank, da.Array if container == "dask" else np.ndarray)


def test_other_layouts_and_byte_orders(disk_options):
    frames = SCENARIOS["frames"][0]
    for data in (frames.astype(">u2"), np.asfortranarray(frames), X[::2, ::-1]):
        assert (
            compute_relative_error(
                rs.decompose(data, **disk_options).low_rank,
                rs.decompose(data.copy(), memory_limit=1e18).low_rank,
            )
            < 1e-6
        )


@pytest.mark.parametrize("name", ["missing", "frames", "standardize"])
@pytest.mark.parametrize("container", ["memmap", "zarr", "h5", "directory"])
def test_parts_are_written_to_out(container, name, disk_options, tmp_path):
    data, method, options = SCENARIOS[name]
    expected, out = rs.decompose(data, method, **options, memory_limit=1e18), tmp_path / "out"
    if container != "directory":
        out = {
            part: store_array(container, tmp_path / part, np.zeros(data.shape))
            for part in PARTS[:2]
        }
    result = rs.decompose(data, method, **options, **disk_options, out=out)
    for part in PARTS:
        actual = (
            np.load(out / f"{part}.npy")
            if container == "directory"
            else out.get(part, result.noise)
        )
        np.testing.assert_allclose(actual[...], getattr(expected, part), rtol=1e-5, atol=1e-2)
    np.testing.assert_allclose(result.scores, expected.scores, atol=1e-3)


def test_out_in_memory_and_invalid_out(tmp_path):
    cube, low_rank = X.reshape(30, 20, 48), np.zeros((30, 20, 48))
    result = rs.decompose(cube, "tensor", out=(low_rank,), max_iter=5)
    np.testing.assert_allclose(low_rank + result.sparse + result.noise, cube, atol=1e-12)

    memmap = store_array("memmap", tmp_path / "x", X)
    second_memmap = np.load(tmp_path / "x.npy", mmap_mode="r+")
    dataset = store_array("h5", tmp_path / "h", X)
    for data, out in [(X, X), (memmap, second_memmap), (dataset, dataset.file["x"])]:
        with pytest.raises(ValueError, match="shares its memory or file"):
            rs.decompose(data, out={"sparse": out})
    for out in ({"sparse": np.zeros((3, 3))}, {"sparse": np.zeros(X.shape, int)}, {"L": X}, 5):
        with pytest.raises(ValueError, match="out"):
            rs.decompose(X, out=out)
    rs.decompose(X, out=tmp_path / "parts")
    with pytest.raises(FileExistsError):
        rs.decompose(X, out=tmp_path / "parts")


@pytest.mark.parametrize("shape", [(60_000, 60), (60, 60_000)])
def test_memory_stays_under_the_limit(shape, tmp_path):
    problem = make_planted_problem(*shape, 2, outliers=0.02, missing=0.01)
    data, options = store_array("memmap", tmp_path / "x", problem.X), {"scratch": tmp_path}
    rs.decompose(data, **options, memory_limit="12MB")  # compiles
    tracemalloc.start()
    result = rs.decompose(data, **options, memory_limit="12MB", out=tmp_path / "out")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12e6 < data.nbytes / 2
    assert compute_relative_error(result.low_rank, problem.low_rank) < 1e-6


def test_resource_errors_report_the_required_size(tmp_path, monkeypatch):
    wide = np.broadcast_to(1.0, (10**4, 10**4))
    with pytest.raises(MemoryError, match=r"needs [\d.]+ GB of memory even when it works on disk"):
        rs.decompose(wide, "pcp", memory_limit="1GB")
    for method in NONPORTABLE_METHODS:
        with pytest.raises(MemoryError, match=f"3.2 GB.*'{method}' cannot work on disk"):
            rs.decompose(wide, method, memory_limit="1GB")
    for limit in (0, -1, "lots", True):
        with pytest.raises(ValueError, match="memory_limit must be"):
            rs.decompose(X, memory_limit=limit)
    usage = shutil.disk_usage(tmp_path)._replace(free=10**5)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(MemoryError, match=r"1\.6 GB of scratch space"):
        rs.decompose(wide, memory_limit="1GB")
    with pytest.raises(OSError, match=r"results need 691\.2 kB"):
        rs.decompose(X, out=tmp_path / "out")


@pytest.mark.skipif(sys.platform == "win32", reason="limits the size of files")
def test_full_disk_raises_and_leaves_no_output(disk_options, tmp_path):
    import resource

    old_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, old_limits[1]))
    try:
        for options in (disk_options, {"memory_limit": 1e18}):
            with pytest.raises(OSError, match="no space left") as caught:
                rs.decompose(X, "ialm", **options, out=tmp_path / "out")
            assert caught.value.errno == errno.EFBIG
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, old_limits)
    assert not list((tmp_path / "out").iterdir())


class Interruption(Exception):
    pass


def run_until_interrupted(iteration, data, method, options):
    def interrupt_run(done, total):
        if done == iteration:
            raise Interruption

    with pytest.raises(Interruption):
        rs.decompose(data, method, **options, progress=interrupt_run)


@pytest.fixture
def executed_passes(monkeypatch):
    """Checkpoint after every pass, and return a list with one item per executed pass."""
    calls, original = [], PagedBlocks.map_reduce_uncached
    monkeypatch.setattr(checkpoints, "CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(
        PagedBlocks, "map_reduce_uncached", lambda *a: calls.append(1) or original(*a)
    )
    return calls


@pytest.mark.parametrize("name", ["pcp", "fill values", "uneven noise", "godec"])
def test_interrupted_run_resumes_to_the_same_result(
    name, disk_options, executed_passes, monkeypatch
):
    data, method, _ = SCENARIOS[name]
    monkeypatch.setattr(checkpoints, "CHECKPOINT_INTERVAL_SECONDS", 1e9)
    uninterrupted = rs.decompose(data, method, **disk_options)
    full_pass_count = len(executed_passes)
    monkeypatch.setattr(checkpoints, "CHECKPOINT_INTERVAL_SECONDS", 0)
    run_until_interrupted(uninterrupted.n_iter - 2, data, method, disk_options)
    executed_passes.clear()
    resumed = rs.decompose(data, method, **disk_options)
    # `auto` makes few passes, and those that build its result always run.
    assert len(executed_passes) < full_pass_count / (1 if method == "auto" else 2)
    assert resumed.history == uninterrupted.history
    np.testing.assert_array_equal(resumed.low_rank, uninterrupted.low_rank)


@pytest.mark.parametrize("change", ["data", "corruption"])
def test_stale_or_corrupt_checkpoint_is_ignored(change, disk_options, executed_passes):
    run_until_interrupted(5, X, "ialm", disk_options)
    data = X.copy()
    if change == "data":
        data[300:] *= -1
    else:
        next(disk_options["scratch"].rglob("rows-0.npz")).write_bytes(b"PK")
    expected = rs.decompose(data, "ialm", memory_limit=1e18)
    assert (
        compute_relative_error(
            rs.decompose(data, "ialm", **disk_options).low_rank, expected.low_rank
        )
        < 1e-9
    )


@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal")
def test_a_killed_process_leaves_only_its_checkpoint(tmp_path):
    np.save(tmp_path / "x.npy", make_planted_problem(1500, 40, 2).X)
    script = """if True:
        import os, sys, numpy as np, ranksplit as rs, ranksplit.storage.checkpoints as checkpoints
        checkpoints.CHECKPOINT_INTERVAL_SECONDS = 0
        kill = lambda done, total: done == int(sys.argv[1]) and os.kill(os.getpid(), 9)
        X = np.load("x.npy", mmap_mode="r")
        rs.decompose(X, "pcp", memory_limit=15e5, scratch=".", out="parts", progress=kill)
    """

    def run_script(kill_iteration):
        return subprocess.run([sys.executable, "-c", script, kill_iteration], cwd=tmp_path)

    assert run_script("9").returncode == -signal.SIGKILL
    assert len(list(tmp_path.glob("ranksplit-checkpoint-*/last/pass-*"))) > 9
    assert not list((tmp_path / "parts").iterdir())
    assert run_script("0").returncode == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["parts", "x.npy"]
    assert (
        compute_relative_error(
            np.load(tmp_path / "parts/low_rank.npy"), make_planted_problem(1500, 40, 2).low_rank
        )
        < 1e-6
    )
