"""Families of planted problems for the default method, and the baseline that it is compared with.

A family is a function of a random generator that returns the data X and its signal L. X has NaN
at missing entries. The method is tuned on these families; those in held_out_families.py are
for evaluation only.
"""

import zlib

import numpy as np

import ranksplit as rs

MIN_BASELINE_ERROR = 1e-5  # Smaller errors reflect solver tolerances, not the model.


def make_problem(family, seed):
    """Return (X, L). Families that share a `seed` use independent random streams."""
    name = family.__name__.removeprefix("make_")
    return family(np.random.default_rng([seed, zlib.crc32(name.encode())]))


def index_families(*families):
    """Map each family's name, without the `make_` prefix, to its function."""
    return {family.__name__.removeprefix("make_"): family for family in families}


def compute_error(estimate, L):
    """Return the Frobenius error relative to the variation of L, so an offset cannot hide it."""
    return float(np.linalg.norm(np.asarray(estimate) - L) / np.linalg.norm(L - L.mean()))


def compute_baseline_error(X, L):
    """Return the smallest error of `pcp` and, for complete X, of X and its SVD at L's rank."""
    estimates = [rs.decompose(X, "pcp").low_rank]
    if not np.isnan(X).any():
        rank = np.linalg.matrix_rank(L)
        left, values, right = np.linalg.svd(X, full_matrices=False)
        estimates += [X, left[:, :rank] * values[:rank] @ right[:rank]]
    return max(min(compute_error(estimate, L) for estimate in estimates), MIN_BASELINE_ERROR)


def draw_shape(rng):
    """Draw a square, very tall, very wide or moderately tall shape, with equal probability."""
    index = rng.integers(4)
    side = rng.integers(60, 160)
    shapes = [
        (side, side),
        (rng.integers(300, 900), rng.integers(15, 50)),
        (rng.integers(15, 50), rng.integers(300, 900)),
        (rng.integers(100, 300), rng.integers(40, 100)),
    ]
    return shapes[index]


def draw_low_rank(rng, shape, rank=None):
    """Multiply Gaussian factors, and scale the product to a standard deviation of 1.

    By default, `rank` is uniform between 1 and 1 + min(shape) / 8.
    """
    if rank is None:
        rank = rng.integers(1, max(min(shape) // 8, 1) + 2)
    L = rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1]))
    return L / L.std()


def add_noise(rng, L, sigma=None):
    """Add Gaussian noise. By default, `sigma` is log-uniform between 0.005 and 0.2."""
    if sigma is None:
        sigma = 10 ** rng.uniform(-2.3, -0.7)
    return L + sigma * rng.normal(size=L.shape)


def add_outliers(rng, X, fraction=None):
    """Add outliers of either sign and of magnitude 3 to 10, by default to 0, 1, 5 or 10% of X."""
    if fraction is None:
        fraction = rng.choice([0, 0.01, 0.05, 0.1])
    is_outlier = rng.random(X.shape) < fraction
    return X + is_outlier * rng.choice([-1, 1], X.shape) * rng.uniform(3, 10, X.shape)


def make_noisy(rng):
    """The textbook model: Gaussian factors, Gaussian noise and uniformly located outliers."""
    L = draw_low_rank(rng, draw_shape(rng))
    return add_outliers(rng, add_noise(rng, L)), L


def make_exact(rng):
    """No noise, and 1 to 20% outliers."""
    L = draw_low_rank(rng, draw_shape(rng))
    return add_outliers(rng, L, rng.uniform(0.01, 0.2)), L


def make_decay(rng):
    """Singular values that decay geometrically to below the noise, with no spectral gap."""
    row_count, column_count = draw_shape(rng)
    rank = min(row_count, column_count) // 2
    scores = rng.normal(size=(row_count, rank)) * rng.uniform(0.4, 0.8) ** np.arange(rank)
    L = scores @ rng.normal(size=(rank, column_count))
    L /= L.std()
    return add_outliers(rng, add_noise(rng, L)), L


def make_heavy(rng):
    """Heavy-tailed factors (Student's t, 3 degrees of freedom), so L is coherent."""
    row_count, column_count = draw_shape(rng)
    rank = rng.integers(2, 5)
    scores = rng.standard_t(3, (row_count, rank)) * 0.6 ** np.arange(rank)
    L = scores @ rng.standard_t(3, (rank, column_count))
    L /= L.std()
    return add_outliers(rng, add_noise(rng, L)), L


def make_groups(rng):
    """Two to four groups of rows, each nonzero in its own columns only."""
    row_count, column_count = draw_shape(rng)
    group_count = rng.integers(2, 5)
    row_groups = rng.integers(group_count, size=(row_count, 1))
    is_member = row_groups == np.arange(column_count) % group_count
    L = is_member * rng.uniform(1, 2, (row_count, 1)) * rng.uniform(1, 2, column_count)
    return add_outliers(rng, add_noise(rng, L)), L


def make_clusters(rng):
    """Each row is one of two to four centroids; the clusters have unequal sizes."""
    row_count, column_count = draw_shape(rng)
    cluster_count = rng.integers(2, 5)
    centroids = rng.normal(size=(cluster_count, column_count))
    L = centroids[rng.choice(cluster_count, row_count, p=rng.dirichlet([4] * cluster_count))]
    return add_outliers(rng, add_noise(rng, L)), L


def make_shifted(rng):
    """Rank 2, plus a large shift that a fifth of the rows share."""
    row_count, column_count = shape = draw_shape(rng)
    L = draw_low_rank(rng, shape, 2)
    L[: row_count // 5] += 4 * rng.normal(size=column_count)
    return add_outliers(rng, add_noise(rng, L)), L


def make_zero_rows(rng):
    """About 60% of the rows are exactly zero, without noise."""
    shape = rng.integers(500, 1200), rng.integers(10, 30)
    is_active = rng.random((shape[0], 1)) < 0.4
    L = draw_low_rank(rng, shape, rng.integers(2, 5)) * is_active
    return add_outliers(rng, add_noise(rng, L), rng.choice([0, 0.02])) * is_active, L


def make_offset(rng):
    """An offset of 10 to 200,000 standard deviations: global, per column or per row."""
    row_count, column_count = shape = draw_shape(rng)
    L = draw_low_rank(rng, shape)
    magnitude = 10 ** rng.uniform(1, 5)
    offset_shape = [(1, 1), (1, column_count), (row_count, 1)][rng.integers(3)]
    offset = magnitude * rng.uniform(1, 2, offset_shape)
    return add_outliers(rng, add_noise(rng, L)) + offset, L + offset


def make_high_rank(rng):
    """A rank of 30 to 70% of the smaller dimension, little or no noise, and no outliers."""
    shape = draw_shape(rng)
    L = draw_low_rank(rng, shape, int(min(shape) * rng.uniform(0.3, 0.7)))
    return add_noise(rng, L, rng.choice([0, 0.02, 0.05])), L


def make_high_rank_outliers(rng):
    """A rank of 20 to 35% of the smaller dimension, with 2% outliers."""
    shape = draw_shape(rng)
    L = draw_low_rank(rng, shape, int(min(shape) * rng.uniform(0.2, 0.35)))
    return add_outliers(rng, add_noise(rng, L, rng.choice([0, 0.02])), 0.02), L


def make_narrow(rng):
    """Four to eleven columns, and a rank of at most a third of their number."""
    column_count = rng.integers(4, 12)
    shape = rng.integers(200, 1500), column_count
    L = draw_low_rank(rng, shape, rng.integers(1, column_count // 3 + 1))
    return add_outliers(rng, add_noise(rng, L), rng.choice([0, 0.02, 0.05])), L


def make_narrow_high_rank(rng):
    """Three to eleven columns, a rank from half their number (rounded down), and no outliers."""
    column_count = rng.integers(3, 12)
    shape = rng.integers(200, 1500), column_count
    L = draw_low_rank(rng, shape, rng.integers(column_count // 2, column_count))
    return add_noise(rng, L), L


def make_tiny(rng):
    """At most 24 rows and 19 columns, of rank 1 or 2."""
    L = draw_low_rank(rng, (rng.integers(8, 25), rng.integers(6, 20)), rng.integers(1, 3))
    return add_outliers(rng, add_noise(rng, L), rng.choice([0, 0.03])), L


def make_uneven(rng):
    """Heteroscedastic noise: its standard deviation differs by a factor of 30 between columns."""
    L = draw_low_rank(rng, draw_shape(rng))
    sigma = rng.permutation(np.geomspace(0.01, 0.3, L.shape[1]))
    return add_outliers(rng, add_noise(rng, L, sigma)), L


def make_counts(rng):
    """Poisson counts with a mean of 0.3 to 300, and 0 or 3% positive outliers."""
    row_count, column_count = draw_shape(rng)
    rank = rng.integers(1, 4)
    L = rng.gamma(1, size=(row_count, rank)) @ rng.gamma(1, size=(rank, column_count))
    mean = 10 ** rng.uniform(-0.5, 2.5)
    L *= mean / L.mean()
    counts = rng.poisson(L)
    is_outlier = rng.random(L.shape) < rng.choice([0, 0.03])
    return counts + is_outlier * np.round(10 * mean + 10), L


def make_relative(rng):
    """Log-normal factors, with multiplicative noise of 5%."""
    row_count, column_count = draw_shape(rng)
    rank = rng.integers(1, 4)
    L = rng.lognormal(0, 0.7, (row_count, rank)) @ rng.lognormal(0, 0.7, (rank, column_count))
    L /= L.std()
    return add_outliers(rng, L * (1 + 0.05 * rng.normal(size=L.shape))), L


def make_student_noise(rng):
    """Heavy-tailed noise (Student's t, 3 degrees of freedom)."""
    L = draw_low_rank(rng, draw_shape(rng))
    return add_outliers(rng, L + 0.05 * rng.standard_t(3, L.shape)), L


def make_bursts(rng):
    """In each column, a constant is added to a contiguous twelfth of the rows."""
    row_count, column_count = shape = draw_shape(rng)
    L = draw_low_rank(rng, shape)
    burst_length = row_count // 12 + 1
    starts = rng.integers(row_count - burst_length, size=column_count)
    distance = np.arange(row_count)[:, None] - starts
    is_outlier = (distance >= 0) & (distance < burst_length)
    return add_noise(rng, L) + is_outlier * rng.choice([-8, 8], column_count), L


def make_one_sided(rng):
    """Positive outliers only, in 5 to 25% of the entries."""
    L = draw_low_rank(rng, draw_shape(rng))
    X = add_noise(rng, L)
    is_outlier = rng.random(L.shape) < rng.uniform(0.05, 0.25)
    return X + is_outlier * rng.uniform(3, 10, L.shape), L


def make_gaps(rng):
    """10 to 60% of the entries are missing completely at random."""
    L = draw_low_rank(rng, draw_shape(rng), rng.integers(1, 4))
    is_missing = rng.random(L.shape) < rng.uniform(0.1, 0.6)
    return np.where(is_missing, np.nan, add_outliers(rng, add_noise(rng, L), 0.02)), L


def make_banded(rng):
    """Only a band around the diagonal is observed."""
    row_count, column_count = shape = draw_shape(rng)
    L = draw_low_rank(rng, shape, 2)
    distance = np.arange(row_count)[:, None] / row_count - np.arange(column_count) / column_count
    return np.where(abs(distance) > 0.35, np.nan, add_outliers(rng, add_noise(rng, L), 0.02)), L


def make_censored(rng):
    """Entries are missing wherever L exceeds 0.5, as with a saturated sensor."""
    L = draw_low_rank(rng, draw_shape(rng), 2)
    return np.where(L > 0.5, np.nan, add_outliers(rng, add_noise(rng, L), 0.02)), L


def make_units(rng):
    """Column scales that span four orders of magnitude, in signal, noise and outliers alike."""
    L = draw_low_rank(rng, draw_shape(rng))
    scales = 10 ** rng.uniform(-2, 2, L.shape[1])
    return add_outliers(rng, add_noise(rng, L)) * scales, L * scales


def make_low_snr(rng):
    """Noise with 40 to 100% of the standard deviation of L."""
    L = draw_low_rank(rng, draw_shape(rng), rng.integers(1, 4))
    return add_outliers(rng, add_noise(rng, L, rng.uniform(0.4, 1))), L


DEVELOPMENT_FAMILIES = index_families(
    make_noisy,
    make_exact,
    make_decay,
    make_heavy,
    make_groups,
    make_clusters,
    make_shifted,
    make_zero_rows,
    make_offset,
    make_high_rank,
    make_high_rank_outliers,
    make_narrow,
    make_narrow_high_rank,
    make_tiny,
    make_uneven,
    make_counts,
    make_relative,
    make_student_noise,
    make_bursts,
    make_one_sided,
    make_gaps,
    make_banded,
    make_censored,
    make_units,
    make_low_snr,
)
