"""Read pixel annotations: ground truth in CDnet's layout, and regions of interest."""

import re
from pathlib import Path

import numpy as np
from PIL import Image

from ranksplit._utils.typing import Array
from ranksplit.io.directories import list_image_files
from ranksplit.io.frames.source import FrameSource
from ranksplit.io.frames.transforms import downscale_image
from ranksplit.io.images import drop_alpha, open_pillow_image, read_image
from ranksplit.io.validation import wrap_read_errors


def read_labels(path: Path, scale: float = 1.0) -> Array:
    """Read a grey, colour or palette image, or a `.npy` array, as 8-bit grey labels."""
    with wrap_read_errors(path):
        if path.suffix.lower() == ".npy":
            labels = (np.lib.format.open_memmap(path, mode="r") != 0).astype(np.uint8)
            if labels.ndim != 2:
                raise ValueError(f"labels must have shape (H, W), not {labels.shape}")
        else:
            with open_pillow_image(path) as image:
                labels = np.asarray(image.convert("L"))
    return downscale_image(labels, scale, Image.Resampling.NEAREST)


def read_mask(path: Path) -> Array:
    """Return True where an image is bright and not transparent, or an array is nonzero."""
    if path.suffix.lower() == ".npy":
        return read_labels(path).astype(bool)
    pixels = read_image(path).pixels
    brightness = np.atleast_3d(drop_alpha(pixels)).max(axis=2)
    mask: Array = brightness > brightness.max() / 2
    return mask & (pixels[..., -1] > 0) if pixels.shape[2:] in ((2,), (4,)) else mask


def find_ground_truth_files(directory: Path, source: FrameSource) -> dict[int, Path]:
    """Map the index of each frame to score to its label file.

    Files are matched by the last number in their names. Unnamed frames are numbered from 1, or from
    0 if a file is. A `temporalROI.txt` beside `directory` gives the first and last number to score.
    """
    files = _index_by_number(list_image_files(directory))
    origin = 0 if 0 in files else 1
    roi_path = directory.absolute().parent / "temporalROI.txt"
    if roi_path.exists():
        with wrap_read_errors(roi_path):
            first, last = map(int, roi_path.read_text().split())
        files = {number: path for number, path in files.items() if first <= number <= last}
    files_by_index = {number - origin: path for number, path in files.items()}
    if source.frame_names:
        numbers = enumerate(map(_parse_frame_number, source.frame_names))
        files_by_index = {index: files[n] for index, n in numbers if n is not None and n in files}
    if not files_by_index:
        raise ValueError(f"no image in {directory} has the number of a frame in its name")
    return files_by_index


def _index_by_number(paths: list[Path]) -> dict[int, Path]:
    files: dict[int, Path] = {}
    for path in paths:
        number = _parse_frame_number(path.stem)
        if number is not None and files.setdefault(number, path) != path:
            raise ValueError(f"{files[number]} and {path} both have the frame number {number}")
    return files


def _parse_frame_number(name: str) -> int | None:
    digits = re.findall(r"\d+", name)
    return int(digits[-1]) if digits else None
