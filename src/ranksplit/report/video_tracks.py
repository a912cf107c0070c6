"""The tracks of the video report, in bounded memory."""

from collections.abc import Sequence
from operator import attrgetter
from typing import TYPE_CHECKING

from ranksplit.report.peaks import PeakSampler

if TYPE_CHECKING:
    from ranksplit.video import TrackPoint

_MAX_TRACKS = 200
_MAX_PATH_POINTS = 64
_COLORS = "#ff5c5c", "#38d9ff", "#7dff6b", "#ff7dff", "#ffb13d", "#a99bff", "#ffffff"


class TrackSummary:
    """The first and last point of a track, and evenly spaced centroids."""

    def __init__(self, first: "TrackPoint") -> None:
        self.id, self.color = first.track, _COLORS[(first.track - 1) % len(_COLORS)]
        self.first, self.last, self.peak_area = first, first, 0
        self._centroids = PeakSampler["TrackPoint", tuple[float, float]](
            _MAX_PATH_POINTS, None, attrgetter("centroid_x", "centroid_y")
        )

    def add_point(self, point: "TrackPoint") -> None:
        self.last, self.peak_area = point, max(self.peak_area, point.area)
        self._centroids.add_item(point)

    def get_path(self) -> list[tuple[float, float]]:
        path = [*self._centroids.get_samples(), (self.last.centroid_x, self.last.centroid_y)]
        return [(round(x, 1), round(y, 1)) for x, y in path]


class TrackLog:
    """The first `_MAX_TRACKS` tracks."""

    def __init__(self) -> None:
        self._tracks: dict[int, TrackSummary] = {}

    def add_points(self, points: "Sequence[TrackPoint]") -> None:
        for point in points:
            if point.track <= _MAX_TRACKS:
                if point.track not in self._tracks:
                    self._tracks[point.track] = TrackSummary(point)
                self._tracks[point.track].add_point(point)

    def get_tracks(self) -> list[TrackSummary]:
        return sorted(self._tracks.values(), key=attrgetter("id"))
