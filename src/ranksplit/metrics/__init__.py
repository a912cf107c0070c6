"""Metrics that compare an estimate with the ground truth. Each takes `(truth, estimate)`."""

from ranksplit.metrics.fidelity import fsim, psnr
from ranksplit.metrics.masks import f_measure

__all__ = ["f_measure", "fsim", "psnr"]
