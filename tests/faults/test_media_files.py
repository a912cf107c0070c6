"""Readers and writers of video and image files honor what the format declares."""

import io
import struct
import sys
import warnings
from fractions import Fraction
from types import SimpleNamespace

import av
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms

import ranksplit as rs
from ranksplit.cli import main

ROWS, COLUMNS = np.mgrid[:48, :64]
IMAGE = np.dstack([40 + 2 * COLUMNS, 30 + 4 * ROWS, 200 - COLUMNS - ROWS]).astype(np.uint8)
FRAMES = np.stack([IMAGE] * 8)
DEEP_IMAGE = IMAGE.astype(np.uint16) * 256 + 77
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
WIDE_PROFILE = imagecodecs.cms_profile("adobergb")


def add_video_stream(container, shape, codec="ffv1", rate=10, pix_fmt="yuv420p", **tags):
    stream = container.add_stream(codec, rate)
    for name, value in {"height": shape[0], "width": shape[1], "pix_fmt": pix_fmt, **tags}.items():
        setattr(stream.codec_context, name, value)
    return stream


def encode_frames(stream, frames, timestamps=None):
    codec, packets = stream.codec_context, []
    for index, image in enumerate(frames):
        frame = av.VideoFrame.from_ndarray(image, "rgb24")
        frame.colorspace = codec.colorspace if codec.colorspace in (1, 9) else 2
        frame = frame.reformat(format=codec.pix_fmt)
        frame.pts = timestamps[index] if timestamps else index
        packets += stream.encode(frame)
    return packets + stream.encode(None)


def write_video(path, frames=FRAMES, timestamps=None, container_options=None, **options):
    with av.open(str(path), "w", container_options=container_options or {}) as container:
        stream = add_video_stream(container, frames[0].shape, **options)
        container.mux(encode_frames(stream, frames, timestamps))
    return path


def make_noise(frame_count):
    return np.random.default_rng(0).integers(0, 256, (frame_count, *IMAGE.shape), np.uint8)


def read_images(path):
    return np.array([frame.image for frame in rs.video.separate(path)])


def read_times(path):
    return [frame.time for frame in rs.video.separate(path)]


@pytest.fixture
def run_command(capsys):
    def run_command(*arguments, exit_code=0):
        with pytest.raises(SystemExit) as exit_info:
            main(list(map(str, arguments)))
        error_output = capsys.readouterr().err
        assert (exit_info.value.code or 0) == exit_code, error_output
        return " ".join(error_output.split())

    return run_command


@pytest.fixture
def write_background(tmp_path, run_command):
    def write_background(path, *options):
        run_command("video", path, "-o", tmp_path / "out", "--outputs", "background", *options)
        return next((tmp_path / "out").glob("background.*"))

    return write_background


@pytest.fixture
def copy_image(tmp_path, run_command):
    """`denoise` returns a clean image unchanged."""

    def copy_image(path, name="copy.png"):
        run_command("denoise", path, "-o", tmp_path / name)
        return tmp_path / name

    return copy_image


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_display_matrix_is_applied(tmp_path, quarter_turns, is_mirrored):
    with av.open(str(tmp_path / "a.mov"), "w") as container:
        stream = add_video_stream(container, IMAGE.shape, "png", pix_fmt="rgb24")
        stream.set_display_rotation(90 * quarter_turns, hflip=is_mirrored)
        container.mux(encode_frames(stream, FRAMES))
    expected = np.rot90(IMAGE, quarter_turns)[:, :: -1 if is_mirrored else 1]
    np.testing.assert_array_equal(read_images(tmp_path / "a.mov")[0], expected)


@pytest.mark.parametrize("preview", [FRAMES[:, :16, :16], np.tile(FRAMES[:1], (1, 2, 2, 1))])
def test_preview_track_is_skipped(tmp_path, preview):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        streams = [add_video_stream(container, x.shape[1:]) for x in (preview, FRAMES)]
        streams[0].disposition = av.stream.Disposition.default
        container.mux(encode_frames(streams[0], preview) + encode_frames(streams[1], FRAMES))
    assert read_images(tmp_path / "a.mkv").shape == FRAMES.shape


def write_animation(path):
    first, *rest = (Image.fromarray(IMAGE + index) for index in range(8))
    first.save(path, save_all=True, append_images=rest, duration=100, speed=10)
    return path


def test_animated_avif_is_read_as_a_video(tmp_path):
    assert read_images(write_animation(tmp_path / "a.avif")).shape == FRAMES.shape


@pytest.mark.parametrize(("name", "codec"), [("a.wmv", "wmv2"), ("a.avi", "msmpeg4")])
def test_invalid_packet_loses_one_frame(tmp_path, name, codec):
    with av.open(str(tmp_path / name), "w") as container:
        stream = add_video_stream(container, IMAGE.shape, codec)
        packets = encode_frames(stream, make_noise(30))
        packets[9].update(bytes(packets[9].size))
        container.mux(packets)
    with pytest.warns(UserWarning, match="29 frames could be read"):
        assert len(read_images(tmp_path / name)) == 29


def test_truncation_is_detected_despite_a_timecode_track(tmp_path):
    path = tmp_path / "a.mov"
    with av.open(str(path), "w", container_options={"movflags": "+faststart"}) as container:
        container.metadata["timecode"] = "01:00:00:00"
        stream = add_video_stream(container, IMAGE.shape, "mpeg4")
        container.mux(encode_frames(stream, make_noise(30)))
    with av.open(str(path)) as container:
        assert container.streams.data
        offsets = [packet.pos for packet in container.demux(video=0)]
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert len(read_images(path)) == 30
    path.write_bytes(path.read_bytes()[: offsets[15]])
    with pytest.warns(UserWarning, match="15 frames could be read"):
        read_images(path)


def test_change_of_resolution_is_rescaled(tmp_path):
    clips = FRAMES, FRAMES.repeat(2, axis=1).repeat(2, axis=2)
    parts = [write_video(tmp_path / "a.h264", x, codec="h264").read_bytes() for x in clips]
    (tmp_path / "a.h264").write_bytes(b"".join(parts))
    np.testing.assert_allclose(read_images(tmp_path / "a.h264"), [IMAGE] * 16, atol=16)


@pytest.mark.parametrize("name", ["a.avi", "a.mp4", "a.ts"])
def test_reordered_frames_have_regular_times(tmp_path, name):
    frames = [np.roll(IMAGE, index, axis=1) for index in range(30)]
    path = write_video(tmp_path / name, frames, codec="h264", max_b_frames=3)
    with av.open(str(path)) as container:
        assert any(x.pict_type == av.video.frame.PictureType.B for x in container.decode(video=0))
    np.testing.assert_allclose(read_times(path), np.arange(30) / 10)


def test_ome_plane_times_are_read_and_written(tmp_path, write_background):
    times = np.array([0, 1, 2, 5, 6, 7, 20, 21])
    planes = {"DeltaT": (500 * times + 30).tolist(), "DeltaTUnit": ["ms"] * 8}
    metadata = {"axes": "TYX", "Plane": planes}
    tifffile.imwrite(tmp_path / "a.tif", FRAMES[..., 0], ome=True, metadata=metadata)
    np.testing.assert_allclose(read_times(tmp_path / "a.tif"), times / 2)
    np.testing.assert_allclose(read_times(write_background(tmp_path / "a.tif")), times / 2)


@pytest.mark.parametrize(
    ("unit", "seconds"), [("milliseconds", 1e-3), ("Min", 60), ("hrs", 3600), ("\\u00B5s", 1e-6)]
)
def test_imagej_time_unit(tmp_path, unit, seconds):
    metadata = {"axes": "TYX", "finterval": 20, "tunit": unit}
    tifffile.imwrite(tmp_path / "a.tif", FRAMES[..., 0], imagej=True, metadata=metadata)
    np.testing.assert_allclose(read_times(tmp_path / "a.tif"), np.arange(8) * 20 * seconds)


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv420p10le"])
def test_hlg_tags_and_colors_are_preserved(tmp_path, write_background, pix_fmt):
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": 18}
    path = write_video(tmp_path / "a.mkv", pix_fmt=pix_fmt, **tags)
    with av.open(str(write_background(path))) as container:
        frame = next(container.decode(video=0))
    assert (frame.color_primaries, frame.color_trc) == (9, 18)
    assert frame.colorspace == 9 or frame.format.is_rgb
    assert np.abs(frame.to_ndarray(format="rgb24") - IMAGE.astype(int)).mean() < 3


def test_untagged_hd_video_is_bt709(tmp_path, write_background):
    red = np.full((3, 16, 1280), [[[63]], [[102]], [[240]]], np.uint8)  # ITU-R BT.709's YCbCr
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        stream = add_video_stream(container, red.shape[1:], pix_fmt="yuv444p")
        for _ in range(8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(red, "yuv444p")))
        container.mux(stream.encode(None))
    np.testing.assert_allclose(read_images(tmp_path / "a.mkv")[0, 0, 0], [255, 0, 0], atol=2)
    with av.open(str(write_background(tmp_path / "a.mkv"))) as container:
        frame = next(container.decode(video=0))
    assert frame.colorspace == 1
    np.testing.assert_allclose([bytes(x)[0] for x in frame.planes], red[:, 0, 0], atol=2)


def test_full_range_tag_is_honored(tmp_path):
    planes = np.full((3, 16, 16), [[[20]], [[128]], [[128]]], np.uint8)
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        stream = add_video_stream(container, (16, 16), pix_fmt="yuv444p", color_range=2)
        for _ in range(8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv444p")))
        container.mux(stream.encode(None))
    np.testing.assert_allclose(read_images(tmp_path / "a.mkv"), 20, atol=1)


def test_unsupported_color_matrix_is_named(tmp_path):
    with pytest.raises(ValueError, match="color matrix, YCgCo"):
        read_images(write_video(tmp_path / "a.mkv", colorspace=8))


def test_piped_mp4_without_faststart_is_named(tmp_path, monkeypatch):
    content = io.BytesIO(write_video(tmp_path / "a.mp4", make_noise(60)).read_bytes())
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=SimpleNamespace(read=content.read)))
    with pytest.raises(ValueError, match="faststart"):
        read_images("-")


@pytest.mark.parametrize("format", ["mp4", "mkv"])
@pytest.mark.parametrize(
    ("rate", "timestamps"),
    [
        (Fraction(1, 4 * 3600), range(8)),
        (Fraction(1, 7 * 86_400), range(8)),
        (Fraction(25), [0, 1, 2, 3, *range(630_000, 630_004)]),
        (Fraction(5000), range(8)),
    ],
)
def test_extreme_frame_times_are_preserved(tmp_path, write_background, rate, timestamps, format):
    name = "a.mp4" if rate > 1000 else "a.nut"
    path = write_video(tmp_path / name, timestamps=timestamps, rate=rate)
    expected = [float(timestamp / rate) for timestamp in timestamps]
    np.testing.assert_allclose(read_times(write_background(path, "--format", format)), expected)


def test_gap_beyond_the_range_of_mp4_is_named(tmp_path, run_command):
    path = write_video(tmp_path / "a.mkv", timestamps=[*range(7), 30 * 864_000])
    assert "gap of" in run_command("video", path, "-o", tmp_path / "out", exit_code=2)


PALETTE = np.stack([np.arange(256), 255 - np.arange(256), np.arange(256) // 2]).astype(np.uint16)
GRAY, RGBA = IMAGE[..., 0], np.dstack([IMAGE, np.full_like(IMAGE[..., 0], 255)])
TAGGED_TIFFS = {
    "min-is-white": (255 - GRAY, {"photometric": "miniswhite"}, GRAY),
    "min-is-white, 16 bits": (
        ~DEEP_IMAGE[..., 0],
        {"photometric": "miniswhite"},
        DEEP_IMAGE[..., 0],
    ),
    "palette": (GRAY, {"photometric": "palette", "colormap": PALETTE * 257}, PALETTE.T[GRAY]),
    "cmyk": (255 - RGBA, {"photometric": "separated"}, IMAGE),
    "rgba": (RGBA, {"photometric": "rgb", "extrasamples": ["unassalpha"]}, RGBA),
    "rotated": (GRAY, {"extratags": [(274, "H", 1, 6, False)]}, np.rot90(GRAY, -1)),
}


@pytest.mark.parametrize("name", TAGGED_TIFFS)
def test_tiff_is_read_as_tagged(tmp_path, copy_image, name):
    stored, tags, expected = TAGGED_TIFFS[name]
    tifffile.imwrite(tmp_path / "image.tif", stored, **tags)
    np.testing.assert_array_equal(imagecodecs.imread(copy_image(tmp_path / "image.tif")), expected)
    tifffile.imwrite(tmp_path / "stack.tif", np.stack([stored] * 8), **tags)
    expected = IMAGE if name == "rgba" else expected
    np.testing.assert_array_equal(read_images(tmp_path / "stack.tif"), [expected] * 8)


def test_imagej_lookup_table_does_not_replace_intensities(tmp_path):
    options = {"imagej": True, "colormap": PALETTE * 256, "metadata": {"axes": "TYX"}}
    tifffile.imwrite(tmp_path / "a.tif", FRAMES[..., 0], **options)
    np.testing.assert_array_equal(read_images(tmp_path / "a.tif"), FRAMES[..., 0])


def test_premultiplied_alpha_is_divided_out(tmp_path, copy_image):
    tifffile.imwrite(tmp_path / "a.tif", RGBA // 2, photometric="rgb", extrasamples=["assocalpha"])
    actual = imagecodecs.imread(copy_image(tmp_path / "a.tif"))
    np.testing.assert_allclose(actual[..., :3], IMAGE, atol=2)


def test_fourth_band_is_not_alpha(tmp_path, run_command):
    bands, tags = np.dstack([IMAGE, GRAY // 2]), {"photometric": "rgb", "extrasamples": [0]}
    tifffile.imwrite(tmp_path / "a.tif", bands, **tags)
    message = run_command("denoise", tmp_path / "a.tif", "-o", tmp_path / "b.tif", exit_code=2)
    assert "band 4 is tagged as neither color nor alpha" in message
    tifffile.imwrite(tmp_path / "a.tif", np.stack([bands] * 8), **tags)
    run_command("video", tmp_path / "a.tif", "-o", tmp_path / "out", "--outputs", "background")
    for name, expected in {"rgb": IMAGE, "s4": GRAY // 2}.items():
        actual = tifffile.imread(tmp_path / "out" / name / "background.tif")
        np.testing.assert_allclose(actual[0], expected, atol=1)


def test_image_command_rejects_several_images(tmp_path, run_command):
    for frame in FRAMES[:2]:
        tifffile.imwrite(tmp_path / "a.tif", frame, append=True)
    for path in (tmp_path / "a.tif", write_animation(tmp_path / "a.avif")):
        message = run_command("denoise", path, "-o", tmp_path / "b.png", exit_code=2)
        assert "several images" in message


def test_tiff_thumbnail_is_not_a_second_image(tmp_path, copy_image):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(IMAGE)
        file.write(IMAGE[:10, :10], subfiletype=1)
    np.testing.assert_array_equal(imagecodecs.imread(copy_image(tmp_path / "a.tif")), IMAGE)


@pytest.mark.parametrize(
    ("name", "content", "tolerance"),
    [
        ("a.ppm", b"P6 64 48 65535\n" + DEEP_IMAGE.astype(">u2").tobytes(), 0),
        ("a.jp2", imagecodecs.jpeg2k_encode(DEEP_IMAGE), 0),
        ("a.jp2", imagecodecs.jpeg2k_encode(DEEP_IMAGE >> 4, bitspersample=12), 16),
        ("a.avif", imagecodecs.avif_encode(DEEP_IMAGE >> 4, bitspersample=12, speed=10), 16),
    ],
    ids=["ppm", "jp2", "12-bit jp2", "avif"],
)
def test_deep_color_is_preserved(tmp_path, copy_image, name, content, tolerance):
    (tmp_path / name).write_bytes(content)
    actual = imagecodecs.imread(copy_image(tmp_path / name, "copy.jp2"))
    np.testing.assert_allclose(actual, DEEP_IMAGE, rtol=0, atol=tolerance)


def encode_bmp_with_profile(profile):
    pixels = IMAGE[::-1, :, ::-1].tobytes()
    header = struct.pack("<IiiHH40x", 124, 64, 48, 1, 24) + b"DEBM"
    header += struct.pack("<52xIII", 124 + len(pixels), len(profile), 0)
    return struct.pack("<2sI4xI", b"BM", 0, 138) + header + pixels + profile


@pytest.mark.parametrize("name", ["a.jp2", "a.bmp"])
def test_icc_profile_is_preserved(tmp_path, copy_image, name):
    Image.fromarray(IMAGE).save(tmp_path / "a.png", icc_profile=WIDE_PROFILE)
    (tmp_path / "a.bmp").write_bytes(encode_bmp_with_profile(WIDE_PROFILE))
    copy_image(tmp_path / "a.png", "a.jp2")
    with Image.open(copy_image(tmp_path / name)) as image:
        assert image.info["icc_profile"] == WIDE_PROFILE
        np.testing.assert_array_equal(image, IMAGE)


@pytest.mark.parametrize(
    ("profile", "exit_code"), [(SRGB_PROFILE, 0), (WIDE_PROFILE, 2)], ids=["sRGB", "wide"]
)
def test_format_without_profile_accepts_only_srgb(tmp_path, run_command, profile, exit_code):
    Image.fromarray(IMAGE).save(tmp_path / "a.png", icc_profile=profile)
    message = run_command(
        "denoise", tmp_path / "a.png", "-o", tmp_path / "b.bmp", exit_code=exit_code
    )
    assert ("cannot hold the ICC profile" in message) == bool(exit_code)


def test_binary_only_ome_tiff_uses_its_companion(tmp_path):
    path, companion = tmp_path / "a.ome.tif", tmp_path / "a.companion.ome"
    metadata = {"axes": "TYX", "TimeIncrement": 3.0}
    tifffile.imwrite(path, FRAMES[..., 0], metadata=metadata)
    xml = tifffile.tiffcomment(path)
    link = f'<BinaryOnly MetadataFile="{companion.name}" UUID="urn:uuid:0"/></OME>'
    tifffile.tiffcomment(path, xml[: xml.index("<Image")] + link)
    with pytest.raises(ValueError, match=r"metadata is in a\.companion\.ome"):
        read_times(path)
    companion.write_text(xml)
    np.testing.assert_allclose(read_times(path), 3 * np.arange(8))


@pytest.mark.parametrize(
    ("command", "stack", "axes"),
    [
        ("split", FRAMES[..., 0], "TYX"),
        ("split", FRAMES[..., 0], "ZYX"),
        ("video", FRAMES[..., 0], "ZYX"),
        ("video", FRAMES, "TYXS"),
    ],
)
def test_imagej_calibration_is_preserved(tmp_path, run_command, command, stack, axes):
    metadata = {"axes": axes, "unit": "um", "finterval": 0.5, "spacing": 2.0}
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, resolution=(4, 4), metadata=metadata)
    name, options = ("low_rank", ["--method", "pcp"]) if command == "split" else ("background", [])
    run_command(command, tmp_path / "a.tif", "-o", tmp_path / "out", "--outputs", name, *options)
    with tifffile.TiffFile(tmp_path / "out" / f"{name}.tif") as file:
        series = file.series[0]
        assert (series.axes, series.coord_units["X"]) == (axes, "micrometer")
        assert series.coord_scales["X"] == 0.25
        assert series.coord_scales[axes[0]] == {"T": 0.5, "Z": 2.0}[axes[0]]
