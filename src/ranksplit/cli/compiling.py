"""The notice that explains why a first run is slow."""

from contextlib import AbstractContextManager

from ranksplit.backends.jit.events import on_first_compilation
from ranksplit.cli.console import print_message


def announce_compilation() -> AbstractContextManager[None]:
    """Print one line to standard error if numba compiles. A cache hit prints nothing."""
    return on_first_compilation(
        lambda: print_message("compiling for this machine; later runs start at once")
    )
