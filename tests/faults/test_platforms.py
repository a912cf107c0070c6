"""Results do not depend on Dask's scheduling, numba's cache, or a device's precision modes."""

import os
import pickle
import subprocess
import sys

import array_api_strict as strict
import dask.array as da
import numpy as np
import pytest
from distributed import Client
from problems import compute_relative_error, make_planted_problem
from threadpoolctl import threadpool_limits

import ranksplit as rs
from ranksplit.backends import gpu
from ranksplit.storage import cluster

PROBLEM = make_planted_problem(300, 40, 2, outliers=0.03)
DECOMPOSE_SCRIPT = """
import numpy as np, ranksplit as rs
low_rank = np.outer(np.linspace(1, 2, 2000), np.linspace(3, 4, 40))
X = low_rank.copy()
X[5, 7] = 50
assert abs(rs.decompose(X, "pcp").low_rank - low_rank).max() < 1e-3
"""
SIMD_SCRIPT = """
from ranksplit.backends.jit import kernel, simd

@kernel
def double_row(x):
    simd.store_vector(x, (1, 0), simd.load_vector(x, (0, 2)) * simd.broadcast_scalar(2))

x = np.arange(40, dtype=np.float32).reshape(2, 20)
double_row(x)
assert x[1].tolist() == [*range(4, 36, 2), 36, 37, 38, 39]
"""
KERNEL_SCRIPT = """
import numpy as np
from ranksplit.backends.jit import kernel

@kernel
def add_one(x):
    return x + 1

assert add_one(1) == 2
print(sum(add_one.stats.cache_hits.values()))
"""


@pytest.fixture
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with Client(processes=False, protocol="tcp://", host="127.0.0.1", **options) as instance:
        yield instance


def assert_same_on_cluster(**options):
    result = rs.decompose(da.from_array(PROBLEM.X, chunks=100), "ialm", tol=1e-2, **options)
    expected = rs.decompose(PROBLEM.X, "ialm", tol=1e-2).low_rank
    assert compute_relative_error(result.low_rank.compute(), expected) < 1e-9


def test_dask_tasks_can_run_twice(client, monkeypatch):
    run_shard_pass = cluster.run_shard_pass

    def run_twice(previous, *arguments):
        before = pickle.dumps(previous)
        run_shard_pass(previous, *arguments)
        assert pickle.dumps(previous) == before
        return run_shard_pass(previous, *arguments)

    monkeypatch.setattr(cluster, "run_shard_pass", run_twice)
    assert_same_on_cluster()


def test_result_survives_a_retired_worker(client):
    def retire_worker(iteration, total):
        if iteration == 2:
            client.retire_workers(list(client.nthreads())[:1])

    assert_same_on_cluster(progress=retire_worker)
    assert len(client.nthreads()) == 1


def run_python(*arguments, **variables):
    command, environment = [sys.executable, *arguments], os.environ | variables
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
    return process.stdout.strip()


def test_damaged_numba_cache_is_rebuilt(tmp_path):
    (tmp_path / "script.py").write_text(KERNEL_SCRIPT)

    def count_cache_hits():
        return int(run_python(tmp_path / "script.py", NUMBA_CACHE_DIR=str(tmp_path)))

    assert count_cache_hits() == 0
    for pattern in ("*.nbi", "*.nbc"):
        next(tmp_path.rglob(pattern)).write_bytes(b"")
        assert count_cache_hits() == 0
    assert count_cache_hits() == 1


@pytest.mark.skipif(sys.platform == "win32", reason="limits the size of files")
def test_decompose_survives_failed_cache_writes(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    run_python("-B", "-c", limit + DECOMPOSE_SCRIPT, NUMBA_CACHE_DIR=str(tmp_path))
    assert any(tmp_path.iterdir())
    assert not any(tmp_path.rglob("*.nbc"))


def test_numba_jit_can_be_disabled():
    run_python("-c", DECOMPOSE_SCRIPT + SIMD_SCRIPT, NUMBA_DISABLE_JIT="1")


@pytest.fixture
def torch():
    """torch on one thread, with TF32 enabled."""
    torch = pytest.importorskip("torch")
    settings = torch.backends.cuda.matmul
    precision, settings.fp32_precision = settings.fp32_precision, "tf32"
    with threadpool_limits(1):
        yield torch
    settings.fp32_precision = precision


def test_pcp_converges_with_tf32_enabled(torch, monkeypatch):
    """Emulate a GPU, on which the setting rounds the operands of float32 products to 11 bits."""
    matmul = torch.Tensor.__matmul__

    def round_to_tf32(x):
        return (x.view(torch.int32) + 4096 & -8192).view(x.dtype) if x.dtype == torch.float32 else x

    class CpuBackend(gpu.TorchBackend):
        def get_free_memory(self):
            return 1e9

    monkeypatch.setattr(torch.Tensor, "__matmul__", lambda *x: matmul(*map(round_to_tf32, x)))
    monkeypatch.setattr(gpu, "create_backend", lambda name: CpuBackend(torch.zeros(1)))
    X = make_planted_problem(4500, 60, 2, outliers=0.03).X
    result = rs.decompose(X, "pcp", device="cuda", max_iter=100)
    assert result.converged
    assert compute_relative_error(result.low_rank, rs.decompose(X, "pcp").low_rank) < 1e-5
    assert torch.backends.cuda.matmul.fp32_precision == "tf32"

    monkeypatch.setattr(gpu, "is_on_gpu", torch.is_tensor)
    monkeypatch.setattr(gpu, "create_backend_for_array", gpu.create_backend)
    low_rank = rs.decompose(torch.asarray(X, dtype=torch.float32), "pcp").low_rank
    assert compute_relative_error(low_rank.numpy(), result.low_rank) < 5e-5


def test_device_without_float64():
    X, device = PROBLEM.X.astype(np.float32), strict.Device("no_float64")
    result, expected = rs.decompose(strict.asarray(X, device=device), "pcp"), rs.decompose(X, "pcp")
    for name in ("low_rank", "sparse", "cleaned", "scores", "anomaly_scores"):
        actual = getattr(result, name)
        assert actual.device == device
        actual = np.from_dlpack(actual, device="cpu")
        np.testing.assert_allclose(actual, getattr(expected, name), atol=1e-4)
    values = np.from_dlpack(result.factors.values, device="cpu")
    np.testing.assert_allclose(values, expected.factors.values, rtol=1e-5)
