"""Read any video that FFmpeg decodes."""

import sys
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from fractions import Fraction
from functools import cache, partial
from itertools import chain, islice
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.reformatter import VideoReformatter

from ranksplit.io.address import InputAddress
from ranksplit.io.frames.colors import read_color_tags
from ranksplit.io.frames.source import DEFAULT_FRAME_RATE, AudioSource, DecodedFrame, FrameSource
from ranksplit.io.pixels import Orientation
from ranksplit.io.validation import (
    MAX_FRAME_PIXELS,
    check_pixel_count,
    warn_damaged_file,
    wrap_read_errors,
)

ARRAY_FORMATS = {
    (1, False): "gray",
    (1, True): "rgb24",
    (2, False): "gray16le",
    (2, True): "rgb48le",
}
"""The pixel format of arrays, by (itemsize, is_color)."""
_DURATION_TOLERANCE_SECONDS = 0.25  # by which a complete file may be shorter than declared
_PROBE_PACKET_COUNT = 500  # read ahead to distinguish a still image from a video stream


def read_video(address: InputAddress) -> FrameSource:
    is_repeatable = address.path is not None and address.path.is_file()
    with _wrap_errors(address):
        decoder = _Decoder(address)
    if is_repeatable:
        decoder.close()
    warn = cache(partial(warn_damaged_file, address))  # the file is read twice; warn once

    def read() -> Iterator[DecodedFrame]:
        with (
            _wrap_errors(address),
            closing(_Decoder(address) if is_repeatable else decoder) as reader,
        ):
            yield from reader.iter_frames(warn)

    format = "mkv" if decoder.is_16_bit else "mp4"
    return FrameSource(
        read,
        decoder.frame_count,
        decoder.rate,
        is_repeatable,
        format,
        calibration=decoder.calibration,
        audio=decoder.audio,
    )


@contextmanager
def _wrap_errors(address: InputAddress) -> Iterator[None]:
    with wrap_read_errors(address):
        try:
            yield
        except av.FFmpegError as error:  # its text contains the URL, with any credentials
            raise ValueError(error.strerror) from None


class _Decoder:
    """One pass over a video. The first frame is decoded at once: only frames carry all tags."""

    def __init__(self, address: InputAddress) -> None:
        self._address, self._errors = address, list[str]()
        self._container = container = _open_container(address)
        try:
            stream, packets = _select_stream(container)
            codec = stream.codec_context
            check_pixel_count(codec.width, codec.height, MAX_FRAME_PIXELS)
            self.rate = _get_frame_rate(stream)
            self._frames = self._decode_frames(stream, packets)
            self._first = first = self._decode_first_frame()
            colors = read_color_tags(first)
        except BaseException:
            container.close()
            raise
        duration = (container.duration or 0) / av.time_base
        self.frame_count = stream.frames or round(duration * self.rate) or None
        self.is_16_bit = first.format.components[0].bits > 8
        self._tick = _to_fraction(stream.time_base)
        self._orientation = _read_orientation(first)
        self._stores_pts = container.format.name != "avi"  # guesses fail on reordered frames
        origin = (first.best_effort_timestamp or 0) * self._tick if self._stores_pts else 0
        self.audio = _find_audio(container, address, float(origin))
        self.calibration: dict[str, Any] = {"colors": colors}
        if aspect := _to_fraction(stream.sample_aspect_ratio):
            self.calibration["aspect"] = 1 / aspect if self._orientation.transposes else aspect

    def close(self) -> None:
        self._frames.close()
        self._container.close()

    def iter_frames(self, warn: Callable[[str], None]) -> Iterator[DecodedFrame]:
        """Yield the frames as displayed, all with the size of the first."""
        first, converter = self._first, VideoReformatter()
        is_color = not first.format.name.startswith(("gray", "mono", "ya"))
        pixel_format = ARRAY_FORMATS[1 + self.is_16_bit, is_color]
        for index, (frame, time) in enumerate(self._add_times(chain([first], self._frames))):
            frame.colorspace = read_color_tags(frame).matrix
            image = converter.reformat(frame, first.width, first.height, pixel_format).to_ndarray()
            name = f"frame {index} of {self._address}"
            yield DecodedFrame(self._orientation.apply(image), index, time, name)
        if self._errors:
            warn(f"{self._errors[0]}; {index + 1} frames could be read")

    def _add_times(self, frames: Iterable[av.VideoFrame]) -> Iterator[tuple[av.VideoFrame, float]]:
        """Use the frame rate where timestamps are missing, out of order or too coarse for it."""
        interval = 1 / self.rate
        time, origin = -interval, None
        for frame in frames:
            previous_time, time = time, time + interval
            ticks = frame.best_effort_timestamp if self._stores_pts else frame.dts
            if ticks is not None:
                timestamp = ticks * self._tick
                origin = timestamp - time if origin is None else origin
                # Matroska rounds to milliseconds, which merges the times of faster frames.
                is_rounded = abs(timestamp - origin - time) < self._tick > interval
                if timestamp - origin > previous_time and not is_rounded:
                    time = timestamp - origin
            yield frame, float(time)

    def _decode_first_frame(self) -> av.VideoFrame:
        if (frame := next(self._frames, None)) is not None:
            return frame
        path = self._address.path
        if "mp4" in self._container.format.name.split(",") and not (path and path.is_file()):
            raise ValueError(
                "none of its frames can be decoded: an MP4 whose index is at the end cannot be "
                "streamed; pass it as a file, or remux it with `-movflags +faststart`"
            )
        raise ValueError("none of its frames can be decoded")

    def _decode_frames(
        self, stream: av.VideoStream, packets: Iterable[av.Packet[Any]]
    ) -> Generator[av.VideoFrame]:
        """Yield every frame that can be decoded, and record the problems."""
        stream.codec_context.thread_type = "AUTO"
        end_time, data_streams = None, self._container.streams.data
        try:
            for packet in packets:
                timestamp = packet.dts if packet.pts is None else packet.pts
                # Audio counts towards the duration. One timecode packet spans the entire file.
                if timestamp is not None and packet.time_base and packet.stream not in data_streams:
                    end = (timestamp + (packet.duration or 0)) * float(packet.time_base)
                    end_time = max(end_time or 0, end)
                if packet.stream is not stream:
                    continue
                if packet.is_corrupt:
                    self._errors[:] = ["a packet is incomplete"]
                try:
                    yield from stream.codec_context.decode(packet)
                except av.FFmpegError:  # decoders return arbitrary codes for invalid data
                    self._errors[:] = ["a packet cannot be decoded"]
        except av.FFmpegError as error:
            self._errors[:] = [str(error.strerror)]
        duration = (stream.duration or 0) * _to_fraction(stream.time_base)
        duration = duration or Fraction(self._container.duration or 0, av.time_base)
        tolerance = 2 / self.rate + _DURATION_TOLERANCE_SECONDS
        if end_time is not None and end_time + tolerance < duration:
            self._errors.append("it ends early")


def _open_container(address: InputAddress) -> InputContainer:
    # In a relative path, FFmpeg would parse the "12" of "12:30.mp4" as a protocol.
    url = str(address.path.absolute()) if address.path else address.get_unredacted()
    try:
        return av.open(sys.stdin.buffer if address.is_standard_input else url, "r")
    except av.InvalidDataError:
        raise ValueError("it is not a video, or it is truncated or damaged") from None


def _select_stream(container: InputContainer) -> tuple[av.VideoStream, Iterator[av.Packet[Any]]]:
    """Return the largest video stream that is not a still image, and the packets of all streams.

    FFmpeg's best stream only breaks ties: it follows the default flag, which muxers set on the
    first track even if that is a preview.
    """
    streams = [x for x in container.streams.video if not x.disposition & Disposition.attached_pic]
    if not streams:
        raise ValueError("it contains no video stream")
    packets, best = container.demux(), container.streams.best("video")
    probed = list(islice(packets, _PROBE_PACKET_COUNT if len(streams) > 1 else 0))
    packet_counts = Counter(packet.stream_index for packet in probed if packet.size)

    def get_priority(stream: av.VideoStream) -> tuple[bool, int, bool]:
        area = stream.codec_context.width * stream.codec_context.height
        return packet_counts[stream.index] > 1, area, stream is best

    return max(streams, key=get_priority), chain(probed, packets)


def _find_audio(
    container: InputContainer, address: InputAddress, origin: float
) -> AudioSource | None:
    """Return the default audio stream, or else the first, among those that have a decoder."""
    streams = [
        x
        for x in container.streams.audio
        if x.codec_context and x.codec_context.rate and x.codec_context.channels
    ]
    if not streams:
        return None
    stream = max(streams, key=lambda x: bool(x.disposition & Disposition.default))
    path = address.path.absolute() if address.path and address.path.is_file() else None
    index = container.streams.audio.index(stream)
    return AudioSource(
        path, index, origin, stream.codec_context.rate, stream.codec_context.channels
    )


def _to_fraction(value: Any) -> Fraction:
    return Fraction(value.numerator, value.denominator) if value else Fraction(0)


def _get_frame_rate(stream: av.VideoStream) -> Fraction:
    """Return FFmpeg's estimate from the timestamps, unless the declared rate is too high for it."""
    average_rate = _to_fraction(stream.average_rate)
    if average_rate * _to_fraction(stream.time_base) > 1:
        return average_rate
    return _to_fraction(stream.guessed_rate) or average_rate or DEFAULT_FRAME_RATE


def _read_orientation(frame: av.VideoFrame) -> Orientation:
    """Round the display matrix, which maps (x, y) to (ax + cy, bx + dy), to quarter turns."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Orientation()
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
    return Orientation(True, b < 0, c < 0) if abs(b) > abs(a) else Orientation(False, d < 0, a < 0)
