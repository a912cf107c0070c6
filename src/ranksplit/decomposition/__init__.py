"""The method registry, and `decompose`, which runs any registered method."""

from ranksplit.decomposition.api import ConvergenceWarning, decompose
from ranksplit.decomposition.batch import compute_low_rank_batch
from ranksplit.decomposition.registry import METHODS
from ranksplit.decomposition.result import Decomposition

__all__ = ["METHODS", "ConvergenceWarning", "Decomposition", "compute_low_rank_batch", "decompose"]
