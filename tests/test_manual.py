"""The samples in the README and the manual run, and give the values that their comments state.

A block with a comment such as `# needs a GPU` is not run; its syntax and options are still checked.
So are those of a command whose input the `input_directory` fixture does not make.
"""

import ast
import re
import shlex
import shutil
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from skimage.data import camera

from ranksplit import cli
from ranksplit.io.frames import open_frame_writer
from ranksplit.io.frames.source import FrameSource
from ranksplit.video.synthetic import make_street_clip

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(python|sh|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"(?:^(?:\$ )?|\| )ranksplit (.*)", re.MULTILINE)


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    """A directory with a tiny file for each name that the manual's commands read."""
    directory = tmp_path_factory.mktemp("inputs")
    rng = np.random.default_rng(0)

    def save_image(name, pixels):
        (directory / name).parent.mkdir(exist_ok=True)
        Image.fromarray(pixels).save(directory / name)

    clip = make_street_clip(frame_count=8, height=24, width=32)
    source = FrameSource.from_frames(clip.frames)
    (directory / "days").mkdir()
    for name in ("street", "empty_yard", "tonight", "days/1", "days/2"):
        with open_frame_writer(directory / f"{name}.mp4", source) as write:
            for frame in source.read():
                write(frame.image, frame)
    for index, mask in enumerate(clip.masks):
        save_image(f"masks/{index}.png", mask)

    def crop_camera(row_offset):
        return camera()[100 + row_offset : 124 + row_offset, 200:224]

    mark = np.pad(np.ones((4, 4), bool), 10)
    save_image("photo.png", crop_camera(0))
    save_image("photo.jpg", crop_camera(0))
    save_image("noisy.png", np.where(rng.random(mark.shape) < 0.1, 255, crop_camera(0)))
    save_image("mask.png", mark)
    for index in range(5):
        save_image(f"faces/{index}.png", crop_camera(index % 2))
        save_image(f"marked/{index}.png", np.where(mark, 255, crop_camera(40 * index)))

    values = rng.uniform(1, 2, (40, 1)) * rng.uniform(1, 2, 12)
    values[7, 3] += 50
    table = pd.DataFrame(values, columns=["Al", *"BCFHIKNOPS", "Zn"])
    table.to_csv(directory / "readings.csv", index=False)
    table.to_excel(directory / "lab.xlsx", sheet_name="2023", index=False)
    with h5py.File(directory / "run.h5", "w") as file:
        file["scan/counts"] = values
    return directory


def insert_assertions(code):
    """Turn each line like `r.rank  # 3` or `r.rank  # 3: why` into an assertion."""
    lines = code.splitlines()
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Expr) and node.lineno == node.end_lineno:
            line = lines[node.lineno - 1]
            expected = re.split("[:;]", line.partition("  # ")[2])[0]
            with suppress(SyntaxError, ValueError):
                check = f"assert ({ast.unparse(node)}) == {ast.literal_eval(expected)!r}"
                lines[node.lineno - 1] = " " * node.col_offset + check
    return "\n".join(lines)


def run_command(line, is_runnable, capsys):
    arguments = []
    for word in shlex.split(line, comments=True):
        arguments += sorted(map(str, Path().glob(word))) if "*" in word else [word]
    has_inputs = (
        is_runnable
        and len(arguments) > 1
        and (arguments[0] == "methods" or Path(arguments[1]).exists())
    )
    with pytest.raises(SystemExit) as exit_info:
        cli.main(arguments if has_inputs else [*arguments, "--help"])
    assert not exit_info.value.code, f"ranksplit {line}\n{capsys.readouterr().err}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_samples(page, input_directory, tmp_path, monkeypatch, capsys):
    """A page's blocks share a directory and their variables, as they would for its reader."""
    monkeypatch.chdir(shutil.copytree(input_directory, tmp_path / "work"))
    text, variables = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        is_runnable = "# needs " not in code.lower()
        assert not (is_runnable and "://" in code), "a block with an address must say `# needs ...`"
        if language == "python":
            padding = "\n" * text.count(
                "\n", 0, block.start(2)
            )  # so tracebacks show the page's line
            program = compile(padding + insert_assertions(code), page, "exec")
            if is_runnable:
                exec(program, variables)
        else:
            for line in COMMAND.findall(code.replace("\\\n", " ")):
                run_command(line, is_runnable, capsys)


def test_a_wrong_value_in_a_comment_fails():
    exec(insert_assertions("for n in [2]:\n    n, n + 1  # 2, 3: in turn\n    n  # any words"))
    with pytest.raises(AssertionError):
        exec(insert_assertions("1 + 1  # 3"))


def test_the_readme_links_every_page():
    linked = re.findall(r"^\| \[[^]]+\]\((docs/[\w-]+\.md)\) \|", PAGES[0].read_text("utf-8"), re.M)
    assert {ROOT / name for name in linked} == set(PAGES[1:])
