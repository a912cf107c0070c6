"""Causal separation: each frame depends only on earlier frames."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ranksplit._utils.typing import Array
from ranksplit.backends.pool import open_thread_pool
from ranksplit.video.adaptation import update_subspace
from ranksplit.video.camera import BLOCK_LENGTH, MIN_FIXED_LENGTH, is_camera_traveling
from ranksplit.video.fixed import separate_frame
from ranksplit.video.frame import Lesson, Separation
from ranksplit.video.model import learn_model
from ranksplit.video.scenes import KeyFrameSampler
from ranksplit.video.subspace import BackgroundSubspace, FrameFit
from ranksplit.video.traveling import TravelingSeparator
from ranksplit.video.upsampling import Upsampler
from ranksplit.video.validation import SeparationOptions, validate_frame

_REFIT_FRAME_COUNTS = (1, 3, 8, 20, 64, 256)
_UPDATE_INTERVAL = 24  # frames
_DEFAULT_LEARNING_RATE = 0.01  # per frame
_MAX_STATIC_FRAMES = 3000  # after which a static object is absorbed into the background
_MIN_INLIER_FRACTION, _MIN_INTACT_TILES, _RESET_FRAME_COUNT = 0.85, 2, 5
_MISMATCH_TEST_INTERVAL, _TRAVEL_TEST_INTERVAL = 4, 8  # frames
_DETAIL_FRAME_COUNT, _DETAIL_INTERVAL = 8, 4 * _UPDATE_INTERVAL


@dataclass
class _State:
    subspace: BackgroundSubspace
    upsampler: Upsampler
    lesson: Lesson
    ages: Array
    mismatched_count: int = 0
    previous_sample: Array | None = None


class BackgroundSubtractor:
    """A causal background subtractor with the interface of OpenCV's.

    The model is refitted to all previous frames six times during the first 256 frames, and is
    updated by an incremental SVD every 24 frames. A change of view resets it. While the camera
    travels, each frame is compared with the preceding ones instead.

    Parameters
    ----------
    sensitivity, roi
        As for `separate`.

    Examples
    --------
    >>> subtractor = BackgroundSubtractor()
    >>> int(subtractor.apply(np.zeros((48, 64, 3), np.uint8)).max())
    0
    """

    def __init__(self, *, sensitivity: float = 1.0, roi: ArrayLike | None = None) -> None:
        self._options = SeparationOptions(sensitivity, roi)
        self._first_frame: Array | None = None
        self._render_background: Callable[[DTypeLike], Array] | None = None
        self._state: _State | None = None
        self._recent: deque[Array] = deque(maxlen=BLOCK_LENGTH + 1)
        self._traveling: TravelingSeparator | None = None
        self._total_count = self._last_travel_count = 0
        self._reset_model()

    def apply(
        self, image: ArrayLike, fgmask: Array | None = None, learningRate: float = -1
    ) -> Array:
        """Compute the foreground mask of the next frame, and update the model.

        Parameters
        ----------
        image : array (H, W) or (H, W, 3)
            Grayscale, BGR or RGB.
        fgmask : uint8 array (H, W), optional
            Receives the mask.
        learningRate : float
            The fraction of the model that a frame replaces: 0 freezes the model, and 1 resets it to
            this frame. An object that is static for `1 / learningRate` frames is absorbed into the
            background. A negative value selects a rate of 0.01, and 3000 frames for objects.

        Returns
        -------
        uint8 array (H, W)
            255 on moving objects and 0 elsewhere.
        """
        mask = self.step(image, learningRate)[0].view(np.uint8) * np.uint8(255)
        if fgmask is None or fgmask.shape != mask.shape:
            return mask
        fgmask[:] = mask
        return fgmask

    def getBackgroundImage(self) -> Array | None:
        """Render the background of the last frame.

        Returns
        -------
        array or None
            In the dtype and channel order of the frames; None before the first frame.
        """
        if self._render_background is None or self._first_frame is None:
            return None
        return self._render_background(self._first_frame.dtype)

    def step(
        self, image: ArrayLike, rate: float = -1
    ) -> tuple[Array, Callable[[DTypeLike], Array], Lesson | None]:
        """Process the next frame, as `apply` does.

        Parameters
        ----------
        image, rate
            The `image` and `learningRate` of `apply`.

        Returns
        -------
        tuple
            The `mask`, `background_as` and `lesson` attributes of a `Frame`.
        """
        if not rate <= 1:
            raise ValueError(f"learningRate={rate}; expected a value <= 1")
        frame = validate_frame(image, "image", self._first_frame)
        if self._first_frame is None:
            self._first_frame = frame
        frame = frame.copy()  # a camera may reuse its buffer
        if rate == 1:
            self._recent.clear()
            self._traveling = None
            self._reset_model()
        if rate:
            self._detect_travel(frame)
        if self._traveling:
            separation, lesson = self._traveling.separate_next(frame), None
        else:
            separation, lesson = self._separate_with_model(frame, rate)
        self._render_background = separation.background_as
        return self._options.apply_roi(separation.mask), separation.background_as, lesson

    def _detect_travel(self, frame: Array) -> None:
        """Switch between the model of one view and the separator for a traveling camera."""
        self._recent.append(frame)
        self._total_count += 1
        if self._total_count % _TRAVEL_TEST_INTERVAL:
            return
        *past, _ = self._recent
        if is_camera_traveling(self._recent):
            self._last_travel_count = self._total_count
            if not self._traveling:
                self._traveling = TravelingSeparator(self._recent, self._options.sensitivity)
                for image in past[-_TRAVEL_TEST_INTERVAL:]:
                    self._traveling.separate_next(image)
        elif self._traveling and self._total_count - self._last_travel_count >= MIN_FIXED_LENGTH:
            self._traveling = None
            self._reset_model(past)

    def _separate_with_model(self, frame: Array, rate: float) -> tuple[Separation, Lesson]:
        if rate and self._state and self._state.mismatched_count >= _RESET_FRAME_COUNT:
            self._reset_model(list(self._recent)[-_RESET_FRAME_COUNT:-1])
        if rate or not self._state:
            self._frame_count += 1
            if self._frame_count <= _REFIT_FRAME_COUNTS[-1]:
                self._sampler.add_frame(frame)
        if not self._state or (rate and self._frame_count in _REFIT_FRAME_COUNTS):
            self._state = self._refit_model()
        state, sensitivity = self._state, self._options.sensitivity
        separation, fit = separate_frame(frame, state.subspace, state.upsampler, sensitivity)
        if state.mismatched_count or self._frame_count % _MISMATCH_TEST_INTERVAL == 0:
            _count_mismatch(state, fit)
        if rate and self._frame_count % _UPDATE_INTERVAL == 0:
            self._update_model(state, frame, fit, rate)
        return separation, state.lesson

    def _reset_model(self, first_frames: Sequence[Array] = ()) -> None:
        self._frame_count = len(first_frames)
        self._sampler = KeyFrameSampler()
        for frame in first_frames:
            self._sampler.add_frame(frame)
        self._state = None

    def _refit_model(self) -> _State:
        key_frames = self._sampler.select_key_frames()
        if self._frame_count == _REFIT_FRAME_COUNTS[-1]:
            self._sampler = KeyFrameSampler()
        with open_thread_pool() as pool:
            model = learn_model(key_frames, self._frame_count, pool)
        assert model.lesson is not None
        ages = np.zeros(model.subspace.noise.shape[1:], np.float32)
        return _State(model.subspace, model.canvas, model.lesson, ages)

    def _update_model(self, state: _State, frame: Array, fit: FrameFit, rate: float) -> None:
        rate, timeout = (
            (_DEFAULT_LEARNING_RATE, _MAX_STATIC_FRAMES) if rate < 0 else (rate, 1 / rate)
        )
        update_rate, max_age = 1 - (1 - rate) ** _UPDATE_INTERVAL, timeout / _UPDATE_INTERVAL
        state.subspace = update_subspace(state.subspace, fit, state.ages, update_rate, max_age)
        previous = state.upsampler
        if self._frame_count % _DETAIL_INTERVAL == 0 and previous.key_frames:
            homographies = [*previous.homographies[-_DETAIL_FRAME_COUNT:], fit.homography]
            key_frames = [*previous.key_frames[-_DETAIL_FRAME_COUNT:], frame]
            visible = np.stack([*previous.visible[-_DETAIL_FRAME_COUNT:], state.ages == 0])
            state.upsampler = Upsampler.from_key_frames(
                previous.downsampler, state.subspace.center, key_frames, visible, homographies
            )


def _count_mismatch(state: _State, fit: FrameFit) -> None:
    """Count the consecutive frames that match each other but not the model: a new view.

    An object, however large, leaves some of 4 x 4 tiles intact; a cut or infrared light does not.
    """
    _, height, width = fit.planes.shape
    rows, columns = np.arange(24)[:, None] * height // 24, np.arange(32) * width // 32
    sample, background, noise = (
        x.reshape(len(x), -1).take(rows * width + columns, axis=1)
        for x in (fit.planes, fit.background, fit.tolerance)
    )

    def count_intact_tiles(expected: Array) -> int:
        is_inlier = (np.abs(sample - expected) < 1.5 * noise).all(axis=0)
        fractions = is_inlier.reshape(4, 6, 4, 8).mean(axis=(1, 3))
        return int(np.count_nonzero(fractions > _MIN_INLIER_FRACTION))

    if count_intact_tiles(background) >= _MIN_INTACT_TILES:
        state.mismatched_count, state.previous_sample = 0, None
    elif state.previous_sample is not None and count_intact_tiles(state.previous_sample) >= 6:
        state.mismatched_count += 1
    else:
        state.mismatched_count, state.previous_sample = 1, sample
