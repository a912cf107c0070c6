"""The options of a comparison on files."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ranksplit.comparison.noise import Impulses
from ranksplit.comparison.trials import DEFAULT_METHODS
from ranksplit.io.dataset import ReadOptions


@dataclass(frozen=True, kw_only=True)
class CompareOptions:
    """One field per option of `ranksplit compare`, with the same name; None if not specified."""

    methods: Sequence[str] = DEFAULT_METHODS
    truth: Path | None = None
    noise: Impulses | None = None
    kind: str | None = None
    frames: int | None = None
    start: str | None = None
    end: str | None = None
    scale: float | None = None
    crop: int | None = None
    whole: bool | None = None
    rank: int | None = None
    read_options: ReadOptions = field(default_factory=ReadOptions)
