"""The compiled matrix product."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ranksplit.backends.jit.gemm import is_faster_than_blas, multiply_matrices

DIMENSIONS = st.integers(1, 140)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@settings(deadline=None, derandomize=True, max_examples=150)
@given(DIMENSIONS, st.sampled_from([1, 5, 255, 256, 257, 600]), DIMENSIONS, st.booleans())
def test_integer_valued_products_are_exact(dtype, m, depth, n, is_column_major):
    rng = np.random.default_rng(m * n)
    a, b = rng.integers(-9, 9, (m, depth)), rng.integers(-9, 9, (depth, n))
    # An out-of-bounds read would propagate NaN from the padding.
    padded = np.pad(b.astype(dtype), 2, constant_values=np.nan)[2:-2, 2:-2]
    np.testing.assert_array_equal(
        multiply_matrices(a.astype(dtype, order="CF"[is_column_major]), padded), a @ b
    )
    np.testing.assert_array_equal(multiply_matrices(padded.T, padded, symmetric=True), b.T @ b)


def test_unsupported_operands_fall_back_to_blas():
    a = np.ones((20, 20))
    for b in (a.T, a + 0j, a.astype("float32"), a[None], a[:, :0]):
        assert not is_faster_than_blas(a, b)
