import json

import pytest

from ranksplit import cli


@pytest.fixture
def run_compare(tmp_path, capsys):
    """Write to tmp_path/out. Return the summary, or standard error if `expect_error` is set."""

    def run_command(source, *options, expect_error=False):
        with pytest.raises(SystemExit) as exit_info:
            cli.main(["compare", *map(str, [source, "-o", tmp_path / "out", "--json", *options])])
        captured = capsys.readouterr()
        assert (exit_info.value.code or 0) == 2 * expect_error, captured.err
        return (
            captured.err if expect_error else json.loads(captured.out, parse_constant=pytest.fail)
        )

    return run_command
