"""Options and console output that all commands use."""

import json
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Annotated

import typer

JsonOption = Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace existing results.")]

_PARAMETER_PATTERN = re.compile(r"`([a-z_]+)(?:=([^`]+))?`")


def format_message(message: object) -> str:
    """Replace each `name` or `name=value` in a library message with its command-line flag."""

    def format_flag(match: re.Match[str]) -> str:
        flag = "-o" if match[1] == "output" else "--" + match[1].replace("_", "-")
        return flag if match[2] in (None, "True") else f"{flag} {match[2]}"

    return _PARAMETER_PATTERN.sub(format_flag, str(message))


def print_message(message: object) -> None:
    """Print an error, warning or notice as one line on standard error."""
    print("ranksplit:", *format_message(message).split(), file=sys.stderr)


def open_progress_bar(label: str) -> AbstractContextManager[Callable[[int, int | None], None]]:
    """Provide a `progress` callback that draws on standard error, if that is a terminal."""
    from ranksplit._utils.progress import open_progress

    return open_progress(True, label)


def print_summary(summary: Mapping[str, object], as_json: bool) -> None:
    """Print one `name: value` line per item, or one JSON object."""
    if as_json:
        print(json.dumps(summary, default=str))
        return
    for name, value in summary.items():
        text = f"{value:.4g}" if isinstance(value, float) else value
        print(f"{name.replace('_', ' ')}: {text}")
