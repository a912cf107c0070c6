"""Tensors, a file larger than the memory limit, and Dask.

`disk` needs Linux, and 20 GB in the temporary directory.
"""

import gc
import os
import tempfile
import threading
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
from engine import run_pyrpca
from harness import (
    compute_relative_error,
    make_planted_problem,
    run_sections,
    start_table,
    time_call,
)

import ranksplit as rs
from ranksplit.backends import gpu
from ranksplit.backends.device import DeviceBackend


def compute_low_rank(X, method="pcp", **options):
    return rs.decompose(X, method, **options).low_rank


def benchmark_tensors():
    import torch

    def decompose_via_array_api(tensor):
        with patch.multiple(gpu, is_on_gpu=lambda _: True, create_backend_for_array=DeviceBackend):
            return compute_low_rank(tensor)

    print_row = start_table(
        "pcp, 20000x200", "s", "over NumPy input", "ratio to pyrpca", "difference of L"
    )
    for dtype in ("float64", "float32"):
        X = make_planted_problem(20000, 200, 5).X.astype(dtype)
        (baseline_seconds, expected), peer_seconds = (
            time_call(partial(compute_low_rank, X), 7),
            time_call(partial(run_pyrpca, X), 1, 3)[0],
        )
        for name, solve in [
            ("tensor", compute_low_rank),
            ("tensor, forced through the array API", decompose_via_array_api),
        ]:
            seconds, actual = time_call(partial(solve, torch.asarray(X)), 7)
            difference = f"{compute_relative_error(actual.numpy(), expected):.0e}"
            print_row(
                f"{dtype} {name}",
                seconds,
                seconds / baseline_seconds,
                peer_seconds / seconds,
                difference,
            )


def make_row_block(index, height, column_count=200):
    """Return block `index` of the rows of a planted matrix of rank 5."""
    right = np.random.default_rng(0).normal(byte_count=(5, column_count)) / np.sqrt(5)
    rng = np.random.default_rng(index + 1)
    outliers = rng.uniform(-10, 10, (height, column_count)) * (
        rng.random((height, column_count)) < 0.1
    )
    return rng.normal(byte_count=(height, 5)) @ right + outliers


@contextmanager
def monitor_private_memory():
    """Yield a list that receives the anonymous RSS (no mapped files) in bytes every 5 ms."""
    rss_samples, stop_event = [], threading.Event()

    def poll_memory():
        while not stop_event.wait(0.005):
            status = Path("/proc/self/status").read_text()
            rss_samples.append(1024 * int(status.split("RssAnon:")[1].split()[0]))

    poll_thread = threading.Thread(target=poll_memory)
    poll_thread.start()
    yield rss_samples
    stop_event.set()
    poll_thread.join()


def measure_write_rate(path, byte_count=4 * 10**9):
    """Return the disk's write throughput in bytes per second, including fsync."""
    chunk = np.random.default_rng(0).bytes(10**7)

    def write_file():
        with path.open("wb") as file:
            file.writelines([chunk] * (byte_count // len(chunk)))
            os.fsync(file.fileno())

    seconds, _ = time_call(write_file, 0)
    path.unlink()
    return byte_count / seconds


def benchmark_disk(block_count=75, height=50_000):
    """Time only the solve. Writing a part afterwards costs one more write of the data's size."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "x.bin")
        rate = measure_write_rate(path)
        with path.open("wb") as file:
            for index in range(block_count):
                make_row_block(index, height).tofile(file)
            os.fsync(file.fileno())
        X = np.memmap(path, float, "r").reshape(-1, 200)
        print_row = start_table(
            f"{X.nbytes / 1e9:.0f} GB, limit 1 GB, disk {rate / 1e9:.2f} GB/s",
            *("s", "passes", "peak private MB", "time per entry over in memory"),
            *("state written, GB", "time over writing that", "difference of L"),
        )
        for method in ("auto", "pcp"):
            subset = np.array(X[: len(X) // 5])
            in_memory_seconds, in_memory_result = time_call(
                partial(rs.decompose, subset, method, out={}), 2, 30
            )
            expected = in_memory_result.factors.reconstruct(slice(0, 5000))
            del subset, in_memory_result
            gc.collect()
            initial_bytes = psutil.Process().io_counters().write_chars
            with monitor_private_memory() as rss_samples:
                solve = partial(rs.decompose, X, method, memory_limit="1GB", out={})
                seconds, result = time_call(solve, 0)
            written_bytes = psutil.Process().io_counters().write_chars - initial_bytes
            actual = result.factors.reconstruct(slice(0, 5000))
            difference = f"{compute_relative_error(actual, expected):.0e}"
            costs = (
                round(max(rss_samples) / 1e6),
                seconds / (5 * in_memory_seconds),
                written_bytes / 1e9,
            )
            print_row(
                method, seconds, result.n_iter, *costs, seconds * rate / written_bytes, difference
            )
            del result


def benchmark_cluster(height=200_000):
    import dask
    import dask.array as da
    from distributed import Client, LocalCluster, wait

    def decompose_on_workers(X, method):
        result = rs.decompose(X, method)
        parts = dask.persist(result.low_rank, result.sparse)
        wait(parts)
        return parts[0]

    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    print_row = start_table(
        f"{2 * height}x200", "2 workers, s", "threads, s", "ratio", "difference of L"
    )
    with LocalCluster(**options, host="127.0.0.1") as workers, Client(workers):
        blocks = [dask.delayed(make_row_block)(index, height) for index in range(2)]
        X = da.concatenate(
            [da.from_delayed(block, (height, 200), float) for block in blocks]
        ).persist()
        local_X = X.compute()
        for method in ("auto", "pcp"):
            baseline_seconds, expected = time_call(partial(compute_low_rank, local_X, method))
            seconds, actual = time_call(partial(decompose_on_workers, X, method), 3, 30)
            print_row(
                method,
                seconds,
                baseline_seconds,
                seconds / baseline_seconds,
                f"{compute_relative_error(actual.compute(), expected):.0e}",
            )


if __name__ == "__main__":
    run_sections(
        __doc__,
        {"tensors": benchmark_tensors, "disk": benchmark_disk, "cluster": benchmark_cluster},
    )
