"""The score distance and the orthogonal distance of each sample, in two passes over blocks."""

import math
from functools import partial

import numpy as np

from ranksplit._utils.typing import Array, Entries
from ranksplit.decomposition.outliers import ResidualScorer
from ranksplit.linalg.row_distances import MAX_SAMPLE_SIZE, MajorityModel
from ranksplit.linalg.statistics import sample_indices

_MIN_SKETCH_WIDTH = 256
_SKETCHED_ROW_COUNT = 128
"""If fewer samples fit in the model's sample, a count sketch compresses their features."""


def measure_samples(scorer: ResidualScorer, rank: int) -> tuple[MajorityModel, Array]:
    """Return the model of the majority of the samples, and its statistics for every sample."""
    data, rng = scorer.data, np.random.default_rng(0)
    row_count, feature_count = data.values.shape[0], math.prod(data.values.shape[1:])
    max_size, multipliers = min(MAX_SAMPLE_SIZE, scorer.block_size), None
    width = min(max(max_size // _SKETCHED_ROW_COUNT, _MIN_SKETCH_WIDTH), feature_count)
    if feature_count > width:
        multipliers = rng.choice([-1.0, 1.0], feature_count) / scorer.estimate_scales()
    read_rows = partial(_read_rows, multipliers, width)
    size = MajorityModel.get_sample_size(width, rank, max_size)
    is_sampled = np.zeros((row_count, 1), bool)
    is_sampled[sample_indices(rng, row_count, size)] = True
    arrays = data.values, scorer.low_rank, scorer.sparse, data.weights

    def map_blocks(function: Entries, *extra_arrays: Array) -> Array:
        results = scorer.storage.map_row_blocks(function, arrays + extra_arrays, scorer.block_size)
        return np.concatenate([result for _, result in results])

    def read_sample(*blocks: Array) -> Array:
        selected = (x if x is None else x[blocks[-1][:, 0]] for x in blocks[:-1])
        return np.stack(read_rows(*selected), axis=1)

    sample = map_blocks(read_sample, is_sampled)
    model = MajorityModel.fit(sample[:, 0], sample[:, 1], rank)
    return model, map_blocks(lambda *blocks: model.measure_rows(*read_rows(*blocks)))


def _read_rows(
    multipliers: Array | None,
    width: int,
    values: Array,
    low_rank: Array,
    sparse: Array,
    weights: Array | None,
) -> tuple[Array, Array]:
    """Return real rows with NaN where missing, and the same with estimates at gaps and outliers."""
    values = values.astype(np.result_type(low_rank, float))
    if weights is not None:
        values = np.where(weights, values, np.nan)
    is_missing = np.isnan(values)
    cleaned = np.where(is_missing | (sparse != 0), low_rank, values)
    if multipliers is not None:
        filled = np.where(is_missing, cleaned, values)
        values, cleaned = (
            _sketch_rows(np.nan_to_num(x) * multipliers, width) for x in (filled, cleaned)
        )
        values[is_missing.all(axis=1)] = np.nan
    if np.iscomplexobj(values):
        values[np.isnan(values)] = complex(np.nan, np.nan)
        return np.hstack([values.real, values.imag]), np.hstack([cleaned.real, cleaned.imag])
    return values, cleaned


def _sketch_rows(rows: Array, width: int) -> Array:
    """Sum the columns whose indices are equal modulo `width`."""
    padded = np.pad(rows, [(0, 0), (0, -rows.shape[1] % width)])
    shape = len(rows), padded.shape[1] // width, width
    return np.asarray(padded.reshape(shape).sum(axis=1))
