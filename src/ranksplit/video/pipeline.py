"""Separation of one video into a directory of output files."""

import json
import math
import re
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from ranksplit._utils.progress import open_progress
from ranksplit._utils.typing import Array
from ranksplit.backends.pool import open_thread_pool
from ranksplit.io.address import InputAddress
from ranksplit.io.atomic import check_output_paths, write_atomically
from ranksplit.io.frames.annotations import find_ground_truth_files, read_labels, read_mask
from ranksplit.io.frames.source import FrameSource
from ranksplit.io.frames.transforms import FramePosition, downscale_image, scale_source, trim_source
from ranksplit.io.manifest import compute_fingerprint
from ranksplit.io.output_directory import Run, open_output_directory
from ranksplit.metrics.masks import ConfusionCounts, compute_confusion
from ranksplit.video.model import BackgroundModel, load_model
from ranksplit.video.outputs import (
    DEFAULT_OUTPUTS,
    FORMAT_SUFFIXES,
    OUTPUT_PATTERNS,
    OUTPUTS,
    OutputWriter,
    ReportBuilder,
    get_output_names,
)
from ranksplit.video.separation import fit, separate
from ranksplit.video.validation import SeparationOptions, read_validated_frames

SUMMARY_FILE_NAME = "summary.json"  # written last, so it marks a complete output directory
_BOX_PATTERN = re.compile(r"\d+(,\d+){3}")


@dataclass(frozen=True)
class VideoOptions:
    """The options of `ranksplit video`, and three hooks for the caller.

    Attributes
    ----------
    create_report : callable, optional
        Takes the expected frame count and returns a `ReportBuilder`. The output `report` needs it.
    open_stop_event : callable, optional
        With `live`, a context manager around each video. Setting its event finalizes the outputs.
    progress : bool
        Show a progress bar on a terminal.
    """

    outputs: tuple[str, ...] = DEFAULT_OUTPUTS
    format: str | None = None
    live: bool = False
    method: str | None = None
    device: str = "cpu"
    model: Path | None = None
    save_model: Path | None = None
    sensitivity: float = 1.0
    roi: str | None = None
    start: str | None = None
    end: str | None = None
    scale: float = 1.0
    min_area: int = 0
    min_duration: float = 0.0
    truth: Path | None = None
    overwrite: bool = False
    create_report: Callable[[int | None], ReportBuilder] | None = None
    open_stop_event: Callable[[], AbstractContextManager[threading.Event]] | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        for name in self.outputs:
            if name not in OUTPUTS:
                raise ValueError(f"unknown output {name!r}; choose from {', '.join(OUTPUTS)}")
        if self.format not in (None, *FORMAT_SUFFIXES):
            formats = ", ".join(FORMAT_SUFFIXES)
            raise ValueError(f"unknown format {self.format!r}; choose from {formats}")
        if "report" in self.outputs and not self.create_report:
            raise ValueError("outputs contains 'report', but create_report is None")
        SeparationOptions(self.sensitivity, method=self.method, device=self.device)  # validates

    def get_settings(self) -> dict[str, object]:
        """The options that affect the results, as recorded in the summary and the report."""
        mode = "live, from past frames" if self.live else "learned for each scene"
        model_path = self.model or self.save_model
        return {
            "background": self.method or (model_path.name if model_path else mode),
            "sensitivity": self.sensitivity,
            "region": Path(self.roi).name if self.roi else "whole frame",
            "start": self.start or "first frame",
            "end": self.end or "last frame",
            "scale": self.scale,
            "min_area": self.min_area,
            "min_duration": self.min_duration,
        }


def process_video(
    options: VideoOptions,
    address: InputAddress,
    source: FrameSource,
    output_directory: Path,
    protected_inputs: Sequence[Path | None] = (),
    fingerprint: str | None = None,
) -> dict[str, Any]:
    """Separate `source`, which was opened from `address`, and return the summary.

    A completed run with the same `fingerprint` is not repeated. Outputs get their final names only
    after all are written, and none may replace `protected_inputs`.
    """
    run = Run(list(get_file_names(options, source).values()), fingerprint, patterns=OUTPUT_PATTERNS)
    inputs = [*protected_inputs, options.roi, options.truth, options.model]
    if options.save_model:
        output_paths = [output_directory, *map(output_directory.joinpath, run.names)]
        if options.save_model.resolve() in map(Path.resolve, output_paths):
            raise ValueError(
                f"{options.save_model} is also an output path; choose another `save_model`"
            )
        check_output_paths(inputs, [options.save_model])
    with open_output_directory(
        output_directory, overwrite=options.overwrite, inputs=inputs
    ) as directory:
        if summary := directory.get_summary(run):
            paths = {"input": str(address), "output": str(output_directory)}
            return summary | paths | {"skipped": "finished earlier"}
        with directory.stage_run(run) as staged:
            summary = write_outputs(options, address, source, staged.directory, output_directory)
            staged.summary.update(summary)
    return summary


def compute_video_fingerprint(options: VideoOptions, address: InputAddress) -> str | None:
    """Hash the options and every file that the results depend on; None for a stream."""
    inputs = [address.path, *filter(None, (options.model, options.truth))]
    if options.roi and not _BOX_PATTERN.fullmatch(options.roi):
        inputs.append(Path(options.roi))
    settings = {"outputs": sorted(options.outputs), "format": options.format, "live": options.live}
    return compute_fingerprint(inputs, options.get_settings() | settings)


def get_file_names(options: VideoOptions, source: FrameSource) -> dict[str, str]:
    """Return the file or directory name of each output, in commit order."""
    names = get_output_names(options.outputs, options.format or source.format)
    return names | {"summary": SUMMARY_FILE_NAME}


def write_outputs(
    options: VideoOptions,
    address: InputAddress,
    source: FrameSource,
    staging_directory: Path,
    output_directory: Path,
) -> dict[str, Any]:
    """Write `get_file_names` in `staging_directory`; the summary names `output_directory`."""
    start_time = time.perf_counter()
    paths = {key: staging_directory / name for key, name in get_file_names(options, source).items()}
    summary_path, report_path = paths.pop("summary"), paths.pop("report", None)
    truth_files = find_ground_truth_files(options.truth, source) if options.truth else {}
    source, roi = _preprocess_source(options, source)
    with ExitStack() as stack:
        model = _prepare_model(options, source, stack)
        report = None
        if report_path and options.create_report:
            report = options.create_report(source.frame_count)
        format, filters = options.format or source.format, (options.min_area, options.min_duration)
        writer = stack.enter_context(OutputWriter(paths, format, source, report, *filters))
        frames = separate(
            source,
            method=options.method,
            live=options.live,
            model=model,
            sensitivity=options.sensitivity,
            roi=roi,
            device=options.device,
            progress=stack.enter_context(open_progress(options.progress, address.name)),
        )
        if options.live and options.open_stop_event:
            stop_event = stack.enter_context(options.open_stop_event())
            frames = takewhile(lambda _: not stop_event.is_set(), frames)
        confusion, scored_count = ConfusionCounts(), 0
        for rendered in stack.enter_context(open_thread_pool()).map(writer.render_frame, frames):
            writer.write_frame(rendered)
            if path := truth_files.get(rendered.frame.index):
                labels = read_labels(path, options.scale)
                confusion += compute_confusion(labels, rendered.frame.mask)
                scored_count += 1
        if not writer.frame_count:
            raise ValueError("stopped before the first frame")
        writer.finish_tables()
        events, settings = writer.event_detector.get_events(), options.get_settings()
        summary: dict[str, Any] = {
            "frames": writer.frame_count,
            "active_frames": writer.active_frame_count,
            "events": len(events),
        }
        if writer.tracker:
            summary["tracks"] = writer.tracker.track_count
        if options.truth:
            summary["scored_frames"] = scored_count
            for name in ("f_measure", "precision", "recall"):
                summary[name] = None if math.isnan(value := getattr(confusion, name)) else value
        if report and report_path:
            title = ", ".join(filter(None, (address.name, source.stack_name)))
            report.write(report_path, title, events, settings, summary)
        summary = {"input": str(address), "output": str(output_directory), **summary}
        summary["seconds"] = time.perf_counter() - start_time
        summary_path.write_text(json.dumps({**summary, "settings": settings}, indent=2) + "\n")
    return summary


def _preprocess_source(
    options: VideoOptions, source: FrameSource
) -> tuple[FrameSource, Array | None]:
    """The trimmed and scaled `source`, and the mask of `options.roi` at the same scale."""
    start, end = (FramePosition.parse(x) if x else None for x in (options.start, options.end))
    source, roi = trim_source(source, start, end), None
    if options.roi:
        frames = read_validated_frames(source)
        first = next(frames)
        if not source.is_repeatable:
            source = replace(source, read=lambda: chain([first], frames))
        roi = _read_roi(options.roi, first.image.shape[:2])
        roi = downscale_image(roi * np.uint8(255), options.scale) > 127
    return scale_source(source, options.scale), roi


def _read_roi(roi: str, shape: tuple[int, ...]) -> Array:
    """`roi` is "x,y,width,height" or the path of a mask."""
    if _BOX_PATTERN.fullmatch(roi):
        x, y, width, height = map(int, roi.split(","))
        mask = np.zeros(shape, bool)
        mask[y : y + height, x : x + width] = True
    else:
        mask = read_mask(Path(roi))
    if not mask.any():
        raise ValueError(f"`roi={roi}` contains no pixel of {shape[1]} x {shape[0]} frames")
    return mask


def _prepare_model(
    options: VideoOptions, source: FrameSource, stack: ExitStack
) -> BackgroundModel | None:
    """Load `options.model`, or fit `options.save_model`, which is committed when `stack` exits."""
    if not options.save_model:
        return load_model(options.model) if options.model else None
    if options.model or options.live or options.method or options.device != "cpu":
        raise ValueError(
            "`save_model` cannot be combined with `model`, `live`, `method` or `device`"
        )
    if not source.is_repeatable:
        raise ValueError("`save_model` reads its input twice, so it requires a file, not a stream")
    path = stack.enter_context(write_atomically(options.save_model, overwrite=options.overwrite))
    model = fit(source)
    model.save(path)
    return model
