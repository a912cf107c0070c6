"""Compare the default method with simple baselines.

    python benchmarks/default_method.py families [--count N] [--split S] [--interface I] [--jobs N]
    python benchmarks/default_method.py video DATA [--split S]

`families` divides the error of L on planted problems by that of the best baseline: the input,
an SVD truncated at the true rank, or `pcp`. `video` scores the mask abs(X - L) > 25 against the
ground truth of the sequences in DATA/video.
"""

import argparse
import hashlib
import json
import multiprocessing
import os
import sys
import warnings
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import ranksplit as rs

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from families import DEVELOPMENT_FAMILIES, compute_baseline_error, compute_error, make_problem
from held_out_families import HELD_OUT_FAMILIES

FAMILIES = {"development": DEVELOPMENT_FAMILIES, "held-out": HELD_OUT_FAMILIES}
THREAD_VARIABLES = [
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
]

# Frame numbers. HighwayI, CaVignal and canoe are too short for two disjoint windows.
WINDOWS = {
    "development": {
        "highway": range(700, 850),
        "HighwayI": range(1, 200),
        "CAVIAR2": range(1, 200),
        "CaVignal": range(1, 200),
        "canoe": range(850, 1050),
        "office": range(570, 770),
        "pedestrians": range(400, 600),
        "traffic": range(950, 1150),
    },
    "held-out": {
        "highway": range(1400, 1600),
        "HighwayI": range(191, 341),
        "CAVIAR2": range(261, 461),
        "CaVignal": range(109, 259),
        "canoe": range(1040, 1190),
        "office": range(1851, 2051),
        "pedestrians": range(850, 1050),
        "traffic": range(1371, 1571),
    },
}
BACKGROUND_METHODS = {
    "decompose": lambda X: rs.decompose(X).low_rank,
    "ialm": lambda X: rs.decompose(X, "ialm").low_rank,
    "median": lambda X: np.median(X, axis=0),
}
FOREGROUND_THRESHOLD = 25
FOREGROUND_LABEL = 255
MAX_BACKGROUND_LABEL = 50  # Shadows are background; labels 85 and 170 are not scored.


def fit_dataframe(X):
    import pandas as pd

    return rs.decompose(pd.DataFrame(X)).low_rank.to_numpy()


INTERFACES = {
    "array": lambda X: rs.decompose(X).low_rank,
    "dataframe": fit_dataframe,
    "estimator": lambda X: rs.RobustPCA().fit(X).low_rank_,
}


def evaluate_problem(problem, interface, baseline_errors):
    """Return the problem's cache key, the baseline's error and the default method's error."""
    split, name, seed = problem
    X, L = make_problem(FAMILIES[split][name], seed)
    # A key derived from the data invalidates the entry when a family changes.
    key = hashlib.sha256(X.tobytes() + L.tobytes()).hexdigest()[:16]
    with warnings.catch_warnings(action="ignore"):
        baseline_error = baseline_errors.get(key) or compute_baseline_error(X, L)
        try:
            error = compute_error(INTERFACES[interface](X), L)
        except (ArithmeticError, ValueError) as exception:
            print(f"{name}, seed {seed}: {exception!r}", file=sys.stderr)
            error = np.inf
    return key, baseline_error, np.inf if np.isnan(error) else error


def format_ratios(label, ratios):
    ratios = np.array(ratios)
    return (
        f"{label:<20}{len(ratios):>6}{np.mean(ratios > 2):>9.1%}{np.mean(ratios > 10):>9.1%}"
        f"{np.median(ratios):>9.2f}"
    )


def print_split(split, ratios_by_family):
    """Print one row per family, then the total. A ratio's index in its list is its seed."""
    print(f"\n{split:<20}{'count':>6}{'> 2x':>9}{'> 10x':>9}{'median':>9}  failing seed (ratio)")
    for name, ratios in ratios_by_family.items():
        failures = [f"{seed} ({ratio:.3g})" for seed, ratio in enumerate(ratios) if ratio > 2]
        print(f"{format_ratios(name, ratios)}  {', '.join(failures)}".rstrip())
    print(format_ratios("total", np.concatenate(list(ratios_by_family.values()))))


def run_families(splits, arguments):
    families = [(split, name) for split in splits for name in FAMILIES[split]]
    problems = [
        (*families[index % len(families)], index // len(families))
        for index in range(arguments.count)
    ]
    cache_path = arguments.baseline_cache
    baseline_errors = {}
    if cache_path and cache_path.exists():
        baseline_errors = dict(map(json.loads, cache_path.read_text().splitlines()))
    evaluate = partial(
        evaluate_problem, interface=arguments.interface, baseline_errors=baseline_errors
    )

    # Spawned workers read these variables when they import NumPy; forked ones would not.
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
    ratios = defaultdict(lambda: defaultdict(list))
    with (
        ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as executor,
        Path(cache_path or os.devnull).open("a", buffering=1) as cache_file,
    ):
        results = zip(problems, executor.map(evaluate, problems), strict=True)
        for (split, name, _), (key, baseline_error, error) in results:
            ratios[split][name].append(error / baseline_error)
            if key not in baseline_errors:
                print(json.dumps([key, baseline_error]), file=cache_file)
    for split, ratios_by_family in ratios.items():
        print_split(split, ratios_by_family)


def read_frames(directory, frame_numbers):
    """Map each of `frame_numbers` in `directory` to its flattened, grey, half-size image."""
    from PIL import Image

    paths = {int(path.stem[2:]): path for path in directory.glob("??" + "[0-9]" * 6 + ".*")}
    return {
        number: np.asarray(Image.open(paths[number]).convert("L"))[::2, ::2].ravel()
        for number in frame_numbers
        if number in paths
    }


def compute_f_measure(mask, labels):
    is_foreground = labels == FOREGROUND_LABEL
    true_positive_count = np.sum(mask & is_foreground)
    false_positive_count = np.sum(mask & (labels <= MAX_BACKGROUND_LABEL))
    return (
        2 * true_positive_count / (true_positive_count + is_foreground.sum() + false_positive_count)
    )


def evaluate_window(directory, frame_numbers):
    """Return the F-measure of each background method, over the labelled frames."""
    frames = read_frames(directory / "input", frame_numbers)
    if len(frames) < len(frame_numbers):
        sys.exit(f"{directory / 'input'} has {len(frames)} of the frames in {frame_numbers}.")
    label_directory = directory / "groundtruth_cdnet"
    if not label_directory.exists():
        label_directory = directory / "groundtruth"
    labels_by_number = read_frames(label_directory, frame_numbers)
    labelled_rows = [frame_numbers.index(number) for number in labels_by_number]
    labels = np.stack(list(labels_by_number.values()))
    X = np.stack(list(frames.values()))
    return [
        compute_f_measure(abs(X - fit(X))[labelled_rows] > FOREGROUND_THRESHOLD, labels)
        for fit in BACKGROUND_METHODS.values()
    ]


def format_scores(label, scores):
    return f"{label:<24}" + "".join(f"{score:>11.3f}" for score in scores)


def run_video(splits, arguments):
    for split in splits:
        print(f"\n{split:<24}" + "".join(f"{name:>11}" for name in BACKGROUND_METHODS))
        scores = []
        for name, window in WINDOWS[split].items():
            scores.append(evaluate_window(arguments.data / "video" / name, window))
            print(format_scores(f"{name} {window[0]}-{window[-1]}", scores[-1]), flush=True)
        print(format_scores("mean", np.mean(scores, axis=0)))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    sections = parser.add_subparsers(dest="section", required=True)
    families = sections.add_parser("families", help="errors on planted problems")
    families.add_argument("--count", type=int, default=2000, help="total number of problems")
    families.add_argument("--interface", choices=INTERFACES, default="array")
    families.add_argument("--jobs", type=int, default=1, help="single-threaded worker processes")
    families.add_argument("--baseline-cache", type=Path, help="JSON Lines file of baseline errors")
    families.set_defaults(run=run_families)
    video = sections.add_parser("video", help="F-measure of the foreground")
    video.add_argument("data", type=Path, help="directory that contains video/")
    video.set_defaults(run=run_video)
    for section in (families, video):
        section.add_argument("--split", choices=[*FAMILIES, "all"], default="all")
    arguments = parser.parse_args()
    arguments.run(list(FAMILIES) if arguments.split == "all" else [arguments.split], arguments)


if __name__ == "__main__":
    main()
