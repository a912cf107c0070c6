"""Helpers for arrays that may be Dask arrays. None of them imports Dask."""

import sys
from typing import Any

from ranksplit._utils.arrays import is_instance_of, is_on_host
from ranksplit._utils.trees import iterate_leaves
from ranksplit._utils.typing import Entries


def is_dask_array(value: Any) -> bool:
    return is_instance_of(value, "dask.array", "Array")


def persist_arrays[T](tree: T) -> T:
    """Cache the chunks of the Dask arrays in `tree`, so that repeated reads compute them once."""
    leaves = tree.values() if isinstance(tree, dict) else iterate_leaves(tree)
    return sys.modules["dask"].persist(tree)[0] if any(map(is_dask_array, leaves)) else tree


def wrap_as_dask(array: Entries) -> Entries:
    """Wrap a host array as a Dask array, without hashing its contents for a name."""
    return sys.modules["dask.array"].from_array(array, name=False) if is_on_host(array) else array
