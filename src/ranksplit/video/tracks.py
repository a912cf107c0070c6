"""The identity of each object across frames."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ranksplit.video.association import Predictions, assign_regions, find_detached_parts
from ranksplit.video.events import check_object_filters
from ranksplit.video.frame import Frame
from ranksplit.video.objects import Objects, measure_objects

_MIN_FRAME_COUNT = 3
_MIN_BRIEF_FRAME_COUNT = 5  # for a track of less than 1 second
_MIN_STATIC_SECONDS = 2.0  # a briefer region that stays in position is flicker
_MAX_OCCLUSION_SECONDS = 1.0
_MAX_MISSED_FRAMES = 2
_VELOCITY_SMOOTHING = 0.25
_SIZE_DECAY = 0.95  # per observation, so that a partly occluded object keeps its search radius


class TrackPoint(NamedTuple):
    """An object in one frame: one row of `tracks.csv`.

    Attributes
    ----------
    track : int
        The `id` of the track.
    frame : int
        The zero-based frame index.
    time : float
        Seconds from the start.
    centroid_x, centroid_y : float
        The mean column and row of the object's pixels.
    x, y, width, height : int
        The bounding box; `x` and `y` are its first column and row.
    area : int
        The number of pixels.
    """

    track: int
    frame: int
    time: float
    centroid_x: float
    centroid_y: float
    x: int
    y: int
    width: int
    height: int
    area: int


@dataclass(frozen=True)
class Track:
    """One object, from its first appearance to its last.

    Attributes
    ----------
    id : int
        Counts from 1.
    points : tuple of TrackPoint
        One for each frame in which the object is visible, in order.
    """

    id: int
    points: tuple[TrackPoint, ...] = field(repr=False)

    @property
    def first_frame(self) -> int:
        """The index of the first frame that shows the object."""
        return self.points[0].frame

    @property
    def last_frame(self) -> int:
        """The index of the last frame that shows the object."""
        return self.points[-1].frame


def track_objects(
    frames: Iterable[Frame], *, min_area: int = 0, min_duration: float = 0.0
) -> list[Track]:
    """Follow each object across frames, so that objects can be counted.

    Adjacent fragments of a mask are one object. Objects keep their identities while they touch or
    cross, and while they are occluded for up to 1 second.

    Parameters
    ----------
    frames : iterable of Frame
        The output of `separate`, in order. Frames are not retained.
    min_area : int
        Ignore regions with fewer pixels.
    min_duration : float
        Omit tracks shorter than this many seconds.

    Returns
    -------
    list of Track
        In order of `id`. Their points are the rows of `tracks.csv`.

    Examples
    --------
    >>> from ranksplit.video import separate
    >>> clip = np.full((20, 48, 96), 80, np.uint8)
    >>> for index in range(5, 15):
    ...     clip[index, 10:30, 7 * index - 30 : 7 * index - 16] = 200
    >>> [(track.id, track.first_frame, track.last_frame) for track in track_objects(separate(clip))]
    [(1, 5, 14)]
    """
    check_object_filters(min_area, min_duration)
    tracker, points = Tracker(min_duration), []
    for frame in frames:
        points += tracker.add_frame(frame, measure_objects(frame.mask, min_area))
    points_by_id = defaultdict(list)
    for point in points + tracker.flush_points():
        points_by_id[point.track].append(point)
    return [Track(key, tuple(points_by_id[key])) for key in sorted(points_by_id)]


class _TrackState:
    """A constant-velocity model of an object. `id` is 0 until the track is confirmed.

    `point` is the latest position; its box has fractional coordinates if it is a prediction.
    """

    def __init__(self, point: TrackPoint) -> None:
        self.id, self.observation_count, self.size = 0, 1, math.sqrt(point.area)
        self.point, self.pending_points = point, [point]
        self.velocity = 0.0, 0.0  # in pixels per frame

    def add_observation(self, point: TrackPoint, may_be_part: bool) -> None:
        """Update the model. Frames in which it `may_be_part` of another do not confirm a track."""
        if may_be_part and not self.id:
            self.pending_points.clear()
        last, (velocity_x, velocity_y) = self.point, self.velocity
        weight = max(1 / self.observation_count, _VELOCITY_SMOOTHING)
        step_count = point.frame - last.frame
        self.velocity = (
            velocity_x + weight * ((point.centroid_x - last.centroid_x) / step_count - velocity_x),
            velocity_y + weight * ((point.centroid_y - last.centroid_y) / step_count - velocity_y),
        )
        self.observation_count += 1
        self.size = max(math.sqrt(point.area), _SIZE_DECAY * self.size)
        self.point = point
        self.pending_points.append(point)

    def add_prediction(self, group: TrackPoint) -> None:
        """Advance to the prediction, confined to the `group` of objects that this one touches."""
        last, step_count = self.point, group.frame - self.point.frame
        width, height = min(last.width, group.width), min(last.height, group.height)
        corner, centroid = np.array([last.x, last.y]), (last.centroid_x, last.centroid_y)
        predicted = corner + np.multiply(self.velocity, step_count)
        limit = group.x + group.width - width, group.y + group.height - height
        confined = predicted.clip((group.x, group.y), limit)
        offset = (centroid - corner) * (width / last.width, height / last.height)
        (x, y), (centroid_x, centroid_y) = confined.tolist(), (confined + offset).tolist()
        area = min(last.area, group.area)
        self.point = TrackPoint(
            0, group.frame, group.time, centroid_x, centroid_y, x, y, width, height, area
        )
        self.pending_points.append(self.point._replace(x=round(x), y=round(y)))

    def is_reliable(self, frame: Frame, min_duration: float) -> bool:
        """Require a displacement of `size`, a duration of 2 seconds, or some of each."""
        first, last = self.pending_points[0], self.pending_points[-1]
        duration = last.time + frame.duration - first.time + 1e-9
        distance = math.hypot(
            last.centroid_x - first.centroid_x, last.centroid_y - first.centroid_y
        )
        evidence = math.hypot(distance / self.size, duration / _MIN_STATIC_SECONDS)
        min_count = _MIN_FRAME_COUNT if duration >= 1 else _MIN_BRIEF_FRAME_COUNT
        return evidence >= 1 and len(self.pending_points) >= min_count and duration >= min_duration

    def has_expired(self, frame: Frame) -> bool:
        """An object that vanishes at the border has left; elsewhere, it may be occluded."""
        point, (height, width) = self.point, frame.mask.shape
        if frame.index - point.frame <= _MAX_MISSED_FRAMES:
            return False
        margins = point.x, point.y, width - point.x - point.width, height - point.y - point.height
        return not self.id or min(margins) < 1 or frame.time - point.time > _MAX_OCCLUSION_SECONDS


class Tracker:
    """Turns the objects of each frame into track points, in memory that does not grow."""

    def __init__(self, min_duration: float) -> None:
        self.track_count = 0
        self._min_duration = min_duration
        self._tracks: list[_TrackState] = []
        self._points: list[TrackPoint] = []
        self._frame_index = -1

    def add_frame(self, frame: Frame, objects: Objects) -> list[TrackPoint]:
        """Return the points that are final, by frame; they lag while a track is unconfirmed."""
        if frame.index <= self._frame_index:
            raise ValueError(
                f"frame {frame.index} follows frame {self._frame_index}; expected the frames of "
                "one video, in order"
            )
        self._tracks = [track for track in self._tracks if not track.has_expired(frame)]
        if len(objects.areas):
            self._update_tracks(frame, objects)
        self._frame_index = frame.index
        for track in self._tracks:
            if not track.id and track.is_reliable(frame, self._min_duration):
                track.id = self.track_count = self.track_count + 1
            if track.id:
                self._points += [point._replace(track=track.id) for point in track.pending_points]
                track.pending_points.clear()
        starts = (track.pending_points[0].frame for track in self._tracks if not track.id)
        return self.flush_points(min(starts, default=np.inf))

    def flush_points(self, stop: float = np.inf) -> list[TrackPoint]:
        """Remove and return the confirmed points of the frames before `stop`."""
        points = [point for point in self._points if point.frame < stop]
        self._points = [point for point in self._points if point.frame >= stop]
        return sorted(points, key=lambda point: (point.frame, point.track))

    def _predict_tracks(self, frame: Frame) -> Predictions:
        tracks = self._tracks
        points = [track.point for track in tracks]
        boxes = np.reshape([(p.x, p.y, p.x + p.width, p.y + p.height) for p in points], (-1, 4))
        velocities = np.reshape([track.velocity for track in tracks], (-1, 2))
        last_indices = np.array([point.frame for point in points])
        step_counts = (frame.index - last_indices)[:, None]
        boxes = boxes + np.tile(velocities * step_counts, 2)
        # A centroid slows down as its object becomes occluded, so search ahead of a lost track.
        reach = 2 * velocities * (step_counts - 1)
        centers = (boxes[:, :2] + boxes[:, 2:]) / 2
        is_inside = ((centers > 0) & (centers < frame.mask.shape[::-1])).all(axis=1)
        counts = np.array([track.observation_count for track in tracks])
        is_confirmed = np.array([track.id > 0 for track in tracks], bool)
        return Predictions(
            boxes,
            search_boxes=boxes + np.hstack([np.minimum(reach, 0), np.maximum(reach, 0)]),
            sizes=np.array([track.size for track in tracks]),
            is_established=counts >= _MIN_FRAME_COUNT,
            has_priority=is_confirmed & is_inside,
            has_velocity=counts > 1,
            is_mergeable=is_confirmed & (last_indices == self._frame_index),
        )

    def _update_tracks(self, frame: Frame, regions: Objects) -> None:
        assignments = assign_regions(regions, self._predict_tracks(frame))
        objects = regions.merge_groups([assignment.region_indices for assignment in assignments])
        columns = objects.centroids, objects.to_table(), find_detached_parts(objects)
        rows = zip(assignments, *(column.tolist() for column in columns), strict=True)
        for (track_indices, _), (x, y), row, may_be_part in rows:
            point = TrackPoint(0, frame.index, frame.time, x, y, *row)
            if not track_indices:
                self._tracks.append(_TrackState(point))
            elif len(track_indices) == 1:
                self._tracks[track_indices[0]].add_observation(point, may_be_part)
            else:
                for index in track_indices:
                    self._tracks[index].add_prediction(point)
