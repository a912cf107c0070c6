"""The principal axes that PCA reports, from a square root of a covariance matrix."""

from typing import NamedTuple

import numpy as np

from ranksplit._utils.typing import Array

_MIN_VARIANCE = 1e-6
"""Of a scaled column: keeps the rounding errors of a constant one from being magnified."""


class Covariance(NamedTuple):
    """The covariance root.T @ root + diag(noise_variances) of the columns divided by `scales`."""

    root: Array
    noise_variances: Array
    scales: Array


class PrincipalAxes(NamedTuple):
    """Principal axes in the units of the data."""

    components: Array
    deviations: Array
    """The standard deviation along each axis."""
    variance_ratios: Array
    weighted_variance_ratio: float
    """The fraction that all axes explain of the variance that they were selected by."""
    projection: Array
    """Maps centered scaled rows to coordinates along `components`."""
    loadings: Array
    """`components` times `deviations`, in the units of the scaled columns."""
    omitted_variances: Array
    """Of each scaled column, along the directions of `root` that were not selected."""


def compute_principal_axes(covariance: Covariance, count: int, standardize: bool) -> PrincipalAxes:
    """Select the `count` leading directions, and rotate them to be orthogonal in the data's units.

    With `standardize`, they are selected by the variance of columns of unit variance.
    """
    root, max_scale = covariance.root, covariance.scales.max()
    scales = covariance.scales / max_scale  # so that squares neither overflow nor underflow
    variances = np.sum(root**2, axis=0) + covariance.noise_variances
    weights = np.maximum(variances, _MIN_VARIANCE) ** -0.5 if standardize else scales
    padding = np.zeros((max(count - len(root), 0), len(scales)))
    _, values, basis = np.linalg.svd(np.vstack([root * weights, padding]), full_matrices=False)
    values, basis = values[:count, None], basis[:count]
    explained = values * basis / weights
    _, deviations, components = np.linalg.svd(explained * scales, full_matrices=False)
    components *= np.sign(np.take_along_axis(components, abs(components).argmax(1)[:, None], 1))
    return PrincipalAxes(
        components,
        deviations * max_scale,
        deviations**2 / max(variances @ scales**2, np.finfo(float).tiny),
        float(np.sum(values**2) / max(variances @ weights**2, np.finfo(float).tiny)),
        (basis * weights).T @ (basis / weights * scales @ components.T) * max_scale,
        deviations[:, None] * components / scales,
        np.sum((root - root * weights @ basis.T @ basis / weights) ** 2, axis=0),
    )
