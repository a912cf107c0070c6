"""The data of the image player, which player.js animates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

from ranksplit.report.timeline import Timeline

MAX_SLIDES = 80


class Slide(TypedDict):
    """One data URI per panel. `position` is the slide's value on the slider."""

    label: str
    position: float
    images: list[str]


@dataclass(frozen=True)
class Player:
    """Slides that one slider steps through."""

    panel_titles: Sequence[str]
    slides: Sequence[Slide]
    timeline: Timeline | None = None
    initial_index: int = 0
    seconds_per_slide: float = 0.15

    def get_script_data(self) -> list[Slide]:
        """Return the slides without the initial images, which the `<img>` elements contain."""
        slides = list(self.slides)
        slides[self.initial_index] = slides[self.initial_index] | {"images": []}
        return slides
