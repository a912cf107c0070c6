"""Timing, tables and planted problems for the benchmark scripts."""

import argparse
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from problems import (
    compute_oracle_error,
    compute_relative_error,
    make_planted_problem,
    make_planted_tensor,
)

__all__ = [
    "compute_oracle_error",
    "compute_relative_error",
    "make_planted_problem",
    "make_planted_tensor",
    "run_sections",
    "start_table",
    "time_call",
]


def time_call(function, repeats=3, budget_seconds=10.0):
    """Return the shortest time of up to `repeats + 1` calls, and the last call's result.

    Stops early once `budget_seconds` is spent. Calls that trigger compilation are not counted.
    """
    from numba.core.event import install_recorder

    times = []
    while len(times) <= repeats and sum(times) < budget_seconds:
        with install_recorder("numba:compile") as compile_events:
            start = time.perf_counter()
            result = function()
            times += [time.perf_counter() - start] * (not compile_events.buffer)
    return min(times), result


def start_table(*columns):
    """Print the header of a Markdown table, and return a function that prints one row."""

    def print_row(*cells):
        texts = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
        print("|", " | ".join(texts), "|", flush=True)

    print()
    print_row(*columns)
    print("|" + "---|" * len(columns))
    return print_row


def run_sections(description, sections):
    """Call the functions in the dict `sections` that the command line names, or all of them."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sections", nargs="*", choices=sections, help="default: all")
    for name in parser.parse_args().sections or sections:
        sections[name]()
