"""Cluster storage, on a local Dask cluster of worker processes."""

import os
import signal
import sys

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from problems import compute_relative_error, make_planted_problem
from scenarios import NONPORTABLE_METHODS, SCENARIOS, X, assert_same_as_in_memory

import ranksplit as rs
from ranksplit._utils.trees import iterate_leaves
from ranksplit.storage import cluster

pytestmark = [
    pytest.mark.filterwarnings("ignore::ranksplit.ConvergenceWarning"),
    pytest.mark.xdist_group("cluster"),
]
# These run hundreds of passes of the same types as the other scenarios.
SLOW_SCENARIOS = (
    "scaledgd",
    "fastpcp",
    "ealm",
    "apg",
    "it",
    "admm",
    "nnwnn",
    "nonlrsd",
    "gnnlsm",
    "nnnop",
    "tnn",
    "lod",
    "weights",
)


@pytest.fixture(scope="module")
def local_cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(**options, host="127.0.0.1") as instance:
        yield instance


@pytest.fixture
def client(local_cluster):
    with Client(local_cluster) as instance:
        instance.wait_for_workers(2)
        yield instance


def compute_array(array):
    assert isinstance(array, da.Array)
    return array.compute()


@pytest.mark.parametrize("name", [name for name in SCENARIOS if name not in SLOW_SCENARIOS])
def test_result_matches_memory_storage(name, client):
    def decompose_on_cluster(data, method, **options):
        return rs.decompose(da.from_array(data, chunks=250), method, **options)

    is_small = name == "uneven noise wide" or name == "zeros"
    assert_same_as_in_memory(name, decompose_on_cluster, np.asarray if is_small else compute_array)


def test_tree_reduction_preserves_values_and_labels(client, monkeypatch):
    monkeypatch.setattr(cluster, "_FAN_IN", 2)
    monkeypatch.setattr(
        client, "nthreads", lambda original=client.nthreads: dict.fromkeys(original(), 3)
    )
    result = rs.decompose(xr.DataArray(X, dims=("day", "sensor")).chunk(100), "ialm")
    assert result.low_rank.dims == ("day", "sensor")
    assert (
        compute_relative_error(
            compute_array(result.low_rank.data), rs.decompose(X, "ialm").low_rank
        )
        < 1e-6
    )


def test_traffic_per_pass_is_independent_of_row_count_and_iteration(client, monkeypatch):
    byte_counts = []
    serialize_task, reduce_sums = cluster.serialize_task, cluster.ClusterStorage.reduce_sums

    def record_payload(*arguments):
        payload, large_arrays = serialize_task(*arguments)
        byte_counts.append(len(payload))
        return payload, large_arrays

    def record_sums(*arguments):
        sums = reduce_sums(*arguments)
        byte_counts.append(sum(np.asarray(x).nbytes for x in iterate_leaves(sums)))
        return sums

    monkeypatch.setattr(cluster, "serialize_task", record_payload)
    monkeypatch.setattr(cluster.ClusterStorage, "reduce_sums", record_sums)
    bytes_per_pass, totals = [], []
    for row_count in (4000, 100_000):
        offsets = np.linspace(1e5, 2e5, row_count)[:, None]
        data = da.from_array(
            make_planted_problem(row_count, 20, 2, outliers=0.02).X + offsets, 5000
        )
        totals.clear()
        rs.decompose(data, "ialm", max_iter=12, progress=lambda *_: totals.append(sum(byte_counts)))
        bytes_per_pass.append(np.diff(totals))
    short, long = bytes_per_pass
    assert long.max() < 1.3 * min(short.min(), long.min()) < 60_000
    transfers = client.run(lambda dask_worker: list(dask_worker.transfer_incoming_log))
    assert not any(
        "run_shard_pass" in str(entry["keys"]) for log in transfers.values() for entry in log
    )


@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal")
@pytest.mark.parametrize("kill_iteration", [6, "after"])
def test_result_survives_a_killed_worker(kill_iteration, client):
    data, pids = da.from_array(X, chunks=100), list(client.run(os.getpid).values())
    uninterrupted = rs.decompose(data, "pcp")
    expected = uninterrupted.low_rank.compute()

    def kill_worker(done, total):
        if done == kill_iteration:
            os.kill(pids[0], signal.SIGKILL)

    result = rs.decompose(data, "pcp", progress=kill_worker)
    kill_worker("after", None)
    assert compute_relative_error(result.low_rank.compute(), expected) < 1e-12
    assert result.n_iter == uninterrupted.n_iter
    client.wait_for_workers(2)
    assert pids[0] not in client.run(os.getpid).values()


def test_unsupported_inputs_raise(client, tmp_path):
    data = da.from_array(X, chunks=100)
    for method in NONPORTABLE_METHODS:
        with pytest.raises(ValueError, match=f"'{method}' does not run on a Dask cluster"):
            rs.decompose(data, method)
    with pytest.raises(ValueError, match="to_zarr"):
        rs.decompose(data, out=tmp_path)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        rs.decompose(data[data[:, 0] > 0])
    with pytest.raises(ValueError, match=r"infinity at \(0, 3\)"):
        rs.decompose(da.where(np.arange(48) == 3, np.inf, data))


def test_empty_out_returns_lazy_parts(client):
    result = rs.decompose(da.from_array(X, chunks=100), "ialm", out={})
    expected = rs.decompose(X, "ialm").low_rank
    assert compute_relative_error(compute_array(result.low_rank), expected) < 1e-6
