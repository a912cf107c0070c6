"""One file per event, written while the frames are streamed."""

import shutil
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from ranksplit.io.frames import open_frame_writer
from ranksplit.io.frames.source import DecodedFrame, FrameSource, FrameWriter
from ranksplit.video.events import MAX_GAP_SECONDS, Event

# A clip then ends just when its event can no longer continue, so only one clip is open at a time.
_PADDING_SECONDS = MAX_GAP_SECONDS
_MAX_PADDING_BYTES = 256 * 2**20


class ClipWriter(ExitStack):
    """Writes `event-0001` and so on into `directory`, for the events that pass `is_selected`."""

    def __init__(
        self,
        directory: Path,
        suffix: str,
        source: FrameSource,
        is_selected: Callable[[Event], bool],
    ) -> None:
        super().__init__()
        directory.mkdir()
        self._directory, self._suffix, self._source = directory, suffix, source
        self._is_selected, self._clip_count = is_selected, 0
        self._recent_frames = deque[DecodedFrame]()
        self._event: Event | None = None
        self._write_frame: FrameWriter | None = None

    def add_frame(self, frame: DecodedFrame, event: Event | None) -> None:
        """Add the next frame, with the result of `EventDetector.add_frame` for it."""
        if self._event and not (event and event.first_frame == self._event.first_frame):
            self.close()
        recent, self._event = self._recent_frames, event
        while recent and (
            frame.time - recent[0].time > _PADDING_SECONDS + 1e-6
            or len(recent) * frame.image.nbytes > _MAX_PADDING_BYTES
        ):
            recent.popleft()
        recent.append(frame)
        if self._write_frame:
            self._write_frame(frame.image, frame)
        elif event:
            path = self._directory / f"event-{self._clip_count + 1:04d}{self._suffix}"
            self.callback(self._finish_clip, path)
            self._write_frame = self.enter_context(open_frame_writer(path, self._source))
            for padding_frame in recent:
                self._write_frame(padding_frame.image, padding_frame)

    def _finish_clip(self, path: Path) -> None:
        self._write_frame = None
        if self._event and self._is_selected(self._event):
            self._clip_count += 1
        elif path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
