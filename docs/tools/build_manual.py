"""Build the manual into build/site, with the README as its home page and each command's options."""

import shutil
import subprocess
import sys
from pathlib import Path

from typer.main import get_group
from typer.testing import CliRunner

from ranksplit.cli import app

ROOT = Path(__file__).parents[2]
SOURCE_DIRECTORY = ROOT / "build/docs"


def format_usage(command):
    arguments = [command, "--help"]
    usage = CliRunner().invoke(app, arguments, prog_name="ranksplit", catch_exceptions=False).output
    return f"\n### {command}\n\n```text\n{usage}```\n"


shutil.rmtree(SOURCE_DIRECTORY, ignore_errors=True)
shutil.copytree(ROOT / "docs", SOURCE_DIRECTORY, ignore=shutil.ignore_patterns("tools"))
for source, target in {"README.md": "index.md", "CHANGELOG.md": "CHANGELOG.md"}.items():
    text = (ROOT / source).read_text("utf-8")
    (SOURCE_DIRECTORY / target).write_text(text.replace("](docs/", "]("), "utf-8")
with (SOURCE_DIRECTORY / "command-line.md").open("a", encoding="utf-8") as page:
    page.writelines(map(format_usage, get_group(app).commands))
subprocess.run([sys.executable, "-m", "zensical", "build", "--strict", "-c"], cwd=ROOT, check=True)
