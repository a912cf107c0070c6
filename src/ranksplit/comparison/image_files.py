"""Read images and their ground truth, crop them, and compare methods."""

from dataclasses import replace
from pathlib import Path

from ranksplit._utils.typing import Array, Progress
from ranksplit.comparison.images import compare_images
from ranksplit.comparison.options import CompareOptions
from ranksplit.comparison.subsampling import choose_crops, crop_center, sample_files
from ranksplit.comparison.trials import Comparison
from ranksplit.image.pixels import get_color_channels
from ranksplit.io.directories import list_image_files
from ranksplit.io.images import read_image


def compare_image_files(
    source: Path, options: CompareOptions, progress: Progress | None
) -> tuple[Comparison, list[str]]:
    """Return the comparison, and notes on how the input was subsampled."""
    paths = list_image_files(source) if source.is_dir() else [source]
    image_count, side = len(paths), options.crop
    if side is None:
        channel_count = _read_color_channels(paths[0]).shape[2]
        image_count, side = choose_crops(image_count, channel_count, options.methods)
    truth_paths = _match_truth_paths(paths, options.truth) if options.truth else {}
    images, truth, is_cropped = {}, {}, False
    for seed, path in enumerate(sample_files(paths, image_count)):
        pixels = _read_color_channels(path)
        is_cropped |= max(pixels.shape[:2]) > side
        images[path.name] = image = crop_center(pixels, side)
        if options.truth:
            truth[path.name] = crop_center(_read_truth(truth_paths[path], path, pixels), side)
        if options.noise:
            truth.setdefault(path.name, image)
            images[path.name] = replace(options.noise, seed=seed).on_pixels(image)
    notes = []
    if image_count < len(paths):
        notes.append(f"Only {image_count} of the {len(paths)} images were used; --crop uses all.")
    if is_cropped:
        notes.append(f"Only the central {side} x {side} pixels were used; see --crop.")
    return compare_images(images, options.methods, truth=truth, progress=progress), notes


def _read_color_channels(path: Path) -> Array:
    return get_color_channels(read_image(path).pixels)


def _match_truth_paths(paths: list[Path], truth: Path) -> dict[Path, Path]:
    """Map each image to its ground truth: in a directory, the image with the same stem."""
    if not truth.is_dir():
        if len(paths) > 1:
            raise ValueError(f"`truth={truth}` is a file; expected a directory for several images")
        return {paths[0]: truth}
    by_name = {name: path for path in list_image_files(truth) for name in (path.stem, path.name)}
    for path in paths:
        if path.stem not in by_name:
            raise ValueError(f"{truth} contains no image named {path.stem}")
    return {path: by_name.get(path.name, by_name[path.stem]) for path in paths}


def _read_truth(truth_path: Path, image_path: Path, pixels: Array) -> Array:
    truth = _read_color_channels(truth_path)
    if (truth.shape, truth.dtype) != (pixels.shape, pixels.dtype):
        raise ValueError(
            f"{truth_path} is {truth.dtype} {truth.shape}, "
            f"but {image_path} is {pixels.dtype} {pixels.shape}"
        )
    return truth
