"""Copy an interval of a video file's sound into an output container."""

import math
import warnings
from collections.abc import Generator, Iterator
from contextlib import suppress
from fractions import Fraction

import av
import numpy as np
from av.container import OutputContainer

from ranksplit._utils.typing import Array
from ranksplit.io.frames.source import AudioSource

_AAC_BIT_RATE = 96_000  # per channel
_AAC_SAMPLE_RATES = (8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000, 88200, 96000)
_MAX_CHANNEL_COUNT = 8
_SEEK_MARGIN_SECONDS = 1.0  # decoders need earlier packets to produce correct samples
_MAX_JITTER_SECONDS = 0.05  # a larger jump in the timestamps is a gap


class AudioWriter:
    """Adds a stream to `container` that begins at `start_time`, on the clock of the frames.

    The sound is encoded again, as FLAC or AAC, because packets cannot be cut at a sample, and
    not every codec fits every container.
    """

    def __init__(
        self, container: OutputContainer, source: AudioSource, start_time: float, is_lossless: bool
    ) -> None:
        self._rate = source.sample_rate
        if not is_lossless and self._rate not in _AAC_SAMPLE_RATES:
            self._rate = 48_000
        self._layout = av.AudioLayout(f"{min(source.channel_count, _MAX_CHANNEL_COUNT)}c")
        self._stream = container.add_stream("flac" if is_lossless else "aac", self._rate)
        codec = self._stream.codec_context
        codec.layout, codec.format = self._layout, "s32" if is_lossless else "fltp"
        codec.bit_rate = _AAC_BIT_RATE * self._layout.nb_channels
        self._container, self._start_time, self._sample_count = container, start_time, 0
        self._chunks = self._read_chunks(source)
        self._buffer = self._make_silence(0)

    def write_until(self, time: float) -> None:
        """Append the samples before `time`."""
        while (count := round((time - self._start_time) * self._rate) - self._sample_count) > 0:
            if not len(self._buffer):
                self._buffer = next(self._chunks)
                continue
            samples, self._buffer = self._buffer[:count], self._buffer[count:]
            frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "s32", self._layout.name)
            frame.sample_rate, frame.time_base = self._rate, Fraction(1, self._rate)
            frame.pts = self._sample_count
            self._container.mux(self._stream.encode(frame))
            self._sample_count += len(samples)

    def close(self) -> None:
        self._chunks.close()

    def _read_chunks(self, source: AudioSource) -> Generator[Array]:
        """Yield contiguous (samples, channels) arrays without end; gaps are filled with zeros."""
        position, start = 0, source.origin + self._start_time
        for frame in self._decode_frames(source, start):
            offset = (
                0 if frame.time is None else round((frame.time - start) * self._rate) - position
            )
            if position and offset < _MAX_JITTER_SECONDS * self._rate:
                offset = 0
            for remaining in range(offset, 0, -self._rate):
                yield self._make_silence(min(remaining, self._rate))
            samples = frame.to_ndarray().reshape(frame.samples, -1)[max(-offset, 0) :]
            position += max(offset, 0) + len(samples)
            yield samples
        while True:
            yield self._make_silence(self._rate)

    def _decode_frames(self, source: AudioSource, start: float) -> Iterator[av.AudioFrame]:
        assert source.path
        resampler, input_format = av.AudioResampler(), None
        with av.open(str(source.path), "r") as container:
            stream = container.streams.audio[source.stream_index]
            if self._start_time > _SEEK_MARGIN_SECONDS:
                with suppress(av.FFmpegError):  # an unseekable file is decoded from its start
                    container.seek(math.floor((start - _SEEK_MARGIN_SECONDS) * av.time_base))
            try:
                for packet in container.demux(stream):
                    for frame in _decode_packet(stream, packet):
                        # Broadcasts switch between layouts, and a resampler accepts only one.
                        frame_format = frame.format.name, frame.layout.name, frame.sample_rate
                        if frame_format != input_format:
                            resampler = av.AudioResampler("s32", self._layout, self._rate)
                            input_format = frame_format
                        yield from resampler.resample(frame)
            except av.FFmpegError as error:
                message = f"the sound of {source.path.name} ends early: {error.strerror}"
                warnings.warn(message, stacklevel=1)

    def _make_silence(self, sample_count: int) -> Array:
        return np.zeros((sample_count, self._layout.nb_channels), np.int32)


def _decode_packet(
    stream: av.AudioStream, packet: "av.Packet[av.AudioStream]"
) -> list[av.AudioFrame]:
    try:
        return stream.decode(packet)
    except av.FFmpegError:
        warnings.warn("damaged packets of the sound are replaced by silence", stacklevel=1)
        return []
