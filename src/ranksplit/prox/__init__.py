"""Proximal operators and penalties, each written once for both scalars and arrays."""

from ranksplit.prox.ops import clip
from ranksplit.prox.penalties import PENALTIES, Penalty
from ranksplit.prox.rules import soft_threshold

__all__ = ["PENALTIES", "Penalty", "clip", "soft_threshold"]
