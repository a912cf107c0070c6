"""The method registry. L is the low-rank part, S the sparse part, G the noise, s the spectrum."""

import math
from collections.abc import Callable

import numpy as np

from ranksplit.decomposition.layouts import FrameLayout, TensorLayout
from ranksplit.decomposition.method import Method, SolverContext
from ranksplit.decomposition.motion import compute_motion_weights
from ranksplit.prox import PENALTIES
from ranksplit.solvers import classical, fixed_rank, nonconvex, tangent
from ranksplit.solvers.auto.solver import solve_auto
from ranksplit.solvers.convex import PursuitModel
from ranksplit.solvers.driver import Solver
from ranksplit.solvers.groups import GroupNorm, GroupPursuitModel, L21Norm
from ranksplit.solvers.nonconvex import PenaltyPair, penalize_entries, penalize_singular_values
from ranksplit.solvers.problem import Problem
from ranksplit.solvers.schedules import solve_certified, solve_inexact_alm
from ranksplit.solvers.window_norm import WindowNorm

type SolverFactory = Callable[[SolverContext], Solver]


def _solve_auto(context: SolverContext) -> Solver:
    noise = context.get_scaled_option("noise", float) if "noise" in context.options else None
    max_rank = context.options.get("rank")
    return solve_auto(context.problem, context.tol, max_rank, noise, context.feature_axis)


def _make_pcp_model(context: SolverContext) -> PursuitModel:
    nonnegative = context.options.get("nonnegative", False)
    return PursuitModel(context.problem, context.get_lam(), nonnegative=nonnegative)


def _solve_pcp(context: SolverContext) -> Solver:
    return solve_certified(_make_pcp_model(context), context.tol, context.gap_tol)


def _solve_sqrt(context: SolverContext) -> Solver:
    shape = context.problem.shape  # in a batch, the short sides of all matrices add up
    kappa = math.sqrt(math.prod(shape) / context.layout.slicing.get_long_side(shape) / 2)
    model = PursuitModel(context.problem, context.get_lam(), kappa=kappa)
    return solve_certified(model, context.tol, context.gap_tol)


def _solve_stable(context: SolverContext) -> Solver:
    problem = context.problem
    sigma = context.get_scaled_option("noise", lambda: context.pilot.noise)
    nu = sigma * math.sqrt(problem.observed_fraction) * sum(map(math.sqrt, problem.shape))
    model = PursuitModel(problem, context.get_lam(), nu=nu)
    return solve_certified(model, context.tol, context.gap_tol)


def _solve_grouped(context: SolverContext, lam: float, norm: GroupNorm) -> Solver:
    model = GroupPursuitModel(context.problem, lam, norm)
    return solve_certified(model, context.tol, context.gap_tol)


def _solve_lsd(context: SolverContext) -> Solver:
    frame_shape = context.layout.sample_shape[:2]
    height, width = frame_shape if len(frame_shape) == 2 else (1, *frame_shape)
    return _solve_grouped(context, context.get_lam(0.5), WindowNorm(context.problem, height, width))


def _solve_outlier_pursuit(context: SolverContext) -> Solver:
    lam = context.get_option("lam", 0.6)
    return _solve_grouped(context, lam, L21Norm(context.problem, context.feature_axis))


def _solve_linf1(context: SolverContext) -> Solver:
    axis = context.feature_axis
    radius = context.get_scaled_option("radius", lambda: context.pilot.compute_linf1_norm(axis))
    rank = context.get_rank()
    return fixed_rank.solve_linf1_constrained(context.problem, rank, radius, axis, context.tol)


def _make_nnnop_penalties(context: SolverContext) -> PenaltyPair:
    penalty = context.get_penalty("log")
    relative_scale = 0.3 if penalty is PENALTIES["lp"] else 3
    return PenaltyPair(make_entry_rule=penalize_entries(penalty, relative_scale))


def _make_nnwnn_penalties(context: SolverContext) -> PenaltyPair:
    if "rank_weights" not in context.options:
        return PenaltyPair(nonconvex.make_reweighted_rule)
    weights = np.array(context.get_option("rank_weights", None), float)
    return PenaltyPair(nonconvex.make_weighted_nuclear(weights))


def _make_gnnlsm_penalties(context: SolverContext) -> PenaltyPair:
    make_value_rule = penalize_singular_values(context.get_penalty("log"), 0.1)
    return PenaltyPair(make_value_rule, penalize_entries(PENALTIES["lsm"], 0.3))


def _bind_penalties(make_penalties: Callable[[SolverContext], PenaltyPair]) -> SolverFactory:
    def create_solver(context: SolverContext) -> Solver:
        penalties = make_penalties(context)  # First, because a pilot run overwrites the blocks.
        state = nonconvex.make_pcp_state(context.problem, lam := context.get_lam())
        return nonconvex.solve_nonconvex(state, penalties, lam, context.tol)

    return create_solver


def _bind_lam(solve: Callable[[Problem, float, float], Solver]) -> SolverFactory:
    return lambda context: solve(context.problem, context.get_lam(), context.tol)


def _bind_rank(solve: Callable[[Problem, int, float], Solver]) -> SolverFactory:
    return lambda context: solve(context.problem, context.get_rank(), context.tol)


def _bind_rank_and_outliers(solve: Callable[[Problem, int, float, float], Solver]) -> SolverFactory:
    return lambda context: solve(
        context.problem, context.get_rank(), context.get_outlier_fraction(), context.tol
    )


_PCP_OBJECTIVE = "|L|* + lam |S|1 with L + S = X"
_GAP_OPTIONS = ("lam", "weights", "gap_tol")
_SURVEY = (
    'as described by Yang, Yang, Li, Le, "Low-rank and sparse decomposition and its application in '
    'video and image processing"'
)
_LRSLIBRARY = "the MATLAB code in LRSLibrary"
_BASELINE_USE = "As a baseline for comparisons. It stops when L + S = X, with no certificate."
_START_NOTE = "The scales and the start from a rough PCP solution are ours."

_ENTRIES = (
    Method(
        "auto",
        _solve_auto,
        objective="the rank and the number of outliers, down to the estimated noise level",
        use_case="The default. An exact split if one exists, else a fit under noise.",
        source="ours",
        options=("rank", "noise", "lod", "nonnegative"),
        note="`rank` is an upper bound, and `nonnegative` clips the fitted L at 0.",
    ),
    Method(
        "pcp",
        _solve_pcp,
        objective=_PCP_OBJECTIVE,
        use_case="For the optimum of principal component pursuit, proven by a duality gap.",
        source="the standard model; the schedule and the certificate are ours",
        options=(*_GAP_OPTIONS, "lod", "nonnegative", "start"),
        supports_batching=True,
    ),
    Method(
        "ialm",
        lambda context: solve_inexact_alm(_make_pcp_model(context), context.tol),
        objective=_PCP_OBJECTIVE,
        use_case="To match other packages. On real data it stops up to a few percent above "
        "the optimum.",
        source="the textbook inexact augmented Lagrangian method",
        options=("lam", "weights", "lod", "nonnegative"),
        note="The penalty grows more slowly where entries are missing.",
        supports_batching=True,
    ),
    Method(
        "ealm",
        _bind_lam(classical.solve_exact_alm),
        objective=_PCP_OBJECTIVE,
        use_case=_BASELINE_USE,
        source=f"the exact augmented Lagrangian method; constants from {_LRSLIBRARY}",
        options=("lam", "weights"),
        note="The first penalty is 0.5 / |X|2, so that scale does not matter. Inner steps count.",
        max_iter=3000,
    ),
    Method(
        "admm",
        _bind_lam(classical.solve_admm),
        objective=_PCP_OBJECTIVE,
        use_case=_BASELINE_USE,
        source="the alternating direction method with the customary penalty mn / (4 |X|1)",
        options=("lam", "weights"),
        max_iter=10_000,
    ),
    Method(
        "apg",
        _bind_lam(classical.solve_apg),
        objective="v (|L|* + lam |S|1) + |X - L - S|F^2 / 2, as v decreases to 0",
        use_case=_BASELINE_USE,
        source=f"accelerated proximal gradient, from {_LRSLIBRARY}",
        options=("lam", "weights"),
    ),
    Method(
        "it",
        _bind_lam(classical.solve_iterative_thresholding),
        objective="|L|* + lam |S|1 + (|L|F^2 + |S|F^2) / (2 tau) with L + S = X",
        use_case=_BASELINE_USE,
        source=f"iterative thresholding, from {_LRSLIBRARY}",
        note="tau = 10 |X|2 is ours.",
        tol=5e-4,
        max_iter=10_000,
    ),
    Method(
        "stable",
        _solve_stable,
        objective="|L|* + lam |S|1 + |G|F^2 / (2 nu), nu = noise (sqrt m + sqrt n)",
        use_case="For a certified optimum under dense noise of known level.",
        source="stable principal component pursuit, the standard model",
        options=(*_GAP_OPTIONS, "noise", "lod", "start"),
        note="Without `noise`, the level comes from `auto`.",
    ),
    Method(
        "sqrt",
        _solve_sqrt,
        objective="|L|* + lam |S|1 + sqrt(min(m, n) / 2) |G|F",
        use_case="For a certified optimum under dense noise of unknown level. Its rank is "
        "too high.",
        source="square-root principal component pursuit, from the R package pcpr",
        options=(*_GAP_OPTIONS, "lod", "start"),
        note="The solver is ours.",
    ),
    Method(
        "tnn",
        _bind_penalties(
            lambda context: PenaltyPair(nonconvex.make_truncated_nuclear(context.get_rank(0)))
        ),
        objective="the sum of s beyond the first `rank`, + lam |S|1 with L + S = X",
        use_case="When the rank is known and PCP shrinks the leading components too much.",
        source=f"the truncated nuclear norm, {_SURVEY}",
        options=("lam", "rank"),
        note=f"We use its exact proximal map, where the source alternates. {_START_NOTE}",
        supports_batching=True,
    ),
    Method(
        "godec",
        _bind_rank_and_outliers(fixed_rank.solve_godec),
        objective="|X - L - S|F with L of rank `rank` and the fraction `outliers` of S non-zero",
        use_case="For speed, when the rank and the fraction of outliers are known.",
        source=f"GoDec, from {_LRSLIBRARY}",
        options=("rank", "outliers", "start"),
        note="The bilateral projection reuses its last basis. We start with 8 passes of `fastpcp`.",
        supports_complex=False,
        max_iter=500,
        supports_batching=True,
    ),
    Method(
        "lsd",
        _solve_lsd,
        objective="|L|* + lam (the sum over 3x3 windows of max |S|) with L + S = X",
        use_case="For stacks of frames whose outliers are solid objects. A lone outlier is "
        "penalized 9x.",
        source='Liu, Zhao, Yao, Qi, "Background subtraction based on low-rank and structured '
        'sparse decomposition", 2015',
        options=("lam", "gap_tol"),
        note="Dual block ascent replaces the network flow, and lam is half the source's.",
        supports_missing=False,
        supports_complex=False,
        layout=FrameLayout,
        is_portable=False,
        supports_batching=True,
    ),
    Method(
        "mamr",
        _solve_pcp,
        objective="|L|* + lam sum W |S| with L + S = X; W is low where the frames move",
        use_case="For stacks of frames with slow objects, which PCP leaves in the background.",
        source=f"motion-assisted matrix restoration, from {_LRSLIBRARY}",
        options=_GAP_OPTIONS,
        note="Our W is fractional, and comes from frame differences rather than motion estimates.",
        compute_weights=compute_motion_weights,
        is_portable=False,
        supports_batching=True,
    ),
    Method(
        "rmamr",
        lambda context: (_solve_stable if "noise" in context.options else _solve_sqrt)(context),
        objective="that of `stable` (given `noise`) or `sqrt`, with the weights of `mamr`",
        use_case="As `mamr`, for noisy frames.",
        source=f"robust motion-assisted matrix restoration, from {_LRSLIBRARY}",
        options=(*_GAP_OPTIONS, "noise"),
        note="W as in `mamr`; the square-root form for unknown noise is ours.",
        compute_weights=compute_motion_weights,
        is_portable=False,
        supports_batching=True,
    ),
    Method(
        "nnnop",
        _bind_penalties(_make_nnnop_penalties),
        objective="|L|* + lam sum g(S) with L + S = X; g is `penalty`, log by default",
        use_case="When PCP leaves part of each large outlier in L.",
        source='Yang, Pong, Chen, "Alternating direction method of multipliers for a class of '
        'nonconvex and nonsmooth problems with applications to background/foreground extraction", '
        f"2015, {_SURVEY}",
        options=("lam", "penalty"),
        note="The paper's least-squares term, linear maps and dual step are left out. "
        f"{_START_NOTE}",
        supports_batching=True,
    ),
    Method(
        "nnwnn",
        _bind_penalties(_make_nnwnn_penalties),
        objective="sum w s + lam |S|1 with L + S = X; the weights w are non-decreasing",
        use_case="To shrink large components less at an unknown rank, or to set `rank_weights`.",
        source=f"the weighted nuclear norm, {_SURVEY}",
        options=("lam", "rank_weights"),
        note="The default weights, 1 / (1 + s / s1) from the last iterate, are ours. "
        f"{_START_NOTE}",
        supports_batching=True,
    ),
    Method(
        "nonlrsd",
        _bind_penalties(
            lambda context: PenaltyPair(penalize_singular_values(context.get_penalty("log"), 1))
        ),
        objective="sum g(s) + lam |S|1 with L + S = X; g is `penalty`, log by default",
        use_case="As `nnwnn`, with a choice of penalty.",
        source=f"non-convex low-rank and sparse decomposition, {_SURVEY}",
        options=("lam", "penalty"),
        note=f"The equations are derived from the text. {_START_NOTE}",
        supports_batching=True,
    ),
    Method(
        "gnnlsm",
        _bind_penalties(_make_gnnlsm_penalties),
        objective="sum g(s) + lam (a Laplacian scale mixture on S) with L + S = X",
        use_case="For hard noiseless problems. Dense noise is absorbed into L.",
        source=f"the generalised nuclear norm with a Laplacian scale mixture, {_SURVEY}",
        options=("lam", "penalty"),
        note="A log prior on the hidden scale, minimised out in closed form, is ours. "
        f"{_START_NOTE}",
        supports_batching=True,
    ),
    Method(
        "gnrpca",
        _bind_penalties(lambda context: nonconvex.make_symmetric_pair(context.get_penalty("log"))),
        objective="sum g(s) + lam sum g(S) with L + S = X; g is `penalty`, log by default",
        use_case="For noiseless problems whose rank or fraction of outliers is beyond PCP.",
        source=f"generalised non-convex robust PCA, {_SURVEY}",
        options=("lam", "penalty"),
        note=f"The equations are derived from the text. {_START_NOTE}",
        supports_batching=True,
    ),
    Method(
        "fastpcp",
        _bind_rank(fixed_rank.solve_fast_pcp),
        objective="|X - L - S|F^2 / 2 + b |S|1 with L of rank `rank`",
        use_case="For speed, when the rank is known.",
        source=f"Fast PCP, from {_LRSLIBRARY}",
        options=("rank", "start"),
        note="The source fixes b; ours decreases with the median residual, and the start is ours.",
        supports_complex=False,
        max_iter=500,
    ),
    Method(
        "accaltproj",
        _bind_rank(tangent.solve_accaltproj),
        objective="|X - L - S|F with L of rank `rank`, by projections with a decreasing threshold",
        use_case="For speed, when the rank is known and there is little noise.",
        source="the code of AccAltProj by Cai, Cai, Wei",
        options=("rank",),
        note="The start is ours, the threshold decays by 0.6 per pass, and trimming is omitted.",
        supports_missing=False,
        supports_complex=False,
        max_iter=500,
    ),
    Method(
        "scaledgd",
        _bind_rank_and_outliers(tangent.solve_scaled_gd),
        objective="|X - AB' - S|F, by preconditioned gradient steps on the factors A and B",
        use_case="When the rank is known and L is badly conditioned.",
        source="the code of ScaledGD by Tong and co-authors",
        options=("rank", "outliers"),
        note="The start is ours, and thresholds along the long side come from a sample.",
        supports_missing=False,
        supports_complex=False,
        max_iter=500,
    ),
    Method(
        "linf1",
        _solve_linf1,
        objective="|X - L - S|F with L of rank `rank` and sum over samples of max |S| <= `radius`",
        use_case="When a few entire samples are corrupt. It fails on scattered outliers.",
        source='Wohlberg and co-authors, "Fast projection onto the l-infinity,1 mixed norm ball '
        'using Steffensen root search", 2018',
        options=("rank", "radius"),
        note="The source gives the projection; the model is ours.",
        supports_missing=False,
        supports_complex=False,
        is_portable=False,
    ),
    Method(
        "outlier_pursuit",
        _solve_outlier_pursuit,
        objective="|L|* + lam (the sum over samples of |S|2) with L + S = X",
        use_case="To find outlying samples. Only the inliers are recovered in L.",
        source="outlier pursuit, the standard model",
        options=("lam", "gap_tol"),
        note="lam = 0.6 is ours; it must lie between about 2 sqrt(rank / samples) and 1.",
        supports_missing=False,
        is_portable=False,
    ),
    Method(
        "tensor",
        _solve_pcp,
        objective="the mean nuclear norm of the Fourier slices along axis 2, + lam |S|1",
        use_case="For colour images and tensors whose slices share structure.",
        source='Lu et al., "Tensor robust principal component analysis with a new tensor nuclear '
        'norm", 2019',
        options=_GAP_OPTIONS,
        supports_complex=False,
        layout=TensorLayout,
        is_portable=False,
    ),
)

METHODS = {method.name: method for method in _ENTRIES}


def get_method(name: str) -> Method:
    """Return the registered method `name`, ignoring case."""
    if not isinstance(name, str) or name.lower() not in METHODS:
        raise ValueError(f"unknown method {name!r}; the methods are {', '.join(METHODS)}")
    return METHODS[name.lower()]
