"""Adapts the library's warnings to callers that offer fewer options."""

import re

_ITERATION_ADVICE_PATTERN = re.compile(r"; increase (max_iter(=\d+)?( or tol)?|tol)\b")


def remove_iteration_advice(message: str) -> str:
    """Return a convergence warning without its advice to increase `max_iter` or `tol`."""
    return _ITERATION_ADVICE_PATTERN.sub("", message)
