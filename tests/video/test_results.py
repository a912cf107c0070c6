"""The outputs `tracks`, `clips`, `inpainted` and `cutout` of `ranksplit video`."""

import csv
import io
import json
import sys
from fractions import Fraction

import av
import imagecodecs
import numpy as np
import pytest
import tifffile
from scipy import ndimage

from ranksplit.cli import main
from ranksplit.video import clips, separate, track_objects

FRAME_RATE = 10
EVENTS = (15, 24), (40, 42), (70, 79)  # first and last frames
BEEP_TIMES = 1.0, 4.1, 7.5


def make_scene():
    """Return 9 seconds of frames, their backgrounds and their masks."""
    y, x = np.mgrid[:48, :64]
    frames = np.stack([np.dstack([40 + x, 60 + y, 120 - x]).astype(np.uint8)] * 90)
    frames += np.random.default_rng(0).integers(0, 3, frames.shape, np.uint8)
    truth = np.zeros(frames.shape[:3], bool)
    for first, last in EVENTS:
        for step in range(last - first + 1):
            truth[first + step, 10:26, 5 * step + 2 : 5 * step + 16] = True
    backgrounds = frames.copy()
    frames[truth] = 250, 240, 40
    return frames, backgrounds, truth


FRAMES, BACKGROUNDS, TRUTH = make_scene()


def encode_video(path, codec="aac", rate=48_000, layout="stereo", video_start=0, audio_start=0):
    """Write FRAMES, with beeps of 0.1 s at BEEP_TIMES after the first frame."""
    with av.open(str(path), "w") as container:
        is_lossless = path.suffix in (".mkv", ".avi")
        video = container.add_stream("ffv1" if is_lossless else "h264", FRAME_RATE)
        video.cctx.height, video.cctx.width = FRAMES.shape[1:3]
        video.cctx.pix_fmt = "bgr0" if is_lossless else "yuv420p"
        audio = container.add_stream(codec, rate, layout=layout)
        channel_count, chunk_length = audio.cctx.layout.nb_channels, rate // FRAME_RATE
        beep = 0.5 * np.sin(2 * np.pi * 440 * np.arange(chunk_length) / rate)
        for index in range(video_start + len(FRAMES)):
            if index >= video_start:
                frame = av.VideoFrame.from_ndarray(FRAMES[index - video_start], "rgb24")
                frame.pts, frame.time_base = index, Fraction(1, FRAME_RATE)
                container.mux(video.encode(frame))
            if index >= audio_start:
                samples = beep * ((index - video_start) / FRAME_RATE in BEEP_TIMES)
                samples = samples.astype("f4").repeat(channel_count)[None]
                frame = av.AudioFrame.from_ndarray(samples, "flt", layout)
                frame.sample_rate, frame.time_base = rate, Fraction(1, rate)
                frame.pts = index * chunk_length
                container.mux(audio.encode(frame))
        container.mux(video.encode(None) + audio.encode(None))
    return path


def decode_video(path, pixel_format="rgb24"):
    with av.open(str(path)) as container:
        return np.stack([x.to_ndarray(format=pixel_format) for x in container.decode(video=0)])


def find_beeps(path):
    """Return the onsets of the beeps and the end of the sound, in seconds after the first frame."""
    with av.open(str(path)) as container:
        origin = next(container.decode(video=0)).time
    with av.open(str(path)) as container:
        resampler = av.AudioResampler("flt", "mono", 8000)
        frames = [x for frame in container.decode(audio=0) for x in resampler.resample(frame)]
    samples = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    times = frames[0].time - origin + np.arange(len(samples)) / 8000
    loud_times = times[abs(samples) > 0.2]
    return loud_times[np.diff(loud_times, prepend=-1) > 0.5].tolist(), times[-1]


@pytest.fixture
def run_video(tmp_path, capsys):
    def run_video(source, *arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(["video", *map(str, (source, "-o", tmp_path / "out", "--json", *arguments))])
        captured = capsys.readouterr()
        assert not exit_info.value.code, captured.err
        return json.loads(captured.out), captured.err

    return run_video


@pytest.fixture
def npy_path(tmp_path):
    np.save(tmp_path / "a.npy", FRAMES)
    return tmp_path / "a.npy"


def test_tracks_are_written_by_default(tmp_path, npy_path, run_video):
    summary, _ = run_video(npy_path)
    header, *rows = csv.reader((tmp_path / "out/tracks.csv").read_text().splitlines())
    points = [point for track in track_objects(separate(FRAMES)) for point in track.points]
    assert ",".join(header) == "track,frame,time,centroid_x,centroid_y,x,y,width,height,area"
    np.testing.assert_allclose(np.array(rows, float), points, atol=0.01)
    assert summary["tracks"] == 2
    expected = [ndimage.center_of_mass(TRUTH[point.frame])[::-1] for point in points]
    np.testing.assert_allclose(np.array(rows, float)[:, 3:5], expected, atol=1)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {}),
        ("a.ts", {"codec": "mp2", "video_start": 7}),
        ("a.mkv", {"codec": "flac", "rate": 44_100, "layout": "5.1", "audio_start": 6}),
        ("a.avi", {"codec": "pcm_s16le", "rate": 7000, "layout": "mono"}),
    ],
)
def test_sound_is_synchronized(tmp_path, run_video, name, options):
    path = encode_video(tmp_path / name, **options)
    beep_times = np.array(find_beeps(path)[0])
    np.testing.assert_allclose(beep_times, BEEP_TIMES, atol=0.03)
    assert not run_video(path, "--outputs", "clips,inpainted,background")[1]
    onsets, end = find_beeps(tmp_path / "out/inpainted.mp4")
    np.testing.assert_allclose(onsets, beep_times, atol=0.005)
    assert end == pytest.approx(9, abs=0.05)
    for index, (first, last) in enumerate(EVENTS):
        clip_path = tmp_path / f"out/clips/event-{index + 1:04d}.mp4"
        (onset,), end = find_beeps(clip_path)
        assert onset == pytest.approx(beep_times[index] - (first / FRAME_RATE - 1), abs=0.005)
        assert end == pytest.approx((last - first + 21) / FRAME_RATE, abs=0.05)
        assert len(decode_video(clip_path)) == last - first + 21
    with av.open(str(tmp_path / "out/background.mp4")) as container:
        assert not container.streams.audio


def test_trimmed_lossless_outputs(tmp_path, run_video):
    path = encode_video(tmp_path / "a.mkv", "flac")
    run_video(path, "--outputs", "clips,inpainted,cutout", "--format", "mkv", "--start", "3.5s")
    onsets, _ = find_beeps(tmp_path / "out/inpainted.mkv")
    np.testing.assert_allclose(onsets, [0.6, 4], atol=0.005)
    np.testing.assert_array_equal(
        decode_video(tmp_path / "out/clips/event-0001.mkv"), FRAMES[35:53]
    )
    assert decode_video(tmp_path / "out/cutout.mkv", "rgba")[5, 18, 9].tolist() == [
        250,
        240,
        40,
        255,
    ]


@pytest.mark.parametrize("format", ["npy", "png"])
def test_clips_match_the_rows_of_events(tmp_path, run_video, format):
    path = encode_video(tmp_path / "a.mkv")
    run_video(path, "--outputs", "clips", "--format", format)
    assert len(list((tmp_path / "out/clips").iterdir())) == 3
    run_video(path, "--outputs", "clips", "--format", format, "--min-duration", 0.5, "--overwrite")
    clip_paths = sorted((tmp_path / "out/clips").iterdir())
    assert [path.stem for path in clip_paths] == ["event-0001", "event-0002"]
    for path, expected in zip(clip_paths, (FRAMES[5:35], FRAMES[60:]), strict=True):
        clip = (
            list(map(imagecodecs.imread, sorted(path.iterdir())))
            if path.is_dir()
            else np.load(path)
        )
        np.testing.assert_array_equal(clip, expected)


def test_clips_of_a_pipe_warn_about_sound(tmp_path, run_video, monkeypatch):
    data = encode_video(tmp_path / "a.mkv").read_bytes()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert "sound of a pipe" in run_video("-", "--live", "--outputs", "clips", "--format", "mkv")[1]
    np.testing.assert_array_equal(
        decode_video(tmp_path / "out/clips/event-0002.mkv"), FRAMES[30:53]
    )


def test_truncated_sound_is_padded(tmp_path, run_video):
    path = encode_video(tmp_path / "a.avi", "mp2")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    summary, _ = run_video(path, "--outputs", "inpainted")
    onsets, end = find_beeps(tmp_path / "out/inpainted.mp4")
    assert len(onsets) == 2 and end == pytest.approx(summary["frames"] / FRAME_RATE, abs=0.05)


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(200), np.float32(0.01)])
def test_inpainted_changes_only_the_objects(tmp_path, run_video, scale):
    np.save(tmp_path / "a.npy", FRAMES * scale)
    run_video(tmp_path / "a.npy", "--outputs", "inpainted,mask")
    inpainted, mask = (np.load(tmp_path / f"out/{name}.npy") for name in ("inpainted", "mask"))
    is_far = ~ndimage.maximum_filter(mask, (1, 7, 7))
    assert inpainted.dtype == scale.dtype
    np.testing.assert_array_equal(inpainted[is_far], (FRAMES * scale)[is_far])
    assert abs(inpainted / scale - BACKGROUNDS).max() < 5


def test_inpainted_edge_is_feathered(tmp_path, run_video):
    frames = np.random.default_rng(0).normal(100, 2, (20, 300, 400)).astype("f4")
    frames[9, 50:250, 150:250] = 200
    np.save(tmp_path / "a.npy", frames)
    run_video(tmp_path / "a.npy", "--outputs", "inpainted,background")
    inpainted, background = (
        np.load(tmp_path / f"out/{name}.npy")[9, 60:240, 245:265]
        for name in ("inpainted", "background")
    )
    original = frames[9, 60:240, 245:265]
    weights = np.median((inpainted - original) / (background - original), axis=0)
    assert (weights[0], weights[-1]) == (1, 0)
    assert np.diff(weights).min() > -0.25 and np.diff(weights).max() < 0.01


def test_cutout_video_of_odd_size(tmp_path, run_video):
    np.save(tmp_path / "a.npy", FRAMES[:5, :47, :63])
    assert "padded" in run_video(tmp_path / "a.npy", "--outputs", "cutout", "--format", "mp4")[1]
    assert decode_video(tmp_path / "out/cutout.mov", "rgba").shape == (5, 48, 64, 4)


def test_cutout_video_has_alpha(tmp_path, run_video):
    run_video(encode_video(tmp_path / "a.mkv"), "--outputs", "cutout")
    cutout = decode_video(tmp_path / "out/cutout.mov", "rgba").astype(int)
    inside, outside = (
        ndimage.minimum_filter(TRUTH, (1, 5, 5)),
        ~ndimage.maximum_filter(TRUTH, (1, 7, 7)),
    )
    assert abs(cutout[inside] - (250, 240, 40, 255)).mean() < 2
    assert not cutout[outside][:, 3].any()
    assert ((cutout[20, 18, :, 3] > 20) & (cutout[20, 18, :, 3] < 235)).any()


@pytest.mark.parametrize(
    ("format", "scale", "opaque"),
    [("png", np.uint16(200), 65535), ("mkv", np.uint16(200), 65535), ("tiff", np.float32(2), 1)],
)
def test_cutout_of_deep_grayscale(tmp_path, run_video, format, scale, opaque):
    np.save(tmp_path / "a.npy", FRAMES[:30, ..., 0] * scale)
    run_video(tmp_path / "a.npy", "--outputs", "cutout", "--format", format)
    if format == "png":
        image = imagecodecs.imread(tmp_path / "out/cutout/000016.png")
    elif format == "mkv":
        image = decode_video(tmp_path / "out/cutout.mkv", "rgba64le")[15]
    else:
        image = tifffile.imread(tmp_path / "out/cutout.tif")[15]
    assert image[18, 9].tolist() == [250 * scale] * 3 + [opaque]
    assert not image[40].any()


def test_buffered_padding_is_limited_in_bytes(tmp_path, npy_path, run_video, monkeypatch):
    monkeypatch.setattr(clips, "_MAX_PADDING_BYTES", 4 * FRAMES[0].nbytes)
    run_video(npy_path, "--outputs", "clips")
    np.testing.assert_array_equal(np.load(tmp_path / "out/clips/event-0002.npy"), FRAMES[66:])
