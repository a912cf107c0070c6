"""The report of `ranksplit video`, collected while the frames are streamed."""

from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.plotting.charts import MAX_POINTS
from ranksplit.plotting.images import THUMBNAIL_SIDE, DisplayRange, encode_array
from ranksplit.report.page import write_page
from ranksplit.report.peaks import PeakSampler
from ranksplit.report.player import MAX_SLIDES, Player, Slide
from ranksplit.report.timeline import Timeline
from ranksplit.report.video_images import LARGE_SIDE, OutlinedImage, VideoSlide
from ranksplit.report.video_tracks import TrackLog

if TYPE_CHECKING:
    from ranksplit.video import Event, Frame, Lesson, TrackPoint

_MAX_FITS = 12
_MAX_EVENTS = 120
_EVENT_SIDE = 280
_PANEL_TITLES = "Input", "Outline of the mask", "Background", "Foreground"


class _EventImage(NamedTuple):
    event: "Event"
    time: float
    image: OutlinedImage


class _EventLog:
    """The most active frame of each of the `_MAX_EVENTS` longest events."""

    def __init__(self) -> None:
        self._images: list[_EventImage] = []
        self._current: tuple[Event, Frame] | None = None

    def add_frame(self, frame: "Frame", event: "Event | None") -> None:
        if self._current and not (event and event.first_frame == self._current[0].first_frame):
            self._finish_event()
        if event:
            previous, peak_frame = self._current or (event, frame)
            self._current = event, frame if event.peak_area > previous.peak_area else peak_frame

    def get_images(self, events: "Sequence[Event]") -> list[_EventImage]:
        """Return the images that belong to `events`, in chronological order."""
        self._finish_event()
        selected = set(events)
        return [image for image in self._images if image.event in selected]

    def _finish_event(self) -> None:
        if self._current:
            (event, frame), self._current = self._current, None
            image = OutlinedImage.from_frame(frame, _EVENT_SIDE)
            self._images.append(_EventImage(event, frame.time, image))
        if len(self._images) > _MAX_EVENTS:
            durations = [image.event.duration for image in self._images]
            del self._images[int(np.argmin(durations))]


class _FitLog:
    """The most recent background fits, each with the time of the first frame that used it."""

    def __init__(self) -> None:
        self.recent: deque[tuple[float, Lesson]] = deque(maxlen=_MAX_FITS)
        self.count, self.all_converged = 0, True

    def add_frame(self, frame: "Frame") -> None:
        if frame.lesson and not (self.recent and self.recent[-1][1] is frame.lesson):
            self.recent.append((frame.time, frame.lesson))
            self.count += 1
            self.all_converged &= frame.lesson.converged is not False


class VideoReportBuilder:
    """Collect the report's content in bounded memory. `expected_frame_count` is an estimate."""

    def __init__(self, expected_frame_count: int | None) -> None:
        self._slides = PeakSampler(MAX_SLIDES, expected_frame_count, VideoSlide.from_frame)
        self._activity = PeakSampler[tuple[float, float], Array](
            MAX_POINTS, expected_frame_count, np.array
        )
        self._events, self._tracks, self._fits = _EventLog(), TrackLog(), _FitLog()
        self._frame_shape, self._start_time, self._end_time = (0, 0), 0.0, 0.0

    def add_frame(self, frame: "Frame", foreground_fraction: float, event: "Event | None") -> None:
        """Add the next frame, of whose pixels `foreground_fraction` belong to objects."""
        if not self._slides.item_count:
            self._frame_shape, self._start_time = frame.mask.shape, frame.time
        self._end_time = frame.time
        self._slides.add_item(frame, foreground_fraction)
        self._activity.add_item((frame.time, foreground_fraction), foreground_fraction)
        self._events.add_frame(frame, event)
        self._fits.add_frame(frame)

    def add_track_points(self, points: "Sequence[TrackPoint]") -> None:
        self._tracks.add_points(points)

    def write(
        self,
        path: Path,
        title: str,
        events: "Sequence[Event]",
        settings: Mapping[str, object],
        summary: Mapping[str, object],
    ) -> None:
        """Write the page. At least one frame must have been added."""
        slides = self._slides.get_samples()
        display_range = DisplayRange.from_images(slide.small.image for slide in slides)
        thumbnails = [
            (event, time, encode_array(image.pixels, _EVENT_SIDE, display_range), image.outline)
            for event, time, image in self._events.get_images(events)
        ]
        fit = self._fits.recent[-1][1] if self._fits.count else None
        write_page(
            path,
            "video.html",
            title=title,
            command="video",
            frame_shape=self._frame_shape,
            player=self._make_player(slides, display_range),
            thumbnails=thumbnails,
            tracks=self._tracks.get_tracks(),
            fits=self._fits,
            settings={**settings, **(fit.settings if fit else {})},
            summary=summary,
        )

    def _make_player(self, slides: Sequence[VideoSlide], display_range: DisplayRange) -> Player:
        times, fractions = np.array(self._activity.get_samples()).T
        limits = self._start_time, self._end_time
        timeline = Timeline("Activity", times, 100 * fractions, limits, True, "% of the frame")
        peak_index = int(np.argmax([np.count_nonzero(slide.small.mask) for slide in slides]))
        duration = self._end_time - self._start_time
        seconds_per_slide = min(max(duration / len(slides), 0.04), Player.seconds_per_slide)
        encoded = [_encode_slide(slide, display_range) for slide in slides]
        return Player(_PANEL_TITLES, encoded, timeline, peak_index, seconds_per_slide)


def _encode_slide(slide: VideoSlide, display_range: DisplayRange) -> Slide:
    large, small = slide
    panels = small.make_panels(display_range)
    images = [encode_array(large.pixels, LARGE_SIDE, display_range), large.outline]
    images += [encode_array(panels[title], THUMBNAIL_SIDE) for title in _PANEL_TITLES[2:]]
    return Slide(label=small.label, position=small.time, images=images)
