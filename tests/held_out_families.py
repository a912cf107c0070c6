"""Families of planted problems for evaluating the default method. Do not tune on them.

The conventions are those of families.py. Each problem has at most 30,000 entries.
"""

import numpy as np
from families import add_noise, add_outliers, draw_low_rank, index_families
from scipy import linalg, signal


def make_spectra(rng):
    """Mixtures of compounds with narrow peaks, and cosmic rays that span two channels."""
    sample_count, channel_count = rng.integers(25, 60), rng.integers(250, 500)
    compound_count = rng.integers(2, 6)
    peak_shape = (compound_count, 6, 1)
    distance = np.linspace(0, 1, channel_count) - rng.random(peak_shape)
    peaks = rng.uniform(0.3, 3, peak_shape) / (
        1 + (distance / rng.uniform(0.005, 0.03, peak_shape)) ** 2
    )
    L = rng.dirichlet([2] * compound_count, sample_count) @ peaks.sum(axis=1)
    rays = (rng.random(L.shape) < 0.002) * rng.uniform(2, 20, L.shape)
    rays = signal.lfilter([1, 0.5], [1], rays, axis=1)
    return add_noise(rng, L, rng.uniform(0.003, 0.03)) + rays, L


def make_seasonal(rng):
    """Hourly meters with daily cycles and autocorrelated noise; outages are recorded as 0."""
    hour_count, meter_count = 24 * rng.integers(10, 25), rng.integers(20, 50)
    phase = 2 * np.pi * np.arange(hour_count) / 24
    cycles = np.column_stack([np.sin(phase), np.cos(phase), 0.4 * np.sin(2 * phase)])
    L = rng.uniform(8, 15, meter_count) + cycles @ rng.normal(size=(3, meter_count))
    innovations = rng.uniform(0.03, 0.15) * rng.normal(size=L.shape)
    noise = signal.lfilter([1], [1, -rng.uniform(0.4, 0.8)], innovations, axis=0)
    is_outage = signal.lfilter(np.ones(6), [1], rng.random(L.shape) < 0.004, axis=0) > 0
    return np.where(is_outage, 0, L + noise), L


def make_occluded_frames(rng):
    """8-bit frames under two varying lights, in which a moving square replaces the background."""
    frame_count, side = rng.integers(45, 75), 20
    time = np.linspace(0, 1, frame_count)[:, None]
    y, x = np.indices((side, side)).reshape(2, -1)
    gain = 1 + 0.15 * np.sin(2 * np.pi * rng.uniform(0.5, 2) * time)
    L = rng.uniform(50, 170, side**2) * (gain + 0.2 * time * x / side)
    center_x = (side + 6) * time - 3
    center_y = side / 2 + rng.uniform(3, 7) * np.sin(2 * np.pi * (time + rng.random()))
    is_occluded = (abs(x - center_x) < 2.5) & (abs(y - center_y) < 2.5)
    X = add_noise(rng, np.where(is_occluded, rng.choice([10, 245]), L), rng.uniform(0.5, 3))
    return X.round().clip(0, 255).astype(np.uint8), L


def make_ratings(rng):
    """Integer ratings from 1 to 5; users and items differ widely in their number of ratings."""
    user_count, item_count = shape = rng.integers(200, 375), rng.integers(50, 80)
    L = 3 + 0.35 * rng.normal(size=item_count) + 0.6 * draw_low_rank(rng, shape, 2)
    X = add_noise(rng, L, 0.25).round().clip(1, 5)
    popularity = rng.permutation(np.geomspace(0.25, 1, item_count))
    is_observed = rng.random(shape) < rng.uniform(0.5, 1, (user_count, 1)) * popularity
    return np.where(is_observed, X, np.nan), L


def make_network(rng):
    """The Boolean adjacency matrix of a stochastic block model; L holds the edge probabilities."""
    node_count, community_count = rng.integers(110, 173), rng.integers(2, 5)
    communities = rng.integers(community_count, size=node_count)
    is_internal = communities[:, None] == communities
    L = np.where(is_internal, rng.uniform(0.55, 0.85), rng.uniform(0.05, 0.2))
    edges = np.triu(rng.random(L.shape) < L)
    return edges | edges.T, L


def make_distances(rng):
    """Squared distances between points, with symmetric noise and outliers and a zero diagonal."""
    points = rng.random((rng.integers(40, 150), rng.integers(2, 4)))
    L = ((points[:, None] - points) ** 2).sum(axis=2)
    is_outlier = rng.random(L.shape) < rng.uniform(0.02, 0.1)
    errors = add_noise(rng, is_outlier * rng.exponential(1, L.shape), rng.uniform(0.002, 0.02))
    errors = np.triu(errors, 1)
    return L + errors + errors.T, L


def make_entry_errors(rng):
    """Single-precision records, with decimal shifts of 1 to 3 digits and the sentinel -9999."""
    shape = rng.integers(150, 600), rng.integers(15, 40)
    L = rng.uniform(10, 30, shape[1]) + 3 * draw_low_rank(rng, shape, rng.integers(1, 4))
    X = add_noise(rng, L, rng.uniform(0.05, 0.3)).round(1)
    X *= 10.0 ** ((rng.random(shape) < 0.01) * rng.choice([-2, -1, 1, 2, 3], shape))
    return np.where(rng.random(shape) < 0.01, -9999, X).astype(np.float32), L


def make_hankel(rng):
    """The Hankel matrix of damped sinusoids: each noise value or impulse fills an antidiagonal."""
    sample_count, window_length = rng.integers(300, 500), rng.integers(35, 60)
    mode_shape = (rng.integers(1, 4), 1)
    time = np.arange(sample_count)
    phase = rng.uniform(0.2, 2.8, mode_shape) * time + rng.uniform(0, 2 * np.pi, mode_shape)
    envelope = np.exp(-rng.uniform(0, 2, mode_shape) * time / sample_count)
    series = (envelope * np.cos(phase)).sum(axis=0)
    observed = add_outliers(rng, add_noise(rng, series, rng.uniform(0.01, 0.1)), 0.02)
    return tuple(
        linalg.hankel(values[:window_length], values[window_length - 1 :])
        for values in (observed, series)
    )


def make_panel(rng):
    """Subject and period effects with random-walk trends; subjects enter late or drop out."""
    subject_count, period_count = rng.integers(80, 400), rng.integers(30, 70)
    trends = rng.normal(size=(2, period_count)).cumsum(axis=1)
    trends = (trends - trends.mean(axis=1, keepdims=True)) / trends.std(axis=1, keepdims=True)
    effects = 2 * rng.normal(size=(subject_count, 1)) + rng.normal(size=period_count)
    L = effects + rng.normal(size=(subject_count, 2)) @ trends
    time = np.linspace(0, 1, period_count)
    entry_times = rng.uniform(-0.3, 0.2, (subject_count, 1))
    exit_times = rng.uniform(0.7, 1.3, (subject_count, 1))
    X = add_outliers(rng, add_noise(rng, L, rng.uniform(0.03, 0.2)), 0.01)
    return np.where((time >= entry_times) & (time <= exit_times), X, np.nan), L


def make_redundant_records(rng):
    """An export in which up to half of the columns are constant and many rows occur twice."""
    record_count, column_count = shape = rng.integers(150, 400), rng.integers(25, 50)
    L = draw_low_rank(rng, shape, rng.integers(2, 4))
    X = add_outliers(rng, add_noise(rng, L), 0.02)
    constant_count = int(column_count * rng.uniform(0.2, 0.5))
    columns = rng.choice(column_count, constant_count, replace=False)
    X[:, columns] = L[:, columns] = rng.choice([0, 1, 5], constant_count)
    rows = rng.permutation(record_count * 3 // 2) % record_count
    return X[rows], L[rows]


def make_faulty_rows(rng):
    """Outliers confined to 15% of the rows, where they are frequent; noise varies by row."""
    row_count, _ = shape = rng.integers(100, 250), rng.integers(60, 120)
    L = draw_low_rank(rng, shape, rng.integers(2, 6))
    fractions = (rng.random((row_count, 1)) < 0.15) * rng.uniform(0.15, 0.35, (row_count, 1))
    sigma = rng.lognormal(-3, 0.6, (row_count, 1))
    return add_outliers(rng, add_noise(rng, L, sigma), fractions), L


def make_compositions(rng):
    """Rows of proportions that sum to 1, with Zipf abundances and unequal multinomial depths."""
    sample_count, category_count = rng.integers(80, 200), rng.integers(60, 150)
    source_count = rng.integers(2, 6)
    sources = rng.gamma(1, size=(source_count, category_count)) / np.arange(1, category_count + 1)
    sources /= sources.sum(axis=1, keepdims=True)
    L = rng.dirichlet([0.7] * source_count, sample_count) @ sources
    depths = (10 ** rng.uniform(3, 4.3, sample_count)).astype(int)
    return rng.multinomial(depths, L) / depths[:, None], L


def make_smooth_field(rng):
    """A field in SI units near 1e-9, with a power-law spectrum, bounded noise and 3x3 defects."""
    shape = rng.integers(90, 173), rng.integers(90, 173)
    orders = np.arange(1, 31)
    left, right = (np.cos(np.pi * np.linspace(0, 1, size)[:, None] * orders) for size in shape)
    coefficients = rng.normal(size=(30, 30)) / np.hypot.outer(orders, orders) ** rng.uniform(2, 3)
    L = left @ coefficients @ right.T
    L /= L.std()
    centers = (rng.random(shape) < 0.003) * rng.choice([-5, 5], shape)
    defects = signal.convolve2d(centers, np.ones((3, 3)), mode="same")
    noise = rng.uniform(0.03, 0.2) * rng.uniform(-1, 1, shape)
    return 1e-9 * (L + noise + defects), 1e-9 * L


HELD_OUT_FAMILIES = index_families(
    make_spectra,
    make_seasonal,
    make_occluded_frames,
    make_ratings,
    make_network,
    make_distances,
    make_entry_errors,
    make_hankel,
    make_panel,
    make_redundant_records,
    make_faulty_rows,
    make_compositions,
    make_smooth_field,
)
