"""The result types of `separate`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ranksplit._utils.typing import Array
from ranksplit.io.frames.source import DEFAULT_FRAME_RATE
from ranksplit.plotting import plot_frame
from ranksplit.solvers.driver import IterationRecord

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Separation(NamedTuple):
    """The attributes of a `Frame` that separation computes."""

    mask: Array
    background_as: Callable[[DTypeLike], Array]


@dataclass(frozen=True, eq=False)
class Lesson:
    """Diagnostics of a background model's fit, shared by all frames that use the model.

    Attributes
    ----------
    frames : int
        The number of training frames.
    rank : int
        The number of basis images of which each background is a linear combination.
    history : tuple
        The history of the underlying `decompose` call; empty if the frames were too few or
        identical, so that none was made.
    settings : dict
        The settings of `method`, if one was specified.
    converged : bool or None
        None unless `method` was specified, because the default stops early by design.
    """

    frames: int
    rank: int
    history: tuple[IterationRecord, ...] = field(repr=False)
    settings: Mapping[str, Any] = field(default_factory=dict)
    converged: bool | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Frame:
    """A separated frame. The background is rendered lazily, so reading only `mask` is faster.

    Attributes
    ----------
    index : int
        The zero-based index of the frame in its source.
    time : float
        Seconds from the start. Sources without timestamps have 25 frames per second.
    image : array (H, W[, 3])
        The input frame.
    mask : bool array (H, W)
        True on moving objects.
    background_as : callable
        Takes a dtype and returns the background in it, rounded and clipped for integers.
    lesson : Lesson or None
        Diagnostics of the background model; None if the model was loaded from a file, and while
        the camera travels.
    duration : float
        Seconds per frame at the nominal frame rate of the source.
    """

    index: int
    time: float
    image: Array
    mask: Array
    background_as: Callable[[DTypeLike], Array]
    lesson: Lesson | None
    duration: float = float(1 / DEFAULT_FRAME_RATE)

    @cached_property
    def background(self) -> Array:
        """The scene without the objects: floats, in the units of `image`."""
        return self.background_as(np.result_type(self.image.dtype, np.float32))

    @cached_property
    def foreground(self) -> Array:
        """`image - background`: signed, and not thresholded."""
        return np.asarray(self.image - self.background)

    def plot(self) -> "Figure":
        """Plot the image, background, masked foreground and mask.

        Returns
        -------
        matplotlib.figure.Figure
        """
        background = self.background_as(self.image.dtype)
        return plot_frame(self.image, background, self.mask, index=self.index, time=self.time)

    def __repr__(self) -> str:
        return (
            f"Frame(index={self.index}, time={self.time:.3f}, shape={self.image.shape}, "
            f"dtype={self.image.dtype}, masked={self.mask.mean():.1%})"
        )
