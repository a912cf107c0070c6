import json

import numpy as np
import pytest
import typer
from PIL import ExifTags, Image, ImageCms
from typer.testing import CliRunner

from ranksplit.cli import image as commands
from ranksplit.image.batch import ImageBatch
from ranksplit.image.file_operations import denoise_files
from ranksplit.io.images import DecodedImage, read_image, write_image
from ranksplit.metrics import psnr


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    """A function that runs a command line in `tmp_path` and returns its summaries."""
    monkeypatch.chdir(tmp_path)
    app = typer.Typer()
    for name in ("denoise", "edges", "overlay", "illumination", "align"):
        app.command(name)(getattr(commands, f"run_{name}"))

    def invoke_app(command_line):
        result = CliRunner().invoke(app, [*command_line.split(), "--json"], catch_exceptions=False)
        return [json.loads(summary) for summary in result.stdout.splitlines()]

    return invoke_app


@pytest.fixture
def input_directory(tmp_path, make_scene):
    """Create `in/` with five vertically shifted crops of one image."""
    (tmp_path / "in").mkdir()
    for n in range(5):
        Image.fromarray(make_scene()[n : n + 80]).save(tmp_path / f"in/{n}.png")


def test_denoise_preserves_bit_depth_and_icc_profile(
    run_command, tmp_path, make_scene, add_salt_and_pepper
):
    clean = make_scene(color=True)
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    write_image(
        tmp_path / "a.png",
        DecodedImage(add_salt_and_pepper(clean, 0.1) * np.uint16(257), profile),
    )
    (summary,) = run_command("denoise a.png -o b.tif")
    result = read_image(tmp_path / "b.tif")
    assert summary["noise"] == "salt and pepper"
    assert result.icc_profile == profile
    assert psnr(clean * np.uint16(257), result.pixels) > 45


def test_edges_processes_directory(run_command, tmp_path, input_directory):
    summaries = run_command("edges in -o out")
    counts = [np.count_nonzero(Image.open(tmp_path / f"out/{n}.png")) for n in range(5)]
    assert counts == [summary["edge_pixels"] for summary in summaries]
    assert min(counts) > 0


@pytest.mark.parametrize("options", ["", "--mask mask.png"])
def test_overlay_with_and_without_mask(run_command, tmp_path, make_scene, options):
    mask = np.zeros((96, 112), bool)
    mask[20:80:15, 10:100] = mask[21:80:15, 10:100] = True
    Image.fromarray(mask).save("mask.png")
    Image.fromarray(make_scene() * ~mask).save("a.png")
    (summary,) = run_command(f"overlay a.png -o b.png {options}")
    assert summary["covered"] == pytest.approx(mask.mean())
    assert psnr(make_scene(), Image.open(tmp_path / "b.png")) > 38


def test_align_then_illumination(run_command, tmp_path, input_directory):
    run_command("align in -o aligned --motion translation")
    transforms = json.loads((tmp_path / "aligned/transforms.json").read_text())
    shifts = [transforms[f"{n}.png"][0][2] for n in range(5)]
    assert shifts == pytest.approx([2, 1, 0, -1, -2], abs=0.05)
    run_command("illumination aligned -o out --format tif")
    assert psnr(Image.open("in/2.png"), Image.open("out/low_rank/2.tif")) > 35
    assert np.median(Image.open("out/sparse/2.tif")) <= 1


@pytest.mark.parametrize(
    ("command_line", "report_path", "expected_text"),
    [
        ("denoise in/0.png -o b.png", "b.report.html", "density"),
        ("edges in -o out", "out/report.html", "edge pixels"),
        ("illumination in -o out", "out/report.html", "Convergence"),
        ("align in -o out --motion translation", "out/report.html", "translation"),
    ],
)
def test_report_is_written_only_with_flag(
    run_command, tmp_path, input_directory, command_line, report_path, expected_text
):
    (tmp_path / "out").mkdir()
    (tmp_path / report_path).write_text("existing")
    with pytest.raises(FileExistsError, match=r"report\.html"):
        run_command(f"{command_line} --report")
    run_command(command_line)  # succeeds only if the failed command wrote no output
    assert (tmp_path / report_path).read_text() == "existing"
    run_command(f"{command_line} --report --overwrite")
    assert expected_text in (tmp_path / report_path).read_text(encoding="utf-8")


def test_inputs_and_existing_outputs_are_protected(run_command, tmp_path, input_directory):
    with pytest.raises(ValueError, match="would replace the input"):
        run_command("denoise in -o in --overwrite")
    with pytest.raises(ValueError, match="would replace the input"):
        run_command("overlay in/0.png -o in/1.png --mask in/1.png --overwrite")
    (tmp_path / "out").mkdir()
    for name in ("4.png", "notes.txt"):
        (tmp_path / "out" / name).write_text("existing")
    with pytest.raises(FileExistsError, match="`overwrite"):
        run_command("denoise in -o out")
    assert not (tmp_path / "out/0.png").exists()
    run_command("denoise in -o out --overwrite")
    assert (tmp_path / "out/notes.txt").read_text() == "existing"


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("denoise gone.png -o b.png", "does not exist"),
        ("denoise in/0.png -o b.txt", "cannot write"),
        ("align in/0.png -o out", "expected a directory"),
        ("overlay in -o out --shared", "must match"),
        ("edges in -o out --strength --threshold 0.4", "cannot be combined"),
    ],
)
def test_invalid_arguments_raise(run_command, input_directory, command_line, message):
    Image.new("L", (20, 20)).save("in/small.png")
    with pytest.raises((ValueError, OSError), match=message):
        run_command(command_line)


def test_denoise_files_runs_without_command_line(tmp_path, input_directory, capsys):
    summaries = []
    denoise_files(ImageBatch(tmp_path / "in", tmp_path / "out", on_summary=summaries.append))
    assert [summary["output"] for summary in summaries] == sorted(tmp_path.glob("out/*.png"))
    assert len(summaries) == 5
    assert not capsys.readouterr().out


def test_overlay_hints_yield_a_reusable_mask(run_command, tmp_path, make_scene):
    clean = make_scene(color=True)
    marked = clean.copy()
    marked[30:45, 40:70] = 255, 140, 0
    Image.fromarray(marked).save(tmp_path / "a.jpg", quality=90)
    run_command("overlay a.jpg -o mask.png --mask-only --box 30 20 80 60 --color darkorange")
    mask = read_image(tmp_path / "mask.png").pixels > 0
    assert mask[30:45, 40:70].all()
    assert mask.sum() < 2 * 15 * 30
    run_command("overlay a.jpg -o b.png --mask mask.png")
    run_command("overlay a.jpg -o c.png --box 30 20 80 60 --color darkorange")
    assert (tmp_path / "b.png").read_bytes() == (tmp_path / "c.png").read_bytes()
    assert psnr(clean, read_image(tmp_path / "b.png").pixels) > psnr(clean, marked) + 5


@pytest.mark.parametrize(("orientation", "mode"), [(1, "RGB"), (6, "RGB"), (3, "L"), (1, "CMYK")])
def test_clean_jpeg_keeps_pixels_and_drops_metadata(
    run_command, tmp_path, make_scene, orientation, mode
):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Artist] = orientation, "private"
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSMapDatum] = "private"
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    source = tmp_path / "a.jpg"
    metadata = {"exif": exif, "comment": "private", "xmp": b"private", "icc_profile": profile}
    Image.fromarray(make_scene(91, 107, color=True)).convert(mode).save(source, **metadata)
    source.write_bytes(source.read_bytes() + b"private")  # such as the video of a motion photo
    assert source.read_bytes().count(b"private") == 5
    run_command("denoise a.jpg -o c.jpg")
    with pytest.warns(UserWarning, match="no overlay detected"):
        run_command("overlay a.jpg -o b.jpg")
    for output in (tmp_path / "b.jpg", tmp_path / "c.jpg"):
        assert b"private" not in output.read_bytes()
        assert np.array_equal(read_image(output).pixels, read_image(source).pixels)
        assert read_image(output).icc_profile == profile


def test_denoise_takes_noise_and_stacks(run_command, tmp_path, make_scene):
    clean = make_scene()
    (tmp_path / "in").mkdir()
    for index in range(3):
        frame = clean.copy()
        frame[10 + index, 20] = 255
        Image.fromarray(frame).save(tmp_path / f"in/{index}.png")
    (summary,) = run_command("denoise in -o out --stack --noise defects=0.001")
    assert (summary["pictures"], summary["noise"]) == (3, "defects")
    assert np.abs(read_image(tmp_path / "out/1.png").pixels - clean.astype(int)).max() < 20
    with pytest.raises(ValueError, match="names among pepper"):
        run_command("denoise in -o other --noise grain=3")
