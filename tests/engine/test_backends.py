"""Every backend matches the NumPy backend."""

import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from problems import compute_relative_error, make_planted_problem
from references import solve_inexact_alm
from threadpoolctl import threadpool_info, threadpool_limits

import ranksplit as rs
from ranksplit import backends
from ranksplit.backends import ArrayBackend, pool
from ranksplit.backends.threads import ThreadBackend
from ranksplit.decomposition import METHODS

LARGE_PROBLEM = make_planted_problem(1500, 60, 3)


def test_compiled_pass_matches_the_reference_iteration():
    X = make_planted_problem(2000, 40, 3, noise=0.1).X
    result = rs.decompose(X, "ialm")
    assert X.size > backends.MAX_UNCOMPILED_SIZE
    assert compute_relative_error(result.low_rank, solve_inexact_alm(X, result.n_iter)) < 1e-5


@pytest.mark.parametrize(
    "method", ["auto", "pcp", "gnrpca", "ealm", "apg", "lsd", "outlier_pursuit", "accaltproj"]
)
def test_threads_agree_with_numpy(method, monkeypatch):
    X = make_planted_problem(64, 300, 2, outliers=0.03).X.reshape(64, 30, 10)
    if method == "outlier_pursuit":
        X[3:] = make_planted_problem(64, 300, 2).low_rank.reshape(X.shape)[3:]
    expected = rs.decompose(X, method)
    monkeypatch.setattr(backends, "MAX_UNCOMPILED_SIZE", 0)
    assert compute_relative_error(rs.decompose(X, method).low_rank, expected.low_rank) < 1e-6


def test_the_subspace_path_certifies_a_square_matrix():
    problem = make_planted_problem(450, 450, 12)
    result = rs.decompose(problem.X, "pcp")
    assert (result.rank, result.converged) == (12, True)
    assert compute_relative_error(result.low_rank, problem.low_rank) < 1e-6


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int16", "complex64", "complex128"])
def test_dtypes_on_the_compiled_path(dtype):
    rng = np.random.default_rng(0)
    low_rank = rng.integers(1, 9, (1500, 2)) @ rng.integers(1, 9, (2, 60))
    X = np.where(rng.random(low_rank.shape) < 0.03, 250, low_rank).astype(dtype)
    result = rs.decompose(X, "pcp", mask=rng.random(X.shape) > 0.02)
    assert (
        result.low_rank.dtype == result.sparse.dtype == (float if X.dtype.kind in "iu" else X.dtype)
    )
    assert compute_relative_error(result.low_rank, low_rank) < 1e-4


def compute_low_rank_error(_=None):
    return compute_relative_error(rs.decompose(LARGE_PROBLEM.X).low_rank, LARGE_PROBLEM.low_rank)


def test_calls_from_several_threads_restore_the_blas_limits():
    before = [library["num_threads"] for library in threadpool_info()]
    with ThreadPoolExecutor(4) as executor:
        assert max(executor.map(compute_low_rank_error, range(4))) < 1e-6
    assert [library["num_threads"] for library in threadpool_info()][: len(before)] == before


@pytest.mark.filterwarnings("ignore::ranksplit.ConvergenceWarning")
@pytest.mark.parametrize("method", METHODS)
def test_the_thread_count_changes_only_rounding(method, monkeypatch):
    """Use many small blocks and uncompiled steps, so that only the partitioning differs."""
    monkeypatch.setattr(backends, "MAX_UNCOMPILED_SIZE", 0)
    monkeypatch.setattr(ThreadBackend, "get_block_height", lambda self, column_count: 48)
    monkeypatch.setattr(ThreadBackend, "apply", ArrayBackend.apply)
    X, results = make_planted_problem(140, 30, 2, outliers=0.03).X, []
    for count in (1, 2):
        monkeypatch.setattr(pool, "get_thread_count", lambda count=count: count)
        results.append(rs.decompose(X, method, max_iter=25).low_rank)
    assert compute_relative_error(*results) < 1e-9


def test_the_thread_count_changes_only_rounding_on_the_compiled_path():
    with threadpool_limits(1):
        single_threaded = rs.decompose(LARGE_PROBLEM.X, "pcp")
    assert (
        compute_relative_error(
            rs.decompose(LARGE_PROBLEM.X, "pcp").low_rank, single_threaded.low_rank
        )
        < 1e-6
    )


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_decompose_works_after_a_fork():
    compute_low_rank_error()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(int(compute_low_rank_error() > 1e-6))
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_ctrl_c_stops_the_run():
    iterations = []

    def send_interrupt(done, total):
        iterations.append(done)
        if done == 3:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        rs.decompose(LARGE_PROBLEM.X, "pcp", progress=send_interrupt)
    assert iterations == [1, 2, 3]
    assert compute_low_rank_error() < 1e-6


def test_small_inputs_and_help_load_no_compiler():
    script = (
        "import sys, ranksplit.cli; assert 'numpy' not in sys.modules;"
        "import numpy as np, ranksplit as rs; rs.decompose(np.random.rand(50, 40));"
        "assert not {'numba', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_decompose_does_not_tune_the_allocator():
    script = (
        "import numpy as np, ranksplit as rs;"
        "from ranksplit._utils.allocator import tune_allocator;"
        "rs.decompose(np.random.rand(50, 40));"
        "assert tune_allocator.cache_info().misses == 0"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
