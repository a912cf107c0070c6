"""Edge cases and invalid input."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from problems import compute_relative_error

import ranksplit as rs
from ranksplit.cli import main
from ranksplit.decomposition import METHODS


def make_corrupted_matrix(m, n, rank):
    rng = np.random.default_rng(0)
    low_rank = rng.normal(size=(m, rank)) @ rng.normal(size=(rank, n))
    return low_rank + rng.choice([-10.0, 0, 10], (m, n), p=[0.01, 0.98, 0.01]), low_rank


X, L0 = make_corrupted_matrix(80, 60, 2)
MISSING = np.arange(X.size).reshape(X.shape) % 11 == 0
X_WITH_NAN = np.where(MISSING, np.nan, X)
CORE_METHODS = pytest.mark.parametrize("method", ["auto", "pcp", "ialm"])


@CORE_METHODS
def test_unsigned_integers_do_not_overflow(method):
    counts = np.outer(np.arange(10, 22), np.arange(5, 13)).astype("uint8")
    counts[3, 4] = 0
    result = rs.decompose(counts, method)
    assert (result.low_rank[3, 4], result.sparse[3, 4]) == pytest.approx((117, -117), abs=1e-2)


@CORE_METHODS
@pytest.mark.parametrize("encoding", ["nan", "masked array", "mask"])
def test_missing_value_encodings_are_equivalent(method, encoding):
    data, options = {
        "nan": (X_WITH_NAN, {}),
        "masked array": (np.ma.masked_invalid(X_WITH_NAN), {}),
        "mask": (np.where(MISSING, np.inf, X), {"mask": ~MISSING}),
    }[encoding]
    result = rs.decompose(data, method, **options)
    assert compute_relative_error(result.low_rank, L0) < 1e-5
    assert not result.sparse[MISSING].any()


@CORE_METHODS
def test_entirely_missing_rows_and_columns_stay_nan(method):
    data = X.copy()
    data[3] = data[:, 5] = np.nan
    low_rank = rs.decompose(data, method).low_rank
    assert np.array_equal(np.isnan(low_rank), np.isnan(data))
    assert np.nanmax(abs(low_rank - L0)) < 1e-4


@CORE_METHODS
@pytest.mark.parametrize(
    ("data", "options"), [(X, {"max_iter": 3}), (X.astype("float32"), {"tol": 1e-14})]
)
def test_nonconvergence_warns_and_sets_converged(method, data, options):
    with pytest.warns(rs.ConvergenceWarning, match="residual of"):
        result = rs.decompose(data, method, **options)
    assert not result.converged
    assert np.isfinite(result.low_rank + result.sparse).all()


@CORE_METHODS
def test_static_frames_with_one_outlier_each(method):
    frames = np.tile(np.linspace(50, 150, 256), (30, 1))
    frames[range(30), range(0, 240, 8)] = 255
    result = rs.decompose(frames, method)
    assert (result.rank, np.count_nonzero(result.sparse)) == (1, 30)


def test_default_lam_uses_the_longer_dimension():
    tall, _ = make_corrupted_matrix(400, 40, 2)
    assert [rs.decompose(data, "pcp").settings["lam"] for data in (tall, tall.T)] == [0.05, 0.05]


def test_noise_is_separated_from_low_rank_and_outliers():
    result = rs.decompose(X + 0.1 * np.random.default_rng(1).normal(size=X.shape))
    assert result.rank == 2
    assert np.mean((result.sparse != 0) != (X != L0)) < 1e-3


def test_outlying_sample_has_the_highest_score():
    data = X.copy()
    data[5] = np.random.default_rng(1).normal(0, 10, 60)
    result = rs.decompose(data)
    assert (result.scores.argmax(), result.rank) == (5, 2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("value", [0, 7])
def test_constant_matrices(method, value):
    result = rs.decompose(np.full((12, 20), float(value)), method)
    np.testing.assert_allclose(result.low_rank, value, rtol=1e-3 if method == "it" else 1e-5)
    assert result.rank == bool(value)
    assert not result.sparse.any()


def test_rank_cap_is_reported():
    data, _ = make_corrupted_matrix(200, 200, 15)
    uncapped, capped = rs.decompose(data), rs.decompose(data, rank=5)
    assert (uncapped.rank, uncapped.settings["rank_capped"]) == (15, False)
    assert (capped.rank, capped.settings["rank_capped"]) == (5, True)
    assert "capped" in repr(capped)


def test_containers_keep_their_labels():
    table = (
        pd.DataFrame(X_WITH_NAN, index=range(100, 180)).add_prefix("c").astype({"c1": "Float64"})
    )
    low_rank = rs.decompose(table).low_rank
    assert low_rank.index.equals(table.index)
    assert low_rank.columns.equals(table.columns)
    assert compute_relative_error(low_rank.to_numpy(), L0) < 1e-5
    data_array = xr.DataArray(
        X.reshape(80, 6, 10), dims=("t", "y", "x"), coords={"t": np.arange(80) / 2}
    )
    xr.testing.assert_allclose(
        rs.decompose(data_array).low_rank,
        data_array.copy(data=L0.reshape(data_array.shape)),
        atol=1e-5,
    )
    assert compute_relative_error(rs.decompose(scipy.sparse.csr_array(X)).low_rank, L0) < 1e-5


@pytest.mark.parametrize("method", ["auto", "pcp"])
def test_dataframe_result_is_invariant_to_column_units(method):
    data, units = X + 0.1 * np.random.default_rng(1).normal(size=X.shape), np.logspace(-9, 9, 60)
    baseline, mixed = (rs.decompose(pd.DataFrame(d), method) for d in (data, data * units))
    assert compute_relative_error(mixed.low_rank / units, baseline.low_rank) < 1e-6
    np.testing.assert_allclose(mixed.scores, baseline.scores, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("method", ["auto", "pcp", "sqrt"])
def test_values_below_lod_are_censored(method):
    rng = np.random.default_rng(0)
    truth = rng.gamma(2, size=(300, 2)) @ rng.gamma(2, size=(2, 30))
    limits = np.quantile(truth, 0.3, axis=0)
    data = np.where(truth < limits, 0, truth + 0.05 * rng.normal(size=truth.shape))
    censored, uncensored = (
        rs.decompose(data, method, lod=lod).low_rank for lod in (limits * 0.999, None)
    )
    assert compute_relative_error(censored, truth) < compute_relative_error(uncensored, truth) * (
        0.3 if method == "auto" else 0.7
    )


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.where(np.arange(60) == 4, np.inf, X), {}, r"infinity at \(0, 4\)"),
        (np.arange(1.0, 10)[None], {}, r"shape \(1, 9\)"),
        (np.arange(1.0, 10)[:, None], {}, r"shape \(9, 1\)"),
        (np.empty((0, 5)), {}, r"shape \(0, 5\)"),
        (np.arange(9.0), {}, r"shape \(9,\)"),
        ([["1", "2"], ["3", "4"]], {}, "not text"),
        ([[1, 2], [3]], {}, "not a rectangular array"),
        (pd.DataFrame({"a": [1, 2], "label": ["x", "y"]}), {}, "column 'label'"),
        (np.full((3, 3), np.nan), {}, "every entry"),
        (X, {"mask": np.ma.masked_invalid(X_WITH_NAN)}, "booleans, True where X is observed"),
        (X, {"mask": np.ones((3, 3), bool)}, r"mask has shape \(3, 3\)"),
        (X, {"method": "pcp", "weights": -np.ones(60)}, r"weights\[0, 0\]=-1.0; expected"),
        (X, {"method": "svd"}, "unknown method 'svd'"),
        (X, {"method": "pcp", "rank": 2}, "'pcp' does not take the option 'rank'"),
        (X, {"forgetting": 0.9}, "'auto' does not take the option 'forgetting'"),
        (X, {"method": "pcp", "lam": -1}, "lam must be"),
        (X, {"max_iter": 2.5}, "max_iter must be"),
        (X, {"method": "godec", "rank": 61}, "rank from 1 to 60"),
        (X, {"method": "gnrpca", "penalty": "l7"}, "penalty must be"),
        (X, {"method": "gnrpca", "penalty": np.cos}, "penalty must map"),
        (X, {"noise": 1, "standardize": True}, "units of X"),
        (X_WITH_NAN, {"method": "lsd"}, "'lsd' does not take missing"),
        (X * 1j, {"method": "godec"}, "'godec' does not take complex"),
    ],
)
def test_invalid_input_raises_a_specific_error(data, options, message):
    with pytest.raises(ValueError, match=message):
        rs.decompose(data, **options)


def test_oversized_input_is_rejected_before_loading():
    shape = 10**7, 10**6
    for data in (scipy.sparse.coo_array(shape), np.broadcast_to(1.0, shape)):
        with pytest.raises(MemoryError, match=r"TB|TiB"):
            rs.decompose(data)


def test_manual_matches_the_registry():
    page = (Path(__file__).parents[2] / "docs/methods.md").read_text()
    for method in METHODS.values():
        section = page.split(f"### {method.name}\n")[1].split("###")[0]
        assert all(text in " ".join(section.split()) for text in method.describe().values())


def test_methods_command_lists_every_method(capsys):
    with pytest.raises(SystemExit) as exit_info:
        main(["methods"])
    assert not exit_info.value.code
    assert set(METHODS) <= set(capsys.readouterr().out.splitlines())


@pytest.mark.parametrize("arguments", [["methods", "svd"], ["methods", "--bogus"], ["video"]])
def test_usage_error_prints_one_line_and_exits_with_2(arguments, capsys):
    with pytest.raises(SystemExit) as exit_info:
        main(arguments)
    assert (exit_info.value.code, len(capsys.readouterr().err.splitlines())) == (2, 1)
