"""Checks and error handling for files that are damaged, or too large once decompressed."""

import logging
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psutil

MAX_IMAGE_PIXELS = 500_000_000
MAX_FRAME_PIXELS = 150_000_000  # 16K video has 133 million


class MissingFramesError(ValueError):
    """A file contains fewer frames than its metadata declares."""


class ReadError(ValueError):
    """A file cannot be read. The message names the file and the cause."""


@contextmanager
def wrap_read_errors(source: object) -> Iterator[None]:
    """Convert a parser's exception, of any type, to a ValueError that names `source`."""
    try:
        yield
    except (Warning, ReadError):  # a Warning is raised by the caller's warning filter
        raise
    except Exception as error:
        if _is_programming_error(error):
            raise
        raise ReadError(f"cannot read {source}: {_describe_error(error)}") from error


def _is_programming_error(error: Exception) -> bool:
    """Whether ranksplit itself, rather than a parser, raised a type that indicates a bug."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    is_ours = frame.f_globals.get("__name__", "").startswith("ranksplit.")
    return is_ours and isinstance(error, TypeError | AttributeError | NameError | AssertionError)


def _describe_error(error: Exception) -> str:
    if isinstance(error, ValueError | OSError):
        return getattr(error, "strerror", None) or str(error)
    if isinstance(error, MemoryError):
        return "it is damaged, or too large for memory"
    return f"the parser raised {type(error).__name__}: {error}; the file may be damaged or misnamed"


def warn_damaged_file(source: object, reason: str) -> None:
    warnings.warn(f"{source} is truncated or damaged: {reason}", stacklevel=1)


@contextmanager
def wrap_tiff_errors(source: object) -> Iterator[None]:
    """Extend `wrap_read_errors` to the damage that tifffile only logs, such as skipped pages."""
    messages: list[str] = []

    def capture_record(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            messages.append(record.getMessage().split("> ", 1)[-1])
        return record.levelno < logging.WARNING

    logger = logging.getLogger("tifffile")
    logger.addFilter(capture_record)
    with wrap_read_errors(source):
        try:
            yield
        except Exception as error:
            if messages and not isinstance(error, MissingFramesError):
                # The first log message is the root cause of `error`.
                raise ValueError(f"it is truncated or damaged ({messages[0]})") from error
            raise
        finally:
            logger.removeFilter(capture_record)
    if messages:
        warn_damaged_file(source, messages[0])


def check_pixel_count(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        limit = max_pixels // 10**6
        raise ValueError(f"{width} x {height} exceeds the limit of {limit} megapixels")


def get_uncompressed_size(archive: Any) -> int:
    """Return the size in bytes that the zip directory of an open `.npz` file declares."""
    return sum(member.file_size for member in archive.zip.infolist())


def check_memory(byte_count: int) -> None:
    """Raise ValueError if `byte_count` exceeds the physical memory."""
    total_memory = psutil.virtual_memory().total
    if byte_count > total_memory:
        raise ValueError(
            f"it needs {byte_count / 2**30:,.0f} GiB once decompressed, "
            f"and this machine has {total_memory / 2**30:,.0f} GiB of memory"
        )
