"""Every dialect of a table parses to the same values, or raises an error that names the cause."""

import datetime

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest

from ranksplit.io.data_files import read_dataset
from ranksplit.io.dataset import ReadOptions
from ranksplit.io.directories import list_image_files

HEADER = "date,site,a,b,c\n"
BODY = "2024-01-02,Zürich,1234.5,2.25,3\n2024-01-03,Bern,1.5,-2.5,4\n2024-01-14,Bern,,0.125,7\n"
CLEAN = HEADER + BODY
EXPECTED_VALUES = [[1234.5, 2.25, 3], [1.5, -2.5, 4], [np.nan, 0.125, 7]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
MATRIX = np.random.default_rng(0).normal(5, 1, (24, 4)).round(3)
FRAME = pd.DataFrame(MATRIX, columns=list("abcd"))


@pytest.fixture
def read_csv(tmp_path):
    def read_content(content, **options):
        path = tmp_path / "table.CSV"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_dataset(path, ReadOptions(**options))

    return read_content


DIALECTS = {
    "clean": CLEAN,
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "utf-16 tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1234", "1.234"),
    "thousands spaces": GERMAN.replace("1234", "1\N{NO-BREAK SPACE}234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "true minus": CLEAN.replace("-2.5", "\N{MINUS SIGN}2.5"),
    "exponent": CLEAN.replace("0.125", "1.25E-01"),
    "spaces": CLEAN.replace(",", " , "),
    "aligned": CLEAN.replace(",,", ",NA,").replace(",", "   "),
    "title": "Air quality, by site\n\nRows,3\n" + CLEAN,
    "title and decimal commas": "sep=;\nMessungen 2024\n" + GERMAN,
    "comments": "# rate: 10, gain: 2, n: 3, on: yes, by: me\n" + CLEAN,
    "aligned with a title": "a title of more than five words\n# "
    + CLEAN.replace(",,", ",NA,").replace(",", " "),
    "currency and percent": CLEAN.replace("1234.5", "$1234.5").replace("2.25", "2.25 %"),
    "groups": ",,metals,,gases\n" + CLEAN,
    "units": HEADER + ",,mg,mg,%\n" + BODY,
    "no units": HEADER + ",,-,-,-\n" + BODY,
    "empty rows": HEADER + "\n" + BODY.replace("4\n", "4\n,,,,\n") + "  \n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "totals and footnote": CLEAN + "Total,,1236,-0.125,14\nSource: the city\n",
    "missing-value code": CLEAN.replace(",,", ",#N/A,"),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_dialects_parse_to_same_values(read_csv, dialect):
    dataset = read_csv(DIALECTS[dialect])
    np.testing.assert_array_equal(dataset.values, EXPECTED_VALUES)
    assert dataset.column_names == ["a", "b", "c"]
    assert dataset.labels["site"].to_list() == ["Zürich", "Bern", "Bern"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_encoding_detection_reads_entire_file(read_csv, encoding):
    dataset = read_csv(("site,a,b\n" + "x,1.5,2\n" * 200_000 + "Zürich,3,4\n").encode(encoding))
    assert dataset.labels["site"][-1] == "Zürich"


def test_byte_order_mark_only_if_input_was_not_bomless_utf_8(read_csv):
    contents = ("a,b\n1,2\n3,9\n", CLEAN, DIALECTS["byte-order mark"], DIALECTS["windows"])
    assert [read_csv(text).output_format.byte_order_mark for text in contents] == [
        False,
        False,
        True,
        True,
    ]


def test_metadata_records_detected_settings(read_csv):
    metadata = read_csv("Title\n\n" + GERMAN + "Summe;;1;2;3\n").metadata
    assert metadata["separator"] == "semicolon"
    assert (metadata["decimal_mark"], metadata["header"], metadata["skipped_rows"]) == (
        ",",
        "row 3",
        [1, 7],
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\n" + CLEAN.replace("-2.5", "oops"), "row 5, column 'b': 'oops' is not a number"),
        ("a,b\n1,ND\n2,ND\n4,ND\n3,5\n", "row 2, column 'b': 'ND' is not a number"),
        (CLEAN.replace("-2.5", '"-2,5"'), "row 3, column 'b': '-2,5' is not a number"),
        (CLEAN.replace("-2.5", "inf"), "row 3, column 'b': 'inf' is infinite"),
        (CLEAN.replace("-2.5", "<0"), "row 3, column 'b': '<0' is not a limit"),
        (CLEAN.replace("-2.5", "-2,5"), "row 3 has an extra cell"),
        ("a,b\n" + "1,5\n" * 300 + "1,2,3,4\n", "row 302 has an extra cell"),
        ("a,b\n" + "1,5\n" * 300 + "1,2,,4\n", "row 302 has an extra cell"),
        ("a;b\n1,234;5\n2,500;7\n", "'1,234' may have a decimal mark or a thousands separator"),
        (CLEAN.replace("Zürich", '"Zürich'), "quote"),
        (HEADER, "no rows of numbers"),
        ("", "empty"),
        ("a\n1\n2\n", "one column"),
        ("site,a\nx,1\ny,5\n", r"1 column\(s\) of numbers"),
    ],
)
def test_invalid_table_error_names_cause(read_csv, content, message):
    with pytest.raises(ValueError, match=message):
        read_csv(content)


def test_options_resolve_ambiguity(read_csv):
    assert read_csv("a;b\n1,234;5\n2,500;7\n", decimal=",").values[0, 0] == 1.234
    assert read_csv("a;b\n1,234;5\n2,500;7\n", decimal=".").values[0, 0] == 1234
    assert read_csv("7,3\n1,5\n2,9\n", header=1).column_names == ["7", "3"]
    assert read_csv("1,2,3\n1,5,2\n2,9,1\n", header=0).values.shape == (3, 3)
    assert read_csv("a:b\n1:5\n2:9\n", separator=":").column_names == ["a", "b"]
    assert read_csv("я,ю\n1,5\n2,9\n".encode("cp1251"), encoding="cp1251").column_names == [
        "я",
        "ю",
    ]
    with pytest.raises(ValueError, match="`sheet` does not apply"):
        read_csv(CLEAN, sheet="1")


def test_numeric_row_is_header_only_if_it_is_a_sequence(read_csv):
    assert read_csv("land,2019,2020,2021\nx,5,3,9\ny,1,8,2\n").column_names == [
        "2019",
        "2020",
        "2021",
    ]
    assert read_csv("5,3,9\n1,8,2\n").values.shape == (2, 3)
    assert read_csv("1,2,3\n2,4,6\n3,6,9\n").values.shape == (3, 3)


def test_id_columns_are_preserved(read_csv):
    rows = "".join(f"{n + 1},{n * n + 17},00{n},{n % 3},{n % 2}.5,8\n" for n in range(6))
    dataset = read_csv("k,Station ID,plot,acid,b,b\n" + rows)
    assert dataset.column_names == ["acid", "b", "b (2)"]
    assert dataset.labels["plot"][2] == "002"
    assert read_csv(",a,b\n9,1,5\n4,2,3\n").column_names == ["a", "b"]


def test_select_columns_by_name_range_or_number(read_csv):
    assert read_csv(CLEAN, columns="A,5").column_names == ["a", "c"]
    assert read_csv(CLEAN, columns="b:c").labels.columns == ["date", "site", "a"]
    assert read_csv(CLEAN, labels="b").column_names == ["a", "c"]
    with pytest.raises(ValueError, match="no column 'z'"):
        read_csv(CLEAN, columns="a,z")
    with pytest.raises(ValueError, match="row 2, column 'site'"):
        read_csv(CLEAN, columns="site:c")


def test_missing_value_codes(read_csv):
    dataset = read_csv("a,b\n-999.0,1\n2,nd\n3,-9990\n", na=("-999", "ND"))
    np.testing.assert_array_equal(dataset.values, [[np.nan, 1], [2, np.nan], [3, -9990]])


def test_censored_cell_is_zero_with_detection_limit(read_csv):
    dataset = read_csv("a;b\n<0,05;1,5\n2;< 1\n;3\n")
    np.testing.assert_array_equal(dataset.values, [[0, 1.5], [2, 0], [np.nan, 3]])
    np.testing.assert_array_equal(
        dataset.detection_limits, [[0.05, np.nan], [np.nan, 1], [np.nan, np.nan]]
    )
    assert read_csv(CLEAN).detection_limits is None


@pytest.fixture(params=["csv", "xlsx"])
def write_and_read(request, tmp_path):
    def round_trip(frame):
        path = tmp_path / f"table.{request.param}"
        (frame.to_csv if request.param == "csv" else frame.to_excel)(path)
        return read_dataset(path, ReadOptions())

    return round_trip


@pytest.mark.parametrize(
    "index",
    [
        pd.MultiIndex.from_product([range(8), range(3)], names=["plot", "rep"]),
        pd.MultiIndex.from_product([[9, 2, 5], [0.5, 2.5], range(4)], names=["p", "q", "r"]),
        pd.MultiIndex.from_product([list("yx"), range(6), range(2)], names=["p", "q", "r"]),
        pd.MultiIndex.from_product([range(5), range(7)], names=["plot", "rep"])[3:27],
        pd.Index(np.linspace(0.5, 9, 24), name="depth"),
    ],
)
def test_named_index_levels_are_labels(write_and_read, index):
    dataset = write_and_read(FRAME.set_axis(index))
    np.testing.assert_array_equal(dataset.values, MATRIX)
    assert dataset.labels.columns == list(index.names)


@pytest.mark.parametrize("level_names", [None, ["group", "dose"]])
@pytest.mark.parametrize("groups", [["x", "y"], [2020, 2021]])
@pytest.mark.parametrize(
    "index", [FRAME.index, pd.Index(list("ABCDEFGHIJKLMNOPQRSTUVWX"), name="k")]
)
def test_numeric_column_level_is_part_of_header(write_and_read, index, groups, level_names):
    columns = pd.MultiIndex.from_product([groups, [1, 5]], names=level_names)
    dataset = write_and_read(pd.DataFrame(MATRIX, index, columns))
    np.testing.assert_array_equal(dataset.values, MATRIX)
    assert dataset.column_names == [f"{group} {dose}" for group, dose in columns]


@pytest.mark.parametrize("names", [None, ["p", "q"]])
def test_multi_index_on_both_axes(write_and_read, names):
    index = pd.MultiIndex.from_product([range(8), range(3)], names=names)
    columns = pd.MultiIndex.from_product([["x", "y"], [1, 2]], names=names)
    np.testing.assert_array_equal(
        write_and_read(pd.DataFrame(MATRIX, index, columns)).values, MATRIX
    )


def test_numeric_column_level_without_index(read_csv):
    body = FRAME.to_csv(index=False, header=False)
    for header in ("x,x,y,y\n1,2,1,2\n", "x,x,y,y\n1,2,3,4\n", "7,7,8,8\n1,2,3,4\n", "x,x,y,y\n"):
        np.testing.assert_array_equal(read_csv(header + body).values, MATRIX)
    counts = "x,x,y,y\n1,2,1,2\n5,3,9,4\n7,1,1,6\n"
    with pytest.raises(ValueError, match=r"may be a header or data.*`header`"):
        read_csv(counts)
    assert [len(read_csv(counts, header=row).values) for row in (1, 2)] == [3, 2]


@pytest.mark.parametrize("header", [True, False])
def test_random_measurements_are_neither_index_nor_header(read_csv, header):
    rng = np.random.default_rng(1)
    for high in (2, 3, 5, 8):
        values = rng.integers(0, high, (24, 6))
        values = values[np.argsort(values[:, 0])]
        content = pd.DataFrame(values).add_prefix("m").to_csv(index=False, header=header)
        np.testing.assert_array_equal(read_csv(content).values, values)


def test_default_header_of_two_columns(read_csv):
    frame = pd.DataFrame(MATRIX[:, :2], np.random.default_rng(0).permutation(24))
    for index in (False, True):
        np.testing.assert_array_equal(read_csv(frame.to_csv(index=index)).values, frame)
    assert read_csv("0,1\n0.1,0.995\n0.2,0.98\n0.3,0.955\n").values.shape == (4, 2)
    counts = "0,1\n5,3\n2,8\n"
    with pytest.raises(ValueError, match=r"default header or data.*`header=0`"):
        read_csv(counts)
    assert [len(read_csv(counts, header=row).values) for row in (0, 1)] == [3, 2]


@pytest.mark.parametrize("separator", [" ", "\t", ","])
@pytest.mark.parametrize("quoting", [0, 2], ids=["unquoted", "quoted"])
@pytest.mark.parametrize("prefix", ["", "gene"])
def test_r_header_omits_row_names(read_csv, separator, quoting, prefix):
    frame = FRAME.set_axis([f"{prefix}{3 * n + n % 2}" for n in range(24)])
    dataset = read_csv(frame.to_csv(sep=separator, quoting=quoting, index_label=False))
    np.testing.assert_array_equal(dataset.values, MATRIX)
    assert dataset.column_names == list("abcd")
    assert dataset.labels["index"].to_list() == list(frame.index)


@pytest.mark.parametrize(
    "content", ["site,a,b\nx,1,5,3\ny,2,25,4\n", "site,a,b,\nx,1.5,5,3\ny,2.5,2,4\n"]
)
def test_unnamed_last_column_is_not_shifted(read_csv, content):
    with pytest.raises(ValueError, match="fewer names than every row has cells"):
        read_csv(content)


@pytest.mark.parametrize("code", ["-9999", "-4989.5"], ids=["stored", "decoded"])
def test_missing_value_code_in_packed_array(tmp_path, code):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = np.int16([[2, -9999], [4, 7]])
        file["x"].attrs.update(scale_factor=0.5, add_offset=10.0)
    dataset = read_dataset(tmp_path / "a.h5", ReadOptions(na=[code]))
    np.testing.assert_array_equal(dataset.values, [[11, np.nan], [12, 13.5]])


@pytest.mark.parametrize(
    "stems",
    [
        "t0.05 t0.25 t0.5 t1 t1.25 t1.5 t2.0 t10",
        "t0.05 t0.10 t0.25 t1.00",
        "v1.2 v1.9 v1.10 v1.11 v2.1",
        "2024.1.5 2024.1.15 2024.11.2",
        "v1.2_t0.25 v1.2_t0.5 v1.10_t0.25",
    ],
)
def test_frames_with_dotted_numbers_are_sorted(tmp_path, stems):
    for stem in stems.split():
        (tmp_path / f"{stem}.png").touch()
    assert [path.stem for path in list_image_files(tmp_path)] == stems.split()


def test_sheet_selection(tmp_path):
    workbook, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    workbook.active.append(["About this file"])
    days = [datetime.datetime(2024, 1, 2), datetime.datetime(2024, 1, 3, 8, 30)]
    sheet = workbook.create_sheet("Data")
    for row in (["Title"], [], ["when", "a", "b"], [days[0], 0.1, "<2"], [days[1], "7", 1e-20]):
        sheet.append(row)
    other_sheet = workbook.create_sheet("Other")
    for row in (["x", "y"], [1, 5], [2, "broken"]):
        other_sheet.append(row)
    workbook.save(path)
    dataset = read_dataset(path, ReadOptions())
    np.testing.assert_array_equal(dataset.values, [[0.1, 0], [7, 1e-20]])
    assert (dataset.metadata["sheet"], dataset.labels["when"].to_list()) == ("Data", days)
    with pytest.raises(ValueError, match="row 3, column 'y'"):
        read_dataset(path, ReadOptions(sheet="other"))
    with pytest.raises(ValueError, match="no sheet 'Nope'"):
        read_dataset(path, ReadOptions(sheet="Nope"))


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "npy", "npz", "mat", "h5", "tif", "doc"])
@pytest.mark.parametrize("content", [b"", b"not what the name says " * 20])
def test_error_names_damaged_file(tmp_path, suffix, content):
    path = tmp_path / f"damaged.{suffix}"
    path.write_bytes(content)
    with pytest.raises(ValueError, match=f"damaged.{suffix}"):
        read_dataset(path, ReadOptions())
