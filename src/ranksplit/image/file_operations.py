"""The image operations applied to files: one function for each image command."""

import json
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ranksplit._utils.typing import Array, Progress
from ranksplit.image.alignment import align
from ranksplit.image.batch import ImageBatch, StackOutputs, Summary
from ranksplit.image.denoising import denoise
from ranksplit.image.edge_detection import edge_strength, edges
from ranksplit.image.illumination import remove_illumination
from ranksplit.image.impulses import Noise
from ranksplit.image.noise_estimation import estimate_noise
from ranksplit.image.overlay import find_overlay, remove_overlay
from ranksplit.image.pixels import replace_colors


def _map_images_or_stack(
    batch: ImageBatch,
    process: Callable[[Array, Progress], tuple[Array, Summary]],
    operation: str,
    settings: Summary,
    as_stack: bool,
) -> None:
    def process_stack(stack: Array, progress: Progress) -> StackOutputs:
        result, summary = process(stack, progress)
        return StackOutputs([result], summary)

    if as_stack:
        batch.map_stack(process_stack, operation, settings)
    else:
        batch.map_images(process, operation, settings)


def denoise_files(
    batch: ImageBatch, method: str = "auto", noise: Noise | None = None, stack: bool = False
) -> None:
    """Apply `denoise` to each image of `batch`, or to all as frames of one scene if `stack`."""

    def process_image(pixels: Array, progress: Progress) -> tuple[Array, Summary]:
        model = noise or estimate_noise(pixels)
        summary = {
            "noise": model.kind,
            "density": model.density + model.defects,
            "sigma": model.sigma,
        }
        return denoise(pixels, method=method, noise=model, progress=progress), summary

    settings = {"method": method, "noise": str(noise or "estimated"), "stack": stack}
    _map_images_or_stack(batch, process_image, "denoise", settings, stack)


def detect_edges_in_files(
    batch: ImageBatch, method: str = "auto", threshold: float | None = None, strength: bool = False
) -> None:
    """Write `edges`, or `edge_strength` if `strength`, of each image of `batch` as 8-bit gray."""
    if strength and (method != "auto" or threshold is not None):
        raise ValueError("`strength=True` cannot be combined with `method` or `threshold`")

    def process_image(pixels: Array, progress: Progress) -> tuple[Array, Summary]:
        if strength:
            return (edge_strength(pixels, progress=progress) * 255).round().astype(np.uint8), {}
        mask = edges(pixels, method=method, threshold=threshold, progress=progress)
        return mask.astype(np.uint8) * 255, {"edge_pixels": int(mask.sum())}

    threshold_setting = "default" if threshold is None else threshold
    settings = {"method": method, "threshold": threshold_setting, "strength": strength}
    batch.map_images(process_image, "edges", settings, preserves_colors=False)


def _detect_mask(pixels: Array, box: Sequence[int] | None, color: str | None) -> Array:
    mask = find_overlay(pixels, box=box, color=color)
    if not mask.any():
        warnings.warn("no overlay detected; locate it with `box`, `color` or `mask`", stacklevel=1)
    return mask


def find_overlay_in_files(
    batch: ImageBatch,
    shared: bool = False,
    box: Sequence[int] | None = None,
    color: str | None = None,
) -> None:
    """Write `find_overlay` of each image of `batch`, or of all if `shared`, as 8-bit gray."""

    def process_image(pixels: Array, progress: Progress) -> tuple[Array, Summary]:
        mask = _detect_mask(pixels, box, color)
        return mask.astype(np.uint8) * 255, {"covered": float(mask.mean())}

    def process_stack(stack: Array, progress: Progress) -> StackOutputs:
        mask, summary = process_image(stack, progress)
        return StackOutputs([[mask] * len(stack)], summary)

    settings = {"mask_only": True, "shared": shared, "box": str(box), "color": str(color)}
    if shared:
        batch.map_stack(process_stack, "overlay", settings, preserves_colors=False)
    else:
        batch.map_images(process_image, "overlay", settings, preserves_colors=False)


def remove_overlay_from_files(
    batch: ImageBatch,
    mask_path: Path | None = None,
    shared: bool = False,
    box: Sequence[int] | None = None,
    color: str | None = None,
) -> None:
    """Apply `remove_overlay` to each image of `batch`, or to all as one stack if `shared`.

    `box` and `color` are the hints of `find_overlay`.
    """
    from ranksplit.io.frames.annotations import read_mask  # imports the video readers

    if mask_path and (box or color):
        raise ValueError("`mask` cannot be combined with `box` or `color`")
    explicit_mask = read_mask(mask_path) if mask_path else None
    if mask_path:
        batch = replace(batch, extra_inputs=(*batch.extra_inputs, mask_path))

    def process_image(pixels: Array, progress: Progress) -> tuple[Array, Summary]:
        mask = _detect_mask(pixels, box, color) if explicit_mask is None else explicit_mask
        return remove_overlay(pixels, mask, progress=progress), {"covered": float(mask.mean())}

    hints = {name: str(value) for name, value in (("box", box), ("color", color)) if value}
    settings = {"mask": mask_path.name if mask_path else "found", "shared": shared, **hints}
    _map_images_or_stack(batch, process_image, "overlay", settings, shared)


def remove_illumination_from_files(
    batch: ImageBatch, method: str = "ialm", lam: float | None = None
) -> None:
    """Apply `remove_illumination` to `batch`; write L to low_rank/ and |S| to sparse/."""

    def process_stack(stack: Array, progress: Progress) -> StackOutputs:
        result = remove_illumination(stack, method=method, lam=lam, progress=progress)
        parts = result.low_rank, map(np.abs, result.sparse)
        images = [map(replace_colors, stack, part) for part in parts]
        summary = {"rank": result.rank, "converged": result.converged}
        return StackOutputs(images, summary, decomposition=result)

    batch.map_stack(process_stack, "illumination", {"method": method}, ("low_rank", "sparse"))


def align_files(batch: ImageBatch, motion: str = "affine") -> None:
    """Apply `align` to `batch`; write the aligned images and transforms.json."""

    def process_stack(stack: Array, progress: Progress) -> StackOutputs:
        result = align(stack, motion=motion, progress=progress)
        names = (path.name for path in batch.input_paths)
        transforms = dict(zip(names, result.transforms.tolist(), strict=True))
        summary = {"converged": result.converged, "iterations": result.n_iter}
        return StackOutputs([result.aligned], summary, [json.dumps(transforms)])

    batch.map_stack(process_stack, "align", {"motion": motion}, text_names=["transforms.json"])
