"""Progress reporting. The bar is drawn on standard error, and only on a terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ranksplit._utils.typing import Progress


@contextmanager
def open_progress(progress: Progress | bool | None, label: str) -> Iterator[Progress]:
    """Yield a `(done, total)` callback: `progress` if callable, a bar if True, else a no-op."""
    if callable(progress):
        yield progress
    elif progress and sys.stderr.isatty():
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress as Bar

        with Bar(console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(escape(label), total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total)
    else:
        yield lambda done, total: None
