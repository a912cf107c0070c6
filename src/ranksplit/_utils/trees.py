"""Trees: nested tuples and lists whose leaves are arrays and scalars."""

from collections.abc import Callable, Iterator
from typing import Any


def iterate_leaves(tree: Any) -> Iterator[Any]:
    """Yield the leaves of `tree`, depth first."""
    if isinstance(tree, tuple | list):
        for child in tree:
            yield from iterate_leaves(child)
    else:
        yield tree


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply `function` to each leaf, depth first, and return a tree of the same structure."""
    if not isinstance(tree, tuple | list):
        return function(tree)
    return getattr(tree, "_make", type(tree))([map_leaves(function, child) for child in tree])
