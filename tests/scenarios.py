"""Inputs that together cover every branch that differs between storage types."""

import numpy as np
from problems import compute_relative_error, make_planted_problem

import ranksplit as rs
from ranksplit.decomposition import METHODS

PORTABLE_METHODS = [name for name, method in METHODS.items() if method.is_portable]
NONPORTABLE_METHODS = sorted(set(METHODS) - set(PORTABLE_METHODS))
X = make_planted_problem(600, 48, 2, outliers=0.03).X


def make_scenarios():
    """Map each scenario name to (data, method, options)."""
    rng = np.random.default_rng(1)
    with_missing = np.where(rng.random(X.shape) < 0.1, np.nan, X)
    with_missing[7], with_missing[:, 5] = np.nan, np.nan
    with_sentinels = np.where(rng.random(X.shape) < 0.01, 1e37, X)
    counts = rng.integers(1, 9, (600, 2)) @ rng.integers(1, 9, (2, 48))
    counts = np.where(rng.random(X.shape) < 0.03, 250, counts)
    heteroscedastic = X + rng.normal(size=X.shape) * np.geomspace(0.003, 0.3, 48)
    wide = make_planted_problem(20, 1200, 2, outliers=0, noise=0.05).X
    feature_noise = rng.normal(X.T[:, :200], np.geomspace(0.03, 0.3, 200))
    loose_options = {"max_iter": 40, "tol": 1e-2}
    return {
        **{
            name: (X, name, loose_options if name in ("it", "admm") else {})
            for name in PORTABLE_METHODS
        },
        "wide": (X.T.copy(), "pcp", {}),
        "frames": (counts.T.astype("uint8").reshape(48, 30, 20), "auto", {}),
        "uint16": (counts.astype("uint16"), "ialm", {}),
        "float32": (X.astype("float32"), "pcp", {}),
        "complex": (X * np.exp(1j * np.arange(48)), "pcp", {}),
        "complex64": ((X * np.exp(1j * np.arange(48))).astype("complex64"), "auto", {}),
        "square": (make_planted_problem(300, 280, 4).X, "auto", {}),
        "missing": (with_missing, "auto", {}),
        "missing wide": (with_missing.T.copy(), "pcp", {}),
        "mask": (X, "pcp", {"mask": rng.random(X.shape) > 0.1}),
        "weights": (X, "sqrt", {"weights": rng.uniform(0.9, 1.1, 48)}),
        "lod": (counts.astype(float), "pcp", {"lod": 6.0, "nonnegative": True}),
        "start": (X, "fastpcp", {"start": make_planted_problem(600, 48, 2).low_rank, "rank": 2}),
        "standardize": (X * np.geomspace(1, 1e4, 48), "auto", {"standardize": True}),
        "fill values": (with_sentinels, "auto", {}),
        "column offsets": (X + 1e5 * np.arange(1, 49), "auto", {}),
        "row offsets": (X + 1e5 * rng.uniform(1, 2, (600, 1)), "pcp", {}),
        "tiny": (X * 1e-200, "ialm", {}),
        "uneven noise": (heteroscedastic, "auto", {}),
        "uneven noise wide": (heteroscedastic.T.copy(), "auto", {}),
        "uneven features wide": (feature_noise, "auto", {}),
        "outlier samples": (np.vstack([rng.normal(0, 5, (2, 1200)), wide]), "auto", {}),
        "zeros": (0 * X, "pcp", {}),
    }


SCENARIOS = make_scenarios()


def assert_same_as_in_memory(name, decompose, download=np.asarray):
    """`decompose` uses the storage under test; `download` converts its arrays to NumPy."""
    data, method, options = SCENARIOS[name]
    data_copy = data.copy()
    expected = rs.decompose(data, method, **options)
    result = decompose(data_copy, method, **options)
    np.testing.assert_array_equal(data_copy, data)
    assert (result.rank, result.converged) == (expected.rank, expected.converged)
    size = np.nanmax(abs(expected.low_rank - np.nanmedian(expected.low_rank.real))) or 1
    tolerance = 1e-3 if data.dtype.char in "fF" else 1e-6
    for part in ("low_rank", "sparse", "noise", "scores"):
        actual, reference = download(getattr(result, part)), getattr(expected, part)
        assert (actual.shape, actual.dtype) == (reference.shape, reference.dtype)
        np.testing.assert_array_equal(np.isnan(actual), np.isnan(reference))
        if part == "low_rank" and reference.any():
            normalized = np.nan_to_num(actual) / size, np.nan_to_num(reference) / size
            assert compute_relative_error(*normalized) < tolerance
        np.testing.assert_allclose(actual, reference, rtol=tolerance, atol=100 * tolerance * size)
    if "lod" not in options:
        observed = (data == data) & options.get("mask", True)
        parts = [download(x)[observed] for x in (result.low_rank, result.sparse, result.noise)]
        assert np.isfinite(parts).all()
        rounding_bound = 10 * np.finfo(parts[0].dtype).eps * sum(map(abs, parts))
        assert np.all(abs(sum(parts) - data[observed]) <= rounding_bound)
    factors, reference = result.factors, expected.factors
    assert download(factors.left).shape == reference.left.shape
    np.testing.assert_allclose(download(factors.values), reference.values, rtol=100 * tolerance)
    return result
