import json

import numpy as np
import pandas as pd
import pytest

from ranksplit import cli


@pytest.fixture
def truth():
    """Rank 2, with values that every file format represents exactly."""
    rng = np.random.default_rng(0)
    return rng.integers(1, 40, (90, 2)) @ rng.integers(1, 40, (2, 30)) / 4


@pytest.fixture
def corrupted(truth):
    values = truth.copy()
    values[7, 3] += 5000
    values[40, 12] -= 2000
    values[20, 5] = np.nan
    return values


@pytest.fixture
def dataframe(corrupted):
    table = pd.DataFrame(corrupted, columns=[f"m{n}" for n in range(30)])
    table.insert(0, "date", pd.date_range("2024-01-01", periods=90).strftime("%Y-%m-%d"))
    table.insert(4, "site", ["Zürich", "Bern, Ost", "Basel"] * 30)
    return table


@pytest.fixture
def run_split(tmp_path, capsys):
    """Write to tmp_path/out. Return the summary, or standard error if `expect_error` is set."""

    def run_command(source, *options, expect_error=False):
        with pytest.raises(SystemExit) as exit_info:
            cli.main(["split", str(source), "-o", str(tmp_path / "out"), "--json", *options])
        stdout, stderr = capsys.readouterr()
        assert (exit_info.value.code or 0) == (2 if expect_error else 0), stderr
        return stderr if expect_error else json.loads(stdout)

    return run_command
