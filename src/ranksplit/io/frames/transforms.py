"""Trim and resize a frame source lazily."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import dropwhile, takewhile
from typing import Self

import numpy as np
from PIL import Image

from ranksplit._utils.typing import Array
from ranksplit.io.frames.source import DecodedFrame, FrameSource


@dataclass(frozen=True)
class FramePosition:
    """A position in a frame source: a 0-based frame index, or a time in seconds."""

    value: float
    in_seconds: bool

    @classmethod
    def parse(cls, text: str) -> Self:
        if re.fullmatch(r"\d+", text):
            return cls(int(text), False)
        if not re.fullmatch(r"(\d+:){0,2}\d+(\.\d+)?s?", text):
            raise ValueError(f"{text!r} is neither a frame (250) nor a time (10s, 1:30)")
        fields = reversed(text.removesuffix("s").split(":"))
        return cls(sum(float(field) * 60**power for power, field in enumerate(fields)), True)

    def is_after(self, frame: DecodedFrame) -> bool:
        return (frame.time + 1e-6 if self.in_seconds else frame.frame_index) < self.value

    def to_frame_index(self, source: FrameSource) -> float:
        return self.value * source.frame_rate if self.in_seconds else self.value


def trim_source(
    source: FrameSource, start: FramePosition | None, end: FramePosition | None
) -> FrameSource:
    """Select the half-open range [`start`, `end`). Frames keep their indices and times."""
    first, last = start or FramePosition(0, False), end or FramePosition(math.inf, False)

    def read() -> Iterator[DecodedFrame]:
        return dropwhile(first.is_after, takewhile(last.is_after, source.read()))

    stop = min(last.to_frame_index(source), source.frame_count or math.inf)
    frame_count = max(round(stop - first.to_frame_index(source)), 1) if stop < math.inf else None
    return replace(source, read=read, frame_count=frame_count)


def check_scale(scale: float) -> None:
    if not 0 < scale <= 1:
        raise ValueError(f"scale must be above 0 and at most 1, not {scale}")


def scale_source(source: FrameSource, scale: float) -> FrameSource:
    """Downscale the frames by `scale`, and adjust the calibration to match."""
    check_scale(scale)
    if scale == 1:
        return source
    calibration = dict(source.calibration)
    if "resolution" in calibration:
        calibration["resolution"] = tuple(scale * value for value in calibration["resolution"])
        calibration["metadata"] = {
            key: value / scale if key in ("PhysicalSizeX", "PhysicalSizeY") else value
            for key, value in calibration["metadata"].items()
        }

    def read() -> Iterator[DecodedFrame]:
        for frame in source.read():
            yield frame._replace(image=downscale_image(frame.image, scale))

    return replace(source, read=read, calibration=calibration)


def downscale_image(
    image: Array, scale: float, method: Image.Resampling = Image.Resampling.BOX
) -> Array:
    if image.ndim == 3 and (image.dtype != np.uint8 or image.shape[2] != 3):
        planes = np.moveaxis(image, 2, 0)
        return np.dstack([downscale_image(plane, scale, method) for plane in planes])
    size = max(round(image.shape[1] * scale), 1), max(round(image.shape[0] * scale), 1)
    if image.dtype == np.uint8:
        return np.asarray(Image.fromarray(image).resize(size, method))
    resized = np.asarray(Image.fromarray(image.astype(np.float32)).resize(size, method))
    return (resized if image.dtype.kind == "f" else np.rint(resized)).astype(image.dtype)
