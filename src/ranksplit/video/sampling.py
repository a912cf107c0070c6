"""Evenly spaced items from a stream of unknown length, in bounded memory."""

from collections.abc import Callable

import numpy as np


def select_evenly_spaced(total: int, count: int) -> list[int]:
    """At most `count` evenly spaced indices in `range(total)`."""
    return [round(index) for index in np.linspace(0, total - 1, min(count, total)).tolist()]


class UniformSampler[T]:
    """Retains items at a fixed stride, which doubles whenever the capacity is exceeded."""

    def __init__(self) -> None:
        self.offered_count = 0
        self._stride = 1
        self._items: list[T] = []

    def offer(self, make_item: Callable[[], T], capacity: int) -> None:
        """`make_item` returns the next item, and is called only if that item is retained."""
        if self.offered_count % self._stride == 0:
            self._items.append(make_item())
            if len(self._items) > capacity:
                self._items, self._stride = self._items[::2], 2 * self._stride
        self.offered_count += 1

    def select_items(self, count: int) -> list[T]:
        return [self._items[index] for index in select_evenly_spaced(len(self._items), count)]
