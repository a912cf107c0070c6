"""`pcp`, `auto` and `ialm` against pyrpca and rpca.

rpca declares no support for Python 3.14; install it with `--ignore-requires-python --no-deps`.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
from harness import (
    compute_oracle_error,
    compute_relative_error,
    make_planted_problem,
    start_table,
    time_call,
)
from PIL import Image
from pyrpca import rpca_pcp_ialm
from rpca import RobustPCA

import ranksplit as rs


def run_ranksplit(X, method, **options):
    result = rs.decompose(X, method, **options)
    return result.low_rank, result.sparse, result


def run_pyrpca(X, **options):
    return rpca_pcp_ialm(X, 1 / np.sqrt(max(X.shape)), verbose=False, **options)[0]


def run_rpca(X, rank):
    """rpca subtracts the column means, which adds one to the rank."""
    with contextlib.redirect_stdout(None):
        model = RobustPCA(n_components=rank + 1, tol=1e-7, verbose=False).fit(X)
    return model.low_rank_ + model.mean_


def benchmark_recovery(_):
    print_row = start_table(
        "problem", "method", "s", "error", "pyrpca s", "error", "ratio", "rpca s", "error", "ratio"
    )
    for m, n, rank in [(1000, 1000, 50), (20000, 200, 5), (200, 20000, 5), (2000, 2000, 20)]:
        X, truth, *_ = make_planted_problem(m, n, rank)
        peer_results = [
            time_call(peer, 1, 3) for peer in (lambda: run_pyrpca(X), lambda: run_rpca(X, rank))
        ]
        for method in ("pcp", "auto", "accaltproj"):
            options = {"rank": rank} if method == "accaltproj" else {}
            seconds, (low_rank, *_) = time_call(lambda: run_ranksplit(X, method, **options))
            cells = [
                (t, compute_relative_error(estimate, truth), t / seconds)
                for t, estimate in peer_results
            ]
            print_row(
                f"{m}x{n}, rank {rank}",
                method,
                seconds,
                compute_relative_error(low_rank, truth),
                *sum(cells, ()),
            )


def benchmark_video(data_directory):
    paths = sorted((data_directory / "video/highway/input").iterdir())[600:800]
    frames = np.stack([np.asarray(Image.open(path).convert("L").reduce(2)) for path in paths])
    X = frames.reshape(200, -1).T.astype(float, order="C")

    def compute_objective(low_rank):
        return np.linalg.norm(low_rank, "nuc") + abs(X - low_rank).sum() / np.sqrt(len(X))

    peer_seconds, peer = time_call(lambda: run_pyrpca(X), 1, 3)
    print_row = start_table(
        "highway, 19200x200", "s", "pyrpca s", "ratio", "objective / pyrpca's", "gap"
    )
    for method in ("auto", "ialm", "pcp"):
        seconds, (low_rank, _, result) = time_call(lambda: run_ranksplit(frames, method))
        relative = compute_objective(low_rank.reshape(200, -1).T) / compute_objective(peer)
        print_row(
            method, seconds, peer_seconds, peer_seconds / seconds, f"{relative:.5f}", result.gap
        )


def benchmark_noise(_):
    print_row = start_table(
        "auto on", "missing", "runs", "true rank", "error / oracle's: mean", "worst"
    )
    for shape in [(200, 200, 10), (2000, 100, 5), (1000, 1000, 20)]:
        for missing in (0, 0.2):
            trials = []
            for seed, (sigma, fraction) in enumerate(
                (s, f) for s in (0.001, 0.01, 0.1, 0.3) for f in (0.05, 0.2)
            ):
                problem = make_planted_problem(
                    *shape, outliers=fraction, noise=sigma, missing=missing, seed=seed
                )
                result = rs.decompose(problem.X)
                ratio = compute_relative_error(
                    result.low_rank, problem.low_rank
                ) / compute_oracle_error(problem, shape[2])
                trials.append((result.rank == shape[2], ratio))
            has_true_rank, ratios = np.array(trials).T
            print_row(
                "{}x{}, rank {}".format(*shape),
                missing,
                len(trials),
                int(has_true_rank.sum()),
                ratios.mean(),
                ratios.max(),
            )


def benchmark_memory(_):
    print_row = start_table("peak beyond the input, all three parts built", "times the matrix")
    for shape in [(100000, 200), (200, 100000)]:
        X = make_planted_problem(*shape, 5).X
        tracemalloc.start()
        run_ranksplit(X, "pcp")
        print_row("pcp, {}x{}".format(*shape), tracemalloc.get_traced_memory()[1] / X.nbytes)
        tracemalloc.stop()


def benchmark_startup(_):
    setup_code = (
        "import numpy as np; g = np.random.default_rng(0);"
        "X = g.normal(size=(50, 2)) @ g.normal(size=(2, 40)) + 9.0 * (g.random((50, 40)) < 0.1)"
    )
    scripts = {
        "import numpy": ["-c", "import numpy"],
        "import ranksplit": ["-c", "import ranksplit"],
        "ranksplit --help": ["-m", "ranksplit", "--help"],
        "50x40, auto": ["-c", f"{setup_code}; import ranksplit; ranksplit.decompose(X).low_rank"],
        "50x40, pyrpca": ["-c", f"{setup_code}; import pyrpca; pyrpca.rpca_pcp_ialm(X, 50**-0.5)"],
    }
    print_row = start_table("a new process, with an empty compile cache", "s")
    with tempfile.TemporaryDirectory() as cache_directory:
        settings = {
            "env": {**os.environ, "NUMBA_CACHE_DIR": cache_directory},
            "stdout": subprocess.DEVNULL,
        }
        for name, arguments in scripts.items():
            command = [sys.executable, *arguments]
            print_row(name, time_call(lambda: subprocess.check_call(command, **settings), 7)[0])
    X = make_planted_problem(50, 40, 2).X
    print_row = start_table("50x40, warm", "ms")
    for method in ("auto", "pcp"):
        print_row(method, 1e3 * time_call(lambda: run_ranksplit(X, method), 20)[0])
    print_row("pyrpca", 1e3 * time_call(lambda: run_pyrpca(X), 20)[0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory that contains video/")
    sections = {
        "recovery": benchmark_recovery,
        "video": benchmark_video,
        "noise": benchmark_noise,
        "memory": benchmark_memory,
        "startup": benchmark_startup,
    }
    parser.add_argument("sections", nargs="*", choices=sections, help="default: all")
    arguments = parser.parse_args()
    for name in arguments.sections or sections:
        sections[name](arguments.data)
