"""Count false convergence on the seeded problems of `tests/stress_problems.py`.

For `pcp`, a full-SVD reference solver bounds the optimum from both sides. A run is confirmed if the
lower bound puts it within 2e-4 of the optimum, and is a false convergence if the upper bound shows
that its gap exceeds the reported one. Outliers of 1e9 would make any gap small, so they are clipped
to 1e4, and the gap must then still be under 1e-4.

A run of `auto` is confirmed if the error of L is within three times what noise and rounding allow
(or 0.003). Otherwise, if recovery is clearly possible, it is a false convergence.
"""

import argparse
import sys
import traceback
import warnings
from collections import Counter, defaultdict

from harness import start_table

# isort: split
from stress_problems import TRAITS, classify_result, make_problem

import ranksplit as rs

COLUMNS = "runs", "converged", "confirmed", "false convergence", "crashes"


def run_trial(problem, method):
    """Return the columns in which this run is counted."""
    try:
        result = rs.decompose(problem.X, method)
    except Exception:
        traceback.print_exc()
        return "runs", "crashes"
    return (
        ("runs", "converged", classify_result(problem, result)) if result.converged else ("runs",)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--methods", nargs="+", choices=["pcp", "auto"], default=["pcp", "auto"])
    args = parser.parse_args()
    warnings.simplefilter("ignore", rs.ConvergenceWarning)
    warnings.simplefilter("error", RuntimeWarning)

    print_row = start_table("method", "trait", *COLUMNS)
    for method in args.methods:
        counts = defaultdict(Counter)
        for seed in range(args.count):
            problem = make_problem(seed)
            outcomes = run_trial(problem, method)
            for trait in problem.traits[0], "all":
                counts[trait].update(outcomes)
            if "converged" not in outcomes or "false convergence" in outcomes:
                print(method, f"seed {seed}:", *outcomes[1:] or ["not converged"], file=sys.stderr)
        for trait in *TRAITS, "compiled", "all":
            print_row(method, trait, *(counts[trait][column] for column in COLUMNS))


if __name__ == "__main__":
    main()
