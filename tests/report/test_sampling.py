"""Reports stay small, in bytes and in memory, whatever the size of the input."""

import math
import tracemalloc
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from ranksplit.io.dataset import Dataset, OutputFormat
from ranksplit.plotting.formatting import format_timestamp
from ranksplit.plotting.sampling import compute_strides
from ranksplit.report.peaks import PeakSampler
from ranksplit.report.split import write_split_report


@pytest.mark.parametrize("length", [1, 8, 9, 64, 65, 1000])
@pytest.mark.parametrize("expected_count", [None, 3, 64])
def test_peak_sampler_keeps_the_peaks_of_equal_intervals(length, expected_count):
    scores = np.random.default_rng(length).random(length)
    sampler = PeakSampler(8, expected_count, int)
    for index, score in enumerate(scores):
        sampler.add_item(index, score)
    interval = 8 if expected_count == 64 else 1
    while length > 8 * interval:
        interval *= 2
    peaks = [i + scores[i : i + interval].argmax() for i in range(0, length, interval)]
    assert sampler.get_samples() == peaks


@pytest.mark.parametrize("shape", [(5,), (10**6,), (3, 10**6), (900, 900, 2), (7,) * 9])
def test_strides_select_nearly_max_count_entries(shape):
    entry_count = math.prod(
        len(range(0, n, s)) for n, s in zip(shape, compute_strides(shape, 300), strict=True)
    )
    assert min(math.prod(shape), 100) <= entry_count <= 300


@pytest.mark.parametrize("shape", [(10**8, 50), (50, 10**8), (10**5, 2000, 48), (10**3,) * 4])
def test_huge_read_only_parts_are_only_sampled(tmp_path, shape):
    def make_broadcast_array(*shape):
        return np.broadcast_to(np.float32(1), shape)

    factors = SimpleNamespace(
        left=make_broadcast_array(shape[0], 2),
        values=np.array([2.0, 1]),
        right=make_broadcast_array(2, math.prod(shape[1:])),
    )
    result = SimpleNamespace(
        **dict.fromkeys(["low_rank", "sparse", "noise"], make_broadcast_array(*shape)),
        method="pcp",
        rank=2,
        converged=True,
        residual=0.0,
        gap=None,
        factors=factors,
        scores=make_broadcast_array(shape[0]),
        settings={},
        history=[SimpleNamespace(residual=0.1, rank=2, gap=None)] * 10**5,
    )
    dataset, summary = (
        Dataset(make_broadcast_array(*shape), OutputFormat("npy")),
        {"outliers": 0, "outlier_share": 0},
    )
    tracemalloc.start()
    write_split_report(tmp_path / "a.html", "a", dataset, result, pl.DataFrame(), None, summary)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 40e6
    assert (tmp_path / "a.html").stat().st_size < 1e6


def test_format_timestamp():
    assert [format_timestamp(t) for t in (0, 59.999, 3725.5)] == [
        "0:00.00",
        "1:00.00",
        "1:02:05.50",
    ]
