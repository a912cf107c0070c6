"""Foreground mask metrics, following the rules of the CDnet benchmark."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

_OUTSIDE_ROI, _UNKNOWN, _SHADOW = 85, 170, 50


@dataclass(frozen=True)
class ConfusionCounts:
    """Pixel counts of a confusion matrix; add instances to pool the frames of a video."""

    true_positives: int = 0
    false_positives: int = 0
    false_negatives: int = 0

    def __add__(self, other: "ConfusionCounts") -> "ConfusionCounts":
        return ConfusionCounts(
            self.true_positives + other.true_positives,
            self.false_positives + other.false_positives,
            self.false_negatives + other.false_negatives,
        )

    @property
    def precision(self) -> float:
        return self._compute_ratio(self.false_positives)

    @property
    def recall(self) -> float:
        return self._compute_ratio(self.false_negatives)

    @property
    def f_measure(self) -> float:
        return self._compute_ratio((self.false_positives + self.false_negatives) / 2)

    def _compute_ratio(self, error_count: float) -> float:
        total = self.true_positives + error_count
        return self.true_positives / total if total else math.nan


def compute_confusion(truth: ArrayLike, estimate: ArrayLike) -> ConfusionCounts:
    """Count true positives, false positives and false negatives; see `f_measure`."""
    labels, estimate = np.asarray(truth), np.asarray(estimate)
    if estimate.dtype.kind == "f" and (estimate != estimate.round()).any():
        raise ValueError("estimate contains fractions or NaN; threshold it to a mask first")
    predicted = estimate != 0
    if labels.shape != predicted.shape:
        raise ValueError(f"truth has shape {labels.shape} but estimate has shape {predicted.shape}")
    positive = (labels == 255) | (labels == 1)
    negative = (labels == 0) | (labels == _SHADOW)
    invalid = ~(positive | negative | (labels == _OUTSIDE_ROI) | (labels == _UNKNOWN))
    if invalid.any():
        raise ValueError(
            f"truth contains {labels[invalid][0]}; expected booleans or CDnet labels "
            "0, 50, 85, 170, 255"
        )
    true_positives = int(np.count_nonzero(positive & predicted))
    false_positives = int(np.count_nonzero(negative & predicted))
    false_negatives = int(np.count_nonzero(positive)) - true_positives
    return ConfusionCounts(true_positives, false_positives, false_negatives)


def f_measure(truth: ArrayLike, estimate: ArrayLike) -> float:
    """Compute the F-measure, 2 TP / (2 TP + FP + FN), pooled over all pixels.

    Parameters
    ----------
    truth : array_like
        Booleans, or CDnet's labels: 255 is foreground, 0 and 50 (shadow) are background, and 85
        (outside the region) and 170 (unknown) are not scored.
    estimate : array_like
        The same shape as `truth`; nonzero where foreground was detected.

    Returns
    -------
    float
        The F-measure in [0, 1]; NaN if both masks are empty.

    Examples
    --------
    >>> f_measure([255, 255, 50, 170], [True, False, True, True])
    0.5
    """
    return compute_confusion(truth, estimate).f_measure
