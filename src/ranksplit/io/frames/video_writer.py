"""Write MP4 (H.264), Matroska (lossless FFV1) or QuickTime (ProRes 4444, for alpha)."""

import math
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import VideoReformatter

from ranksplit._utils.typing import Array
from ranksplit.io.frames.audio import AudioWriter
from ranksplit.io.frames.colors import ColorTags, get_default_matrix
from ranksplit.io.frames.source import DecodedFrame, FrameSource, FrameWriter
from ranksplit.io.frames.video import ARRAY_FORMATS

_ALPHA_FORMATS = {1: "rgba", 2: "rgba64le"}  # by itemsize
# FFV1's closest equivalents
_LOSSLESS_FORMATS = {
    "rgb24": "bgr0",
    "rgb48le": "gbrp16le",
    "rgba": "bgra",
    "rgba64le": "gbrap16le",
}
_H264_OPTIONS = {"preset": "veryfast", "crf": "18"}
_REORDERED_FRAME_COUNT = 8  # bounds the distance between decoding order and display order
_MAX_MP4_TICKS = 2**31 - 1  # in the duration of a frame, or its display delay


@contextmanager
def write_video(path: Path, source: FrameSource) -> Iterator[FrameWriter]:
    is_lossless = path.suffix == ".mkv"
    converter, timescale = VideoReformatter(), _select_timescale(source.frame_rate)
    start_time, recent_pts = None, deque([-1], _REORDERED_FRAME_COUNT)
    audio: AudioWriter | None = None

    def write(image: Array, frame: DecodedFrame) -> None:
        nonlocal start_time, audio
        if image.dtype not in ((np.uint8, np.uint16) if is_lossless else (np.uint8,)):
            raise ValueError(f"{path.name} cannot hold {image.dtype}; use `format=tiff` or npy")
        image = image[..., 0] if image.shape[2:] == (1,) else image
        if not is_lossless:
            image = _pad_to_even(image, warn=start_time is None)
        pixel_format = ARRAY_FORMATS[image.itemsize, image.ndim == 3]
        pixel_format = _ALPHA_FORMATS[image.itemsize] if image.shape[2:] == (4,) else pixel_format
        av_frame = av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(image), pixel_format)
        if start_time is None:
            start_time = frame.time
            _add_stream(container, av_frame, source, timescale, path.suffix)
            if source.audio and source.audio.path:
                writer = AudioWriter(container, source.audio, start_time, is_lossless)
                audio = stack.enter_context(closing(writer))
            elif source.audio:
                warnings.warn("the sound of a pipe or URL is omitted; pass a file", stacklevel=1)
        stream = container.streams.video[0]
        codec = stream.codec_context
        av_frame.colorspace = codec.colorspace
        av_frame.color_primaries, av_frame.color_trc = codec.color_primaries, codec.color_trc
        av_frame = converter.reformat(
            av_frame, format=codec.pix_fmt, dst_color_range=None if is_lossless else "MPEG"
        )
        av_frame.time_base = Fraction(1, timescale)
        av_frame.pts = pts = max(round((frame.time - start_time) * timescale), recent_pts[-1] + 1)
        if not is_lossless and pts - recent_pts[0] > _MAX_MP4_TICKS:
            raise ValueError(
                f"{path.name} cannot hold the gap of {(pts - recent_pts[0]) / timescale:,.0f} s "
                f"before frame {frame.frame_index}; use `format=mkv`"
            )
        recent_pts.append(pts)
        container.mux(stream.encode(av_frame))
        if audio:
            audio.write_until(frame.time + float(1 / source.frame_rate))

    mp4_options = {"movflags": "+faststart", "video_track_timescale": str(timescale)}
    options = {} if is_lossless else mp4_options
    with ExitStack() as stack:
        container = av.open(str(path.absolute()), "w", container_options=options)
        stack.enter_context(container)
        yield write
        for video_stream in container.streams.video:
            container.mux(video_stream.encode(None))
        for audio_stream in container.streams.audio:
            container.mux(audio_stream.encode(None))


def _select_timescale(rate: Fraction) -> int:
    """Return ticks per second: few enough for long gaps, yet a whole number per frame."""
    min_timescale = max(min(Fraction(1000), 10**7 * rate), 10 * rate)  # 1 ms at ordinary rates
    if rate.numerator > 60_000:  # a measured rate, rather than a standard one
        return math.ceil(min_timescale)
    return rate.numerator * math.ceil(min_timescale / rate.numerator)


def _add_stream(
    container: OutputContainer,
    frame: av.VideoFrame,
    source: FrameSource,
    timescale: int,
    suffix: str,
) -> None:
    default_colors = ColorTags(get_default_matrix(frame.width, frame.height))
    colors = source.calibration.get("colors", default_colors)
    if suffix == ".mkv":
        stream = container.add_stream("ffv1", source.frame_rate)
        stream.codec_context.pix_fmt = _LOSSLESS_FORMATS.get(frame.format.name, frame.format.name)
    elif suffix == ".mov":
        stream = container.add_stream("prores", source.frame_rate, {"profile": "4"})
        stream.codec_context.pix_fmt = "yuva444p10le"
        stream.codec_context.colorspace = colors.matrix
    else:
        stream = container.add_stream("h264", source.frame_rate, _H264_OPTIONS)
        stream.codec_context.pix_fmt, stream.codec_context.colorspace = "yuv420p", colors.matrix
    codec = stream.codec_context
    codec.width, codec.height, codec.thread_type = frame.width, frame.height, "AUTO"
    codec.color_primaries, codec.color_trc = colors.primaries, colors.transfer
    stream.time_base = codec.time_base = Fraction(1, timescale)
    if "aspect" in source.calibration:
        codec.sample_aspect_ratio = source.calibration["aspect"]


def _pad_to_even(image: Array, warn: bool) -> Array:
    """Pad to even dimensions: H.264 for browsers (4:2:0) and the ProRes encoder need them."""
    height, width = image.shape[:2]
    if not height % 2 and not width % 2:
        return image
    if warn:
        warnings.warn(
            f"MP4 and MOV need even sizes, so {width} x {height} is padded by repeating the edge; "
            "`format=mkv` keeps the size",
            stacklevel=1,
        )
    return np.pad(image, [(0, height % 2), (0, width % 2), (0, 0)][: image.ndim], "edge")
