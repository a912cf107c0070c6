"""Blocks on the device of an array API library."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ranksplit._utils.arrays import (
    cast,
    get_dtype,
    get_namespace,
    is_on_host,
    move_like,
    multiply_at_full_precision,
    to_host,
    to_namespace_dtype,
)
from ranksplit._utils.trees import iterate_leaves, map_leaves
from ranksplit._utils.typing import Entries
from ranksplit.backends.arrays import ArrayBackend, run_on_arrays
from ranksplit.backends.base import Operands, Step


class DeviceBackend(ArrayBackend):
    """Enqueues a pass on the device of `template`; only `download_sums` synchronizes."""

    block_size = 2**18

    def __init__(self, template: Entries) -> None:
        self._template = get_namespace(template).zeros(1, device=template.device)
        self._host_step: Step | None = None
        self._device_step: Any = None

    @property
    def xp(self) -> Any:
        return get_namespace(self._template)

    def get_host_backend(self) -> ArrayBackend:
        return ArrayBackend()

    def get_free_memory(self) -> float:
        """Return the free device memory in bytes."""
        return math.inf

    def apply(self, step: Step, state: Operands, data: Operands) -> Entries:
        # Constants passed as arrays can change between passes without recompilation.
        if self._host_step is not step:
            self._device_step = self._upload_step(step, np.finfo(get_dtype(state[0])).dtype)
            self._host_step = step
        return self.get_step_runner(type(step), state)(self._device_step, state, data)

    def matmul(self, a: Entries, b: Entries, symmetric: bool = False) -> Entries:
        return multiply_at_full_precision(a, b)

    def get_step_runner(self, step_type: type[Step], state: Operands) -> Callable[..., Entries]:
        """Return `run_on_arrays`, or an equivalent fused kernel."""
        return run_on_arrays

    def upload_contiguous(self, array: Entries, dtype: np.dtype[Any] | None = None) -> Entries:
        xp, uploaded = self.xp, self.upload(array)
        flat = xp.reshape(uploaded if dtype is None else cast(uploaded, dtype), (-1,))
        return xp.reshape(flat, uploaded.shape)

    def upload(self, array: Entries) -> Entries:
        return move_like(self._template, array)

    def download_sums(self, terms: Operands) -> tuple[Any, ...]:
        xp, arrays = self.xp, [x for x in iterate_leaves(terms) if not is_on_host(x)]
        if not arrays:
            return terms
        common_dtype = np.result_type(float, *map(get_dtype, arrays))
        packed = to_host(xp.concat([xp.reshape(cast(x, common_dtype), (-1,)) for x in arrays]))
        segments = iter(np.split(packed, np.cumsum([math.prod(x.shape) for x in arrays])))

        def unpack_leaf(x: Entries) -> Entries:
            if is_on_host(x):
                return x
            segment, dtype = next(segments).reshape(x.shape), get_dtype(x)
            return (segment if dtype.kind == "c" else segment.real).astype(dtype)

        return tuple(map_leaves(unpack_leaf, terms))

    def zeros(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Entries:
        xp = self.xp
        return xp.zeros(shape, dtype=to_namespace_dtype(xp, dtype), device=self._template.device)

    def _upload_step(self, step: Step, real_dtype: np.dtype[Any]) -> Any:
        """Copy the constants of `step` to the device, with all scalars in one transfer."""
        max_value = np.finfo(real_dtype).max
        scalars = [min(x, max_value) for x in iterate_leaves(step) if not isinstance(x, np.ndarray)]
        uploaded = iter(self.xp.unstack(self.upload(np.array(scalars, real_dtype))))
        return map_leaves(
            lambda x: self.upload(x) if isinstance(x, np.ndarray) else next(uploaded), step
        )
