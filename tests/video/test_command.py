"""`ranksplit video` and `ranksplit demo` on files that the tests write."""

import csv
import io
import json
import sys
from fractions import Fraction

import av
import imagecodecs
import numba
import numpy as np
import pytest
import tifffile
from PIL import Image

from ranksplit.cli import main
from ranksplit.cli.compiling import announce_compilation
from ranksplit.cli.video import DEFAULT_OUTPUTS
from ranksplit.io.frames import tiff
from ranksplit.metrics.masks import f_measure
from ranksplit.video import detect_events, separate
from ranksplit.video.batch import process_inputs
from ranksplit.video.outputs import OutputWriter
from ranksplit.video.pipeline import VideoOptions


def make_scene(height=48, width=64):
    """20 frames, with a box in frames 5 to 14, and their masks."""
    y, x = np.mgrid[:height, :width]
    frames = np.stack([np.dstack([40 + x, 60 + y, 120 - x]).astype(np.uint8)] * 20)
    truth = np.zeros(frames.shape[:3], bool)
    for index in range(5, 15):
        truth[index, 10:30, 5 * index - 23 : 5 * index - 9] = True
    frames[truth] = 250, 240, 40
    return frames, truth


FRAMES, TRUTH = make_scene()


def encode_video(
    path,
    frames=FRAMES,
    codec="h264",
    pixel_format="yuv420p",
    timestamps=None,
    rotation=0,
    aspect=None,
    **options,
):
    with av.open(str(path), "w", container_options=options) as container:
        stream = container.add_stream(codec, 10)
        stream.codec_context.height, stream.codec_context.width = frames.shape[1:3]
        stream.codec_context.pix_fmt = pixel_format
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        if rotation:
            stream.set_display_rotation(rotation)
        for index, image in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(image, "rgb24" if image.ndim == 3 else pixel_format)
            frame.pts, frame.time_base = timestamps[index] if timestamps else index, Fraction(1, 10)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def decode_video(path, pixel_format="rgb24"):
    with av.open(str(path)) as container:
        frames = list(container.decode(video=0))
    return np.stack([f.to_ndarray(format=pixel_format) for f in frames]), [f.time for f in frames]


def read_table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def npy_path(tmp_path):
    np.save(tmp_path / "a.npy", FRAMES)
    return tmp_path / "a.npy"


@pytest.fixture
def run_command(capsys, output_directory):
    def run_command(*arguments, exit_code=0, command="video"):
        with pytest.raises(SystemExit) as exit_info:
            main([command, "-o", str(output_directory), "--json", *map(str, arguments)])
        captured = capsys.readouterr()
        assert (exit_info.value.code or 0) == exit_code, captured.err
        return [json.loads(line) for line in captured.out.splitlines()], captured.err

    return run_command


@pytest.mark.parametrize("name", ["a.mp4", "12:30 видео.mkv"])
def test_video_to_videos_and_tables(tmp_path, run_command, output_directory, name):
    timestamps = [*range(10), *range(12, 32, 2)]
    _, stderr = run_command(encode_video(tmp_path / name, timestamps=timestamps))
    assert not stderr
    background, times = decode_video(output_directory / "background.mp4")
    np.testing.assert_allclose(times, np.array(timestamps) / 10, atol=1e-3)
    assert np.abs(background - FRAMES[0].astype(int)).mean() < 3
    assert decode_video(output_directory / "foreground.mp4")[0][~TRUTH].mean() < 3
    mask = decode_video(output_directory / "mask.mkv", "gray")[0]
    np.testing.assert_array_equal(mask, [255 * f.mask for f in separate(tmp_path / name)])
    assert f_measure(TRUTH, mask) > 0.9
    assert len(read_table(output_directory / "activity.csv")) == 20
    assert abs(int(read_table(output_directory / "objects.csv")[3]["x"]) - 17) <= 1
    (event,) = read_table(output_directory / "events.csv")
    assert (event["first_frame"], event["last_frame"], event["start"]) == ("5", "14", "0.500")


def test_detect_events_matches_the_table(tmp_path, run_command, output_directory):
    path = encode_video(tmp_path / "a.mp4")
    run_command(path, "--outputs", "events")
    (row,), (event,) = read_table(output_directory / "events.csv"), detect_events(separate(path))
    assert {name: float(value) for name, value in row.items()} == pytest.approx(
        {name: getattr(event, name) for name in row}
    )


def test_outputs_are_written_without_the_command_line(npy_path, output_directory):
    (summary,) = process_inputs(VideoOptions(("mask", "events")), [str(npy_path)], output_directory)
    assert (summary["frames"], summary["events"]) == (20, 1)
    assert f_measure(TRUTH, np.load(output_directory / "mask.npy")) > 0.9
    with pytest.raises(ValueError, match="create_report"):
        VideoOptions(("report",))


def test_command_and_library_have_the_same_default_outputs():
    assert tuple(DEFAULT_OUTPUTS.split(", ")) == VideoOptions.outputs


def test_rotation_is_applied(tmp_path):
    frame = next(separate(encode_video(tmp_path / "a.mp4", rotation=90)))
    assert np.abs(frame.image - np.rot90(FRAMES[0]).astype(int)).mean() < 3


def test_odd_size(tmp_path, run_command, output_directory):
    _, stderr = run_command(
        encode_video(tmp_path / "odd.mkv", make_scene(49, 65)[0], "ffv1", "bgr0")
    )
    assert "padded" in stderr
    assert decode_video(output_directory / "mask.mkv", "gray")[0].shape == (20, 49, 65)
    with av.open(str(output_directory / "background.mp4")) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.width, codec.height) == ("h264", "yuv420p", 66, 50)


def test_16_bit_depth_is_preserved(tmp_path, run_command, output_directory):
    frames = FRAMES[..., 0].astype("u2") * 3 + 1000
    run_command(encode_video(tmp_path / "a.mkv", frames, "ffv1", "gray16le"))
    np.testing.assert_allclose(
        decode_video(output_directory / "background.mkv", "gray16le")[0][9], frames[0], atol=2
    )


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [("a.mkv", "ffv1", {}), ("a.avi", "ffv1", {}), ("a.mp4", "h264", {"movflags": "+faststart"})],
)
def test_truncated_file(tmp_path, run_command, name, codec, options):
    noise = np.random.default_rng(0).integers(0, 256, FRAMES.shape, np.uint8)
    path = encode_video(tmp_path / name, noise, codec, **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    (summary,), stderr = run_command(path)
    assert 5 < summary["frames"] < 15
    assert stderr.count("is truncated") == 1


def test_live_input_from_stdin(tmp_path, run_command, output_directory, monkeypatch):
    data = encode_video(tmp_path / "a.mkv").read_bytes()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    run_command("-", "--live", "--format", "npy", "--roi", "0,0,64,48")
    assert f_measure(TRUTH, np.load(output_directory / "mask.npy")) > 0.85
    assert "frame 19 at 0:01.90" in (output_directory / "report.html").read_text(encoding="utf-8")


def test_ground_truth_file_numbering(tmp_path, npy_path, run_command):
    (truth := tmp_path / "truth").mkdir()
    Image.fromarray(TRUTH[0]).save(truth / "mask.png")
    assert "number of a frame" in run_command(npy_path, "--truth", truth, exit_code=2)[1]
    for number, mask in enumerate(TRUTH):
        Image.fromarray(mask).save(truth / f"gt{number}.png")
    (summary,), _ = run_command(npy_path, "--truth", truth, "--outputs", "mask")
    assert summary["scored_frames"] == 20 and summary["f_measure"] > 0.9
    Image.fromarray(TRUTH[0]).save(truth / "other_3.png")
    _, stderr = run_command(npy_path, "--truth", truth, "--overwrite", exit_code=2)
    assert "both have the frame number 3" in stderr


def test_roi_excludes_transparent_pixels(tmp_path, npy_path, run_command, output_directory):
    layer = np.full((48, 64, 4), 255, np.uint8)
    layer[:, 32:, 3] = 0
    Image.fromarray(layer).save(tmp_path / "roi.png")
    run_command(npy_path, "--roi", tmp_path / "roi.png", "--outputs", "mask")
    assert np.load(output_directory / "mask.npy").any(axis=(0, 1)).nonzero()[0].max() == 31
    Image.new("L", (64, 48)).save(tmp_path / "roi.png")
    assert (
        "contains no pixel"
        in run_command(npy_path, "--roi", tmp_path / "roi.png", "--overwrite", exit_code=2)[1]
    )


def test_rotation_inverts_pixel_aspect_ratio(tmp_path, run_command, output_directory):
    run_command(
        encode_video(tmp_path / "a.mp4", rotation=90, aspect=Fraction(4, 3)),
        "--outputs",
        "background",
    )
    with av.open(str(output_directory / "background.mp4")) as container:
        stream = container.streams.video[0]
        assert (stream.codec_context.width, float(stream.sample_aspect_ratio)) == (48, 3 / 4)


def test_big_endian_imagej_stack(tmp_path, run_command, output_directory):
    stack = FRAMES[..., 0].astype("u2") * 200
    tifffile.imwrite(
        tmp_path / "a.tif", stack, byteorder=">", imagej=True, metadata={"axes": "TYX"}
    )
    run_command(tmp_path / "a.tif", "--format", "mkv", "--outputs", "background")
    np.testing.assert_allclose(
        decode_video(output_directory / "background.mkv", "gray16le")[0][9], stack[0], atol=100
    )


def test_directory_of_16_bit_images_with_ground_truth(tmp_path, run_command, output_directory):
    input_directory, truth = tmp_path / "кадры", tmp_path / "truth"
    input_directory.mkdir(), truth.mkdir()
    frames = FRAMES.astype("u2") * 200 + 1
    for number, (frame, mask) in enumerate(zip(frames, TRUTH, strict=True), 1):
        (input_directory / f"f{number}.PNG").write_bytes(imagecodecs.png_encode(frame))
        Image.fromarray(mask).convert("P").save(truth / f"gt{number:04d}.png")
    (input_directory / "Thumbs.db").write_text("stray")
    (input_directory / "._f1.png").write_text("stray")
    (tmp_path / "temporalROI.txt").write_text("3 12")
    (summary,), _ = run_command(input_directory, "--truth", truth)
    assert summary["scored_frames"] == 10
    assert summary["f_measure"] > 0.9
    assert read_table(output_directory / "events.csv")[0]["first_frame"] == "5"
    background = imagecodecs.imread(output_directory / "background" / "f10.png")
    np.testing.assert_allclose(background, frames[0], atol=100)

    Image.new("RGB", (8, 8)).save(input_directory / "f21.png")
    assert "f21.png" in run_command(input_directory, "--overwrite", exit_code=2)[1]


@pytest.mark.parametrize(
    "tiff_options",
    [
        {"imagej": True, "metadata": {"axes": "TCYX", "unit": "um", "finterval": 0.5}},
        {"ome": True, "metadata": {"axes": "TCYX", "PhysicalSizeX": 0.25, "TimeIncrement": 0.5}},
    ],
)
def test_microscope_stack(tmp_path, run_command, output_directory, tiff_options):
    stack = np.moveaxis(FRAMES, 3, 1)[:, 1:].astype("u2") * 16
    tifffile.imwrite(
        tmp_path / "a.tif", stack, resolution=(4, 4), compression="zlib", **tiff_options
    )
    run_command(tmp_path / "a.tif")
    for channel in range(2):
        with tifffile.TiffFile(output_directory / f"c{channel + 1}" / "foreground.tif") as file:
            assert (file.series[0].axes, file.series[0].dtype) == ("TYX", np.float32)
            expected = stack[:, channel] - stack[0, channel].astype(float)
            np.testing.assert_allclose(file.asarray(), expected, atol=8)
            assert file.pages[0].resolution == (4, 4)
            expected_metadata = "unit=um" if "imagej" in tiff_options else 'PhysicalSizeX="0.25"'
            assert expected_metadata in file.pages[0].description
    assert read_table(output_directory / "c1" / "events.csv")[0]["start"] == "2.500"


def test_several_series_and_bigtiff(tmp_path, run_command, output_directory, monkeypatch):
    monkeypatch.setattr(tiff, "_MAX_CLASSIC_TIFF_BYTES", 1000)
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(FRAMES)
        file.write(FRAMES[:9, :40, :, 0])
    run_command(tmp_path / "a.tif")
    assert tifffile.imread(output_directory / "series1" / "background.tif").shape == FRAMES.shape
    with tifffile.TiffFile(output_directory / "series2" / "mask.tif") as file:
        assert file.is_bigtiff
        assert file.series[0].shape == (9, 40, 64)


def test_tiff_with_appended_pages(tmp_path):
    for frame in FRAMES:
        tifffile.imwrite(tmp_path / "a.tif", frame[..., 0], append=True)
    np.testing.assert_array_equal([f.image for f in separate(tmp_path / "a.tif")], FRAMES[..., 0])


def test_roi_range_scale_and_output_selection(tmp_path, npy_path, run_command, output_directory):
    Image.fromarray(np.tile(np.arange(64) < 32, (48, 1))).save(tmp_path / "roi.png")
    run_command(
        npy_path,
        "--roi",
        tmp_path / "roi.png",
        "--start",
        2,
        "--end",
        "0.72s",
        "--scale",
        0.5,
        "--outputs",
        "mask,activity",
    )
    assert {path.name for path in output_directory.iterdir()} == {
        "mask.npy",
        "activity.csv",
        "summary.json",
        ".ranksplit-manifest",
    }
    mask = np.load(output_directory / "mask.npy")
    assert mask.shape == (16, 24, 32)
    assert mask[..., :16].any()
    assert not mask[..., 16:].any()
    assert read_table(output_directory / "activity.csv")[0]["frame"] == "2"


def test_existing_outputs_and_inputs_are_not_overwritten(npy_path, run_command, output_directory):
    run_command(npy_path)
    assert "--overwrite" in run_command(npy_path, exit_code=2)[1]
    run_command(npy_path, "--overwrite")
    assert (
        "replace the input"
        in run_command(output_directory / "background.npy", "--overwrite", exit_code=2)[1]
    )


def test_interrupt_leaves_no_partial_files(npy_path, run_command, output_directory, monkeypatch):
    write_frame = OutputWriter.write_frame

    def write_and_interrupt(self, rendered):
        write_frame(self, rendered)
        if self.frame_count == 7:
            raise KeyboardInterrupt

    monkeypatch.setattr(OutputWriter, "write_frame", write_and_interrupt)
    run_command(npy_path, "--format", "mp4", exit_code=130)
    assert not list(output_directory.iterdir())


def test_batch_resumes_after_a_failed_input(tmp_path, npy_path, run_command, output_directory):
    other = tmp_path / "b.mp4"
    other.write_text("not a video")
    assert "b.mp4" in run_command(other, npy_path, exit_code=2)[1]
    summaries, _ = run_command(encode_video(other), npy_path)
    assert ["skipped" in summary for summary in summaries] == [False, True]
    assert (output_directory / "b" / "mask.mkv").exists()
    for change in (["--sensitivity", 2], ["--format", "tiff"]):
        assert "written with other options" in run_command(other, npy_path, *change, exit_code=2)[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--outputs", "masks"], "masks"),
        (["--format", "gif"], "gif"),
        (["--start", "soon"], "soon"),
        (["--start", "50"], "no frames"),
        (["--scale", "0"], "scale"),
        (["--device", "tpu"], "device must be"),
        (["--roi", "100,100,5,5"], "no pixel"),
    ],
)
def test_invalid_options(npy_path, run_command, options, message):
    stderr = run_command(npy_path, *options, exit_code=2)[1]
    assert message in stderr
    assert stderr.count("\n") == 1


def test_demo(run_command, output_directory):
    (summary,), _ = run_command(command="demo")
    assert summary["f_measure"] > 0.9
    assert summary["tracks"] == 6  # the person, and five passes of the two cars
    with Image.open(output_directory / "demo.png") as image:
        assert image.width > 4 * 240
    assert "<h1>generated street</h1>" in (output_directory / "report.html").read_text(
        encoding="utf-8"
    )


def test_compilation_is_announced_once(capsys):
    kernels = [numba.njit(lambda x: x + 1), numba.njit(lambda x: x + 2)]
    for expected in (1, 0):
        with announce_compilation():
            assert [kernel(1) for kernel in kernels] == [2, 3]
        assert capsys.readouterr().err.count("compiling") == expected
