"""`ranksplit background`."""

import json
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms
from skimage.data import astronaut

from ranksplit.cli import main

SCENE = astronaut()[:96, 160:288]
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def make_frames():
    frames = np.stack([SCENE] * 5)
    for index, frame in enumerate(frames):
        frame[20:70, 24 * index + 4 : 24 * index + 22] = 0, 255, 255
    return frames


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for index, frame in enumerate(make_frames()):
        Image.fromarray(frame).save(f"photos/{index}.png", icc_profile=PROFILE)
    np.save("deep.npy", make_frames() * np.uint16(200))

    def run_command(arguments, exit_code=0):
        with pytest.raises(SystemExit) as exit_info:
            main(["background", "--json", *arguments.split()])
        captured = capsys.readouterr()
        assert (exit_info.value.code or 0) == exit_code, captured.err
        return captured.err if exit_code else json.loads(captured.out)

    return run_command


@pytest.mark.parametrize(
    ("inputs", "frame_count"), [("photos", 5), ("photos/0.png photos/2.png photos/4.png", 3)]
)
def test_passers_by_are_removed_from_photographs(run_command, inputs, frame_count):
    assert run_command(f"{inputs} -o still.png")["frames"] == frame_count
    with Image.open("still.png") as image:
        assert image.info["icc_profile"] == PROFILE
        assert abs(np.asarray(image, int) - SCENE).mean() < 0.5


def test_trimmed_stack_keeps_its_bit_depth(run_command):
    assert run_command("deep.npy -o still.png --start 1")["frames"] == 4
    assert abs(imagecodecs.imread("still.png") / 200 - SCENE).mean() < 0.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("photos -o photos/1.png --overwrite", "would replace the input"),
        ("deep.npy -o photos/1.png", "already exists"),
        ("deep.npy -o photos --overwrite", "is a directory"),
        ("photos -o still", "expected an image suffix"),
        ("deep.npy -o still.jpg", "cannot hold uint16"),
        ("deep.npy photos/0.png -o still.png", "deep.npy is not an image file"),
        ("missing.mp4 -o still.png", "does not exist"),
    ],
)
def test_invalid_arguments_change_no_file(run_command, arguments, message):
    def read_files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    expected = read_files()
    assert message in run_command(arguments, exit_code=2)
    assert read_files() == expected
