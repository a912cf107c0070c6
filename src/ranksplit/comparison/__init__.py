"""Run several methods on the same video, images or matrix, and score them."""

from ranksplit.comparison.images import compare_images
from ranksplit.comparison.matrix import compare_matrix
from ranksplit.comparison.noise import Impulses
from ranksplit.comparison.trials import DEFAULT_METHODS, SURVEY, Comparison
from ranksplit.comparison.video import compare_video

__all__ = [
    "DEFAULT_METHODS",
    "SURVEY",
    "Comparison",
    "Impulses",
    "compare_images",
    "compare_matrix",
    "compare_video",
]
