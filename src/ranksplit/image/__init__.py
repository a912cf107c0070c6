"""Low-rank image processing.

An image has shape (H, W) or (H, W, channels): grayscale or RGB, with or without alpha, of an
integer or floating-point dtype. A stack has one more leading axis. Inputs are never modified.
"""

from ranksplit.image.alignment import Alignment, align
from ranksplit.image.denoising import denoise
from ranksplit.image.edge_detection import edge_strength, edges
from ranksplit.image.edge_pipeline import EdgeStages, edge_stages
from ranksplit.image.illumination import remove_illumination
from ranksplit.image.impulses import Noise
from ranksplit.image.noise_estimation import estimate_noise
from ranksplit.image.overlay import find_overlay, remove_overlay

__all__ = [
    "Alignment",
    "EdgeStages",
    "Noise",
    "align",
    "denoise",
    "edge_stages",
    "edge_strength",
    "edges",
    "estimate_noise",
    "find_overlay",
    "remove_illumination",
    "remove_overlay",
]
