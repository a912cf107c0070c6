import datetime
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ranksplit as rs
from ranksplit.cli import main
from ranksplit.loading import load

SAVED_DIRECTORY = Path(__file__).parent / "data" / "saved"


@pytest.fixture
def X():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(24, 1)) @ rng.normal(size=(1, 20))
    values[3, 4] += 10
    return values


@pytest.fixture
def round_trip(tmp_path):
    def save_and_load(result):
        result.save(tmp_path / "saved")
        return load(tmp_path / "saved")

    return save_and_load


def replace_members(path, **members):
    np.savez(path, **{**np.load(path), **members})


@pytest.mark.parametrize(
    ("method", "transform"),
    [
        ("auto", lambda X: np.where(np.arange(24)[:, None] == 5, np.nan, X)),
        ("pcp", lambda X: X.astype(np.float32)),
        ("pcp", lambda X: X * 1j),
        ("tensor", lambda X: X.reshape(24, 5, 4)),
        ("auto", np.zeros_like),
    ],
)
def test_public_attributes_round_trip(X, round_trip, method, transform):
    result = rs.decompose(transform(X), method)
    loaded = round_trip(round_trip(result))
    assert isinstance(loaded, rs.Decomposition) and repr(loaded) == repr(result)
    for name in ("low_rank", "sparse", "noise", "scores"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(result, name), strict=True)
    for name in ("method", "converged", "rank", "residual", "gap", "history", "n_iter"):
        assert getattr(loaded, name) == getattr(result, name)
    np.testing.assert_equal(dict(loaded.settings), dict(result.settings))
    np.testing.assert_array_equal(loaded.factors.reconstruct(), result.factors.reconstruct())


INDEXES = [
    pd.RangeIndex(2, 50, 2, name="n"),
    pd.Index([f"é{n}" for n in range(23)] + [None]),
    pd.Index([*range(23), None], dtype="Int64"),
    pd.Index([*range(21), "a", ("b", 1), datetime.date(2024, 1, 1)], dtype=object),
    pd.date_range("2024-03-20", periods=24, tz="Europe/Zurich", name="day"),
    pd.date_range("2024-03-20", periods=24, tz=datetime.timezone(datetime.timedelta(hours=2))),
    pd.period_range("2024-01", periods=24, freq="M"),
    pd.period_range("2024-01", periods=24, freq="D"),
    pd.to_timedelta(np.arange(24) ** 2, "s"),
    pd.interval_range(0, 24),
    pd.CategoricalIndex(list("ba") * 12, list("cba"), ordered=True),
    pd.MultiIndex.from_product([["a", "b"], pd.date_range("2024", periods=12)], names=["s", None]),
]


@pytest.mark.parametrize("index", INDEXES, ids=lambda index: str(index.dtype))
def test_a_dataframe_keeps_its_labels(X, round_trip, index):
    result = rs.decompose(pd.DataFrame(X, index, index[:20]), "pcp")
    pd.testing.assert_frame_equal(round_trip(result).sparse, result.sparse, check_exact=True)


def test_a_dataarray_keeps_its_labels(X, round_trip):
    coords = {"time": pd.date_range("2024", periods=24), "y": list("abcde"), "depth": 3.5}
    data_array = xr.DataArray(
        X.reshape(24, 5, 4), coords, ("time", "y", "x"), "heat", {"units": "K"}
    )
    data_array = data_array.assign_coords(
        lat=(("y", "x"), np.ones((5, 4)), {"range": np.arange(2)})
    )
    for data in (data_array, data_array.stack(pixel=("y", "x"))):
        result = rs.decompose(data, "pcp")
        xr.testing.assert_identical(round_trip(result).low_rank, result.low_rank)


def test_callable_setting_is_saved_by_name(X, round_trip):
    assert round_trip(rs.decompose(X, "gnrpca", penalty=np.log1p)).settings["penalty"] == "log1p"


def test_failed_save_keeps_the_existing_file(X, tmp_path, monkeypatch):
    result, path = rs.decompose(X), tmp_path / "result.npz"
    result.save(path)

    def raise_interrupt(file, **_):
        file.write(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(np, "savez", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        result.save(path)
    assert list(tmp_path.iterdir()) == [path] and load(path).rank == result.rank


def test_invalid_files_are_rejected(X, tmp_path):
    path = tmp_path / "result.npz"
    rs.decompose(X).save(path)
    original_bytes, manifest = path.read_bytes(), json.loads(np.load(path)["manifest"].tobytes())
    for corrupt_file in (
        lambda: path.write_bytes(original_bytes[:2000]),
        lambda: np.savez(path, X=X),
        lambda: replace_members(path, array0=np.array([{}], object)),  # would need unpickling
    ):
        corrupt_file()
        with pytest.raises(ValueError, match="not saved by ranksplit, or is damaged"):
            load(path)
        path.write_bytes(original_bytes)
    replace_members(
        path, manifest=np.frombuffer(json.dumps({**manifest, "version": 99}).encode(), "u1")
    )
    with pytest.raises(ValueError, match="version 99"):
        load(path)


def make_frames(frame_count, shape=(48, 64, 3), seed=1):
    """Return frames of a fixed textured background with noise drawn from `seed`."""
    view = np.random.default_rng(0).uniform(60, 120, shape)
    return (view + np.random.default_rng(seed).normal(size=(frame_count, *shape))).astype(np.uint8)


@pytest.mark.parametrize("shape", [(48, 64, 3), (400, 420)], ids=["small", "downscaled"])
def test_saved_video_model_detects_a_static_object(round_trip, shape):
    empty, later = make_frames(12, shape), make_frames(3, shape, seed=2)
    later[:, 10:30, 20:40] = 230
    model = rs.video.fit(empty)
    frame_iterators = (
        rs.video.separate(later, model=candidate) for candidate in (model, round_trip(model))
    )
    for expected, actual in zip(*frame_iterators, strict=True):
        np.testing.assert_array_equal(actual.mask, expected.mask)
        np.testing.assert_array_equal(actual.background, expected.background)
        assert actual.mask[12:28, 22:38].all() and actual.mask.sum() < 1.3 * 400
        assert abs(actual.background - empty.mean(axis=0)).mean() < 1
    assert not any(frame.mask.any() for frame in rs.video.separate(later))


def test_video_model_rejects_incompatible_frames():
    clip = make_frames(12)
    model = rs.video.fit(clip)
    for other in (clip[:, :40], clip[..., 0], clip / 255):
        with pytest.raises(ValueError, match=r"the model is for \(48, 64, 3\) uint8"):
            next(rs.video.separate(other, model=model))
    with pytest.raises(ValueError, match="live"):
        rs.video.separate(clip, model=model, live=True)


def test_the_video_command_saves_and_applies_a_model(X, tmp_path, monkeypatch, capsys):
    def run_video(*arguments):
        with pytest.raises(SystemExit):
            main(["video", *arguments])
        return capsys.readouterr().err

    monkeypatch.chdir(tmp_path)
    later = make_frames(3, seed=2)
    later[:, 10:30, 20:40] = 230
    np.save("empty.npy", make_frames(12))
    np.save("later.npy", later)
    rs.decompose(X).save("result.npz")
    assert not run_video("empty.npy", "-o", "a", "--save-model", "a/yard.npz")
    assert not run_video("later.npy", "-o", "b", "--model", "a/yard.npz")
    assert np.load("b/mask.npy")[:, 12:28, 22:38].all()
    for options, message in {
        ("--save-model", "a/yard.npz"): "already exists",
        ("--save-model", "later.npy", "--overwrite"): "would replace the input",
        ("--save-model", "c/mask.npy"): "is also an output path",
        ("--save-model", "m.npz", "--live"): "cannot be combined with",
        ("--model", "result.npz"): "not a video model",
        ("--model", "a/yard.npz", "--scale", "0.5"): "the model is for",
    }.items():
        assert message in run_video("later.npy", "-o", "c", *options)


def test_version_1_results_load():
    expected = np.load(SAVED_DIRECTORY / "expected.npz")
    table, stack = (rs.load(SAVED_DIRECTORY / f"{name}_v1.npz") for name in ("table", "stack"))
    np.testing.assert_array_equal(table.low_rank, expected["table_low_rank"])
    np.testing.assert_array_equal(table.sparse, expected["table_sparse"])
    np.testing.assert_array_equal(stack.low_rank, expected["stack_low_rank"])
    assert len(table.list_outliers()) == np.count_nonzero(expected["table_sparse"])


def test_version_1_video_model_loads():
    expected = np.load(SAVED_DIRECTORY / "expected.npz")
    model = rs.load(SAVED_DIRECTORY / "background_v1.npz")
    (frame,) = rs.video.separate(expected["frame"], model=model)
    np.testing.assert_array_equal(frame.mask, expected["mask"])
    np.testing.assert_allclose(frame.background, expected["background"], atol=0.05)
