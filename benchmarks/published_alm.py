"""Exact against inexact ALM over frame count and resolution, on each device present."""

from functools import partial
from importlib.util import find_spec

import numpy as np
from harness import start_table, time_call
from published_survey import load_spaced_frames, make_parser

import ranksplit as rs
from ranksplit.comparison.trials import time_method

SIZES = (25, 0.5), (50, 0.5), (100, 0.5), (50, 0.25), (50, 1.0)  # frames, and their scale
METHODS = "ealm", "ialm"


def detect_devices():
    """Return the `decompose` options for each available device."""
    devices = {"cpu": {}}
    if find_spec("torch"):
        import torch

        if torch.cuda.is_available():
            devices["cuda"] = {"device": "cuda"}
    return devices


def compute_objective(X, result):
    """Return the PCP objective at the feasible point (L, X - L)."""
    l1_norm = abs(X - result.low_rank).sum(dtype=float)
    return result.factors.values.sum(dtype=float) + result.settings["lam"] * l1_norm


def main():
    data_directory = make_parser(__doc__).parse_args().data
    count_rows, time_rows = [], []
    for frame_count, scale in SIZES:
        frames, _ = load_spaced_frames(data_directory / "video" / "highway", frame_count, scale)
        X = np.float32(list(frames.values()))
        svd_seconds, _ = time_call(
            lambda: np.linalg.svd(X.reshape(frame_count, -1).T, full_matrices=False), 1, 0.3
        )
        for device, options in detect_devices().items():
            rs.decompose(X, "ialm", tol=0.1, **options)  # warm up the device
            results = [time_method(partial(rs.decompose, X, **options), m) for m in METHODS]
            (exact, exact_seconds), (inexact, inexact_seconds) = results
            case = device, frame_count, f"{X.shape[2]}x{X.shape[1]}"
            excess = compute_objective(X, inexact) / compute_objective(X, exact) - 1
            steps = (f"{r.n_iter}{'' if r.converged else ' (unfinished)'}" for r, _ in results)
            count_rows.append((*case, *steps, exact.rank, inexact.rank, f"{excess:.3%}"))
            step_milliseconds = (1e3 * seconds / result.n_iter for result, seconds in results)
            time_rows.append(
                (
                    *case,
                    exact_seconds,
                    inexact_seconds,
                    exact_seconds / inexact_seconds,
                    *step_milliseconds,
                    1e3 * svd_seconds,
                )
            )
    case = "device", "frames", "size"
    print_row = start_table(
        *case,
        *make_column_titles("steps"),
        *make_column_titles("rank"),
        "ialm's objective over ealm's",
    )
    for cells in count_rows:
        print_row(*cells)
    print_row = start_table(
        *case,
        *make_column_titles("s"),
        "ratio",
        *make_column_titles("ms per step"),
        "one LAPACK SVD, ms",
    )
    for cells in time_rows:
        print_row(*cells)


def make_column_titles(title):
    return [f"{method}, {title}" for method in METHODS]


if __name__ == "__main__":
    main()
