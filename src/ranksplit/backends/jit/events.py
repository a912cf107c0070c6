"""Hooks on numba's compilation events."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from numba.core import event


class _StartListener(event.Listener):  # type: ignore[misc]
    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback

    def on_start(self, _: object) -> None:
        self._callback()

    def on_end(self, _: object) -> None:
        """Ignore the event."""


@contextmanager
def on_first_compilation(callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` once if a kernel is compiled. Loading one from the cache does not count."""
    with event.install_listener("numba:compile", _StartListener(cache(callback))):
        yield


@contextmanager
def record_compile_time(callback: Callable[[float], None]) -> Iterator[None]:
    """On exit, pass `callback` the seconds spent compiling or loading kernels, if any."""
    with event.install_timer("numba:compiler_lock", callback):
        yield
