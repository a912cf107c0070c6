"""Speed of RobustPCA against scikit-learn's plain PCA and hyperspy's online ORPCA.

python benchmarks/tables_speed.py [--orpca-python PATH]

ORPCA runs in the interpreter at PATH, which needs hyperspy, by default in the current one.
"""

import argparse
import subprocess
import sys
from functools import partial

import numpy as np
from harness import start_table, time_call

RANK = 5


def make_noisy_problem(m, n, noise):
    """Return X with 5% outliers, and its low-rank part."""
    rng = np.random.default_rng(0)
    low_rank = rng.normal(size=(m, RANK)) @ rng.normal(size=(RANK, n))
    X = rng.normal(low_rank, noise)
    outlier_mask = rng.random(X.shape, np.float32) < 0.05
    X[outlier_mask] += rng.uniform(-20, 20, np.count_nonzero(outlier_mask))
    return X, low_rank


def compute_relative_error(estimate, truth):
    return float(np.linalg.norm(estimate - truth) / np.linalg.norm(truth))


def compute_subspace_error(components, low_rank):
    """Return the sine of the largest principal angle."""
    truth = np.linalg.svd(low_rank, full_matrices=False)[2][:RANK]
    basis = np.linalg.qr(components.T)[0]
    return float(np.linalg.norm(truth - truth @ basis @ basis.T, 2))


def run_orpca(noise):
    """Return ORPCA's time and subspace error on the stream."""
    from hyperspy.learn._rpca import ORPCA

    X, low_rank = make_noisy_problem(5000, 100, noise)

    def fit_stream():
        model = ORPCA(RANK, random_state=0)
        model.fit(X)
        return model.L.T

    seconds, components = time_call(fit_stream, repeats=1)
    return seconds, compute_subspace_error(components, low_rank)


def benchmark_batch():
    from sklearn.decomposition import PCA

    from ranksplit.estimator import RobustPCA

    print_row = start_table(
        "work", "ranksplit (s)", "PCA (s)", "ratio", "target", "error", "PCA's error"
    )
    X, low_rank = make_noisy_problem(100_000, 100, 0)
    models = RobustPCA().fit(X[:2000]), PCA(RANK).fit(X[:2000])
    times, scores = zip(*(time_call(partial(model.transform, X)) for model in models), strict=True)
    errors = [
        compute_relative_error(model.inverse_transform(z), low_rank)
        for model, z in zip(models, scores, strict=True)
    ]
    print_row("transform 100000x100", *times, times[0] / times[1], 25, *errors)

    for m, n in (1_000_000, 50), (10_000, 1000):
        X, low_rank = make_noisy_problem(m, n, 0.1)
        ranksplit_seconds, robust_pca = time_call(partial(RobustPCA().fit, X))
        pca_seconds, pca = time_call(partial(PCA(RANK, svd_solver="full").fit, X))
        fits = robust_pca.low_rank_, pca.inverse_transform(pca.transform(X))
        print_row(
            f"fit {m}x{n}",
            ranksplit_seconds,
            pca_seconds,
            ranksplit_seconds / pca_seconds,
            3,
            *(compute_relative_error(f, low_rank) for f in fits),
        )


def benchmark_streaming(python_path):
    from ranksplit.estimator import RobustPCA

    def fit_stream(X, batch_size):
        model = RobustPCA(RANK)
        for start in range(0, len(X), batch_size):
            model.partial_fit(X[start : start + batch_size])
        return model.components_

    print_row = start_table("5000x100 stream", "noise", "microseconds per row", "subspace error")
    for noise in 0.0, 0.1:
        X, low_rank = make_noisy_problem(5000, 100, noise)
        for batch_size in 1, 100:
            seconds, components = time_call(partial(fit_stream, X, batch_size))
            cells = 1e6 * seconds / len(X), compute_subspace_error(components, low_rank)
            print_row(f"partial_fit, batches of {batch_size}", noise, *cells)
        process = subprocess.run(
            [python_path, __file__, "--orpca", str(noise)], capture_output=True
        )
        if process.returncode:
            print_row("ORPCA", noise, "failed", process.stderr.decode().splitlines()[-1])
        else:
            seconds, error = map(float, process.stdout.split()[-2:])
            print_row("ORPCA", noise, 1e6 * seconds / len(X), error)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--orpca-python", default=sys.executable)
    parser.add_argument("--orpca", type=float, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.orpca is None:
        benchmark_batch()
        benchmark_streaming(arguments.orpca_python)
    else:
        print(*run_orpca(arguments.orpca))
