"""Input validation that the estimators share."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from ranksplit._utils.arrays import is_instance_of, to_host
from ranksplit._utils.typing import Array
from ranksplit.decomposition import ConvergenceWarning
from ranksplit.decomposition.containers import (
    check_numeric_columns,
    convert_to_numpy,
    get_native_array,
)
from ranksplit.estimator.table_model import TableModel

FLOAT_DTYPES = (np.float64, np.float32)


class TableTransformer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A transformer that fits a `TableModel` to rows with missing values."""

    random_state: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _check_parameters(self) -> None:
        seed = self.random_state
        if not (isinstance(seed, np.random.RandomState | None) or is_integer_in(seed, 0, 2**32)):
            raise ValueError(
                f"random_state={seed!r}; expected None, a RandomState or an integer in [0, 2**32)"
            )

    def _validate_input(self, X: Any, reset: bool = False, is_training: bool = False) -> Array:
        """Return X as a dense float array with NaN for missing values."""
        if not reset and self._can_skip_validation(X):
            return np.asarray(X)
        if is_training:
            self._check_parameters()
        else:
            check_is_fitted(self)
        check_numeric_columns(X)
        validated = validate_data(
            self,
            convert_container(X),
            reset=reset,
            dtype=FLOAT_DTYPES,
            accept_sparse="csr",
            ensure_all_finite="allow-nan",
        )
        values, _ = convert_to_numpy(validated)
        if reset:
            if np.isnan(values[0]).all() and np.isnan(values).all():
                raise ValueError("every entry of X is missing")
            self._rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        return values

    def _can_skip_validation(self, X: Any) -> bool:
        """Return True for a small valid array, on which `validate_data` would dominate the time."""
        return bool(
            type(X) is np.ndarray
            and X.dtype in FLOAT_DTYPES
            and X.shape[1:] == (getattr(self, "n_features_in_", None),)
            and 0 < len(X) <= 256
            and hasattr(self, "_model")
            and not hasattr(self, "feature_names_in_")
            and not np.isinf(X).any()
        )

    def _fit_model(self, values: Array) -> None:
        self._model = TableModel.fit(values, self._rng)
        if not self._model.converged:
            message = f"{type(self).__name__} did not converge"
            warnings.warn(message, ConvergenceWarning, stacklevel=4)


def is_integer_in(value: Any, start: int, stop: float = np.inf) -> bool:
    return isinstance(value, Integral) and start <= int(value) < stop


def convert_container(X: Any) -> Any:
    """Convert masked arrays and tensors: scikit-learn drops masks, upcasts float32 tensors, and
    rejects tensors that require gradients."""
    if np.ma.isMaskedArray(X):
        return np.where(np.ma.getmaskarray(X), np.nan, X.data)
    return to_host(get_native_array(X)) if is_instance_of(X, "torch", "Tensor") else X
