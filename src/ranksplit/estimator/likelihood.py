"""The normal distribution of rows that a number of components implies."""

from typing import NamedTuple, Self

import numpy as np

from ranksplit._utils.typing import Array


class RowDistribution(NamedTuple):
    """Has mean 0 and covariance loadings.T @ loadings + diag(sigma^2)."""

    loadings: Array
    sigma: Array

    def add_components(self, residual: Array, count: int) -> Self:
        """Append the `count` leading directions of `residual`, relative to `sigma`."""
        _, values, axes = np.linalg.svd(residual / self.sigma, full_matrices=False)
        loadings = values[:count, None] * axes[:count] * self.sigma / np.sqrt(len(residual))
        return self._replace(loadings=np.vstack([self.loadings, loadings]))

    def compute_log_density(self, rows: Array) -> Array:
        _, values, basis = np.linalg.svd(self.loadings / self.sigma, full_matrices=False)
        scores = rows / self.sigma @ basis.T
        residual = rows / self.sigma - scores @ basis
        distances = np.vecdot(residual, residual) + scores**2 @ (1 / (1 + values**2))
        log_determinant = np.log(2 * np.pi * self.sigma**2).sum() + np.log1p(values**2).sum()
        return np.asarray(-(distances + log_determinant) / 2)
