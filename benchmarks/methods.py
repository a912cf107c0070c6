"""Every registered method against reference NumPy implementations and peers."""

import time
import warnings
from functools import partial

import numpy as np
from harness import (
    compute_relative_error,
    make_planted_problem,
    make_planted_tensor,
    run_sections,
    start_table,
    time_call,
)
from references import solve_exact_alm, solve_inexact_alm, solve_tensor_pcp

import ranksplit as rs
from ranksplit.decomposition import METHODS
from ranksplit.prox import PENALTIES

VIDEO_SHAPE = 27648, 200, 5


def compute_low_rank(X, method, **options):
    return rs.decompose(X, method, **options).low_rank


def benchmark_recovery():
    shapes = [(200, 200, 10), (2000, 150, 5), (150, 2000, 5)]
    print_row = start_table(
        "worst error of 3 draws / max iterations", *("{}x{}, rank {}".format(*s) for s in shapes)
    )
    for method in METHODS:
        if method in ("lsd", "mamr", "rmamr", "linf1", "outlier_pursuit"):
            continue  # these model structured outliers, which the recovery tests cover
        cells = []
        for shape in shapes:
            problems = [make_planted_problem(*shape, seed=seed) for seed in (11, 12, 13)]
            results = [rs.decompose(problem.X, method) for problem in problems]
            max_error = max(
                compute_relative_error(r.low_rank, p.low_rank)
                for r, p in zip(results, problems, strict=True)
            )
            cells.append(f"{max_error:.0e} / {max(result.n_iter for result in results)}")
        print_row(method, *cells)


def measure_pass_seconds(X, method, **options):
    """Return the median time between iterations, over the second half of a run of at most 60."""
    for _ in range(2):
        timestamps = []
        with warnings.catch_warnings(action="ignore"):
            rs.decompose(
                X,
                method,
                max_iter=60,
                progress=lambda *_: timestamps.append(time.perf_counter()),
                **options,
            )
    return float(np.median(np.diff(timestamps[len(timestamps) // 2 :])))


def benchmark_passes():
    X = make_planted_problem(*VIDEO_SHAPE).X
    frames = X.T.reshape(200, 144, 192)
    smooth = make_planted_problem(*VIDEO_SHAPE, outliers=0).X.T.reshape(frames.shape)
    smooth[::7, 40:60, 50:80] += 10
    pcp_seconds = measure_pass_seconds(X, "pcp")
    print_row = start_table("one pass, 27648x200", "ms", "over PCP's")
    cases = [(method, frames, {}) for method in ("pcp", "stable", "sqrt", "mamr", "rmamr", "tnn")]
    cases += [(method, frames, {}) for method in ("nnnop", "nnwnn", "nonlrsd", "gnnlsm")]
    cases += [("gnrpca", frames, {"penalty": name}) for name in PENALTIES]
    for method, data, options in [*cases, ("lsd", smooth, {})]:
        seconds = measure_pass_seconds(data, method, **options)
        print_row(" ".join([method, *options.values()]), 1e3 * seconds, seconds / pcp_seconds)


def benchmark_against_numpy():
    print_row = start_table("work", "s", "error", "peer", "its s", "its error", "ratio")

    def compare_with_peer(name, run_ranksplit, peer_name, run_peer, truth):
        (seconds, estimate), (peer_seconds, peer_estimate) = (
            time_call(run_ranksplit),
            time_call(run_peer, 1, 3),
        )
        print_row(
            name,
            seconds,
            compute_relative_error(estimate, truth),
            peer_name,
            peer_seconds,
            compute_relative_error(peer_estimate, truth),
            peer_seconds / seconds,
        )

    X, truth, *_ = make_planted_problem(*VIDEO_SHAPE)
    for method, solve_reference in (("ialm", solve_inexact_alm), ("ealm", solve_exact_alm)):
        compare_with_peer(
            f"{method}, 27648x200",
            partial(compute_low_rank, X, method),
            "on LAPACK's SVD",
            partial(solve_reference, X),
            truth,
        )
    X, truth = make_planted_tensor(200, 200, 50, 10)
    run_ranksplit = partial(compute_low_rank, X, "tensor")
    compare_with_peer(
        "tensor, 200x200x50", run_ranksplit, "plain NumPy", partial(solve_tensor_pcp, X), truth
    )
    from tensorly.decomposition import robust_pca

    compare_with_peer(
        "tensor, 200x200x50",
        run_ranksplit,
        "tensorly",
        lambda: robust_pca(X, reg_E=0.02, verbose=0)[0],
        truth,
    )


def benchmark_complex_data():
    print_row = start_table("pcp on complex data", "s", "real s", "times as long")
    for shape in [VIDEO_SHAPE, (1000, 1000, 20)]:
        X = make_planted_problem(*shape).X
        complex_X = X * np.exp(1j * np.arange(shape[1]))
        seconds, real_seconds = (
            time_call(partial(compute_low_rank, data, "pcp"))[0] for data in (complex_X, X)
        )
        print_row("{}x{}".format(*shape), seconds, real_seconds, seconds / real_seconds)


def print_recovery_map():
    """Print which of pcp (p), gnrpca (g) and auto (a) reach an error under 1e-4 in 2 of 3 draws."""
    fractions = (0.05, 0.1, 0.2, 0.25, 0.3, 0.4, 0.5)
    print_row = start_table("100x100: rank \\ outliers up to 3", *fractions)
    for rank in (2, 5, 10, 15, 20, 25, 30, 40):
        cells = []
        for fraction in fractions:
            problems = [
                make_planted_problem(100, 100, rank, fraction, 3, seed=seed) for seed in range(3)
            ]
            with warnings.catch_warnings(action="ignore"):
                success_counts = {
                    method: sum(
                        compute_relative_error(compute_low_rank(p.X, method), p.low_rank) < 1e-4
                        for p in problems
                    )
                    for method in ("pcp", "gnrpca", "auto")
                }
            cells.append(
                "".join(method[0] for method in success_counts if success_counts[method] > 1) or "-"
            )
        print_row(rank, *cells)


if __name__ == "__main__":
    run_sections(
        __doc__,
        {
            "recovery": benchmark_recovery,
            "passes": benchmark_passes,
            "numpy": benchmark_against_numpy,
            "complex": benchmark_complex_data,
            "recovery_map": print_recovery_map,
        },
    )
