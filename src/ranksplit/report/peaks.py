"""Select the highest-scoring items of a stream, in bounded memory."""

from collections.abc import Callable
from operator import itemgetter

from ranksplit._utils.typing import Array
from ranksplit.plotting.sampling import compute_stride


class PeakSampler[Item, Sample]:
    """Split a stream into at most `max_count` equal intervals and keep the peak of each.

    A brief event is therefore kept however long the stream is. The interval length doubles
    whenever `max_count` is exceeded, so `max_count` must be even unless `expected_count` is exact.
    `expected_count` only saves calls of `make_sample`, which converts an item for storage.
    """

    def __init__(
        self, max_count: int, expected_count: int | None, make_sample: Callable[[Item], Sample]
    ) -> None:
        self.item_count = 0
        self._max_count, self._make_sample = max_count, make_sample
        self._interval_length = compute_stride(expected_count or 1, max_count)
        self._samples: list[tuple[float, Sample]] = []
        self._current_peak: tuple[float, Item] | None = None

    def add_item(self, item: Item, score: float = 0) -> None:
        """Consume the next item. Ties go to the earlier item."""
        if len(self._samples) == self._max_count:
            pairs = zip(self._samples[::2], self._samples[1::2], strict=True)
            self._samples = [max(pair, key=itemgetter(0)) for pair in pairs]
            self._interval_length *= 2
        if self._current_peak is None or score > self._current_peak[0]:
            self._current_peak = score, item
        self.item_count += 1
        if self.item_count % self._interval_length == 0:
            self._samples.append((self._current_peak[0], self._make_sample(self._current_peak[1])))
            self._current_peak = None

    def get_samples(self) -> list[Sample]:
        """Return the samples in stream order, including that of an incomplete last interval."""
        pending = [self._make_sample(self._current_peak[1])] if self._current_peak else []
        return [sample for _, sample in self._samples] + pending


def find_peak_indices(scores: Array, max_count: int) -> list[int]:
    """Return the index of the maximum in each of at most `max_count` equal intervals."""
    length = compute_stride(len(scores), max_count)
    return [i + int(scores[i : i + length].argmax()) for i in range(0, len(scores), length)]
