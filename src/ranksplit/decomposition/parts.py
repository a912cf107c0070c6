"""Block-wise reconstruction of the low-rank part, the sparse part and the noise."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from ranksplit._utils.arrays import (
    cast,
    get_dtype,
    get_namespace,
    make_scale_factor,
    move_like,
    select_broadcast_rows,
    to_host,
)
from ranksplit._utils.typing import Array, Entries
from ranksplit.backends import Backend, Operands
from ranksplit.decomposition.layouts import Layout
from ranksplit.linalg.factors import Factors
from ranksplit.linalg.slices import NO_SLICING
from ranksplit.prox.ops import maximum, where
from ranksplit.prox.rules import HardThreshold, Rule
from ranksplit.solvers.observed_matrix import ObservedMatrix
from ranksplit.storage import Fill, Storage

PART_NAMES = ("low_rank", "sparse", "noise")


class _SplitResidual(NamedTuple):
    """Splits X - L into the sparse part, which overwrites L, and the noise."""

    rule: Rule
    """Applies to the residual divided by `scale`."""
    scale: float

    def update_entry(self, state: Operands, data: Operands) -> tuple[Operands, Operands]:
        (low_rank, _), (value, weight) = state, data
        residual = value - low_rank
        scaled = residual / self.scale
        scaled_noise = self.rule.compute_residual(scaled, value, weight)
        noise = where(scaled_noise == scaled, residual, scaled_noise * self.scale)
        return (residual - noise, noise), ()


@dataclass(frozen=True)
class Parts:
    """Computes any rows of the three parts from L = scale * factors + offset, and from X.

    Matrices are flattened by `layout` but not transposed. Until `attach_input` supplies X, only
    the low-rank part is available.
    """

    storage: Storage
    layout: Layout
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    factors: Factors
    scale: float
    """Separate from `factors`, whose product with it could overflow."""
    offset: Array | None
    is_nonnegative: bool
    noise_rule: Rule
    noise_weights: Entries
    values: Entries | None = None
    observed: Entries | None = None
    empty_indices: tuple[Array, ...] = ()
    """The indices of the rows, and of the columns, in which every entry is missing."""
    feature_scales: Array | None = None
    """Set if the solver received standardized features."""
    lower_bounds: Array | None = None
    """For the low-rank part, in the units of the solver."""

    def attach_input(self, data: ObservedMatrix, feature_scales: Array | None) -> Self:
        """Add the solver's input, and the scales that it was standardized with."""
        flatten, map_entries = self.layout.flatten_array, self.storage.map_entries
        parts = replace(self, values=flatten(data.values))
        if data.weights is not None:
            observed = known = flatten(map_entries(lambda w: cast(w, bool), data.weights))
            if (limits := data.detection_limits) is not None:
                known = map_entries(lambda ok, limit: ok | (limit > 0), known, flatten(limits))
            has_entries = (to_host(get_namespace(known).any(known, axis=axis)) for axis in (1, 0))
            empty_indices = tuple(np.flatnonzero(~mask) for mask in has_entries)
            parts = replace(parts, observed=observed, empty_indices=empty_indices)
        if feature_scales is None:
            return parts
        return replace(parts, feature_scales=self._flatten_features(feature_scales))

    def clip_features(self, is_nonnegative: Array) -> Self:
        """Clip the low-rank part at 0 in the features where `is_nonnegative` is set."""
        bounds = np.where(is_nonnegative, 0, -np.inf).astype(self.dtype)
        return replace(self, lower_bounds=self._flatten_features(bounds))

    def set_thresholds(self, thresholds: Array) -> Self:
        """Make the sparse part the residuals above each feature's threshold, in the units of X."""
        weights = self._flatten_features(thresholds) / self.scale
        if self.feature_scales is not None:
            weights = weights / self.feature_scales
        return replace(self, noise_rule=HardThreshold(1.0), noise_weights=weights)

    def build_group(self, name: str, *, lazy: bool = False) -> dict[str, Entries]:
        """Build `low_rank`, or both `sparse` and `noise`, in the shape of X.

        With `lazy`, rows are computed when they are read, if the layout's rows are samples.
        """
        names = PART_NAMES[:1] if name == "low_rank" else PART_NAMES[1:]
        transposed_fill: Callable[[], Fill] | None = None
        if self.layout.is_transposed:
            transposed_fill = partial(self._make_transposed_fill, names)
        fill = partial(self._fill_rows, names)
        arguments = fill, self.shape, self.dtype, len(names), transposed_fill
        if lazy and self.layout.slicing == NO_SLICING:
            arrays = self.storage.build_lazily(*arguments, self.layout.shape)
        else:
            arrays = [self.layout.restore_shape(x) for x in self.storage.build_matrices(*arguments)]
        return dict(zip(names, arrays, strict=True))

    def write_to(self, targets: Mapping[str, Any]) -> None:
        """Write the named parts into arrays in the shape of X."""
        if self.layout.slicing != NO_SLICING:  # Matrix rows are not samples, so build in memory.
            for name, target in targets.items():
                target[0 : target.shape[0], ...] = self.build_group(name)[name]
            return
        names = PART_NAMES if targets.keys() - PART_NAMES[:1] else PART_NAMES[:1]
        arrays = [targets.get(name) for name in names]
        self.storage.write_blocks(partial(self._fill_rows, names), self.dtype, arrays)

    def _flatten_features(self, features: Array) -> Array:
        """Convert one value per feature to a matrix that broadcasts to the parts."""
        if self.layout.slicing == NO_SLICING:
            return features.reshape(1, -1)
        shape = self.layout.shape
        return np.asarray(
            self.layout.flatten_array(np.broadcast_to(features.reshape(shape[1:]), shape))
        )

    def _fill_rows(
        self, names: Sequence[str], backend: Backend, rows: slice, buffers: Sequence[Entries]
    ) -> None:
        first = buffers[0]
        self._fill_low_rank(rows, first)
        if "sparse" in names:
            if "low_rank" in names:
                buffers[1][...] = first
            self._split_residual(backend, rows, buffers[-2], buffers[-1])
        if "low_rank" in names and any(map(len, self.empty_indices)):
            is_empty_row = np.isin(np.arange(rows.start, rows.stop), self.empty_indices[0])
            is_empty_column = np.isin(np.arange(self.shape[1]), self.empty_indices[1])
            is_empty = move_like(first, is_empty_row[:, None]) | move_like(first, is_empty_column)
            first[...] = get_namespace(first).where(is_empty, np.nan, first)
        if self.feature_scales is not None:
            scales = move_like(first, select_broadcast_rows(self.feature_scales, rows))
            for buffer in buffers:
                buffer[...] = cast(buffer * scales, self.dtype)

    def _fill_low_rank(self, rows: slice, out: Entries) -> None:
        slicing = self.layout.slicing
        block = slicing.join(self.factors.reconstruct(rows, out if slicing == NO_SLICING else None))
        if self.scale != 1:
            block[...] = cast(block * make_scale_factor(block, self.scale), get_dtype(block))
        if self.offset is not None:
            block = block + select_broadcast_rows(self.offset, rows)
        if self.is_nonnegative:
            block = maximum(block, 0.0)
        if self.lower_bounds is not None:
            block = maximum(block, move_like(block, select_broadcast_rows(self.lower_bounds, rows)))
        if block is not out:
            out[...] = cast(move_like(out, block), self.dtype)

    @np.errstate(over="ignore", invalid="ignore")
    def _split_residual(
        self, backend: Backend, rows: slice, low_rank: Entries, noise: Entries
    ) -> None:
        """Overwrite `low_rank` with the sparse part. Both outputs are 0 at missing entries."""
        assert self.values is not None
        values, weights, dtype = self.values[rows, :], self.noise_weights, get_dtype(low_rank)
        if self.observed is not None:
            values = where(self.observed[rows, :], cast(values, dtype), low_rank)
        if not isinstance(weights, float):
            weights = select_broadcast_rows(weights, rows)
            weights = backend.upload_contiguous(weights, np.dtype(float))
        keeps_dtype = backend.accepts_integers and get_dtype(values).kind in "iu"
        values = backend.upload_contiguous(values, None if keeps_dtype else dtype)
        step = _SplitResidual(self.noise_rule, np.float64(self.scale))
        backend.apply(step, (low_rank, noise), (values, weights))

    def _make_transposed_fill(self, names: Sequence[str]) -> Fill:
        """For a storage that can only partition the rows of the solver's matrix."""
        fields = (
            "factors",
            "noise_weights",
            "values",
            "observed",
            "feature_scales",
            "lower_bounds",
        )
        matrices = {name: self.layout.orient_matrix(getattr(self, name)) for name in fields}
        parts = replace(
            self, shape=self.shape[::-1], empty_indices=self.empty_indices[::-1], **matrices
        )
        return partial(parts._fill_rows, names)
