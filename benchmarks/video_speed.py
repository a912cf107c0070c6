"""Frames per second compared with OpenCV; time and memory of the command at 1080p.

python benchmarks/video_speed.py DATA_DIRECTORY [--only masks command]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import deque
from contextlib import ExitStack
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np
from harness import start_table, time_call
from video_peers import get_subtractors

from ranksplit.io.frames import open_frame_sources, open_frame_writer
from ranksplit.io.frames.source import FrameSource

FRAME_COUNT = 150


def read_frames(directory):
    return np.stack([frame.image for frame in open_frame_sources(str(directory))[0].read()])


def benchmark_masks(data):
    subtractors = get_subtractors()
    print_row = start_table("frames/s, learning included", *subtractors)
    for name in ("highway", "office", "traffic", "HighwayI", "bms-people1"):
        frames = read_frames(next(data.glob(f"video*/{name}/input")))
        speeds = {}
        for label, run in subtractors.items():
            seconds, _ = time_call(lambda run=run, frames=frames: deque(run(frames), 0), repeats=1)
            speeds[label] = round(len(frames) / seconds)
        print_row(name, *speeds.values())


def benchmark_command(data):
    frames = read_frames(data / "video" / "highway" / "input")[700 : 700 + FRAME_COUNT]
    print_row = start_table("1080p", "frames", "seconds", "over decoding and encoding", "peak MB")
    with tempfile.TemporaryDirectory() as scratch:
        short, long, output_directory = (
            Path(scratch, name) for name in ("short.mp4", "long.mp4", "out")
        )
        write_1080p_video(frames, FRAME_COUNT, short)
        write_1080p_video(frames, 10 * FRAME_COUNT, long)
        time_command(short, output_directory)  # compiles
        baseline = time_transcoding(short, output_directory)
        print_row("decoding and encoding alone", FRAME_COUNT, baseline, 1, "")
        for path, multiple in ((short, 1), (long, 10)):
            seconds, peak = time_command(path, output_directory)
            print_row(
                "ranksplit video",
                multiple * FRAME_COUNT,
                seconds,
                seconds / (multiple * baseline),
                peak,
            )


def write_1080p_video(frames, frame_count, path):
    looped = islice(cycle([*frames, *frames[::-1]]), frame_count)
    source = FrameSource.from_frames(cv2.resize(frame, (1920, 1080)) for frame in looped)
    with open_frame_writer(path, source) as write:
        for frame in source.read():
            write(frame.image, frame)


def time_transcoding(path, output_directory):
    """Seconds to decode the input once and encode the three results from memory (2 GB)."""
    (source,) = open_frame_sources(str(path))
    names = ("background.mp4", "foreground.mp4", "mask.mkv")
    results = [
        [frame.image.copy() for frame in open_frame_sources(str(output_directory / n))[0].read()]
        for n in names
    ]
    start = time.perf_counter()
    with ExitStack() as stack:
        writers = [
            stack.enter_context(open_frame_writer(output_directory / f"again-{n}", source))
            for n in names
        ]
        for frame in source.read():
            for write, images in zip(writers, results, strict=True):
                write(images[frame.frame_index], frame)
    return time.perf_counter() - start


def time_command(path, output_directory):
    """Seconds and peak megabytes of the command, in a separate process (Linux)."""
    code = (
        "import atexit; from ranksplit.cli import main;"
        "atexit.register(lambda: print(open('/proc/self/status').read())); main()"
    )
    arguments = [sys.executable, "-c", code, "video", path, "-o", output_directory, "--overwrite"]
    start = time.perf_counter()
    stdout = subprocess.run(arguments, check=True, capture_output=True, text=True).stdout
    return time.perf_counter() - start, int(stdout.split("VmHWM:")[1].split()[0]) // 1024


if __name__ == "__main__":
    benchmarks = {"masks": benchmark_masks, "command": benchmark_command}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=benchmarks, default=benchmarks)
    options = parser.parse_args()
    for name in options.only:
        benchmarks[name](options.data)
