"""Compare methods by the foreground masks that they produce on a clip."""

from collections.abc import Mapping, Sequence

import numpy as np

from ranksplit._utils.typing import Array, Progress
from ranksplit.comparison.trials import DEFAULT_METHODS, Comparison, Metrics, Previews, run_trials
from ranksplit.metrics.masks import ConfusionCounts, compute_confusion
from ranksplit.video import Frame, separate


def compare_video(
    frames: Array,
    methods: Sequence[str] = DEFAULT_METHODS,
    *,
    truth: Mapping[int, Array] | None = None,
    progress: Progress | None = None,
) -> Comparison:
    """Separate a clip into background and foreground with each method.

    Parameters
    ----------
    frames
        An array of shape (n, H, W) or (n, H, W, 3).
    methods
        The names of the methods; "auto" is the default of `video.separate`.
    truth
        Labels as `metrics.f_measure` accepts them, by index in `frames`. Frames may be omitted.
    progress
        Called with the number of finished methods and their total.

    Returns
    -------
    Comparison
        Its rows have `foreground_share` and `seconds_per_frame`; with `truth`, also `f_measure`,
        `precision` and `recall`.
    """
    truth = truth or {}
    preview_index = _select_preview_index(frames, truth)

    def run_method(method: str) -> list[Frame]:
        return list(separate(frames, method=None if method == "auto" else method))

    def evaluate_result(results: list[Frame], seconds: float) -> tuple[Metrics, Previews]:
        metrics: Metrics = {}
        if truth:
            counts = (compute_confusion(truth[index], results[index].mask) for index in truth)
            total = sum(counts, ConfusionCounts())
            metrics = {name: getattr(total, name) for name in ("f_measure", "precision", "recall")}
        metrics["foreground_share"] = float(np.mean([frame.mask.mean() for frame in results]))
        metrics["seconds_per_frame"] = seconds / len(results)
        frame = results[preview_index]
        return metrics, {"Mask": frame.mask, "Background": frame.background_as(frames.dtype)}

    previews = {"input": dict.fromkeys(("Mask", "Background"), frames[preview_index])}
    if truth:
        labels = truth[preview_index]
        previews["truth"] = {"Mask": np.where(labels == 1, 255, labels).astype(np.uint8)}
    return run_trials(methods, run_method, evaluate_result, previews, progress)


def _select_preview_index(frames: Array, truth: Mapping[int, Array]) -> int:
    """Select the frame with the largest labeled foreground, or the farthest from the median."""
    if truth:
        empty_mask = np.zeros(frames.shape[1:3], bool)
        return max(truth, key=lambda i: compute_confusion(truth[i], empty_mask).false_negatives)
    median_frame = np.median(frames[:: len(frames) // 16 + 1], axis=0)
    return int(np.argmax([abs(frame - median_frame).mean() for frame in frames]))
