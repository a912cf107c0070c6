"""One linearized step of RASL: min |L|* + lam |S|1 subject to D + J z = L + S.

Peng, Ganesh, Wright, Xu and Ma, IEEE TPAMI 34(11), 2012. Each row of D is an image. The solvers
provide the iteration and its schedule; this module provides the entry step, extended with z.
"""

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.backends.jit import kernel
from ranksplit.prox import clip
from ranksplit.solvers.admm import run_dense_ialm

# The linearization limits the accuracy of the step, so a short, fast schedule suffices.
_RHO = 1.4
_ITERATION_COUNT = 18


@kernel
def _update_rows(
    warped: Array, low_rank: Array, dual: Array, jacobian: Array, gram_inverse: Array, bound: float
) -> Array:
    """Update S, z and the scaled multiplier `dual`, and return the change of z.

    `warped` = D + J z is updated in place, and `low_rank` is overwritten with the next Z.
    """
    image_count, parameter_count, size = jacobian.shape
    delta_z = np.zeros((image_count, parameter_count), np.float32)
    clipped, shift = np.empty(size, np.float32), np.empty(size, np.float32)
    for n in range(image_count):
        for i in range(size):
            clipped[i] = clip(warped[n, i] - low_rank[n, i] + dual[n, i], np.float32(bound))
            shift[i] = 0
        for k in range(parameter_count):
            gradient = np.float32(0)
            for i in range(size):
                gradient += jacobian[n, k, i] * clipped[i]
            for j in range(parameter_count):
                delta_z[n, j] -= gram_inverse[n, j, k] * gradient
        for k in range(parameter_count):
            coefficient = delta_z[n, k]
            for i in range(size):
                shift[i] += jacobian[n, k, i] * coefficient
        for i in range(size):
            residual = clipped[i] + shift[i]
            low_rank[n, i] += residual - dual[n, i] + residual / np.float32(_RHO)
            dual[n, i] = residual / np.float32(_RHO)
            warped[n, i] += shift[i]
    return delta_z


def solve_linearized_step(data: Array, jacobian: Array) -> tuple[Array, Array]:
    """Return z (n, k) and an approximate S, for unit-norm rows `data` and `jacobian` (n, k, p)."""
    gram_inverse = np.linalg.pinv((jacobian @ jacobian.mT).astype(float), rtol=1e-6, hermitian=True)
    warped, dual, step = data.copy(), np.zeros_like(data), np.zeros(jacobian.shape[:2])

    def update_entries(low_rank: Array, weight: float) -> None:
        bound = weight / data.shape[1] ** 0.5
        step[:] += _update_rows(warped, low_rank, dual, jacobian, gram_inverse, bound)

    low_rank = run_dense_ialm(data, update_entries, _RHO, _ITERATION_COUNT)
    return step, warped - low_rank
