"""`RobustPCAImputer`: fills missing values from the low-rank model."""

from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin

from ranksplit._utils.typing import Array
from ranksplit.estimator.base import TableTransformer


class RobustPCAImputer(OneToOneFeatureMixin, TableTransformer):  # type: ignore[misc]
    """Fill missing values with the estimates of `RobustPCA`, and change no observed value.

    Outliers stay in the output, but do not affect the estimates. A column that has no negative
    value in `fit` gets no negative estimate, and one that has no value at all is filled with 0.

    Parameters
    ----------
    random_state : int, RandomState or None
        Seed for the sample of rows on which the model of a large table is fitted.

    Attributes
    ----------
    n_features_in_, feature_names_in_
        As defined by scikit-learn.

    Examples
    --------
    >>> import numpy as np, ranksplit as rs
    >>> X = np.outer(np.arange(1.0, 21), np.arange(1.0, 16))
    >>> X[3, 4] = np.nan
    >>> round(rs.RobustPCAImputer().fit_transform(X)[3, 4])
    20
    """

    def __init__(self, *, random_state: Any = 0) -> None:
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training data; NaN marks a missing value.
        y
            Ignored.

        Returns
        -------
        RobustPCAImputer
            The fitted estimator.
        """
        values = self._validate_input(X, reset=True, is_training=True)
        self._fit_model(values)
        self._lower_bounds = np.where((values < 0).any(axis=0), -np.inf, 0)
        return self

    def transform(self, X: Any) -> Array:
        """Fill the missing values of each row, independently of the other rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows with NaN for missing values.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            A copy of X without missing values.
        """
        values, model = self._validate_input(X).copy(), self._model
        indices = np.flatnonzero(np.isnan(values).any(axis=1))
        if len(indices):
            rows = values[indices]
            scores = model.map_rows(rows, lambda batch, rows, fit: fit.scores)
            estimates = np.maximum(
                np.nan_to_num(model.reconstruct_rows(scores)), self._lower_bounds
            )
            values[indices] = np.where(np.isnan(rows), estimates, rows)
        return values
