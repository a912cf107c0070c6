"""The area chart under a player's slider. It is plain SVG, so that it needs no Matplotlib."""

import math
from dataclasses import dataclass

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.plotting.formatting import format_timestamp

_MAX_TICK_COUNT = 5
_TIME_STEPS = (0.1, 0.2, 0.5, *(n * unit for unit in (1, 60, 3600) for n in (1, 2, 5, 10, 15, 30)))


@dataclass(frozen=True)
class Timeline:
    """Nonnegative `values` at increasing `positions`: seconds if `is_time`, else frame indices."""

    title: str
    positions: Array
    values: Array
    limits: tuple[float, float]
    is_time: bool = False
    unit: str = ""

    @property
    def peak(self) -> float:
        return float(self.values.max())

    def to_percent(self, position: float) -> float:
        """Return the distance of `position` from the left edge, as a percentage of the width."""
        low, high = self.limits
        return round(100 * (position - low) / (high - low or 1), 3)

    def format_points(self) -> str:
        """Return the vertices of the curve in a 100 x 100 box, extended to both limits."""
        x = [0, *map(self.to_percent, self.positions.tolist()), 100]
        y = 100 - 100 * np.pad(self.values / (self.peak or 1), 1, "edge")
        return " ".join(f"{a},{b:.1f}" for a, b in zip(x, y, strict=True))

    def list_ticks(self) -> list[tuple[float, str]]:
        """Return the percentage and the label of each tick."""
        low, high = self.limits
        steps = (n * 10**power for power in range(18) for n in (1, 2, 5))
        steps_in_order = [*_TIME_STEPS, *steps] if self.is_time else steps
        step = next(step for step in steps_in_order if step * _MAX_TICK_COUNT >= high - low)
        ticks = (step * n for n in range(math.ceil(low / step), math.floor(high / step) + 1))
        return [(self.to_percent(tick), self._format_tick(tick)) for tick in ticks]

    def _format_tick(self, tick: float) -> str:
        return format_timestamp(tick).removesuffix(".00") if self.is_time else f"{tick:,}"
