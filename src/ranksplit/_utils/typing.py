"""Type aliases shared by every layer."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]

type Entries = Any
"""A scalar inside a compiled kernel, or an array of any array API library outside one."""

type Progress = Callable[[int, int | None], None]
"""A callback that receives the units of work completed, and their total if known."""
