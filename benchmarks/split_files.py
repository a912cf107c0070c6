"""The CSV read and write speed of `ranksplit split`, against pandas."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import start_table, time_call

from ranksplit.io.data_files import read_dataset, write_dataset
from ranksplit.io.dataset import Dataset, OutputFormat, ReadOptions


def main(row_count, column_count):
    values = np.random.default_rng(0).normal(size=(row_count, column_count)).round(6)
    names = [f"m{n}" for n in range(column_count)]
    frame = pd.DataFrame(values, columns=names)
    print_row = start_table(f"{row_count} x {column_count}", "ranksplit (s)", "pandas (s)")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "table.csv"
        for separator, decimal in (",.", ";,"):
            dataset = Dataset(values, OutputFormat("csv", separator, decimal), names)
            pandas_seconds, _ = time_call(
                partial(frame.to_csv, path, sep=separator, decimal=decimal)
            )
            ranksplit_seconds, _ = time_call(partial(write_dataset, path, dataset))
            print_row(f"write, decimal {decimal}", ranksplit_seconds, pandas_seconds)
            pandas_seconds, _ = time_call(
                partial(pd.read_csv, path, sep=separator, decimal=decimal)
            )
            ranksplit_seconds, loaded = time_call(partial(read_dataset, path, ReadOptions()))
            np.testing.assert_array_equal(loaded.values, values)
            print_row(f"read, decimal {decimal}", ranksplit_seconds, pandas_seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row_count", type=int, nargs="?", default=1_000_000)
    parser.add_argument("column_count", type=int, nargs="?", default=50)
    main(**vars(parser.parse_args()))
