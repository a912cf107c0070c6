"""Writes a result in version 1 of the archive format; `ranksplit.loading` reads it."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from ranksplit._utils.arrays import to_host
from ranksplit._utils.typing import Array
from ranksplit.decomposition.containers import get_native_array
from ranksplit.decomposition.parts import PART_NAMES
from ranksplit.io.archive import write_archive
from ranksplit.io.labels import extract_labels
from ranksplit.solvers.observed_matrix import ObservedMatrix
from ranksplit.storage import persist_arrays

SCALAR_KEYS = ("method", "converged", "rank", "residual", "gap")
_MAX_LOADED_ENTRIES = 2**22


def write_result(path: Path, result: Any, data: ObservedMatrix) -> None:
    """Write the public attributes of a `Decomposition` as plain values and host arrays."""
    directory, factors = path.parent, result.factors
    factor_arrays = factors.left, factors.values, factors.right
    tree = {
        "kind": "decomposition",
        **{key: getattr(result, key) for key in SCALAR_KEYS},
        **{key: _fetch_array(getattr(result, key), directory) for key in (*PART_NAMES, "scores")},
        "weights_and_limits": [
            None if array is None else _fetch_array(array, directory)
            for array in (data.weights, data.detection_limits)
        ],
        "labels": extract_labels(result.low_rank),
        "factors": tuple(_fetch_array(array, directory) for array in factor_arrays),
        "history": [record._asdict() for record in result.history],
        "settings": {name: _encode_setting(value) for name, value in result.settings.items()},
    }
    write_archive(path, tree)


def _fetch_array(container: Any, directory: Path) -> Array:
    """Return a host array; for a large non-NumPy array, a memory map of a copy in `directory`."""
    array = get_native_array(container)
    if array is None or math.prod(array.shape) <= _MAX_LOADED_ENTRIES:
        return to_host(container if array is None else array)
    from ranksplit.storage.disk import DiskStorage

    directory.mkdir(parents=True, exist_ok=True)
    storage = DiskStorage(directory, _MAX_LOADED_ENTRIES // 16)
    return np.asarray(storage.ingest(persist_arrays(array)))  # Computes each chunk only once.


def _encode_setting(value: Any) -> Any:
    """Replace a callable or a random generator by its name, since code is never saved."""
    if callable(value) or isinstance(value, np.random.Generator | np.random.RandomState):
        return getattr(value, "__name__", type(value).__name__)
    return value
