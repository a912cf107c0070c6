"""The result of `decompose`."""

import html
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ranksplit import plotting
from ranksplit._utils.arrays import (
    cast,
    get_dtype,
    get_namespace,
    is_on_host,
    move_like,
    multiply_at_full_precision,
    to_host,
)
from ranksplit._utils.typing import Array, Entries
from ranksplit.decomposition.containers import Container, is_file_backed, stream_to_host
from ranksplit.decomposition.outliers import (
    MAX_OUTLIER_COUNT,
    ResidualScorer,
    build_outlier_table,
    clean_entries,
)
from ranksplit.decomposition.parts import PART_NAMES, Parts
from ranksplit.decomposition.sample_distances import measure_samples
from ranksplit.decomposition.serialization import write_result
from ranksplit.linalg.factors import Factors
from ranksplit.linalg.row_distances import MajorityModel, RowDistances
from ranksplit.linalg.statistics import estimate_column_scales
from ranksplit.solvers.driver import IterationRecord
from ranksplit.solvers.observed_matrix import ObservedMatrix
from ranksplit.storage import Storage, persist_arrays

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Decomposition:
    """X = low_rank + sparse + noise, each with the shape, float dtype and container of X.

    Where X is missing, `low_rank` contains the estimate, and `sparse` and `noise` are 0.
    Each part is built on first access, from a private copy of X.

    Attributes
    ----------
    method
        Name of the method.
    converged
        Whether the solver met its convergence criterion.
    rank
        Rank of the low-rank part; for `tensor`, the tubal rank.
    residual
        The quantity compared with `tol`: the norm of X - L - S, or of the last change of L,
        relative to the norm of X without its outliers.
    gap
        Relative duality gap, an upper bound on the suboptimality of the objective. None for a
        method without a certificate.
    settings
        The options that were used, including defaults and estimates.
    history
        The residual, rank and gap of each iteration.
    """

    method: str
    converged: bool
    rank: int
    residual: float
    gap: float | None
    settings: Mapping[str, Any]
    history: tuple[IterationRecord, ...]
    _input: ObservedMatrix
    _container: Container
    _storage: Storage
    _parts: Parts
    _built_parts: dict[str, Any]
    _block_size: int | None = None  # Set only on the view that `stream_parts` returns.

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of X."""
        return tuple(self._input.values.shape)

    @property
    def n_iter(self) -> int:
        """The number of iterations."""
        return len(self.history)

    @cached_property
    def low_rank(self) -> Any:
        """The low-rank part; NaN in an entirely missing row or column."""
        return self._wrap_array(self._get_part("low_rank"))

    @cached_property
    def sparse(self) -> Any:
        """The sparse part: the residual at outliers, and exactly 0 elsewhere."""
        return self._wrap_array(self._get_part("sparse"))

    @cached_property
    def noise(self) -> Any:
        """X - low_rank - sparse. For a model without noise, the solver's remaining residual."""
        return self._wrap_array(self._get_part("noise"))

    @cached_property
    def cleaned(self) -> Any:
        """X, with the low-rank value at outliers and missing entries.

        At an entry below its limit of detection, that value is clipped to [0, limit].
        """
        data, low_rank = self._input, self._get_part("low_rank")
        arrays = [data.values, low_rank, self._get_part("sparse")]
        arrays += [x for x in (data.weights, data.detection_limits) if x is not None]
        if self._block_size is None:
            return self._wrap_array(self._storage.map_entries(clean_entries, *arrays))
        dtype, arrays = get_dtype(low_rank), [stream_to_host(x) for x in arrays]
        return self._wrap_array(self._storage.map_elementwise(clean_entries, dtype, arrays))

    @cached_property
    def factors(self) -> Factors:
        """The thin SVD of the low-rank part; `left` has one row per sample.

        For `tensor`, one SVD per Fourier slice, along a leading axis.
        """
        parts, storage = self._parts, self._storage
        left, values, right = parts.factors.left, parts.factors.values, parts.factors.right
        template = right if is_on_host(left) else left
        if parts.feature_scales is not None and left.ndim == 2:
            rescaled = values[:, None] * to_host(right) * parts.feature_scales
            rotation, values, right = np.linalg.svd(rescaled, full_matrices=False)
            rotation = move_like(left, rotation.astype(get_dtype(left)))
            if storage.is_on_disk and len(rotation):
                left = storage.map_entries(
                    lambda block: multiply_at_full_precision(block, rotation), left
                )
            else:
                left = multiply_at_full_precision(left, rotation)
        arrays = (move_like(template, x) for x in (left, values * parts.scale, right))
        return Factors(*map(self._container.move_array, arrays))

    @cached_property
    def scores(self) -> Any:
        """The norm of each sample's (standardized) sparse part; 0 if it has no outlier."""
        scales = self._parts.feature_scales
        if scales is not None and len(scales) > 1:
            scales = self._parts.layout.restore_shape(scales)[0].reshape(1, -1)

        def compute_norms(sparse: Entries) -> Entries:
            xp = get_namespace(sparse)
            magnitudes = cast(xp.reshape(abs(sparse), (sparse.shape[0], -1)), float)
            if scales is not None:
                magnitudes = magnitudes / move_like(magnitudes, scales)
            maxima = xp.max(magnitudes, axis=1, keepdims=True)
            magnitudes = magnitudes / xp.where(maxima > 0, maxima, 1.0)  # Prevents overflow.
            return maxima[:, 0] * xp.sqrt(xp.sum(magnitudes * magnitudes, axis=1))

        norms = self._storage.map_concat(compute_norms, self._get_part("sparse"))
        return self._container.move_array(norms)

    @cached_property
    def anomaly_scores(self) -> Any:
        """One continuous score per sample; higher is more anomalous.

        The larger of the sample's score distance and orthogonal distance from the majority of the
        samples, in standard deviations above its cutoff. So a positive score marks an outlying
        sample. A sample without observed entries has the lowest score.
        """
        model, statistics = self._sample_statistics
        return self._container.move_array(model.compute_anomaly_scores(np.nan_to_num(statistics)))

    def compute_distances(self) -> RowDistances:
        """Compute the two distances of each sample that `anomaly_scores` combines.

        Returns
        -------
        RowDistances
            `score_distance`, `orthogonal_distance`, the cutoff of each, and `is_outlying`.
        """
        model, statistics = self._sample_statistics
        return model.get_distances(statistics)

    def list_outliers(
        self, max_count: int = MAX_OUTLIER_COUNT, *, column_names: Sequence[str] | None = None
    ) -> Any:
        """List the non-zero entries of the sparse part, by descending score.

        Parameters
        ----------
        max_count
            Maximum number of entries to list.
        column_names
            One name per feature. By default the columns of a DataFrame, or else the indices along
            the further axes, separated by spaces.

        Returns
        -------
        pandas.DataFrame or polars.DataFrame
            pandas if X is a pandas DataFrame, and otherwise Polars. The columns are `row` (the
            index label, or the index from 0), `column`, `value`, `expected` (the low-rank value)
            and `score`: |value - expected| in robust standard deviations of the column's residuals.
        """
        if not isinstance(max_count, Integral) or max_count < 1:
            raise ValueError(f"max_count must be an integer >= 1, not {max_count!r}")
        feature_count = math.prod(self.shape[1:])
        if column_names is not None and len(column_names) not in (0, feature_count):
            raise ValueError(
                f"column_names has {len(column_names)} names, but X has {feature_count} features"
            )
        names = self._container.column_names if column_names is None else list(column_names)
        outliers = self._create_scorer().find_outliers(max_count)
        return build_outlier_table(outliers, self.shape, names, self._container.dataframe_axes)

    def stream_parts(self, *, persist: bool = False, block_size: int | None = None) -> Self:
        """Return a view whose unbuilt parts, and `cleaned`, compute only the rows that are read.

        Parameters
        ----------
        persist
            On a Dask cluster, keep the parts in the workers' memory, for repeated reads.
        block_size
            Entries per block in `list_outliers` and `anomaly_scores`.

        Returns
        -------
        Decomposition
            Its lazy arrays have `shape` and `dtype`, and support slicing and `numpy.asarray`.
        """
        arrays = self._built_parts
        for name in PART_NAMES:
            if name not in arrays:
                arrays = self._parts.build_group(name, lazy=True) | arrays
        return replace(
            self,
            _built_parts=persist_arrays(arrays) if persist else arrays,
            _block_size=block_size or self._block_size or self._storage.max_block_size,
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result to one file, which `ranksplit.load` reads.

        Parameters
        ----------
        path
            The exact file name. An existing file is replaced atomically.
        """
        write_result(Path(path), self, self._input)

    def plot(self) -> "Figure":
        """Plot the parts, the singular values and the convergence history.

        Returns
        -------
        matplotlib.figure.Figure
            A matrix is drawn as heat maps; a stack, as its frame with the largest sparse part.
        """
        return plotting.plot_decomposition(
            self._get_plot_parts(),
            singular_values=self.factors.values,
            history=self.history,
            **{name: getattr(self, name) for name in ("method", "rank", "converged")},
        )

    def _repr_html_(self) -> str:
        if math.prod(self.shape) > plotting.MAX_NOTEBOOK_ENTRIES:
            return f"<pre>{html.escape(repr(self))}</pre><p>plot() draws its parts.</p>"
        names = ("method", "rank", "converged", "n_iter", "residual", "gap", "settings")
        summary = {name: getattr(self, name) for name in names}
        return plotting.render_notebook_html(self._get_plot_parts(), **summary)

    def __repr__(self) -> str:
        capped = " (capped)" if self.settings.get("rank_capped") else ""
        gap = "" if self.gap is None else f", gap={self.gap:.1e}"
        return (
            f"Decomposition(method={self.method!r}, shape={self.shape}, "
            f"rank={self.rank}{capped}, converged={self.converged}, n_iter={self.n_iter}, "
            f"residual={self.residual:.1e}{gap})"
        )

    @cached_property
    def _sample_statistics(self) -> tuple[MajorityModel, Array]:
        return measure_samples(self._create_scorer(), self.rank)

    def _get_part(self, name: str) -> Any:
        if name not in self._built_parts:
            self._built_parts.update(self._parts.build_group(name) | self._built_parts)
        return self._built_parts[name]

    def _wrap_array(self, array: Entries) -> Any:
        return array if is_file_backed(array) else self._container.wrap(array)

    def _create_scorer(self) -> ResidualScorer:
        view = self.stream_parts(persist=True)
        block_size = view._block_size or self._storage.max_block_size
        low_rank, sparse = (stream_to_host(view._get_part(name)) for name in PART_NAMES[:2])
        data = self._input.map_arrays(stream_to_host)
        return ResidualScorer(self._storage, data, low_rank, sparse, block_size)

    def _get_plot_parts(self) -> plotting.Parts:
        view = self.stream_parts()
        estimate = estimate_column_scales if self.settings.get("standardize") else None
        axes, names = self._container.dataframe_axes, self._container.column_names
        labels, arrays = axes[1] if axes else names or (), (view.low_rank, view.sparse, view.noise)
        return plotting.Parts(*arrays, lambda: view.scores, estimate, column_labels=labels)
