"""A read-only installation, as in a container: no writable cache or home directory."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import ranksplit

SCRIPT = """
import sys, numpy as np, ranksplit as rs
assert rs.__file__.startswith(sys.argv[1])
low_rank = np.outer(np.linspace(1, 2, 2000), np.linspace(3, 4, 40))
X = low_rank.copy()
X[5, 7] = 50
assert abs(rs.decompose(X, "ialm").low_rank - low_rank).max() < 1e-4
assert "numba" in sys.modules
"""


def test_compiled_path_needs_no_writable_directory(tmp_path):
    """Root ignores permissions, so a regular file occupies each path that needs a directory."""
    package = tmp_path / "ranksplit"
    shutil.copytree(
        Path(ranksplit.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    for init_file in list(package.rglob("__init__.py")):
        init_file.with_name("__pycache__").touch()
    invalid_home = str(package / "__init__.py" / "home")
    env = {name: x for name, x in os.environ.items() if not name.startswith(("NUMBA", "XDG"))}
    env |= {"HOME": invalid_home, "PYTHONPATH": str(tmp_path)}
    before = set(tmp_path.rglob("*"))
    command = [sys.executable, "-c", SCRIPT, str(package)]
    process = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
    assert set(tmp_path.rglob("*")) == before
