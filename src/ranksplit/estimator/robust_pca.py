"""`RobustPCA`: the scikit-learn estimator."""

from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin
from sklearn.utils.validation import check_array, check_is_fitted

from ranksplit._utils.typing import Array
from ranksplit.decomposition.containers import is_dataframe, make_container_wrapper
from ranksplit.estimator.base import (
    FLOAT_DTYPES,
    TableTransformer,
    convert_container,
    is_integer_in,
)
from ranksplit.estimator.fitted_rows import FittedRows
from ranksplit.estimator.likelihood import RowDistribution
from ranksplit.estimator.principal_axes import Covariance, PrincipalAxes, compute_principal_axes
from ranksplit.estimator.sliding_window import SlidingWindow
from ranksplit.linalg.row_distances import MAX_OUTLYING_FRACTION, MajorityModel, RowDistances
from ranksplit.linalg.statistics import sample_indices
from ranksplit.plotting.outlier_map import draw_outlier_map

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class RobustPCA(ClassNamePrefixFeaturesOutMixin, TableTransformer):  # type: ignore[misc]
    """Principal component analysis that is robust to outliers, missing values and column units.

    Each row is modeled as `center_ + scores @ components_` plus noise with a variance per column,
    and any entry may be an outlier. NaN marks a missing value. The components describe the
    majority of the rows, of which up to a quarter may be outlying as a whole.

    Parameters
    ----------
    n_components : int or float, optional
        By default, the number of components above the noise level, and at least 1. With more,
        the components are those of X with estimates in place of outliers and missing values.
        A float in (0, 1) selects the fewest components that explain that fraction of the variance,
        and at most the default number.
    standardize : bool
        If `n_components` is below the rank of the data, select the components that explain the
        most variance of the standardized columns. If False, use the unscaled columns, like PCA.
    window : int
        The number of most recent rows on which `partial_fit` fits the model. A shorter window
        tracks drift faster; a longer one averages out more noise.
    random_state : int, RandomState or None
        Seed for the sample of rows on which the model of a large table is fitted.

    Attributes
    ----------
    components_ : (n_components_, n_features)
        Orthonormal in the units of X, in order of decreasing variance.
    loadings_ : (n_components_, n_features)
        The change in each column, in units of `scale_`, per standard deviation of each score.
    center_ : (n_features,)
        The mean of the majority; NaN for a column without observed values. Also `mean_`.
    scale_, noise_ : (n_features,)
        The robust standard deviation of each column, and the standard deviation of its noise.
    singular_values_, explained_variance_ : (n_components_,)
        Singular values and variances of the centered low-rank part of the majority.
    explained_variance_ratio_ : (n_components_,)
        `explained_variance_` as a fraction of the variance of X without its outliers.
    low_rank_, sparse_ : (n_samples, n_features)
        The low-rank estimate of X, including missing entries, and the outliers (0 elsewhere).
        Outlying rows keep what `components_` omits, and components of noise are left out.
        `partial_fit` does not set them.
    n_components_, n_samples_seen_, n_features_in_, feature_names_in_
        As defined by scikit-learn.

    Examples
    --------
    >>> import numpy as np, ranksplit as rs
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 2)) @ rng.normal(size=(2, 20))
    >>> X[7, 3] += 50
    >>> pca = rs.RobustPCA().fit(X)
    >>> pca.transform(X).shape, np.argwhere(pca.sparse_).tolist()
    ((100, 2), [[7, 3]])
    """

    def __init__(
        self,
        n_components: float | None = None,
        *,
        standardize: bool = True,
        window: int = 500,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.standardize = standardize
        self.window = window
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the components and decompose X into `low_rank_` and `sparse_`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training data; NaN marks a missing value.
        y
            Ignored.

        Returns
        -------
        RobustPCA
            The fitted estimator.
        """
        self._fit_and_score(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Compute `fit(X).transform(X)` in one pass.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training data; NaN marks a missing value.
        y
            Ignored.

        Returns
        -------
        ndarray of shape (n_samples, n_components_)
            The scores of X.
        """
        return self._fit_and_score(X)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Update the model in constant memory so that it describes the latest `window` rows.

        Whenever half of the buffered rows are new, a drift test decides whether to refit.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            One or more new rows; NaN marks a missing value.
        y
            Ignored.

        Returns
        -------
        RobustPCA
            The updated estimator.
        """
        is_first_call = not hasattr(self, "_buffer")
        values = self._validate_input(X, reset=is_first_call, is_training=True)
        if is_first_call:
            self._buffer, self.n_samples_seen_ = SlidingWindow(self.window), 0
        self._buffer.append_rows(values)
        self.n_samples_seen_ += len(values)
        for name in ("low_rank_", "sparse_"):
            self.__dict__.pop(name, None)
        if is_first_call or self._buffer.needs_refit(self._model):
            self._fit_components(self._buffer.collect_rows())
            self._buffer.record_fit()
        return self

    def transform(self, X: Any) -> Any:
        """Compute scores that are robust to outliers and missing values.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to project. Each row is fitted independently of the others.

        Returns
        -------
        ndarray of shape (n_samples, n_components_)
            The scores; NaN for a row without observed values.
        """
        values = self._validate_input(X)
        return self._project_rows(FittedRows.from_values(self._model, values))

    def inverse_transform(self, X: Any) -> Array:
        """Reconstruct rows from their scores.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_components_)
            Scores, as returned by `transform`.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            `X @ components_ + center_`, in the original units.
        """
        check_is_fitted(self)
        scores = check_array(
            convert_container(X), dtype=FLOAT_DTYPES, ensure_all_finite="allow-nan"
        )
        if scores.shape[1] != self.n_components_:
            raise ValueError(
                f"X has {scores.shape[1]} columns; expected n_components_={self.n_components_}"
            )
        rows = scores @ self.components_.astype(scores.dtype)
        rows += self.center_
        return np.asarray(rows)

    def compute_distances(self, X: Any) -> RowDistances:
        """Compute the distances of each row within and from the subspace of the majority.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training rows or new ones.

        Returns
        -------
        RowDistances
            `score_distance`, `orthogonal_distance`, `score_cutoff` and `orthogonal_cutoff`.
        """
        statistics = self._measure_rows(X)
        return self._majority.get_distances(statistics)

    def score_samples(self, X: Any) -> Array:
        """Compute by how many standard deviations both distances are below their cutoffs.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training rows or new ones.

        Returns
        -------
        ndarray of shape (n_samples,)
            Lower is more anomalous; NaN for a row without observed values.
        """
        statistics = self._measure_rows(X)
        return -self._majority.compute_anomaly_scores(statistics)

    def decision_function(self, X: Any) -> Array:
        """Compute `score_samples`, under the name that scikit-learn's scorers use.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training rows or new ones.

        Returns
        -------
        ndarray of shape (n_samples,)
            Negative for an outlying row.
        """
        return self.score_samples(X)

    def predict(self, X: Any) -> Array:
        """Flag the rows for which either distance exceeds its cutoff.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training rows or new ones.

        Returns
        -------
        ndarray of shape (n_samples,)
            -1 for an outlying row, and 1 for any other, including one without observed values.
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    def plot_outlier_map(self, X: Any, *, ax: "Axes | None" = None) -> "Figure":
        """Plot each row's orthogonal distance against its score distance, with the cutoffs.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training rows or new ones. The farthest are labeled with their index.
        ax
            The axes to draw on; by default those of a new figure.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from matplotlib import pyplot

        distances = self.compute_distances(X)
        indices = range(len(distances.score_distance))
        axes = ax or pyplot.figure(layout="constrained").add_subplot()
        draw_outlier_map(
            axes, distances, getattr(X, "index", indices) if is_dataframe(X) else indices
        )
        return cast("Figure", axes.get_figure(root=True))

    def score(self, X: Any, y: Any = None) -> float:
        """Compute the log-likelihood of the components, by which cross-validation selects them.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to score.
        y
            Ignored.

        Returns
        -------
        float
            The mean normal log-density of the rows, after their outliers and missing values are
            replaced by estimates, and without the least likely quarter of the rows.
        """
        values = self._validate_input(X)

        def compute_log_density(_: Array, cleaned: Array) -> Array:
            return self._distribution.compute_log_density(self._standardize_rows(cleaned))

        rows = FittedRows.from_values(self._model, values)
        densities = np.sort(rows.map_batches(compute_log_density)[~np.isnan(rows.scores[:, 0])])
        trimmed = densities[int(MAX_OUTLYING_FRACTION * len(densities)) :]
        return float(trimmed.mean() - np.log(self._model.scaler.scales).sum())

    @property
    def mean_(self) -> Array:
        """`center_`, under the name that scikit-learn's PCA uses."""
        return self.center_

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _check_parameters(self) -> None:
        count = self.n_components
        if not (
            count is None or is_integer_in(count, 1) or (isinstance(count, Real) and 0 < count < 1)
        ):
            raise ValueError(
                f"n_components={count!r}; expected None, an integer >= 1 or a fraction in (0, 1)"
            )
        if not isinstance(self.standardize, bool | np.bool_):
            raise ValueError(f"standardize={self.standardize!r}; expected True or False")
        if not is_integer_in(self.window, 2):
            raise ValueError(f"window={self.window!r}; expected an integer >= 2")
        super()._check_parameters()

    def _fit_and_score(self, X: Any) -> Array:
        values = self._validate_input(X, reset=True, is_training=True)
        rows, is_majority = self._fit_components(values)
        scores = self._project_rows(rows)
        if self._includes_noise:
            low_rank = self._model.reconstruct_rows(rows.scores).astype(values.dtype, copy=False)
        else:
            low_rank = self.inverse_transform(scores)
            low_rank[~is_majority] = self._model.reconstruct_rows(rows.scores[~is_majority])
        sparse = np.subtract(values, low_rank, out=np.zeros_like(values), where=rows.is_outlier)
        wrap = make_container_wrapper(X)
        self.low_rank_, self.sparse_ = wrap(low_rank), wrap(sparse)
        self._buffer, self.n_samples_seen_ = SlidingWindow(self.window), len(values)
        self._buffer.append_rows(values)
        self._buffer.record_fit()
        return scores

    def _fit_components(self, values: Array) -> tuple[FittedRows, Array]:
        """Fit the model to all rows, and the components to the majority, whose mask is returned."""
        requested = int(self.n_components) if isinstance(self.n_components, Integral) else None
        if (requested or 0) > values.shape[1]:
            raise ValueError(f"n_components={requested} exceeds n_features={values.shape[1]}")
        self._fit_model(values)
        model, rows = self._model, FittedRows.from_values(self._model, values)
        indices = np.flatnonzero(~np.isnan(rows.scores[:, 0]))
        initial_count = requested or max(model.component_count, 1)
        size = MajorityModel.get_sample_size(values.shape[1], initial_count)
        sample_rows = indices[sample_indices(self._rng, len(indices), size)]
        sample = rows.read_rows(sample_rows)
        self._majority = MajorityModel.fit(*sample, initial_count, self.standardize)
        is_majority = self._majority.find_majority(rows.map_batches(self._majority.measure_rows))

        count = model.count_majority_components(rows.scores[indices], rows.scores[is_majority])
        self._fit_axes(rows, is_majority, sample_rows[is_majority[sample_rows]], max(count, 1))
        if self.n_components_ != initial_count:
            self._majority = MajorityModel.fit(*sample, self.n_components_, self.standardize)
        return rows, is_majority

    def _fit_axes(self, rows: FittedRows, is_majority: Array, sample: Array, rank: int) -> None:
        """Describe the majority, which has `rank` components and includes the rows `sample`."""
        model, scores = self._model, rows.scores[is_majority]
        loadings, sigma = model.factors.loadings * ~model.is_empty, model.factors.sigma
        self._mean_scores = scores.mean(axis=0)
        self.center_: Array = model.reconstruct_rows(self._mean_scores)
        self.scale_ = np.where(model.is_empty, np.nan, model.scaler.scales)
        self.noise_ = sigma * self.scale_

        root = _compute_covariance_root(scores) @ loadings
        covariance = Covariance(root, sigma**2 * ~model.is_empty, model.scaler.scales)
        count = int(self.n_components) if isinstance(self.n_components, Integral) else rank
        axes = self._select_axes(covariance, min(count, rank))
        cleaned = self._standardize_rows(rows.read_rows(sample)[1])
        residual = cleaned - (rows.scores[sample] - self._mean_scores) @ loadings
        # The model's noise describes its inliers, and may understate these residuals.
        variances = np.maximum(sigma**2, np.sum(residual**2, 0) / max(len(sample) - rank - 1, 1))
        self._distribution = RowDistribution(
            axes.loadings, np.sqrt(variances + axes.omitted_variances)
        )
        self._includes_noise = count > rank
        if self._includes_noise:
            self._distribution = self._distribution.add_components(residual, count - rank)
            covariance = Covariance(_compute_covariance_root(cleaned), 0 * sigma, covariance.scales)
            axes = self._select_axes(covariance, count)

        self._projection, self.components_ = axes.projection, axes.components
        self.n_components_, self.loadings_ = len(axes.components), axes.loadings
        self.explained_variance_ratio_ = axes.variance_ratios
        self.singular_values_ = axes.deviations * np.sqrt(max(len(scores) - 1, 1))
        with np.errstate(over="ignore"):
            self.explained_variance_ = axes.deviations**2

    def _select_axes(self, covariance: Covariance, max_count: int) -> PrincipalAxes:
        """A fraction must be reached both in the units of X and, with `standardize`, in unit
        variances; otherwise one column with large units would decide."""
        fraction = self.n_components or 1
        for count in range(1 if fraction < 1 else max_count, max_count + 1):
            axes = compute_principal_axes(covariance, count, self.standardize)
            if min(axes.variance_ratios.sum(), axes.weighted_variance_ratio) >= fraction:
                break
        return axes

    def _measure_rows(self, X: Any) -> Array:
        values = self._validate_input(X)
        return FittedRows.from_values(self._model, values).map_batches(self._majority.measure_rows)

    def _standardize_rows(self, cleaned: Array) -> Array:
        return np.where(self._model.is_empty, 0, (cleaned - self.center_) / self.scale_)

    def _project_rows(self, rows: FittedRows) -> Array:
        """Return coordinates along `components_`."""
        projection = self._projection
        if self._includes_noise:
            scores = rows.map_batches(lambda _, x: self._standardize_rows(x) @ projection)
        else:
            scores = (rows.scores - self._mean_scores) @ (self._model.factors.loadings @ projection)
        return scores.astype(rows.values.dtype, copy=False)


def _compute_covariance_root(rows: Array) -> Array:
    triangle = np.linalg.qr(rows - rows.mean(axis=0), mode="r")
    return np.asarray(triangle / np.sqrt(max(len(rows) - 1, 1)))
