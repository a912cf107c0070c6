"""The result of `decompose_series`."""

import html
import os
from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.decomposition import Decomposition
from ranksplit.decomposition.containers import Container
from ranksplit.io.archive import write_archive
from ranksplit.io.labels import make_labeler
from ranksplit.linalg.factors import Factors
from ranksplit.linalg.statistics import estimate_column_scales
from ranksplit.plotting.series import SeriesPanel, plot_series, select_panels
from ranksplit.solvers.observed_matrix import ObservedMatrix
from ranksplit.storage import Storage

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_PLOTTED_SENSORS = 8


class SeriesState(NamedTuple):
    """Arrays of shape (rows, sensors), and the settings. The field names are the saved format."""

    values: Array
    expected: Array
    is_anomaly: Array
    settings: dict[str, Any]


class SeriesDecomposition(Decomposition):
    """A `Decomposition` whose low-rank part is the expected value of each time series."""

    _state: SeriesState
    _times: Array | None
    _labels: dict[str, Any] | None
    _is_vector: bool

    def __init__(
        self,
        state: SeriesState,
        times: Array | None = None,
        labels: dict[str, Any] | None = None,
        is_vector: bool = False,
    ) -> None:
        values, expected, is_anomaly, settings = state
        is_observed = values == values
        residual = np.where(is_observed, values - expected, 0)
        sparse = np.where(is_anomaly, residual, 0)
        vars(self).update(
            method="series",
            converged=True,  # Every stage runs a fixed number of iterations.
            residual=0.0,
            gap=None,
            history=(),
            settings=settings,
            _input=ObservedMatrix(values, is_observed, np.inf),
            _container=_make_container(labels, values, is_vector),
            _storage=Storage(),
            _built_parts={"low_rank": expected, "sparse": sparse, "noise": residual - sparse},
            _state=state,
            _times=times,
            _labels=labels,
            _is_vector=is_vector,
        )
        vars(self)["rank"] = len(self.factors.values)

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> Self:
        """Restore what `save` wrote."""
        return cls(SeriesState(**tree["state"]), tree["times"], tree["labels"], tree["is_vector"])

    @property
    def shape(self) -> tuple[int, ...]:
        return self._state.values.shape[: 1 if self._is_vector else 2]

    @cached_property
    def factors(self) -> Factors:
        """The thin SVD of the expected values."""
        expected = np.nan_to_num(self._state.expected)
        left, values, right = np.linalg.svd(expected, full_matrices=False)
        rank = np.count_nonzero(values > values[0] * (len(values) * np.finfo(values.dtype).eps))
        return Factors(left[:, :rank], values[:rank], right[:rank])

    @cached_property
    def scores(self) -> Any:
        """The norm of each row's standardized sparse part; 0 if it has no anomaly."""
        sparse = self._built_parts["sparse"] / estimate_column_scales(self._state.values)
        return np.hypot.reduce(abs(sparse), axis=1)

    @cached_property
    def anomaly_scores(self) -> Any:
        """Each row's root mean square residual, in robust standard deviations; 0 if it is empty."""
        residual = self._state.values - self._state.expected
        scores = np.nan_to_num(abs(residual)) / self._create_scorer().estimate_scales()
        counts = np.count_nonzero(residual == residual, axis=1)
        return np.hypot.reduce(scores, axis=1) / np.sqrt(counts.clip(1))

    def compute_distances(self) -> NoReturn:
        """Raise TypeError: the rows of a time series are not samples of one distribution."""
        raise TypeError("a time series has no row distances; use anomaly_scores")

    def stream_parts(self, *, persist: bool = False, block_size: int | None = None) -> Self:
        return self  # Every part is in memory.

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result to one file, which `ranksplit.load` reads."""
        tree = {"state": self._state._asdict(), "times": self._times, "labels": self._labels}
        write_archive(Path(path), {"kind": "series", "is_vector": self._is_vector, **tree})

    def plot(self) -> "Figure":
        """Plot the sensors with the most anomalies, each with its expected values."""
        return plot_series(
            self.make_panels(_MAX_PLOTTED_SENSORS), f"period {self.settings['period']}"
        )

    def make_panels(self, max_count: int, names: Any = None) -> list[SeriesPanel]:
        """Return what to draw for the `max_count` sensors with the most anomalies."""
        values, expected, is_anomaly, _ = self._state
        axes, times = self._container.dataframe_axes, self._times
        names = (
            names or self._container.column_names or (axes[1] if axes else range(values.shape[1]))
        )
        times = np.arange(len(values)) if times is None else times
        return select_panels(list(map(str, names)), times, values, expected, is_anomaly, max_count)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre><p>plot() draws the series.</p>"

    def __repr__(self) -> str:
        return (
            f"Decomposition(method='series', shape={self.shape}, period={self.settings['period']}, "
            f"anomalies={np.count_nonzero(self._state.is_anomaly)})"
        )


def _make_container(labels: dict[str, Any] | None, values: Array, is_vector: bool) -> Container:
    """The labels of a Series are those of a DataFrame with one column."""
    label, package = make_labeler(labels), labels["package"] if labels else None
    if not is_vector:
        return Container.from_input(label(values))
    wrap = partial(_wrap_vector, label, package)
    if package in ("pandas", "polars"):
        return Container.from_input(label(values))._replace(wrap=wrap)
    return Container(wrap, None, None, ["0"])


def _wrap_vector(label: Any, package: str | None, column: Array) -> Any:
    if package == "pandas":
        return label(column).iloc[:, 0]
    return label(column).to_series() if package == "polars" else label(column[:, 0])
