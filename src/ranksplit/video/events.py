"""The intervals in which objects are present."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from ranksplit.video.frame import Frame
from ranksplit.video.objects import measure_objects

MAX_GAP_SECONDS = 1.0


@dataclass(frozen=True)
class Event:
    """An interval in which objects are present: one row of `events.csv`.

    Attributes
    ----------
    first_frame, last_frame : int
        Zero-based frame indices, both inclusive.
    start, end : float
        The start of the first frame and the end of the last, in seconds.
    peak_area : int
        The largest total area of the objects in one frame, in pixels.
    """

    first_frame: int
    last_frame: int
    start: float
    end: float
    peak_area: int

    @property
    def duration(self) -> float:
        """`end - start`, in seconds."""
        return self.end - self.start


def detect_events(
    frames: Iterable[Frame], *, min_area: int = 0, min_duration: float = 0.0
) -> list[Event]:
    """Find the intervals in which objects are present, merging gaps shorter than 1 second.

    Parameters
    ----------
    frames : iterable of Frame
        The output of `separate`, in order. Frames are not retained.
    min_area : int
        Ignore objects with fewer pixels.
    min_duration : float
        Omit events shorter than this many seconds.

    Returns
    -------
    list of Event
        The rows of `events.csv`, in chronological order.

    Examples
    --------
    >>> import numpy as np
    >>> from ranksplit.video import separate
    >>> clip = np.full((20, 48, 64), 80, np.uint8)
    >>> clip[7:10, 10:30, 20:40] = 200
    >>> [(event.first_frame, event.last_frame) for event in detect_events(separate(clip))]
    [(7, 9)]
    """
    check_object_filters(min_area, min_duration)
    detector = EventDetector(min_duration)
    for frame in frames:
        detector.add_frame(frame, int(measure_objects(frame.mask, min_area).areas.sum()))
    return detector.get_events()


def check_object_filters(min_area: int, min_duration: float) -> None:
    for name, value in (("min_area", min_area), ("min_duration", min_duration)):
        if not value >= 0:
            raise ValueError(f"{name}={value}; expected a value >= 0")


class EventDetector:
    """Merges frames that have a nonzero object area into events."""

    def __init__(self, min_duration: float) -> None:
        self._min_duration = min_duration
        self._events: list[Event] = []

    def add_frame(self, frame: Frame, area: int) -> Event | None:
        """Return the event so far, if `frame` is in one or in the gap that may follow it."""
        event = self._events[-1] if self._events else None
        if event and frame.time - event.end + 1e-9 >= MAX_GAP_SECONDS:
            event = event if area and frame.index == event.last_frame + 1 else None
        if not area:
            return event
        end = frame.time + frame.duration
        if event:
            peak_area = max(self._events.pop().peak_area, area)
            event = replace(event, last_frame=frame.index, end=end, peak_area=peak_area)
        self._events.append(event or Event(frame.index, frame.index, frame.time, end, area))
        return self._events[-1]

    def is_long_enough(self, event: Event) -> bool:
        return event.duration + 1e-9 >= self._min_duration

    def get_events(self) -> list[Event]:
        return list(filter(self.is_long_enough, self._events))
