"""Input and output of an image operation on a file or a directory."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from ranksplit._utils.progress import open_progress
from ranksplit._utils.typing import Array, Progress
from ranksplit.decomposition import Decomposition
from ranksplit.io.atomic import check_output_paths, check_overwrite, write_atomically
from ranksplit.io.directories import list_image_files
from ranksplit.io.images import (
    DecodedImage,
    can_transcode_jpeg,
    check_image_format,
    read_image,
    transcode_jpeg,
    write_image,
)
from ranksplit.io.manifest import compute_fingerprint
from ranksplit.io.output_directory import (
    OutputDirectory,
    Run,
    check_directory_path,
    open_output_directory,
)

type Summary = Mapping[str, object]

_REPORT_FILE_NAME = "report.html"


class StackOutputs(NamedTuple):
    """The images of each subdirectory, the first of which the report shows, and text files."""

    images: Sequence[Iterable[Array]]
    summary: Summary
    texts: Sequence[str] = ()
    decomposition: Decomposition | None = None


class ReportBuilder(Protocol):
    """Collects images before and after an operation, and writes them as an HTML page."""

    def add_pair(self, name: str, before: Array, after: Array, summary: Summary) -> None: ...

    def write(
        self,
        path: Path,
        title: str,
        command: str,
        settings: Summary,
        summary: Summary,
        result: Decomposition | None = None,
    ) -> None: ...


@dataclass(frozen=True)
class ImageBatch:
    """The files that an operation of `ranksplit.image.file_operations` reads and writes.

    Attributes
    ----------
    source, output : Path
        Each a file or a directory.
    overwrite : bool
        Whether existing outputs may be replaced. Inputs are never replaced.
    format : str, optional
        The suffix of outputs in a directory, without the dot; by default that of each input.
    create_report : callable, optional
        Creates a `ReportBuilder` from the image count. No report is written without it.
    on_summary : callable
        Receives the summary of each image, or of the stack, after its outputs are written.
    progress : bool or callable, optional
        True for a progress bar on a terminal, or a callback ``progress(completed, total)``.
    extra_inputs : tuple of Path
        Other input files, such as a mask.
    """

    source: Path
    output: Path
    overwrite: bool = False
    format: str | None = None
    create_report: Callable[[int], ReportBuilder] | None = None
    on_summary: Callable[[Summary], object] = lambda summary: None
    progress: Progress | bool | None = None
    extra_inputs: tuple[Path, ...] = ()

    @cached_property
    def input_paths(self) -> list[Path]:
        """The image files to read."""
        if not self.source.exists():
            raise FileNotFoundError(f"{self.source} does not exist")
        return list_image_files(self.source) if self.source.is_dir() else [self.source]

    def map_images(
        self,
        process: Callable[[Array, Progress], tuple[Array, Summary]],
        operation: str,
        settings: Summary,
        preserves_colors: bool = True,
    ) -> None:
        """Apply `process` to each input; its result is 8-bit gray unless `preserves_colors`."""
        count = len(self.input_paths)
        report = self.create_report(count) if self.create_report else None

        def convert_file(path: Path, output_path: Path, temporary_path: Path) -> Summary:
            image = read_image(path)
            template = image if preserves_colors else DecodedImage(np.zeros((1, 1), np.uint8), None)
            check_image_format(output_path, template.pixels, template.icc_profile)
            with open_progress(self.progress, path.name) as report_progress:
                pixels, summary = process(image.pixels, report_progress)
            if can_transcode_jpeg(path, output_path) and np.array_equal(pixels, image.pixels):
                transcode_jpeg(path, temporary_path)  # encoding again would change the pixels
            else:
                write_image(temporary_path, DecodedImage(pixels, template.icc_profile))
            if report:
                report.add_pair(path.name, image.pixels, pixels, summary)
            return summary

        def write_report(path: Path) -> None:
            if report:
                summary = {"pictures": count} if count > 1 else {}
                report.write(path, self.source.resolve().name, operation, settings, summary)

        if self.source.is_dir():
            options = {"operation": operation, "format": self.format, **settings}
            self._convert_directory(convert_file, write_report, report, options)
        else:
            self._convert_single_file(convert_file, write_report)

    def map_stack(
        self,
        process: Callable[[Array, Progress], StackOutputs],
        operation: str,
        settings: Summary,
        subdirectories: Sequence[str] = ("",),
        text_names: Sequence[str] = (),
        preserves_colors: bool = True,
    ) -> None:
        """Apply `process` to the stacked inputs, and commit all of its outputs together."""
        paths, names = self.input_paths, self._get_output_names()
        if not self.source.is_dir():
            raise ValueError(f"{self.source} is a file; expected a directory of images")
        report = self.create_report(len(paths)) if self.create_report else None
        image_names = [Path(parent, name).as_posix() for parent in subdirectories for name in names]
        run = Run([*image_names, *text_names, *([_REPORT_FILE_NAME] if report else [])])
        with self._open_directory() as directory, directory.stage_run(run) as staged:
            stack, profiles = self._read_stack(names)
            with open_progress(self.progress, self.source.name) as report_progress:
                outputs = process(stack, report_progress)
            for parent, images in zip(subdirectories, outputs.images, strict=True):
                for index, pixels in enumerate(images):
                    image = DecodedImage(pixels, profiles[index] if preserves_colors else None)
                    write_image(staged.directory / parent / names[index], image)
                    if report and parent == subdirectories[0]:
                        report.add_pair(paths[index].name, stack[index], pixels, {})
            for name, text in zip(text_names, outputs.texts, strict=True):
                (staged.directory / name).write_text(text, "utf-8")
            summary = {"pictures": len(paths), **outputs.summary}
            if report:
                path, title = staged.directory / _REPORT_FILE_NAME, self.source.resolve().name
                report.write(path, title, operation, settings, summary, outputs.decomposition)
        self.on_summary({"output": self.output, **summary})

    def _convert_single_file(
        self,
        convert_file: Callable[[Path, Path, Path], Summary],
        write_report: Callable[[Path], None],
    ) -> None:
        """Take no lock and keep no manifest: separate commands may share the parent directory."""
        path = report_path = self.output
        if self.output.is_dir():
            path, report_path = path / self._get_output_names()[0], path / self.source.name
        report_path = report_path.with_suffix(".report.html")
        output_paths = [path, report_path] if self.create_report else [path]
        check_output_paths((self.source, *self.extra_inputs), output_paths)
        for output_path in output_paths:
            if output_path.is_dir():
                raise IsADirectoryError(f"{output_path} is a directory; expected a file")
            check_overwrite(output_path, self.overwrite)
        with write_atomically(path, overwrite=self.overwrite) as temporary_path:
            summary = convert_file(self.source, path, temporary_path)
        self.on_summary({"output": path, **summary})
        if self.create_report:
            with write_atomically(report_path, overwrite=self.overwrite) as temporary_path:
                write_report(temporary_path)

    def _convert_directory(
        self,
        convert_file: Callable[[Path, Path, Path], Summary],
        write_report: Callable[[Path], None],
        report: ReportBuilder | None,
        options: Summary,
    ) -> None:
        """Commit each image as a run of its own, so that an interrupted command resumes."""
        options = {**options, "extra_inputs": compute_fingerprint(self.extra_inputs, {})}
        runs = [
            Run([name], compute_fingerprint([path], options), key=path.name)
            for path, name in zip(self.input_paths, self._get_output_names(), strict=True)
        ]
        # Every command replaces the report; without one, it removes a report of replaced images.
        report_run = Run([_REPORT_FILE_NAME] if report else [], "report", key=_REPORT_FILE_NAME)
        with self._open_directory() as directory:
            for run in (*runs, report_run) if report else runs:
                directory.check_run(run)
            for path, run in zip(self.input_paths, runs, strict=True):
                output_path = self.output / run.names[0]
                if (summary := directory.get_summary(run)) is None:
                    with directory.stage_run(run) as staged:
                        summary = staged.summary
                        temporary_path = staged.directory / run.names[0]
                        summary.update(convert_file(path, output_path, temporary_path))
                    self.on_summary({"output": output_path, **summary})
                    continue
                if report:
                    before, after = read_image(path).pixels, read_image(output_path).pixels
                    report.add_pair(path.name, before, after, summary)
                self.on_summary({"output": output_path, **summary, "skipped": "finished earlier"})
            if report or self.overwrite:
                with directory.stage_run(report_run) as staged:
                    write_report(staged.directory / _REPORT_FILE_NAME)

    def _open_directory(self) -> AbstractContextManager[OutputDirectory]:
        check_directory_path(self.output)
        inputs = (*self.input_paths, *self.extra_inputs)
        return open_output_directory(self.output, overwrite=self.overwrite, inputs=inputs)

    def _get_output_names(self) -> list[str]:
        names = [f"{p.stem}.{self.format}" if self.format else p.name for p in self.input_paths]
        if len(set(names)) < len(names):
            raise ValueError("two inputs differ only in suffix, so their output names collide")
        return names

    def _read_stack(self, output_names: list[str]) -> tuple[Array, list[bytes | None]]:
        """Return the stacked inputs and their ICC profiles, checking each output's format."""
        paths = self.input_paths
        stack, profiles = np.empty(0), []
        for index, (path, name) in enumerate(zip(paths, output_names, strict=True)):
            image = read_image(path)
            pixels = image.pixels
            check_image_format(self.output / name, pixels, image.icc_profile)
            if not index:
                stack = np.empty((len(paths), *pixels.shape), pixels.dtype)
            if (pixels.shape, pixels.dtype) != (stack.shape[1:], stack.dtype):
                raise ValueError(
                    f"{path.name} is {pixels.dtype} {pixels.shape} but {paths[0].name} is "
                    f"{stack.dtype} {stack.shape[1:]}; the images of a stack must match"
                )
            stack[index] = pixels
            profiles.append(image.icc_profile)
        return stack, profiles
