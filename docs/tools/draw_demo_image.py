"""Redraw the README's image: the first row of the contact sheet that `ranksplit demo` writes."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

FIRST_ROW_HEIGHT = 214

with TemporaryDirectory() as directory:
    command = [sys.executable, "-m", "ranksplit", "demo", "-o", directory, "--json"]
    subprocess.run(command, check=True)
    with Image.open(Path(directory, "demo.png")) as sheet:
        row = sheet.crop((0, 0, sheet.width, FIRST_ROW_HEIGHT))
row.save(Path(__file__).parents[1] / "demo.jpg", quality=90, subsampling=0, optimize=True)
