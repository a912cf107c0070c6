"""Outlying rows: known outliers, false alarms on new rows, ROC AUC on ODDS, and speed.

python benchmarks/tables_rows.py DATA [known clean odds speed]
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.io
from harness import start_table, time_call
from sklearn.covariance import MinCovDet
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score

import ranksplit as rs


def benchmark_known_outliers(directory):
    print_row = start_table("table", "missed", "false alarms", "angle (degrees)", "PCA's angle")
    for name, columns, indices in (
        ("octane", slice(1, None), [24, 25, 35, 36, 37, 38]),
        ("hbk", slice(3), range(14)),
    ):
        X = pd.read_csv(directory / f"{name}.csv").to_numpy()[:, columns]
        is_outlying, pca = np.isin(np.arange(len(X)), indices), rs.RobustPCA(2).fit(X)
        is_flagged, expected = pca.predict(X) < 0, PCA(1).fit(X[~is_outlying]).components_[0]
        cosines = [abs(model.components_[0] @ expected) for model in (pca, PCA(1).fit(X))]
        errors = (int(x.sum()) for x in (is_outlying & ~is_flagged, is_flagged & ~is_outlying))
        print_row(name, *errors, *np.degrees(np.arccos(np.minimum(cosines, 1))))


def benchmark_clean_rows(_):
    print_row = start_table("training rows", "columns", "flagged, mean of 5 seeds", "maximum")
    for m, n in (1000, 20), (100, 10), (40, 200), (24, 1000):
        fractions = []
        for rng in map(np.random.default_rng, range(5)):
            X = rng.normal(rng.normal(size=(m + 500, 3)) @ rng.normal(size=(3, n)), 0.3)
            fractions.append(np.mean(rs.RobustPCA().fit(X[:m]).predict(X[m:]) < 0))
        print_row(m, n, np.mean(fractions), max(fractions))


def benchmark_odds(directory):
    print_row = start_table("set", "RobustPCA", "anomaly_scores", "IsolationForest")
    results = []
    for path in sorted(directory.glob("odds/*.mat")):
        data = scipy.io.loadmat(path)
        X, y = data["X"].astype(float), data["y"].ravel()
        scores = (
            -rs.RobustPCA().fit(X).score_samples(X),
            rs.decompose(X, standardize=True).anomaly_scores,
            -IsolationForest(random_state=0).fit(X).score_samples(X),
        )
        results.append([roc_auc_score(y, score) for score in scores])
        print_row(path.stem, *results[-1])
    print_row("mean", *np.mean(results, axis=0))


def benchmark_speed(directory):
    from pyrpca import rpca_pcp_ialm

    X = scipy.io.loadmat(directory / "odds/musk.mat")["X"].astype(float)
    print_row = start_table("fit on musk", "seconds")
    print_row("RobustPCA", time_call(partial(rs.RobustPCA().fit, X), repeats=2)[0])
    run_pcp = partial(rpca_pcp_ialm, X, len(X) ** -0.5, verbose=False)
    for name, fit in ("pyrpca", run_pcp), ("MinCovDet", partial(MinCovDet(random_state=0).fit, X)):
        print_row(name, time_call(fit, repeats=1)[0])


BENCHMARKS = {
    "known": benchmark_known_outliers,
    "clean": benchmark_clean_rows,
    "odds": benchmark_odds,
    "speed": benchmark_speed,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", choices=BENCHMARKS)
    arguments = parser.parse_args()
    for name in arguments.names or BENCHMARKS:
        BENCHMARKS[name](arguments.data / "tables")
