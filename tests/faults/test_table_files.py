"""`ranksplit split` reads what a table or array file declares, and loses nothing in its output."""

import json
import os
import struct
from pathlib import Path

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
import xarray as xr
import zarr

from ranksplit import cli
from ranksplit.io import tables

rng = np.random.default_rng(0)
X = (np.outer(rng.uniform(1, 2, 20), np.linspace(1, 3, 6)) + rng.normal(0, 0.01, (20, 6))).round(3)
FRAME = pd.DataFrame(X).add_prefix("m")
UNIX_TIMES = 1_700_000_000 + 60 * np.arange(20)


@pytest.fixture
def split(tmp_path, capsys):
    """Return the summary and the values that were read, or the error message."""

    def run_command(name, *options, format="npy", expect_error=False):
        output = tmp_path / f"out-{len(list(tmp_path.iterdir()))}"
        arguments = ["--format", format, "--outputs", "low_rank,sparse,noise", "--json", *options]
        with pytest.raises(SystemExit) as exit_info:
            cli.main(["split", str(tmp_path / name), "-o", str(output), *arguments])
        stdout, stderr = capsys.readouterr()
        assert bool(exit_info.value.code) == expect_error, stderr
        if expect_error or format != "npy":
            return " ".join(stderr.split()) if expect_error else output
        parts = (np.load(output / f"{part}.npy") for part in ("low_rank", "sparse", "noise"))
        return json.loads(stdout), sum(parts)

    return run_command


def read_rows(path):
    return list(openpyxl.load_workbook(path).active.values)


def test_typed_cells_keep_their_values_and_headers_their_text(tmp_path, split):
    frame = FRAME.astype(object).rename(columns={"m1": "PM1.0"})
    frame.iloc[19, 0] = "<0,05"
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    np.testing.assert_allclose(split("a.xlsx")[1][:19], X[:19])
    assert read_rows(split("a.xlsx", format="xlsx") / "low_rank.xlsx")[0][1] == "PM1.0"


@pytest.mark.parametrize("text", ["5%", "<1 %"])
def test_percentage_as_text_among_typed_numbers_is_refused(tmp_path, split, text):
    frame = FRAME.astype(object)
    frame.iloc[4, 2] = text
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    assert f"row 6, column 'm2': {text!r} is a percentage" in split("a.xlsx", expect_error=True)


@pytest.mark.parametrize(
    ("name", "frame"),
    [
        ("a.xlsx", FRAME.set_axis(pd.MultiIndex.from_product([range(5), range(4)]))),
        ("a.csv", FRAME.set_axis(pd.Index(20240101 + 10000 * np.arange(20), name="Datum"))),
        ("a.parquet", FRAME.assign(batch=pd.Categorical(np.arange(20) % 3))),
    ],
    ids=["multi_index", "compact_dates", "categories"],
)
def test_numeric_label_is_not_fitted(tmp_path, split, name, frame):
    write = {"a.xlsx": frame.to_excel, "a.csv": frame.to_csv, "a.parquet": frame.to_parquet}[name]
    write(tmp_path / name)
    np.testing.assert_allclose(split(name)[1], X)


def test_few_irregular_wavelengths_are_a_header(tmp_path, split):
    FRAME.set_axis([443, 490, 560, 665, 705, 842], axis=1).to_csv(tmp_path / "a.csv", index=False)
    np.testing.assert_allclose(split("a.csv")[1], X)


def test_word_in_the_first_row_of_data_does_not_make_a_header(tmp_path, split):
    frame = FRAME[["m0", "m3", "m1", "m5"]].astype(object)
    frame.iloc[0, 0] = "ND"
    frame.to_csv(tmp_path / "a.csv", index=False, header=False)
    assert "'ND' among numbers may be the header or data" in split("a.csv", expect_error=True)
    assert split("a.csv", "--na", "ND")[1].shape == (20, 4)


def test_netcdf_attributes_of_one_element_are_scalars(tmp_path, split):
    packed = np.round(1000 * X).astype(np.int16)
    packed[3, 2] = -1
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = packed
        file["x"].attrs.update(scale_factor=[0.001], _FillValue=np.int16([-1]))
    summary, values = split("a.h5")
    assert summary["missing_cells"] == 1
    np.testing.assert_allclose(values[packed > 0], X[packed > 0])


def test_uncalculated_formula_is_not_a_missing_value(tmp_path, split):
    frame = FRAME.astype(object)
    frame.iloc[4, 2] = "=A6*2"
    frame.to_excel(tmp_path / "a.xlsx", index=False, engine="openpyxl")
    assert "row 6, column 'm2': 'uncalculated formula'" in split("a.xlsx", expect_error=True)


@pytest.mark.parametrize("columns", [range(6), [400.0, 401.5, 403.1, 404.8, 406.6, 408.5]])
@pytest.mark.parametrize("index", [range(20), range(1816, 1836), [f"s{n}" for n in range(20)]])
def test_numeric_header_and_unnamed_index_are_labels(tmp_path, split, index, columns):
    pd.DataFrame(X, index, columns).to_csv(tmp_path / "a.csv")
    np.testing.assert_allclose(split("a.csv")[1], X)


@pytest.mark.skipif("RANKSPLIT_DATA" not in os.environ, reason="needs the public data")
def test_mortality_ages_and_years_are_labels(split):
    path = Path(os.environ["RANKSPLIT_DATA"], "tables", "mortality.csv")
    np.testing.assert_allclose(split(path)[1], pd.read_csv(path, index_col=0), atol=1e-12)


def test_missing_first_cell_does_not_make_a_header(tmp_path, split):
    values = rng.permuted(X, axis=1)
    values[0, 0] = np.nan
    pd.DataFrame(values).to_csv(tmp_path / "a.csv", header=False, index=False)
    assert split("a.csv")[1].shape == X.shape


@pytest.mark.parametrize(
    "index",
    [pd.Index(np.linspace(0.5, 9, 20), name="depth"), pd.RangeIndex(0, 40, 2, name="depth")],
)
def test_parquet_index_is_a_label(tmp_path, split, index):
    FRAME.set_axis(index).to_parquet(tmp_path / "a.parquet")
    np.testing.assert_allclose(split("a.parquet")[1], X)
    output = pd.read_parquet(split("a.parquet", format="parquet") / "low_rank.parquet")
    assert output["depth"].tolist() == index.tolist()


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "encoding",
    [{"dtype": "int16", "scale_factor": 0.001, "add_offset": 3.0}, {"dtype": "float64"}],
)
def test_packed_zarr_is_decoded_as_xarray_does(tmp_path, split, zarr_format, encoding):
    dataset = xr.Dataset({"heat": (("time", "x"), np.where(X[3, 4] == X, np.nan, X))})
    encoding = {"heat": {**encoding, "_FillValue": -9999}}
    dataset.to_zarr(tmp_path / "a.zarr", encoding=encoding, zarr_format=zarr_format)
    expected = xr.open_zarr(tmp_path / "a.zarr").heat.values
    summary, values = split("a.zarr")
    assert summary["missing_cells"] == np.isnan(expected).sum() > 0
    np.testing.assert_allclose(np.where(np.isnan(expected), np.nan, values), expected)


def test_zero_is_a_value_in_a_plain_zarr_array(tmp_path, split):
    zarr.create_array(tmp_path / "a.zarr", data=np.floor(X - 1), zarr_format=2)
    assert split("a.zarr")[0]["missing_cells"] == 0


def test_packed_hdf5_is_decoded(tmp_path, split):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = np.round(1000 * (X - 3)).astype("i2")
        file["x"][19, 4] = -9999
        file["x"].attrs.update(scale_factor=[0.001], add_offset=[3.0], _FillValue=np.int16([-9999]))
    summary, values = split("a.h5")
    assert summary["missing_cells"] == 1
    np.testing.assert_allclose(values[:19], X[:19])


@pytest.mark.parametrize("codes", [list("abcdef"), [101, 102, 205, 207, 310, 311]])
@pytest.mark.parametrize("names", [("timestamp", "sensor"), ("elapsed", "probe")])
def test_long_table_is_refused_with_its_keys(tmp_path, split, names, codes):
    frame = pd.DataFrame(X, 0.5 * np.arange(20), codes).stack().rename_axis(names)
    frame.rename("value").to_csv(tmp_path / "a.csv")
    assert f"pivot it to one column per {names[1]!r}" in split("a.csv", expect_error=True)


@pytest.mark.parametrize(
    ("name", "values", "is_label"),
    [
        ("ts", UNIX_TIMES + rng.integers(0, 30, 20), True),
        ("logged", 1000 * UNIX_TIMES, True),
        ("TS", X[:, 0], False),
        ("population", np.sort(rng.integers(10**9, 14 * 10**8, 20)), False),
    ],
)
def test_unix_time_is_a_label(tmp_path, split, name, values, is_label):
    FRAME.assign(**{name: values}).to_csv(tmp_path / "a.csv", index=False)
    assert split("a.csv")[0]["label_columns"] == [name] * is_label


def test_mat_file_may_contain_a_string_object(tmp_path, split):
    def pack_element(data_type, content):
        return struct.pack("<II", data_type, len(content)) + content + bytes(-len(content) % 8)

    opaque_flags = pack_element(6, struct.pack("<II", 17, 0))
    names = b"".join(pack_element(1, name) for name in (b"title", b"MCOS", b"string"))
    scipy.io.savemat(tmp_path / "a.mat", {"x": X})
    with (tmp_path / "a.mat").open("ab") as file:
        file.write(pack_element(14, opaque_flags + names + pack_element(14, b"")))
    np.testing.assert_allclose(split("a.mat")[1], X)


def test_hdf5_links_are_followed(tmp_path, split):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["raw/x"], file["alias"], file["broken"] = X, *map(h5py.SoftLink, ("/raw/x", "/none"))
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file["x"] = h5py.ExternalLink("a.h5", "/raw/x")
    for arguments in (["a.h5"], ["a.h5", "--variable", "alias"], ["b.h5"]):
        np.testing.assert_allclose(split(*arguments)[1], X)


@pytest.mark.parametrize("quote_count", [1, 2, 20])
def test_quote_inside_a_label_is_text(tmp_path, split, quote_count):
    labels = [f'pipe {n}"' if n < quote_count else f"pipe {n}" for n in range(20)]
    FRAME.set_axis(labels).to_csv(tmp_path / "a.csv", index_label="part", quoting=3, quotechar=None)
    assert '\npipe 0",' in (tmp_path / "a.csv").read_text()
    np.testing.assert_allclose(split("a.csv")[1], X)
    assert pd.read_csv(split("a.csv", format="csv") / "low_rank.csv").part.tolist() == labels


def test_xlsx_output_keeps_long_ids_and_time_zones(tmp_path, split):
    ids = 10**18 + np.arange(20)
    times = pd.date_range("2024-10-26 20:00", periods=20, freq="h", tz="Europe/Paris")
    FRAME.assign(id=ids, time=times).to_parquet(tmp_path / "a.parquet")
    _, *rows = read_rows(split("a.parquet", format="xlsx") / "low_rank.xlsx")
    assert [int(row[6]) for row in rows] == ids.tolist()
    assert [pd.Timestamp(row[7]) for row in rows] == times.tolist()


def test_label_too_long_for_xlsx_is_refused(tmp_path, split):
    FRAME.assign(note="x" * 32_768).to_parquet(tmp_path / "a.parquet")
    message = split("a.parquet", format="xlsx", expect_error=True)
    assert "column 'note' has a text of 32,768 characters" in message


def test_bug_in_a_reader_is_not_reported_as_damage(tmp_path, monkeypatch):
    from ranksplit.tables import split_file

    FRAME.to_csv(tmp_path / "a.csv")
    monkeypatch.setattr(tables, "find_body", None)
    with pytest.raises(TypeError):
        split_file(tmp_path / "a.csv", tmp_path / "out")
