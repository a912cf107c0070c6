"""Quality on tables: real ones, and planted ones with uneven noise.

python benchmarks/tables_quality.py DATA    # DATA/tables contains the two CSV files
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from harness import start_table
from sklearn import datasets
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.metrics import average_precision_score

import ranksplit as rs
from ranksplit.estimator import RobustPCA

FIREWORK_DATES = {"2006-07-04", "2010-07-04", "2018-07-04", "2020-07-05"}


def split_with_decompose(X):
    result = rs.decompose(X)
    return np.asarray(result.low_rank), np.asarray(result.sparse), result.rank


def split_with_estimator(X):
    """The returned rank excludes the center."""
    pca = RobustPCA().fit(X)
    return np.asarray(pca.low_rank_), np.asarray(pca.sparse_), pca.n_components_


def truncate_rank(X, rank):
    u, s, vt = np.linalg.svd(X, full_matrices=False)
    return (u[:, :rank] * s[:rank]) @ vt[:rank]


def generate_planted_tables(rng):
    """Yield (name, rank, low-rank part, low-rank part with noise)."""
    low_rank = rng.normal(size=(1000, 4)) @ rng.normal(size=(4, 40))
    yield "noise differs 25-fold", 4, low_rank, rng.normal(low_rank, np.geomspace(0.04, 1, 40))
    low_rank = rng.normal(size=(2000, 2)) @ rng.normal(size=(2, 8))
    yield "2000x8", 2, low_rank, rng.normal(low_rank, 0.1)
    yield "2000x8, no noise", 2, low_rank, low_rank
    low_rank = rng.exponential(size=(2000, 4)) @ rng.exponential(size=(4, 100))
    low_rank *= 0.3 / low_rank.mean()
    yield "Poisson, mean 0.3", 4, low_rank, rng.poisson(low_rank).astype(float)
    low_rank = rng.uniform(0.1, 1, (1000, 3)) ** 2 @ rng.uniform(0.1, 1, (3, 60)) ** 2
    low_rank *= 500 / low_rank.max()
    yield "Poisson, means to 500", 3, low_rank, rng.poisson(low_rank).astype(float)


def benchmark_planted_tables(split_table, seed):
    print_row = start_table(
        "planted, 5% outliers",
        "rank",
        "estimated",
        "error",
        "PCA's",
        "false positives: small entries",
        "large entries",
    )
    rng = np.random.default_rng(seed)
    for name, rank, low_rank, noisy in generate_planted_tables(rng):
        outlier_mask = rng.random(low_rank.shape) < 0.05
        signs = 1 if noisy.min() >= 0 else rng.choice([-1, 1], low_rank.shape)
        magnitudes = np.round(rng.uniform(5, 15, low_rank.shape) * noisy.std())
        estimate, sparse, estimated_rank = split_table(noisy + outlier_mask * signs * magnitudes)
        errors = (
            np.linalg.norm(fit - low_rank) / np.linalg.norm(low_rank)
            for fit in (estimate, truncate_rank(noisy, rank))
        )
        is_small = abs(low_rank) < np.median(abs(low_rank))
        false_positive_rates = (
            np.mean(sparse[~outlier_mask & subset] != 0) for subset in (is_small, ~is_small)
        )
        print_row(name, rank, estimated_rank, *errors, *false_positive_rates)


def benchmark_flagging(split_table, tables):
    loaders = datasets.load_wine, datasets.load_breast_cancer, datasets.load_digits
    bundled = {load.__name__[5:]: load(as_frame=True).data for load in loaders}
    print_row = start_table(
        "table", "rank", "fraction flagged", "fireworks in the first 8 of column K"
    )
    for name, frame in (tables | bundled).items():
        _, sparse, rank = split_table(frame)
        detections = ""
        if "K" in frame:
            top_rows = np.argsort(-abs(sparse[:, frame.columns.get_loc("K")]))[:8]
            detections = f"{len(FIREWORK_DATES & set(frame.index[top_rows]))} of 4"
        print_row(name, rank, np.count_nonzero(sparse) / frame.count().sum(), detections)


def benchmark_corruption(split_table, tables, seed):
    """Hide 10% of the entries and shift 5% by 5 standard deviations. Peers get scaled columns."""
    print_row = start_table(
        "table", "method", "error on hidden entries", "average precision on outliers"
    )
    for name, frame in tables.items():
        rng = np.random.default_rng(seed)
        truth = ((frame - frame.mean()) / frame.std()).to_numpy()
        uniform = np.where(np.isnan(truth), np.nan, rng.random(truth.shape))
        hidden_mask, outlier_mask = uniform < 0.1, uniform > 0.95
        corruption = np.where(
            hidden_mask, np.nan, 5 * outlier_mask * rng.choice([-1, 1], truth.shape)
        )
        X, observed_mask = truth + corruption, uniform >= 0.1

        low_rank, sparse, rank = split_table(frame + corruption * frame.std().to_numpy())
        low_rank = (low_rank - frame.mean().to_numpy()) / frame.std().to_numpy()
        deviations = abs(X - np.nanmedian(X, axis=0))
        filled = np.nan_to_num(X)
        results = {
            "ranksplit": (np.nan_to_num(low_rank), abs(X - low_rank)),
            "ranksplit, sparse part only": (None, abs(sparse) / frame.std().to_numpy()),
            "KNNImputer": (KNNImputer().fit_transform(X), None),
            "IterativeImputer": (IterativeImputer(random_state=0).fit_transform(X), None),
            "robust z-scores": (None, deviations / (np.nanmedian(deviations, axis=0) + 1e-9)),
        }
        for k in (1, 2, 3, rank):
            results[f"PCA residuals, rank {k}"] = None, abs(filled - truncate_rank(filled, k))
        for method, (imputed, score) in results.items():
            print_row(
                name,
                method,
                "" if imputed is None else abs(imputed - truth)[hidden_mask].mean(),
                ""
                if score is None
                else average_precision_score(outlier_mask[observed_mask], score[observed_mask]),
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--estimator", action="store_true", help="RobustPCA, not decompose")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", message=r"\[IterativeImputer\]")
    split_table = split_with_estimator if arguments.estimator else split_with_decompose
    paths = [
        arguments.data / f"tables/{name}.csv" for name in ("birmingham_parking", "queens_pm25")
    ]
    tables = {path.stem: pd.read_csv(path, index_col=0) for path in paths}
    benchmark_planted_tables(split_table, arguments.seed)
    benchmark_flagging(split_table, tables)
    benchmark_corruption(split_table, tables, arguments.seed)


if __name__ == "__main__":
    main()
