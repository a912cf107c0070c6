"""The `ranksplit` command. Commands import the library when they run, so `--help` is fast."""

import atexit
import gc
import sys
import warnings
from typing import Annotated, Any

import typer

import ranksplit
from ranksplit._utils.allocator import tune_allocator
from ranksplit._utils.messages import remove_iteration_advice
from ranksplit.cli.background import run_background
from ranksplit.cli.compare import run_compare
from ranksplit.cli.console import print_message
from ranksplit.cli.demo import run_demo
from ranksplit.cli.image import run_align, run_denoise, run_edges, run_illumination, run_overlay
from ranksplit.cli.methods import run_methods
from ranksplit.cli.split import run_split
from ranksplit.cli.video import run_video
from ranksplit.io.address import InputAddress

app = typer.Typer(
    help="Split video, images and tables into low rank + sparse + noise (Robust PCA).",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("video")(run_video)
app.command("background")(run_background)
app.command("split")(run_split)
app.command("denoise")(run_denoise)
app.command("edges")(run_edges)
app.command("overlay")(run_overlay)
app.command("illumination")(run_illumination)
app.command("align")(run_align)
app.command("compare")(run_compare)
app.command("demo")(run_demo)
app.command("methods")(run_methods)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print("ranksplit", ranksplit.__version__)
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_print_version)
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    """Run a command and exit. Invalid input prints one line to standard error, with status 2.

    Parameters
    ----------
    arguments
        The command-line arguments; by default `sys.argv[1:]`.
    """
    tune_allocator()
    if arguments is None:
        # Cyclic garbage collection of the imported libraries would take a third of a short run.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    words = sys.argv[1:] if arguments is None else arguments

    def print_redacted(message: str) -> None:
        # Usage errors repeat arguments, and so do the options that take a path instead of a URL.
        for word in sorted(words, key=len, reverse=True):
            value = word.partition("=")[2] if word.startswith("--") else word
            message = InputAddress(value).redact(message)
        print_message(message)

    def print_warning(*details: Any, **_: Any) -> None:
        message = f"warning: {details[0]}"
        print_redacted(message if words[0] == "split" else remove_iteration_advice(message))

    with warnings.catch_warnings():
        warnings.showwarning = print_warning
        try:
            # On Windows, Typer expands wildcards only if `arguments` is None.
            status = app(
                arguments if words else ["--help"], prog_name="ranksplit", standalone_mode=False
            )
        except typer.TyperException as error:
            print_redacted(f"error: {error.format_message()}")
            status = 2
        except (ValueError, OSError, MemoryError) as error:
            print_redacted(f"error: {error}")
            status = 2
    sys.exit(status)
