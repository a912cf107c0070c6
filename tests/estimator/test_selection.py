import numpy as np
import pytest
from problems import compute_relative_error, make_planted_problem

import ranksplit as rs
from ranksplit.selection import cross_validate


@pytest.mark.filterwarnings("ignore::ranksplit.ConvergenceWarning")
def test_selects_the_true_rank():
    X = make_planted_problem(100, 40, 3, outliers=0.05, noise=0.1, missing=0.1).X
    selection = cross_validate(X, "fastpcp", rank=[5, 1, 2, 3, 4], tol=1e-3, max_iter=100)
    assert selection.best == 3
    assert selection.candidates == (1, 2, 3, 4, 5)


def test_selects_the_lam_with_the_lowest_error():
    problem, lams = make_planted_problem(60, 60, 3), [0.02, 0.14, 0.6]
    errors = [
        compute_relative_error(rs.decompose(problem.X, "pcp", lam=x).low_rank, problem.low_rank)
        for x in lams
    ]
    assert (
        cross_validate(problem.X, "pcp", lam=lams, folds=1).best == lams[np.argmin(errors)] == 0.14
    )


@pytest.mark.parametrize("candidates", [{}, {"rank": []}, {"rank": [1], "lam": [1]}])
def test_requires_one_list_of_candidates(candidates):
    with pytest.raises(ValueError, match="either rank or lam"):
        cross_validate(np.eye(5), "pcp", **candidates)
