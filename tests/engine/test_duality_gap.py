"""The duality gap of each certified method brackets the optimum that cvxpy computes."""

import cvxpy as cp
import numpy as np
import pytest
from problems import make_planted_problem

import ranksplit as rs
from ranksplit.solvers.duality_gap import bound_spectral_norm

M, N = 20, 12
X = make_planted_problem(M, N, 2, noise=0.1).X
LAM = 1 / np.sqrt(M)
WEIGHTS = np.random.default_rng(0).uniform(0.3, 2, X.shape)
NU = 0.1 * (np.sqrt(M) + np.sqrt(N))
CENSORED = X < 0.2


def compute_l1_penalty(r):
    return LAM * cp.sum(cp.abs(r))


def compute_window_norm(r):
    pixels = np.arange(N).reshape(3, 4)
    return sum(cp.sum(cp.max(cp.abs(r[:, pixels[:, j : j + 3].ravel()]), axis=1)) for j in range(2))


def compute_square_root_penalty(r):
    noise = cp.Variable(X.shape)
    return compute_l1_penalty(r - noise) + np.sqrt(N / 2) * cp.norm(noise, "fro")


def compute_censored_penalty(r):
    violation = cp.pos(cp.abs(r - X + 0.1) - 0.1)
    return LAM * (
        cp.sum(cp.abs(cp.multiply(~CENSORED, r))) + cp.sum(cp.multiply(CENSORED, violation))
    )


MODELS = {
    "pcp": ("pcp", {}, compute_l1_penalty),
    "weights": ("pcp", {"weights": WEIGHTS}, lambda r: compute_l1_penalty(cp.multiply(WEIGHTS, r))),
    "mask": (
        "pcp",
        {"mask": WEIGHTS > 0.6, "lam": LAM},
        lambda r: compute_l1_penalty(cp.multiply(WEIGHTS > 0.6, r)),
    ),
    "nonnegative": ("pcp", {"nonnegative": True}, compute_l1_penalty),
    "lod": ("pcp", {"lod": 0.2}, compute_censored_penalty),
    "stable": ("stable", {"noise": 0.1}, lambda r: cp.sum(cp.huber(r, LAM * NU)) / (2 * NU)),
    "sqrt": ("sqrt", {}, compute_square_root_penalty),
    "outlier_pursuit": ("outlier_pursuit", {}, lambda r: 0.6 * cp.sum(cp.norm(r, axis=1))),
    "lsd": ("lsd", {}, lambda r: 0.5 * LAM * compute_window_norm(r)),
}


@pytest.mark.parametrize("name", MODELS)
def test_duality_gap_brackets_optimum(name):
    method, options, penalty = MODELS[name]
    result = rs.decompose(X.reshape(M, 3, 4), method, **{
        key: value.reshape(M, 3, 4) if isinstance(value, np.ndarray) else value
        for key, value in options.items()
    })  # fmt: skip
    actual = result.low_rank.reshape(X.shape)
    low_rank = cp.Variable(X.shape, nonneg="nonnegative" in options)
    optimum = cp.Problem(cp.Minimize(cp.normNuc(low_rank) + penalty(X - low_rank))).solve(
        cp.CLARABEL
    )
    objective = cp.Problem(cp.Minimize(penalty(cp.Constant(X - actual)))).solve(cp.CLARABEL)
    objective += np.linalg.norm(actual, "nuc")
    assert result.converged
    assert result.gap <= 1e-4
    assert objective * (1 - result.gap) - 1e-5 <= optimum <= objective + 1e-5


def test_ialm_is_suboptimal_and_reports_no_gap():
    data = make_planted_problem(100, 100, 5, noise=0.1).X
    objectives = {}
    for method in ("pcp", "ialm"):
        result = rs.decompose(data, method)
        objectives[method] = (
            np.linalg.norm(result.low_rank, "nuc") + 0.1 * abs(data - result.low_rank).sum()
        )
    assert result.gap is None
    assert objectives["ialm"] > objectives["pcp"] * (1 + 1e-5)


def test_extreme_lam_makes_one_part_zero():
    with pytest.warns(UserWarning, match="nothing is sparse"):
        assert not rs.decompose(X, "pcp", lam=1.01).sparse.any()
    assert rs.decompose(X, "pcp", lam=0.99 / np.sqrt(X.size)).rank == 0


@pytest.mark.parametrize("seed", range(3))
def test_spectral_norm_bound_of_large_matrix_is_valid_and_tight(seed):
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(rng.normal(size=(450, 450)))[0]
    eigenvalues = np.r_[1, 1 - 1e-4 * rng.random(20), 0.5 * rng.random(429)]
    gram = ((basis * eigenvalues) @ basis.T).astype(np.float32)
    assert 1 <= bound_spectral_norm(gram, 1.0001, rng) < 1.001


@pytest.mark.parametrize("noise", [1, 1e-3])
def test_bright_static_scene_with_slow_object_converges(noise):
    rng = np.random.default_rng(0)
    frames = rng.uniform(50, 150, (8, 30)) + noise * rng.normal(size=(60, 8, 30))
    for k, frame in enumerate(frames):
        frame[2:6, k // 3 : k // 3 + 6] = 255
    assert rs.decompose(frames, "pcp").converged
