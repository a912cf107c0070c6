"""Compare methods by how well they remove impulse noise from images."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ranksplit._utils.typing import Array, Progress
from ranksplit.comparison.trials import DEFAULT_METHODS, Comparison, Metrics, Previews, run_trials
from ranksplit.image import denoise, estimate_noise
from ranksplit.image.pixels import IntensityRange, get_color_channels
from ranksplit.metrics import fsim, psnr

_MAX_PREVIEWS = 8


def compare_images(
    pictures: Mapping[str, Array],
    methods: Sequence[str] = DEFAULT_METHODS,
    *,
    truth: Mapping[str, Array] | None = None,
    progress: Progress | None = None,
) -> Comparison:
    """Denoise images with each method. The noise is estimated once, for all methods.

    Parameters
    ----------
    pictures
        The noisy images, by name.
    methods
        The names of the methods.
    truth
        The clean images, by name.
    progress
        Called with the number of finished methods and their total.

    Returns
    -------
    Comparison
        Its rows have `changed_share` and `seconds`; with `truth`, also the mean `psnr` and `fsim`.
    """
    noise = {name: estimate_noise(image) for name, image in pictures.items()}
    notes = []
    if clean_names := [name for name in noise if not noise[name].density]:
        notes.append(
            f"No impulse noise was found in {', '.join(clean_names)}, so no method changes "
            "anything there; --noise 0.1 adds some."
        )
    if truth:
        scores = compute_fidelity(truth, pictures)
        notes.append(f"The input has PSNR {scores['psnr']:.2f} dB and FSIM {scores['fsim']:.3f}.")

    def run_method(method: str) -> dict[str, Array]:
        return {name: denoise(pictures[name], method=method, noise=noise[name]) for name in noise}

    def evaluate_result(denoised: dict[str, Array], seconds: float) -> tuple[Metrics, Previews]:
        changed_fraction = np.mean([np.mean(denoised[name] != pictures[name]) for name in pictures])
        metrics = compute_fidelity(truth, denoised) if truth else {}
        metrics |= {"changed_share": float(changed_fraction), "seconds": seconds}
        return metrics, select_previews(denoised)

    def select_previews(images: Previews) -> Previews:
        return {name: images[name] for name in list(pictures)[:_MAX_PREVIEWS]}

    previews = {"input": select_previews(pictures)}
    if truth:
        previews["truth"] = select_previews(truth)
    comparison = run_trials(methods, run_method, evaluate_result, previews, progress)
    return replace(comparison, notes=tuple(notes))


def compute_fidelity(truth: Mapping[str, Array], estimates: Mapping[str, Array]) -> Metrics:
    """Return the mean PSNR and FSIM. The peak is the white level of `truth`, not of its dtype."""
    scores = []
    for name, estimate in estimates.items():
        pair = get_color_channels(truth[name]), get_color_channels(estimate)
        levels = IntensityRange.from_pixels(pair[0])
        images = [np.subtract(pixels, levels.black, dtype=float) for pixels in pair]
        scores.append([score(*images, peak=levels.white - levels.black) for score in (psnr, fsim)])
    return dict(zip(("psnr", "fsim"), np.mean(scores, axis=0).tolist(), strict=True))
