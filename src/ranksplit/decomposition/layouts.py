"""The mapping between an N-dimensional input and the matrix that a solver decomposes.

All reshaping and transposition of X happens here.
"""

import math
from typing import Any

import numpy as np

from ranksplit._utils.arrays import get_namespace
from ranksplit._utils.typing import Array, Entries
from ranksplit.linalg.factors import Factors
from ranksplit.linalg.slices import NO_SLICING, BatchSlicing, FourierSlicing, Slicing


class Layout:
    """One row per sample. Solvers receive the transpose of a wide matrix."""

    slicing: Slicing = NO_SLICING

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.is_transposed = shape[0] < math.prod(shape[1:])

    @property
    def sample_shape(self) -> tuple[int, ...]:
        """The shape of one sample."""
        return self.shape[1:]

    def flatten_array(self, array: Entries) -> Entries:
        """Reshape an array in the shape of X to a matrix."""
        return get_namespace(array).reshape(array, (self.shape[0], math.prod(self.shape[1:])))

    def restore_shape(self, matrix: Entries) -> Entries:
        """Invert `flatten_array`."""
        return get_namespace(matrix).reshape(matrix, self.shape)

    def orient_matrix(self, matrix: Any) -> Any:
        """Convert a matrix or its `Factors` to the solver's orientation, or back.

        Scalars and None pass through.
        """
        if not self.is_transposed:
            return matrix
        return matrix.transpose() if isinstance(matrix, Factors) else getattr(matrix, "T", matrix)


class FrameLayout(Layout):
    """Solvers receive one row per pixel, even if there are more frames than pixels."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape, self.is_transposed = shape, True


class TensorLayout(Layout):
    """The slices X[:, :, k] concatenated horizontally, each oriented to be tall."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape, self.is_transposed = shape, False
        self._shape_3d = (*shape[:2], math.prod(shape[2:]))
        self._axes = (0, 2, 1) if shape[0] >= shape[1] else (1, 2, 0)
        self.slicing: Slicing = FourierSlicing(self._shape_3d[2])

    def flatten_array(self, array: Array) -> Array:
        tensor = array.reshape(self._shape_3d).transpose(self._axes)
        return tensor.reshape(len(tensor), -1)

    def restore_shape(self, matrix: Array) -> Array:
        tensor = matrix.reshape([self._shape_3d[axis] for axis in self._axes])
        return np.ascontiguousarray(tensor.transpose(np.argsort(self._axes))).reshape(self.shape)


class BatchLayout(TensorLayout):
    """The matrices X[k] concatenated horizontally, each oriented to be tall."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(shape)
        self._axes = (1, 0, 2) if self._shape_3d[1] >= self._shape_3d[2] else (2, 0, 1)
        self.slicing = BatchSlicing(shape[0])

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return self.shape[2:]
