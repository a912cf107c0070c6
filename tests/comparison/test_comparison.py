import numba
import numpy as np
import pytest
from numba.extending import overload
from problems import compute_relative_error, make_planted_problem

import ranksplit as rs
from ranksplit.comparison import (
    DEFAULT_METHODS,
    Impulses,
    compare_images,
    compare_matrix,
    subsampling,
    trials,
)
from ranksplit.io.frames.source import FrameSource
from ranksplit.io.frames.transforms import FramePosition


def test_default_methods_are_auto_and_the_survey():
    assert trials.normalize_method_names(DEFAULT_METHODS) == list(DEFAULT_METHODS)
    assert len(DEFAULT_METHODS) == 12 and DEFAULT_METHODS[0] == "auto"


def test_timing_excludes_compilation(monkeypatch):
    clock = [0.0]
    for name in ("ranksplit.comparison.trials.perf_counter", "numba.core.event.timer"):
        monkeypatch.setattr(name, lambda: clock[0])

    def compile_slowly():
        raise NotImplementedError

    @overload(compile_slowly)
    def implement_overload():
        clock[0] += 100
        return lambda: 7

    compiled = numba.njit(lambda: compile_slowly())

    def run_method(method):
        clock[0] += 2
        return compiled()

    assert trials.time_method(run_method, "pcp") == (7, 2)
    assert clock[0] >= 102


def test_short_run_reports_the_faster_of_two_timings(monkeypatch):
    monkeypatch.setattr(trials, "perf_counter", iter([0, 0.25, 1, 1.125]).__next__)
    assert trials.time_method(str.upper, "pcp") == ("PCP", 0.125)


def test_matrix_rows_match_decompose():
    X, truth, *_ = make_planted_problem(60, 40, 2)
    pcp, godec = compare_matrix(X, ["PCP", "godec", "pcp"], truth=truth, rank=1).rows
    expected = rs.decompose(X, "pcp")
    assert (pcp["method"], pcp["rank"], pcp["iterations"]) == (
        "pcp",
        expected.rank,
        expected.n_iter,
    )
    assert pcp["error"] == pytest.approx(compute_relative_error(expected.low_rank, truth))
    assert godec["rank"] == 1 and godec["error"] > 0.3


def test_failures_and_warnings_are_recorded_in_rows():
    X = make_planted_problem(40, 30, 2, missing=0.05).X
    lsd, pcp = compare_matrix(X, ["lsd", "pcp"], max_iter=2).rows
    assert list(lsd) == list(pcp)
    assert "missing entries" in lsd["failure"] and lsd["seconds"] is None
    assert "did not converge" in pcp["warning"] and pcp["failure"] is None


def test_psnr_of_12_bit_images_uses_their_white_level():
    y, x = np.indices((32, 32))
    clean = (1000 + 60 * x + 20 * y).astype(np.uint16)
    noisy = Impulses(0.1, "salt-pepper").on_pixels(clean)
    assert noisy.max() == 4095
    (row,) = compare_images({"ramp": noisy}, ["auto"], truth={"ramp": clean}).rows
    errors = rs.image.denoise(noisy) - clean.astype(float)
    assert row["psnr"] == pytest.approx(10 * np.log10(4095**2 / np.mean(errors**2)))


def test_impulses_span_each_column_and_preserve_missing_values():
    X = np.random.default_rng(1).random((4000, 2)) * [1, 1000]
    X[::2, 0] = np.nan
    before = X.copy()
    noisy = Impulses(0.2).on_features(X)
    np.testing.assert_array_equal(X, before)
    assert np.isnan(noisy[::2, 0]).all() and np.nanmax(noisy[:, 0]) <= 1
    impulse_mask = noisy[:, 1] != X[:, 1]
    assert impulse_mask.mean() == pytest.approx(0.2, abs=0.02)
    assert noisy[impulse_mask, 1].mean() == pytest.approx(500, abs=30)


def make_indexed_source(frame_count, read_indices=None):
    """Each frame is filled with its index, which is added to `read_indices` when it is read."""

    def generate_frames():
        for index in range(frame_count):
            if read_indices is not None:
                read_indices.append(index)
            yield np.full((4, 4), index, np.uint16)

    return FrameSource.from_frames(generate_frames())


def test_long_video_is_read_only_as_far_as_needed():
    read_indices = []
    clip = subsampling.sample_clip(make_indexed_source(10**6, read_indices))
    assert len(read_indices) <= 1001 and not clip.is_complete
    assert clip.frames[:, 0, 0].tolist() == clip.frame_indices and len(clip.frame_indices) == 60
    assert clip.frame_indices[-1] > 950 and np.diff(clip.frame_indices).max() <= 32


def test_single_late_label_is_in_the_clip():
    clip = subsampling.sample_clip(make_indexed_source(3000), labeled_indices={2501})
    assert 2501 in clip.frame_indices and len(clip.frame_indices) == 60


def test_explicit_span_and_short_video_are_not_subsampled():
    clip = subsampling.sample_clip(
        make_indexed_source(50), start=FramePosition(10, False), end=FramePosition(14, False)
    )
    assert clip.frame_indices == [10, 11, 12, 13] and not clip.is_complete
    assert subsampling.sample_clip(make_indexed_source(50)).is_complete


@pytest.mark.parametrize("shape", [(10**7, 20), (5000, 5000), (200, 10**6), (900, 480, 640)])
def test_large_matrices_are_subsampled(shape):
    sampled_shape = -(-np.array(shape) // subsampling.choose_strides(shape))
    assert (
        400_000 < sampled_shape.prod() < 1_050_000
        and min(sampled_shape[0], sampled_shape[1:].prod()) <= 300
    )
