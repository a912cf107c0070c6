"""The report of the image commands: each image before and after."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.decomposition import Decomposition
from ranksplit.plotting.charts import make_fit_charts
from ranksplit.plotting.images import DisplayRange, encode_array, make_thumbnail
from ranksplit.report.page import write_page
from ranksplit.report.peaks import PeakSampler
from ranksplit.report.player import Player, Slide

_MAX_PAIRS = 16
_MAX_SIDE, _MIN_SIDE = 1400, 640
_MAX_LOSSLESS_PIXELS = 600_000  # over all pairs; JPEG would blur the noise under inspection


class _ImagePair(NamedTuple):
    name: str
    before: Array
    after: Array
    summary: Mapping[str, object]


class GalleryReportBuilder:
    """Collect an evenly spaced sample of `image_count` image pairs, in bounded memory."""

    def __init__(self, image_count: int) -> None:
        self._max_side = max(round(_MAX_SIDE / math.sqrt(image_count)), _MIN_SIDE)
        self._sampler = PeakSampler(_MAX_PAIRS, image_count, self._make_thumbnails)

    def add_pair(
        self, name: str, before: Array, after: Array, summary: Mapping[str, object]
    ) -> None:
        """Add an input image, its output, and the command's statistics for it."""
        self._sampler.add_item(_ImagePair(name, before, after, summary))

    def write(
        self,
        path: Path,
        title: str,
        command: str,
        settings: Mapping[str, object],
        summary: Mapping[str, object],
        result: Decomposition | None = None,
    ) -> None:
        """Write the page. Pass `result` to chart the decomposition that produced all images."""
        pairs = self._sampler.get_samples()
        lossless = sum(math.prod(pair.after.shape[:2]) for pair in pairs) <= _MAX_LOSSLESS_PIXELS
        slides = [
            Slide(
                label=name,
                position=index,
                images=[encode_array(x, self._max_side, None, lossless) for x in (before, after)],
            )
            for index, (name, before, after, _) in enumerate(pairs)
        ]
        initial_index = int(np.argmax([_compute_mean_change(pair) for pair in pairs]))
        charts = []
        if result:
            charts = make_fit_charts(result.factors.values, result.rank, result.history)
        write_page(
            path,
            "gallery.html",
            title=title,
            command=command,
            player=Player(("Before", "After"), slides, None, initial_index, seconds_per_slide=0.6),
            pairs=pairs,
            is_complete=len(pairs) == self._sampler.item_count,
            charts=charts,
            settings={**settings, **(result.settings if result else {})},
            summary=summary,
        )

    def _make_thumbnails(self, pair: _ImagePair) -> _ImagePair:
        """If the dtypes match, both use the display range of `after`, which has no impulses."""
        before, after = (make_thumbnail(x, self._max_side) for x in (pair.before, pair.after))
        before_range = after_range = DisplayRange.from_images([after])
        if before.dtype != after.dtype:
            before_range = DisplayRange.from_images([before])
        return pair._replace(
            before=before_range.to_uint8(before), after=after_range.to_uint8(after)
        )


def _compute_mean_change(pair: _ImagePair) -> float:
    before, after = (np.atleast_3d(image).mean(axis=2) for image in (pair.before, pair.after))
    return float(abs(after - before).mean())
