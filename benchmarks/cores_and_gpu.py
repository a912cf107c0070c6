"""Time the default method on 1, 4 and 16 threads and on a GPU, in copies of its input."""

import os
from functools import partial

import numpy as np
from harness import compute_relative_error, start_table, time_call
from threadpoolctl import threadpool_limits

import ranksplit as rs

CASES = [(1_000_000, 200, 5, 0.0), (1_000_000, 200, 5, 0.05), (4000, 4000, 5, 0.0)]


def make_matrices(row_count, column_count, rank, noise):
    """Return X, with 10% outliers, and L."""
    rng = np.random.default_rng(0)
    low_rank = rng.normal(size=(row_count, rank)) @ rng.normal(size=(rank, column_count))
    low_rank /= np.sqrt(rank)
    X = rng.normal(low_rank, noise) if noise else low_rank.copy()
    is_outlier = rng.random(X.shape, np.float32) < 0.1
    X[is_outlier] += rng.uniform(-10, 10, np.count_nonzero(is_outlier))
    return X, low_rank


def compute_low_rank(X):
    low_rank = rs.decompose(X).low_rank
    float(low_rank[-1, -1])  # waits for a GPU
    return low_rank


def main():
    import torch

    print_row = start_table("problem", "run", "s", "copies of X on one thread", "error")
    for case in CASES:
        X, expected = make_matrices(*case)
        name = "{} x {}, rank {}, noise {}".format(*case)
        copy_seconds = time_call(partial(np.add, X, 1.0))[0]
        for thread_count in (count for count in (1, 4, 16) if count <= os.cpu_count()):
            with threadpool_limits(thread_count):
                seconds, actual = time_call(partial(compute_low_rank, X), 2, 8)
            error = compute_relative_error(actual, expected)
            print_row(name, f"{thread_count} threads", seconds, seconds / copy_seconds, error)
        if torch.cuda.is_available():
            seconds, actual = time_call(partial(compute_low_rank, torch.asarray(X, device="cuda")))
            error = compute_relative_error(actual.numpy(force=True), expected)
            print_row(name, "GPU", seconds, seconds / copy_seconds, error)


if __name__ == "__main__":
    main()
