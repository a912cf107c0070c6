"""Split video into a low-rank background and the objects that move over it."""

from ranksplit.video.events import Event, detect_events
from ranksplit.video.frame import Frame, Lesson
from ranksplit.video.live import BackgroundSubtractor
from ranksplit.video.model import BackgroundModel
from ranksplit.video.separation import estimate_background, fit, separate
from ranksplit.video.tracks import Track, TrackPoint, track_objects

__all__ = [
    "BackgroundModel",
    "BackgroundSubtractor",
    "Event",
    "Frame",
    "Lesson",
    "Track",
    "TrackPoint",
    "detect_events",
    "estimate_background",
    "fit",
    "separate",
    "track_objects",
]
