"""The image sequences and tables of a separated video."""

import csv
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Protocol, Self

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.io.frames import open_frame_writer
from ranksplit.io.frames.source import DecodedFrame, FrameSource, FrameWriter
from ranksplit.video.clips import ClipWriter
from ranksplit.video.compositing import cut_out_objects, mask_image, remove_objects
from ranksplit.video.events import Event, EventDetector
from ranksplit.video.frame import Frame
from ranksplit.video.objects import Objects, measure_objects
from ranksplit.video.tracks import Tracker, TrackPoint

_TABLE_COLUMNS = {
    "activity": ["frame", "time", "objects", "area", "share"],
    "objects": ["frame", "time", "x", "y", "width", "height", "area"],
    "events": ["first_frame", "last_frame", "start", "end", "duration", "peak_area"],
    "tracks": list(TrackPoint._fields),
}
DEFAULT_OUTPUTS = ("background", "foreground", "mask", *_TABLE_COLUMNS, "report")
OUTPUTS = (*DEFAULT_OUTPUTS, "clips", "inpainted", "cutout")
FORMAT_SUFFIXES = {"mp4": ".mp4", "mkv": ".mkv", "png": "", "tiff": ".tif", "npy": ".npy"}
OUTPUT_PATTERNS = (
    *(f"{name}.csv" for name in _TABLE_COLUMNS),
    *(
        name + suffix
        for name in ("background", "foreground", "mask", "inpainted", "cutout", "clips/event-*")
        for suffix in (".mp4", ".mkv", ".tif", ".npy", "/*.png", "/*.tif")
    ),
    "cutout.mov",
    "report.html",
)


class ReportBuilder(Protocol):
    """A consumer of frames that writes `report.html`, such as `report.video.VideoReportBuilder`."""

    def add_frame(
        self, frame: Frame, foreground_fraction: float, event: Event | None, /
    ) -> None: ...

    def add_track_points(self, points: Sequence[TrackPoint], /) -> None: ...

    def write(
        self,
        path: Path,
        title: str,
        events: Sequence[Event],
        settings: Mapping[str, object],
        summary: Mapping[str, object],
        /,
    ) -> None: ...


def get_output_names(outputs: Sequence[str], format: str) -> dict[str, str]:
    """Return the name of the file or directory of each output."""
    suffixes = dict.fromkeys(_TABLE_COLUMNS, ".csv") | {"report": ".html", "clips": ""}
    if format == "mp4":  # no MP4 that a browser plays is lossless or has alpha
        suffixes |= {"mask": ".mkv", "cutout": ".mov"}
    default_suffix = FORMAT_SUFFIXES[format]
    return {name: name + suffixes.get(name, default_suffix) for name in outputs}


class RenderedFrame(NamedTuple):
    frame: Frame
    images: dict[str, Array]
    objects: Objects


class OutputWriter(ExitStack):
    """The open output files. `render_frame` is thread-safe; call `write_frame` in frame order."""

    def __init__(
        self,
        paths: Mapping[str, Path],
        format: str,
        source: FrameSource,
        report: ReportBuilder | None,
        min_area: int,
        min_duration: float,
    ) -> None:
        super().__init__()
        self.frame_count = self.active_frame_count = 0
        self.event_detector = EventDetector(min_duration)
        self.tracker = Tracker(min_duration) if report or "tracks" in paths else None
        self._paths, self._format, self._source = paths, format, source
        self._report, self._min_area = report, min_area
        self._clip_writer: ClipWriter | None = None
        self._frame_writers: dict[str, FrameWriter] = {}
        self._row_writers: dict[str, Callable[[Iterable[Sequence[object]]], None]] = {}

    def __enter__(self) -> Self:
        for name, path in self._paths.items():
            if name in _TABLE_COLUMNS:
                file = self.enter_context(path.open("w", newline=""))
                self._row_writers[name] = csv.writer(file).writerows
                self._write_rows(name, [_TABLE_COLUMNS[name]])
            elif name == "clips":
                suffix, is_selected = (
                    FORMAT_SUFFIXES[self._format],
                    self.event_detector.is_long_enough,
                )
                clip_writer = ClipWriter(path, suffix, self._source, is_selected)
                self._clip_writer = self.enter_context(clip_writer)
            else:
                source = self._source if name == "inpainted" else replace(self._source, audio=None)
                self._frame_writers[name] = self.enter_context(open_frame_writer(path, source))
        return self

    def render_frame(self, frame: Frame) -> RenderedFrame:
        images = {
            name: _render_image(frame, name, self._paths[name].suffix)
            for name in self._frame_writers
        }
        return RenderedFrame(frame, images, measure_objects(frame.mask, self._min_area))

    def write_frame(self, rendered: RenderedFrame) -> None:
        frame, images, objects = rendered
        input_frame = DecodedFrame(frame.image, frame.index, frame.time)
        for name, image in images.items():
            self._frame_writers[name](image, input_frame)
        area, key = int(objects.areas.sum()), [frame.index, f"{frame.time:.3f}"]
        fraction = area / frame.mask.size
        self._write_rows("activity", [[*key, len(objects.areas), area, f"{fraction:.6f}"]])
        self._write_rows("objects", ([*key, *row] for row in objects.to_table().tolist()))
        event = self.event_detector.add_frame(frame, area)
        if self._clip_writer:
            self._clip_writer.add_frame(input_frame, event)
        if self._report:
            self._report.add_frame(frame, fraction, event)
        if self.tracker:
            self._write_track_points(self.tracker.add_frame(frame, objects))
        self.frame_count += 1
        self.active_frame_count += area > 0

    def finish_tables(self) -> None:
        """Write the rows that are known only after the last frame."""
        if self.tracker:
            self._write_track_points(self.tracker.flush_points())
        for event in self.event_detector.get_events():
            times = (f"{seconds:.3f}" for seconds in (event.start, event.end, event.duration))
            row = [event.first_frame, event.last_frame, *times, event.peak_area]
            self._write_rows("events", [row])

    def _write_track_points(self, points: Sequence[TrackPoint]) -> None:
        for track, frame, time, x, y, *box_and_area in points:
            row = [track, frame, f"{time:.3f}", f"{x:.2f}", f"{y:.2f}", *box_and_area]
            self._write_rows("tracks", [row])
        if self._report:
            self._report.add_track_points(points)

    def _write_rows(self, table: str, rows: Iterable[Sequence[object]]) -> None:
        if table in self._row_writers:
            self._row_writers[table](rows)


def _render_image(frame: Frame, name: str, suffix: str) -> Array:
    """TIFF and npy store the two parts as floats, for measurement; all else has the input dtype."""
    if name == "mask":
        return frame.mask if suffix == ".npy" else frame.mask.view(np.uint8) * np.uint8(255)
    if name == "inpainted":
        return remove_objects(frame)
    if name == "cutout":
        return cut_out_objects(frame)
    if suffix in (".tif", ".npy"):
        return frame.background if name == "background" else frame.foreground.astype(np.float32)
    return frame.background_as(frame.image.dtype) if name == "background" else mask_image(frame)
