"""Imputation of a real table that is almost exactly of low rank."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ranksplit as rs


@pytest.mark.skipif("RANKSPLIT_DATA" not in os.environ, reason="RANKSPLIT_DATA is not set")
def test_outliers_are_not_interpolated_by_large_scores():
    path = Path(os.environ["RANKSPLIT_DATA"], "tables", "birmingham_parking.csv")
    table = pd.read_csv(path, index_col=0)
    deviations, rng = table.std().to_numpy(), np.random.default_rng(0)
    uniform = np.where(table.isna(), np.nan, rng.random(table.shape))
    is_hidden = uniform < 0.1
    spikes = 5 * deviations * (uniform > 0.95) * rng.choice([-1, 1], table.shape)

    actual = rs.decompose(table + np.where(is_hidden, np.nan, spikes)).low_rank

    errors = np.nan_to_num((actual - table).to_numpy()) / deviations
    assert abs(errors[is_hidden]).mean() < 0.2  # the column means give about 0.8
