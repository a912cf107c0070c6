"""Run the GPU tests, then time the GPU path against torch's SVD and the CPU path.

Requires a CUDA build of torch and 80 GB of GPU memory.
"""

import argparse
import subprocess
import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from harness import make_planted_problem, start_table, time_call
from methods import measure_pass_seconds
from references import solve_exact_alm, solve_inexact_alm

import ranksplit as rs
from ranksplit.backends import gpu
from ranksplit.backends.pool import get_thread_count

CASES = [("ialm", 27648, 200), ("ealm", 27648, 200), ("pcp", 2073600, 300)]


def call_and_synchronize(function, *arguments):
    """Call `function`, then wait for the GPU's asynchronous work to finish."""
    result = function(*arguments)
    torch.cuda.is_available() and torch.cuda.synchronize()
    return result


def compute_low_rank(X, method):
    return rs.decompose(X, method).low_rank


def time_on_device(X, method, fused):
    """Return the warm time, L, and the time per pass, with all steps fused or none."""
    with patch.object(gpu, "COMPILE_THRESHOLD_ENTRIES", 0 if fused else np.inf):
        return *time_call(
            partial(call_and_synchronize, compute_low_rank, X, method), 5, 60
        ), measure_pass_seconds(X, method)


def main(device, size_divisor):
    buffer = torch.ones(2**28 // size_divisor, device=device)
    bandwidth = (
        2 * buffer.nbytes / time_call(partial(call_and_synchronize, buffer.mul_, 1.5), 20)[0]
    )
    print_row = start_table(
        f"{bandwidth / 1e9:.0f} GB/s measured",
        *("s", "ratio to the library's SVD", f"ratio to our {get_thread_count()} CPU threads"),
        *("bandwidth utilization per pass", "difference of L"),
    )
    for method, row_count, column_count in CASES:
        matrix = make_planted_problem(row_count // size_divisor, column_count, 5).X
        for dtype in (np.float64, np.float32):
            X = matrix.astype(dtype, copy=False)
            device_X = torch.asarray(X, device=device)
            cpu_seconds, expected = time_call(partial(compute_low_rank, X, method), 2, 5)
            reference = partial(
                solve_exact_alm if method == "ealm" else solve_inexact_alm, device_X
            )
            reference_seconds = time_call(partial(call_and_synchronize, reference), 2, 5)[0]
            expected = torch.asarray(expected, device=device)
            for fused in (False, True):
                seconds, actual, seconds_per_pass = time_on_device(device_X, method, fused)
                name = f"{method}, {len(X)}x{column_count}, {X.dtype}" + ", fused" * fused
                utilization = f"{3 * X.nbytes / seconds_per_pass / bandwidth:.0%}"
                difference = f"{(actual - expected).norm() / expected.norm():.0e}"
                print_row(
                    name,
                    seconds,
                    reference_seconds / seconds,
                    cpu_seconds / seconds,
                    utilization,
                    difference,
                )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--dry-run", action="store_true", help="check this script on small CPU tensors"
    )
    if parser.parse_args().dry_run:
        main("cpu", 100)
    elif not torch.cuda.is_available():
        sys.exit("torch.cuda.is_available() is False")
    else:
        test_paths = ["tests/storage/test_device.py", "tests/video/test_gpu.py"]
        subprocess.run(
            [sys.executable, "-m", "pytest", *test_paths], check=True, cwd=Path(__file__).parents[1]
        )
        main("cuda", 1)
