"""Validation of options and frames."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ranksplit._utils.arrays import to_host
from ranksplit._utils.typing import Array
from ranksplit.decomposition.options import Options, validate_options
from ranksplit.decomposition.registry import get_method
from ranksplit.io.frames.source import DecodedFrame, FrameSource
from ranksplit.storage import ResourceRequirements, select_storage


@dataclass(frozen=True)
class SeparationOptions:
    """The options of `separate`, validated before any frame is read."""

    sensitivity: float = 1.0
    roi: ArrayLike | None = None
    method: str | None = None
    device: str = "cpu"

    def __post_init__(self) -> None:
        if not 0 < self.sensitivity < math.inf:
            raise ValueError(f"sensitivity={self.sensitivity}; expected a finite value > 0")
        method = get_method(self.method or "auto")
        validate_options(Options(device=self.device), method.name, method.accepted_options)
        if self.device != "cpu":  # an empty matrix raises the same device errors as real input
            requirements = ResourceRequirements(
                method.name, method.is_portable, False, False, self.device
            )
            select_storage(np.empty((0, 0)), requirements)

    def apply_roi(self, mask: Array) -> Array:
        if self.roi is None:
            return mask
        roi = to_host(self.roi)
        if roi.shape != mask.shape:
            raise ValueError(f"roi has shape {roi.shape}; expected the frame size {mask.shape}")
        return np.asarray(np.logical_and(mask, roi))


def validate_frame(frame: ArrayLike, name: str, first: Array | None = None) -> Array:
    """Return `frame` as a finite NumPy image with the shape and dtype of `first`."""
    image = to_host(frame)
    if image.dtype.kind not in "uif":
        raise ValueError(f"{name} has dtype {image.dtype}; expected integers or floats")
    if image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,)) or not image.size:
        raise ValueError(f"{name} has shape {image.shape}; expected (H, W) or (H, W, 3)")
    if first is not None and (image.shape, image.dtype) != (first.shape, first.dtype):
        raise ValueError(
            f"{name} is {image.shape} {image.dtype}, but the first is {first.shape} {first.dtype}"
        )
    if image.dtype.kind == "f" and not np.isfinite(image).all():
        raise ValueError(f"{name} contains NaN or infinity")
    return image


def read_validated_frames(source: FrameSource) -> Iterator[DecodedFrame]:
    """One pass over `source`, which must be nonempty and have a single shape and dtype."""
    first = None
    for frame in source.read():
        image = validate_frame(frame.image, frame.name or f"frame {frame.frame_index}", first)
        first = image if first is None else first
        yield frame._replace(image=image)
    if first is None:
        raise ValueError("source has no frames to separate")
