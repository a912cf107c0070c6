"""Loads saved results and video models, without running code from the file."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from ranksplit.decomposition import Decomposition
from ranksplit.decomposition.containers import Container
from ranksplit.decomposition.parts import PART_NAMES
from ranksplit.decomposition.serialization import SCALAR_KEYS
from ranksplit.io.archive import read_archive
from ranksplit.io.labels import make_labeler
from ranksplit.io.validation import check_memory, wrap_read_errors
from ranksplit.linalg.factors import Factors
from ranksplit.solvers.driver import IterationRecord
from ranksplit.solvers.observed_matrix import ObservedMatrix
from ranksplit.storage import Storage


def load(path: str | os.PathLike[str]) -> Any:
    """Load a saved result or video model.

    Parameters
    ----------
    path
        A file written by `Decomposition.save` or `video.BackgroundModel.save`.

    Returns
    -------
    Decomposition or video.BackgroundModel
        The object that was saved.

    Examples
    --------
    >>> import tempfile, numpy as np, ranksplit as rs
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     rs.decompose(np.ones((9, 9))).save(f"{directory}/result.npz")
    ...     rs.load(f"{directory}/result.npz").rank
    1
    """
    byte_count = Path(path).stat().st_size
    with wrap_read_errors(path):
        check_memory(byte_count)
    tree = read_archive(Path(path))
    try:
        if tree["kind"] == "video model":
            from ranksplit.video.model import restore_model  # Imports numba.

            return restore_model(tree)
        if tree["kind"] == "series":
            from ranksplit.tables.series import SeriesDecomposition

            return SeriesDecomposition.from_tree(tree)
        return SavedDecomposition(tree)
    except (KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged: it contains no complete result or model") from error


class SavedDecomposition(Decomposition):
    """A result whose parts, factors and scores come from an archive instead of a solver."""

    _weights_and_limits: list[Any] | None

    def __init__(self, tree: Mapping[str, Any]) -> None:
        wrap = make_labeler(tree["labels"])
        vars(self).update(
            {key: tree[key] for key in (*SCALAR_KEYS, "scores", "settings")},
            factors=Factors(*tree["factors"]),
            history=tuple(IterationRecord(**record) for record in tree["history"]),
            _container=Container.from_input(wrap(tree["low_rank"])),
            _storage=Storage(),
            _weights_and_limits=tree.get("weights_and_limits"),
            _built_parts={name: tree[name] for name in PART_NAMES},
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._built_parts["low_rank"].shape)

    def stream_parts(self, *, persist: bool = False, block_size: int | None = None) -> Self:
        return self  # Every part is in memory.

    @cached_property
    def _input(self) -> ObservedMatrix:
        """X is not saved, so sum the parts."""
        low_rank, sparse, noise = (self._built_parts[name] for name in PART_NAMES)
        # In a file without weights, a residual of exactly 0 marks a missing entry.
        weights, limits = self._weights_and_limits or (
            (sparse != 0) | (noise != 0) | (low_rank == 0),
            None,
        )
        return ObservedMatrix(low_rank + sparse + noise, weights, np.inf, limits)
