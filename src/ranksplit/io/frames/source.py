"""A sequence of frames, independent of the storage format."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ranksplit._utils.arrays import to_host
from ranksplit._utils.typing import Array

DEFAULT_FRAME_RATE = Fraction(25)


class DecodedFrame(NamedTuple):
    """An image with its 0-based index, its time in seconds, and a name for error messages."""

    image: Array
    frame_index: int
    time: float
    name: str = ""


class AudioSource(NamedTuple):
    """An audio stream of a video. `origin` is its timestamp, in seconds, at the first frame.

    `path` is None for a pipe or URL, which cannot be opened a second time.
    """

    path: Path | None
    stream_index: int
    origin: float
    sample_rate: int
    channel_count: int


type FrameWriter = Callable[[Array, DecodedFrame], None]
"""Appends an image, with the time and name of the frame that it was computed from."""


@dataclass(frozen=True)
class FrameSource:
    """Frames, with the metadata to write results in the same format.

    Attributes
    ----------
    read : callable
        Returns an iterator over the frames. It may be called only once unless `is_repeatable`.
    frame_count : int or None
        The expected number of frames. Headers can be wrong, so use it for progress bars only.
    frame_rate : Fraction
        Frames per second.
    format : str
        The output format closest to the input format.
    stack_name : str
        The series or channel, for a file that contains several.
    calibration : mapping
        For a video, `aspect` and `colors`; for a TIFF stack, see the module `calibration`.
    frame_names : sequence of str
        Each frame's file name without its suffix, if frames have files.
    audio : AudioSource or None
        The sound, which writers of video files include.
    """

    read: Callable[[], Iterator[DecodedFrame]]
    frame_count: int | None = None
    frame_rate: Fraction = DEFAULT_FRAME_RATE
    is_repeatable: bool = True
    format: str = "npy"
    stack_name: str = ""
    calibration: Mapping[str, Any] = field(default_factory=dict)
    frame_names: Sequence[str] = ()
    audio: AudioSource | None = None

    @classmethod
    def from_frames(
        cls, frames: Iterable[ArrayLike], frame_rate: Fraction = DEFAULT_FRAME_RATE
    ) -> Self:
        """Wrap an array of any library, or an iterable of images."""
        shape = getattr(frames, "shape", None)
        if shape is not None and len(shape) not in (3, 4):
            raise ValueError(f"a video is (frames, H, W) or (frames, H, W, 3), not {tuple(shape)}")
        if not isinstance(frames, Iterable):
            raise TypeError(f"expected a path, an array or frames, not {type(frames).__name__}")
        frame_count = shape[0] if shape else len(frames) if isinstance(frames, Sequence) else None
        # A generator may reuse its buffer, so its frames are copied.
        copy = True if frame_count is None else None
        interval = float(1 / frame_rate)

        def read() -> Iterator[DecodedFrame]:
            for index, image in enumerate(map(to_host, frames)):
                native_dtype = image.dtype.newbyteorder("=")  # ImageJ writes big-endian files
                yield DecodedFrame(
                    np.asarray(image, native_dtype, copy=copy), index, index * interval
                )

        return cls(read, frame_count, frame_rate, is_repeatable=frame_count is not None)
