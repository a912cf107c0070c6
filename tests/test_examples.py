"""Each example runs and recovers the ground truth of its synthetic data."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest


def check_table_anomalies(example):
    cells = {(str(hour), sensor) for hour, sensor in example.anomalies.index}
    assert cells == {("2024-06-05 09:00:00", "sensor 3"), ("2024-06-12 17:00:00", "sensor 11")}
    assert abs(example.imputed - example.weather)[example.readings.isna()].max().max() < 0.2


def check_seasonal_series(example):
    assert list(example.anomaly_indices) == [1000, *range(30 * 48, 31 * 48), 2500, 4000]
    assert abs(example.result.low_rank - example.daily * example.weekly).mean() < 0.5


def check_singing_voice(example):
    assert np.linalg.norm(example.estimate - example.voice) < 0.3 * np.linalg.norm(
        example.accompaniment
    )


def check_complex_clutter(example):
    assert example.result.rank == 3 and (example.detected_cells == example.track).all()


@pytest.mark.parametrize(
    "path", sorted((Path(__file__).parents[1] / "examples").glob("*.py")), ids=lambda p: p.stem
)
def test_example(path):
    globals()[f"check_{path.stem}"](SimpleNamespace(**runpy.run_path(str(path))))
