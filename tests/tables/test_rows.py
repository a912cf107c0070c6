"""Outlying rows, imputation, thresholds and the summary of `ranksplit split`."""

import numpy as np
import pandas as pd
import pytest

OUTLYING_INDICES = [5, 17, 60, 61, 62, 140]


@pytest.fixture
def table(tmp_path):
    """Rank 2 with noise, written to in.csv. The columns m0 to m5 are censored at 0."""
    rng = np.random.default_rng(0)
    values = rng.normal(rng.normal(size=(150, 2)) @ rng.normal(size=(2, 12)) + 2, 0.1)
    values[OUTLYING_INDICES] += 2 * (-1) ** np.arange(12)
    values[:, :6] = values[:, :6].clip(0)
    values[rng.random(values.shape) < 0.03] = np.nan
    values[100] = np.nan
    table = pd.DataFrame(values, [f"<r{index}>" for index in range(150)]).add_prefix("m").round(4)
    table.to_csv(tmp_path / "in.csv", index_label="name")
    return table


def read_output(tmp_path, name):
    return pd.read_csv(tmp_path / "out" / f"{name}.csv", index_col=0)


def test_default_outputs_and_summary(tmp_path, run_split, table):
    summary = run_split(tmp_path / "in.csv")
    rows, low_rank, imputed, sparse, noise = (
        read_output(tmp_path, name) for name in ("rows", "low_rank", "imputed", "sparse", "noise")
    )
    assert rows.index.tolist() == table.index.tolist()
    assert rows.outlying.iloc[OUTLYING_INDICES].all()
    assert summary["outlying_rows"] == rows.outlying.sum() < 30
    assert rows.outlying.equals(rows.anomaly_score > 0)
    assert np.flatnonzero(rows.score_distance.isna()).tolist() == [100]
    np.testing.assert_array_equal(imputed, table.fillna(low_rank))
    np.testing.assert_allclose((low_rank + sparse + noise)[table.notna()], table, atol=1e-9)
    assert low_rank.iloc[:, :6].min().min() == 0 > low_rank.iloc[:, 6:].min().min()

    assert summary["fitted_columns"] == table.columns.tolist()
    cleaned = read_output(tmp_path, "cleaned")
    expected = 1 - ((cleaned - low_rank) ** 2).mean() / cleaned.var(ddof=0)
    assert summary["variance_explained"] == pytest.approx(expected.mean())
    for key, axis in ("most_outliers_by_row", 1), ("most_outliers_by_column", 0):
        assert summary[key] == (sparse != 0).sum(axis=axis).nlargest(5).to_dict()
    page = (tmp_path / "out/report.html").read_text()
    assert "Outlier map" in page
    assert "&lt;r17&gt;" in page
    assert "<r" not in page.replace("<rect", "")


@pytest.mark.parametrize("threshold", [2, 8])
def test_threshold_selects_cells_by_score(tmp_path, run_split, table, threshold):
    outputs = "low_rank,sparse,outliers"
    run_split(tmp_path / "in.csv", "--threshold", str(threshold), "--outputs", outputs)
    residuals = table - read_output(tmp_path, "low_rank")
    scores = residuals.abs() / (1.4826 * (residuals - residuals.median()).abs().median())
    is_outlier = read_output(tmp_path, "sparse") != 0
    assert scores[is_outlier].min().min() > 0.95 * threshold
    assert scores[~is_outlier].max().max() < 1.05 * threshold
    assert read_output(tmp_path, "outliers").score.min() >= threshold


@pytest.mark.parametrize("threshold", ["0", "nan"])
def test_invalid_threshold_is_rejected(tmp_path, run_split, table, threshold):
    error = run_split(tmp_path / "in.csv", "--threshold", threshold, expect_error=True)
    assert "--threshold" in error


@pytest.mark.parametrize(("shape", "method"), [((40, 50, 50), "auto"), ((40, 12, 3), "tensor")])
def test_rows_and_threshold_of_a_stack(tmp_path, run_split, shape, method):
    rng = np.random.default_rng(0)
    stack = rng.normal(rng.uniform(1, 2, (40, 1, 1)) * rng.uniform(1, 2, shape[1:]), 0.01)
    stack[9, :5, :3] += 3
    np.save(tmp_path / "in.npy", stack)
    run_split(tmp_path / "in.npy", "--method", method, "--outputs", "rows", "--threshold", "5")
    assert read_output(tmp_path, "rows").anomaly_score.idxmax() == 9
