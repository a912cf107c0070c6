"""`ranksplit split` end to end. Other libraries write its inputs and read its outputs."""

import sys
from functools import partial

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
import tifffile

from ranksplit import cli
from ranksplit.tables import FORMATS, OUTPUTS, pipeline, split_file

PCP = ("--method", "pcp")
GERMAN_CSV = {"sep": ";", "decimal": ","}
read_excel = partial(pd.read_excel, engine="openpyxl")
assert_close = partial(np.testing.assert_allclose, atol=0.05)

TABLES = {
    "in.csv": (partial(pd.DataFrame.to_csv, **GERMAN_CSV), partial(pd.read_csv, **GERMAN_CSV)),
    "in.tsv": (partial(pd.DataFrame.to_csv, sep="\t"), pd.read_table),
    "in.xlsx": (pd.DataFrame.to_excel, read_excel),
    "in.parquet": (pd.DataFrame.to_parquet, pd.read_parquet),
}


@pytest.fixture
def csv_path(tmp_path, dataframe):
    dataframe.to_csv(tmp_path / "in.csv", index=False)
    return tmp_path / "in.csv"


@pytest.mark.parametrize("name", TABLES)
def test_table_outputs_keep_the_input_format(
    tmp_path, run_split, dataframe, truth, corrupted, name
):
    write, read = TABLES[name]
    source = tmp_path / name
    write(dataframe, source, index=False)
    summary = run_split(source, *PCP)
    assert (summary["rank"], summary["outliers"], summary["missing_cells"]) == (2, 2, 1)

    def read_output(stem):
        return read(tmp_path / "out" / f"{stem}{source.suffix}")

    low_rank, sparse, noise, cleaned = map(read_output, ("low_rank", "sparse", "noise", "cleaned"))
    assert list(low_rank) == list(dataframe)
    pd.testing.assert_frame_equal(low_rank[["date", "site"]], dataframe[["date", "site"]])
    low_rank, sparse, noise, cleaned = (
        table.filter(regex=r"m\d").to_numpy() for table in (low_rank, sparse, noise, cleaned)
    )
    assert_close(low_rank, truth)
    assert_close(cleaned, truth)
    is_inlier = corrupted == truth
    np.testing.assert_array_equal(cleaned[is_inlier], corrupted[is_inlier])
    is_observed = ~np.isnan(corrupted)
    assert_close((low_rank + sparse + noise)[is_observed], corrupted[is_observed], atol=1e-9)
    scores, components = read_output("scores"), read_output("components")
    assert_close(
        scores.filter(like="component").to_numpy() @ components.iloc[:, 1:].to_numpy(), truth
    )


def test_outliers_are_sorted_by_robust_column_score(tmp_path, run_split, dataframe):
    rng = np.random.default_rng(1)
    dataframe[dataframe.select_dtypes("number").columns] += rng.normal(size=(90, 30))
    dataframe.to_csv(tmp_path / "in.csv", index=False)
    run_split(tmp_path / "in.csv", "--method", "stable")
    outliers = pd.read_csv(tmp_path / "out/outliers.csv")
    assert list(outliers) == ["row", "column", "value", "expected", "score", "site"]
    assert outliers.score.is_monotonic_decreasing
    assert outliers.iloc[:2, :2].to_numpy().tolist() == [
        ["2024-01-08", "m3"],
        ["2024-02-10", "m12"],
    ]
    residuals = dataframe.m3 - pd.read_csv(tmp_path / "out/low_rank.csv").m3
    deviation = 1.4826 * (residuals - residuals.median()).abs().median()
    assert outliers.score[0] == pytest.approx(residuals[7] / deviation, rel=0.05)
    assert outliers.value[0] - outliers.expected[0] == pytest.approx(residuals[7])


def test_empty_rows_and_columns_stay_missing(tmp_path, run_split, dataframe):
    dataframe.loc[5, dataframe.select_dtypes("number").columns] = dataframe["m9"] = np.nan
    dataframe.to_csv(tmp_path / "in.csv", index=False)
    run_split(tmp_path / "in.csv", *PCP)
    for name in ("low_rank", "cleaned", "scores"):
        table = pd.read_csv(tmp_path / "out" / f"{name}.csv")
        assert table.select_dtypes("number").iloc[5].isna().all()
        assert name == "scores" or table.m9.isna().all()


def test_censored_cells_are_imputed_below_their_limit(tmp_path, run_split, truth):
    limit = np.quantile(truth, 0.1).round()
    is_censored = truth < limit
    pd.DataFrame(np.where(is_censored, f"<{limit}", truth)).to_csv(tmp_path / "in.csv")
    assert run_split(tmp_path / "in.csv", *PCP)["cells_under_a_limit"] == is_censored.sum()
    filled = pd.read_csv(tmp_path / "out/cleaned.csv", index_col=0).to_numpy()[is_censored]
    assert filled.min() >= 0 and filled.max() <= limit
    half_limit_error = abs(limit / 2 - truth[is_censored]).mean()
    assert abs(filled - truth[is_censored]).mean() < half_limit_error / 2


def test_result_is_invariant_to_column_units(tmp_path, run_split, dataframe):
    estimates = []
    for unit in (1, 2**20):
        dataframe.assign(m0=dataframe.m0 * unit).to_csv(tmp_path / "in.csv", index=False)
        run_split(tmp_path / "in.csv", "--overwrite")
        estimates.append(pd.read_csv(tmp_path / "out/low_rank.csv").eval(f"m0 / {unit} + m3"))
    assert_close(*estimates, atol=1e-6)


def test_nonnegative_clips_the_low_rank_part(tmp_path, run_split, truth):
    np.save(tmp_path / "in.npy", truth - 20)
    run_split(tmp_path / "in.npy", "--nonnegative")
    assert truth.min() < 20 and np.load(tmp_path / "out/low_rank.npy").min() >= 0


def test_formula_like_text_is_escaped(tmp_path, run_split, dataframe):
    texts = ["=1+1", "@SUM(A1)", "-2+3", "{=A1}", "-5"]
    dataframe.loc[:4, "site"] = texts
    dataframe.rename(columns={"m3": "=A1"}).to_csv(tmp_path / "in.csv", index=False)
    run_split(tmp_path / "in.csv", *PCP)
    cleaned = pd.read_csv(tmp_path / "out/cleaned.csv")
    assert cleaned.site[:5].tolist() == ["'=1+1", "'@SUM(A1)", "'-2+3", "{=A1}", "-5"]
    assert "'=A1" in cleaned and "'=A1" in set(pd.read_csv(tmp_path / "out/outliers.csv").column)
    run_split(tmp_path / "in.csv", *PCP, "--format", "xlsx", "--overwrite")
    sheet = openpyxl.load_workbook(tmp_path / "out/cleaned.xlsx").active
    assert [cell.value for cell in sheet["E"][1:6]] == texts
    assert not any(cell.data_type == "f" for row in sheet.iter_rows() for cell in row)


def test_xlsx_output_preserves_dates(tmp_path, run_split, dataframe):
    dataframe["date"] = pd.to_datetime(dataframe.date)
    dataframe.to_excel(tmp_path / "in.xlsx", index=False)
    run_split(tmp_path / "in.xlsx", *PCP)
    assert (read_excel(tmp_path / "out/cleaned.xlsx").date == dataframe.date).all()


def test_parquet_labels_of_any_type_are_written_to_csv(tmp_path, run_split, dataframe):
    extra_labels = {"wait": pd.Timedelta("1h"), "tags": [["a"]] * 90, "ok": True}
    dataframe.assign(site=pd.Categorical(["=1"] * 90), **extra_labels).to_parquet(
        tmp_path / "in.parquet"
    )
    run_split(tmp_path / "in.parquet", *PCP, "--format", "csv")
    first_row = pd.read_csv(tmp_path / "out/cleaned.csv").iloc[0]
    assert first_row[["site", "wait", "tags", "ok"]].tolist() == ["'=1", "PT1H", "['a']", True]


def test_headerless_input_gives_headerless_output(tmp_path, run_split, corrupted, truth):
    np.savetxt(tmp_path / "in.txt", corrupted)
    assert run_split(tmp_path / "in.txt", *PCP)["header"] == "none"
    assert_close(np.loadtxt(tmp_path / "out/low_rank.csv"), truth)


def write_hdf5(path, values):
    with h5py.File(path, "w") as file:
        file["run/X"], file["run/t"] = values, np.arange(90)


def read_hdf5(path):
    with h5py.File(path) as file:
        return file["low_rank"][()]


ARRAYS = {
    "npy": (np.save, np.load),
    "npz": (lambda path, x: np.savez(path, X=x, t=x[0]), lambda path: np.load(path)["low_rank"]),
    "mat": (
        lambda path, x: scipy.io.savemat(path, {"X": x, "t": x[0], "note": "hi"}),
        lambda path: scipy.io.loadmat(path)["low_rank"],
    ),
    "h5": (write_hdf5, read_hdf5),
}


@pytest.mark.parametrize("suffix", ARRAYS)
def test_array_outputs_keep_the_input_format(tmp_path, run_split, corrupted, truth, suffix):
    write, read = ARRAYS[suffix]
    write(tmp_path / f"in.{suffix}", np.nan_to_num(corrupted, nan=-999))
    run_split(tmp_path / f"in.{suffix}", *PCP, "--na", "-999")
    assert_close(read(tmp_path / f"out/low_rank.{suffix}"), truth)
    outliers = pd.read_csv(tmp_path / "out/outliers.csv")
    assert set(zip(outliers.row, outliers.column, strict=True)) == {(7, 3), (40, 12)}


def test_matlab_7_3_preserves_axes_and_complex_values(tmp_path, run_split, truth):
    values = truth * np.exp(1j * np.arange(30))
    stored = np.rec.fromarrays([values.T.real, values.T.imag], names="real,imag")
    stored["real"][3, 7] += 1000
    with h5py.File(tmp_path / "in.mat", "w", userblock_size=512) as file:
        file["X"] = stored
    with (tmp_path / "in.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    run_split(tmp_path / "in.mat", *PCP)
    assert_close(scipy.io.loadmat(tmp_path / "out/low_rank.mat")["low_rank"], values)
    outliers = pd.read_csv(tmp_path / "out/outliers.csv")
    assert complex(outliers.expected[0]) == pytest.approx(values[7, 3], abs=0.05)


@pytest.mark.parametrize("method", ["pcp", "tensor"])
def test_tiff_stack_outputs(tmp_path, run_split, truth, method):
    stack = (4 * truth).astype(np.uint16).reshape(90, 5, 6)
    stack[7, 2, 4] = 60000
    tifffile.imwrite(tmp_path / "in.tif", stack, imagej=True, metadata={"axes": "TYX"})
    run_split(tmp_path / "in.tif", "--method", method)
    low_rank = tifffile.imread(tmp_path / "out/low_rank.tif")
    assert low_rank.shape == stack.shape
    if method == "pcp":
        assert_close(low_rank.reshape(90, 30), 4 * truth, atol=0.5)
        assert pd.read_csv(tmp_path / "out/outliers.csv").iloc[0, :2].tolist() == [7, "2 4"]
    scores = pd.read_csv(tmp_path / "out/scores.csv").to_numpy()
    components = tifffile.imread(tmp_path / "out/components.tif")
    assert_close(np.tensordot(scores, components, 1), low_rank, atol=0.5)
    assert "use --format npy" in run_split(
        tmp_path / "in.tif", "--format", "csv", expect_error=True
    )


def test_zero_matrix_has_rank_0(tmp_path, run_split):
    (tmp_path / "in.csv").write_text("a,b\n0,0\n0,0\n0,0\n")
    assert run_split(tmp_path / "in.csv")["rank"] == 0
    assert pd.read_csv(tmp_path / "out/outliers.csv").empty


def test_file_with_several_arrays_requires_variable(tmp_path, run_split, truth):
    np.savez(tmp_path / "in.npz", A=truth, B=truth[:50])
    assert "'A', 'B'; choose with --variable" in run_split(tmp_path / "in.npz", expect_error=True)
    assert run_split(tmp_path / "in.npz", "--variable", "B", *PCP)["shape"] == "50 x 30"


def test_missing_h5py_error_names_the_extra(csv_path, run_split, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    assert "ranksplit[formats]" in run_split(csv_path, "--format", "h5", expect_error=True)


def test_table_too_wide_for_xlsx_is_rejected(tmp_path, run_split):
    np.save(tmp_path / "in.npy", np.ones((2, 20_000)))
    assert "cannot hold" in run_split(tmp_path / "in.npy", "--format", "xlsx", expect_error=True)


def test_overwriting_requires_the_flag_and_excludes_the_input(tmp_path, csv_path, run_split):
    run_split(csv_path, *PCP)
    assert "--overwrite" in run_split(csv_path, *PCP, expect_error=True)
    cleaned = tmp_path / "out/cleaned.csv"
    before = cleaned.read_bytes()
    assert "would replace the input" in run_split(cleaned, "--overwrite", expect_error=True)
    assert cleaned.read_bytes() == before


def test_failed_run_leaves_no_output(tmp_path, csv_path, run_split, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("no space left")

    monkeypatch.setattr(pipeline, "write_table", raise_disk_full)
    assert "no space left" in run_split(csv_path, *PCP, expect_error=True)
    assert not list((tmp_path / "out").iterdir())


def test_split_file_skips_the_report_without_a_writer(tmp_path, csv_path):
    summary = split_file(csv_path, tmp_path / "out", "pcp")
    assert (summary["rank"], summary["outliers"]) == (2, 2)
    assert {path.stem for path in tmp_path.glob("out/[!.]*")} == set(OUTPUTS) - {"report"}


def test_help_lists_all_formats_and_outputs(capsys):
    with pytest.raises(SystemExit):
        cli.main(["split", "--help"])
    help_text = " ".join(capsys.readouterr().out.split())
    assert ", ".join(FORMATS) in help_text and ", ".join(OUTPUTS) in help_text
