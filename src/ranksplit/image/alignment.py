"""Coarse-to-fine alignment of images of one subject."""

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from ranksplit._utils.progress import open_progress
from ranksplit._utils.typing import Array, Progress
from ranksplit.backends.pool import open_thread_pool
from ranksplit.image.interpolation import sample_bicubic
from ranksplit.image.pixels import IntensityRange, get_stack_channels
from ranksplit.image.pyramid import blur_planes, downsample_planes
from ranksplit.image.rasl import solve_linearized_step
from ranksplit.plotting import plot_alignment

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# For each motion model, a basis of the updates to a flattened 2 x 3 matrix that acts on (y, x, 1).
_MOTION_BASES = {
    "translation": np.eye(6)[[2, 5]],
    "similarity": np.vstack([np.eye(6)[[2, 5]], [1, 0, 0, 0, 1, 0], [0, 1, 0, -1, 0, 0]]),
    "affine": np.eye(6),
}
_MAX_POINTS = 2**13  # per image and level; enough to estimate six parameters
_MIN_LEVEL_SIDE, _MAX_LEVEL_SIDE = 24, 2048
_TOLERANCE_PIXELS = 0.02


@dataclass(frozen=True, eq=False, repr=False)
class Alignment:
    """The result of `align`.

    Attributes
    ----------
    aligned : ndarray
        The warped images, with the shape and dtype of the stack.
    transforms : ndarray
        (n, 3, 3). ``transforms[i] @ (row, column, 1)`` maps a pixel of ``aligned[i]`` to its source
        in image i, as in `scipy.ndimage.affine_transform`. Their mean is the identity.
    converged : bool
        Whether the finest level converged within `max_iter` iterations.
    n_iter : int
        The number of linearizations, over all levels.
    """

    aligned: Array
    transforms: Array
    converged: bool
    n_iter: int

    def plot(self) -> "Figure":
        """Return a Matplotlib figure of some aligned images, their mean, and the displacements."""
        return plot_alignment(self.aligned, self.transforms, converged=self.converged)

    def __repr__(self) -> str:
        return (
            f"Alignment(shape={self.aligned.shape}, dtype={self.aligned.dtype}, "
            f"converged={self.converged}, n_iter={self.n_iter})"
        )


def _build_pyramid(colors: Array, intensity: IntensityRange) -> dict[int, Array]:
    """Return smoothed grayscale planes, keyed by downsampling factor."""
    bands = np.array_split(colors, colors.size // 2**22 + 1)
    plane = np.concatenate([intensity.to_planes(band).mean(axis=0) for band in bands])
    factor, pyramid = 1, {}
    while True:
        is_coarsest = min(plane.shape) < 2 * _MIN_LEVEL_SIDE
        if is_coarsest or max(plane.shape) <= _MAX_LEVEL_SIDE:
            pyramid[factor] = blur_planes(plane, 0.7)
        if is_coarsest:
            return pyramid
        plane, factor = downsample_planes(plane), 2 * factor


def _make_sample_grid(shape: Array) -> Array:
    """Return points (y, x, 1) relative to the center, within the central 3/4 of each side."""
    spacing = max(1, float(np.sqrt(0.75**2 * shape.prod() / _MAX_POINTS)))
    y, x = (np.arange(-3 / 8 * size, 3 / 8 * size, spacing) for size in shape)
    grid = np.meshgrid(y - y.mean(), x - x.mean(), [1.0], indexing="ij")
    return np.stack(grid, axis=-1).reshape(-1, 3)


def _linearize_warps(
    planes: list[Array], warps: Array, points: Array, basis: Array, inliers: Array | None
) -> tuple[Array, Array]:
    """Return the warped images at unit norm, and their Jacobian along `basis` on `inliers`."""
    samples = np.empty((len(planes), 3, len(points)), np.float32)
    for plane, warp, out in zip(planes, warps, samples, strict=True):
        sample_bicubic(plane, warp, points, out)
    samples /= np.linalg.norm(samples[:, 0], axis=1)[:, None, None] + np.float32(1e-9)
    data = samples[:, 0].copy()
    if inliers is not None:
        samples *= inliers[:, None]
    flows = (basis @ points.T).astype(np.float32)
    jacobian = np.einsum("nai,kai->nki", samples[:, 1:], flows, order="C")
    values = samples[:, :1]  # project out changes of brightness
    jacobian -= (jacobian @ values.mT) / (values @ values.mT + np.float32(1e-9)) * values
    return data, jacobian


def _refine_warps(
    planes: list[Array], warps: Array, shape: Array, motion: str, max_iter: int
) -> tuple[int, bool]:
    """Update `warps`, relative to the image center, in place; return (n_iter, converged)."""
    points, center = _make_sample_grid(shape), np.column_stack([np.zeros((2, 2)), (shape - 1) / 2])
    radius = shape.max() / 2  # a unit step along the basis moves the border by about one pixel
    basis = _MOTION_BASES[motion].reshape(-1, 2, 3) / [radius, radius, 1]
    corners = np.array([[1, 1, -1, -1], [1, -1, 1, -1], [1, 1, 1, 1]]) * points[-1][:, None]
    inliers = None
    for iteration in range(1, max_iter + 1):
        data, jacobian = _linearize_warps(planes, warps + center, points, basis, inliers)
        step, sparse = solve_linearized_step(data, jacobian)
        update = np.tensordot(step - step.mean(axis=0), basis, 1)
        displacements = np.abs(update @ corners).max(axis=(1, 2))
        # Limit each step to 2 pixels, the range in which the linearization is valid.
        warps += update / np.maximum(displacements / 2, 1)[:, None, None]
        displacement = np.quantile(displacements, 0.95)  # an unrelated image may never converge
        if displacement < _TOLERANCE_PIXELS and inliers is not None:
            return iteration, True
        if displacement < 10 * _TOLERANCE_PIXELS and inliers is None:
            # Large residuals are now occlusions, which bias even an l1 fit; exclude them.
            errors = np.abs(sparse)
            inliers = errors <= 4 * errors.mean(axis=1, keepdims=True)
    return max_iter, False


def _warp_image(image: Array, transform: Array, out: Array) -> None:
    for channel, target in zip(np.atleast_3d(image).T, np.atleast_3d(out).T, strict=True):
        values = channel.T.astype(np.result_type(channel, np.float32))
        warped = ndimage.affine_transform(values, transform, mode="nearest")
        warped.clip(values.min(), values.max(), out=warped)
        target.T[:] = warped if out.dtype.kind == "f" else warped.round(out=warped)


def align(
    stack: ArrayLike,
    *,
    motion: str = "affine",
    max_iter: int = 50,
    progress: Progress | bool | None = None,
) -> Alignment:
    """Warp images of one subject until they are low rank up to sparse errors (RASL).

    The images may differ in lighting and be partly occluded. The search is local: it corrects
    shifts of up to about a tenth of the image size and rotations of up to about ten degrees.

    Parameters
    ----------
    stack : array_like
        (n, H, W) or (n, H, W, channels), with n >= 2 and H, W >= 16.
    motion : {"affine", "similarity", "translation"}
        The motion model.
    max_iter : int
        The maximum number of linearizations per pyramid level. A level converges when 95% of
        the images move by less than 0.02 pixel.
    progress : bool or callable, optional
        True for a progress bar on a terminal, or a callback ``progress(completed, total)``.

    Returns
    -------
    Alignment
        The aligned images and their transforms.

    References
    ----------
    Peng, Ganesh, Wright, Xu and Ma, IEEE TPAMI 34(11), 2012.
    """
    stack = np.asarray(stack)
    colors = get_stack_channels(stack)
    count, shape = len(stack), np.array(stack.shape[1:3])
    if motion not in _MOTION_BASES:
        raise ValueError(f"motion={motion!r}; expected one of {', '.join(_MOTION_BASES)}")
    if count < 2 or shape.min() < 16:
        raise ValueError(f"stack has shape {stack.shape}; expected at least 2 images of 16 x 16")
    if max_iter < 1:
        raise ValueError(f"max_iter={max_iter}; expected at least 1")
    intensity = IntensityRange.from_pixels(colors)
    pyramids = [_build_pyramid(image, intensity) for image in colors]
    factors = sorted(pyramids[0], reverse=True)
    warps, n_iter, aligned = np.tile(np.eye(2, 3), (count, 1, 1)), 0, np.empty_like(stack)
    with open_thread_pool() as pool, open_progress(progress, "aligning") as report_progress:
        for level, factor in enumerate(factors, 1):
            planes = [pyramid.pop(factor) for pyramid in pyramids]
            warps[..., 2] /= factor
            # Solve for translation first; otherwise a large offset converges to a shrinking warp.
            for model in dict.fromkeys(["translation", motion] if level == 1 else [motion]):
                steps, converged = _refine_warps(planes, warps, shape / factor, model, max_iter)
                n_iter += steps
            warps[..., 2] *= factor
            report_progress(level, len(factors) + count)
        warps[..., 2] += (np.eye(2) - warps[..., :2]) @ (shape - 1) / 2
        transforms = np.concatenate([warps, np.tile([0.0, 0, 1], (count, 1, 1))], axis=1)
        tasks = pool.map(lambda n: _warp_image(stack[n], transforms[n], aligned[n]), range(count))
        for completed, _ in enumerate(tasks, len(factors) + 1):
            report_progress(completed, len(factors) + count)
    if not converged:
        warnings.warn(f"alignment did not converge within max_iter={max_iter}", stacklevel=2)
    return Alignment(aligned, transforms, converged, n_iter)
