"""Steps as whole-array operations, without compilation."""

from collections.abc import Callable, Sequence
from typing import Any

from ranksplit._utils.arrays import get_namespace
from ranksplit._utils.typing import Entries
from ranksplit.backends.base import Backend, Operands, Step
from ranksplit.backends.reduction import sum_tuples


class ArrayBackend(Backend):
    """Processes blocks sequentially."""

    block_size = 2**22

    def get_block_height(self, column_count: int) -> int:
        return max(self.block_size // column_count, 1)

    def map_reduce[T](
        self, function: Callable[[T], Operands], items: Sequence[T]
    ) -> tuple[Any, ...]:
        return sum_tuples(map(function, items))

    def apply(self, step: Step, state: Operands, data: Operands) -> Entries:
        return run_on_arrays(step, state, data)


def run_on_arrays(step: Step, state: Operands, data: Operands, by_rows: bool = False) -> Entries:
    """Overwrite `state` with the outputs of `step`, and return the sum of each of its terms."""
    xp = get_namespace(state[0])
    updated, terms = step.update_entry(state, data)
    if by_rows:
        terms = tuple(xp.sum(term, axis=-1, dtype=xp.float64) for term in terms)
    totals = [xp.sum(term, dtype=xp.float64) for term in terms]
    # Copy an output that aliases a state array, which may be overwritten first.
    outputs = [
        xp.astype(new, old.dtype, copy=any(new is x for x in state))
        for new, old in zip(updated, state, strict=True)
    ]
    for new, old in zip(outputs, state, strict=True):
        old[...] = new
    return xp.stack(totals) if totals else 0.0
