"""Truncated, misnamed and oversized files cause an error or a warning."""

import logging
import struct
import warnings
import zipfile
import zlib
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
import pandas as pd
import psutil
import pytest
import scipy.io
import tifffile
import xlsxwriter
from PIL import Image

import ranksplit as rs
from ranksplit.io.archive import write_archive
from ranksplit.io.data_files import read_dataset
from ranksplit.io.dataset import ReadOptions
from ranksplit.io.frames import open_frame_sources
from ranksplit.io.frames.annotations import read_labels
from ranksplit.io.images import open_pillow_image, read_image

STACK = np.random.default_rng(0).integers(0, 256, (40, 32, 48), np.uint8)
TABLE = pd.DataFrame(STACK[0] / 7).add_prefix("m")


def read_frames(path):
    (source,) = open_frame_sources(str(path))
    return np.array([frame.image for frame in source.read()])


def read_values(path):
    return read_dataset(path, ReadOptions()).values


def read_pixels(path):
    return read_image(path).pixels


def write_video(path, audio_seconds=0, start=0):
    with av.open(str(path), "w") as container:
        video = container.add_stream("ffv1", 2)
        codec = video.codec_context
        codec.height, codec.width, codec.pix_fmt = *STACK.shape[1:], "gray"
        audio = container.add_stream("pcm_u8", 8, layout="mono") if audio_seconds else None
        for second in range(max(audio_seconds, len(STACK) // 2)):
            for index, image in enumerate(STACK[2 * second : 2 * second + 2], 2 * second):
                frame = av.VideoFrame.from_ndarray(image, "gray")
                frame.pts, frame.time_base = start + index, Fraction(1, 2)
                container.mux(video.encode(frame))
            if audio:
                audio_frame = av.AudioFrame.from_ndarray(np.zeros((1, 8), np.uint8), "u8", "mono")
                audio_frame.sample_rate, audio_frame.pts = 8, 8 * second
                container.mux(audio.encode(audio_frame))
        container.mux(video.encode(None))


def make_tiff_writer(**options):
    return lambda path: tifffile.imwrite(path, STACK, **options)


def write_sample_image(path):
    Image.fromarray(STACK[0]).save(path)


FILES = {
    "silent.mkv": (write_video, read_frames),
    "late.mkv": (lambda path: write_video(path, start=50), read_frames),
    "longer_audio.mkv": (lambda path: write_video(path, audio_seconds=25), read_frames),
    "uncompressed.tif": (make_tiff_writer(metadata=None), read_frames),
    "compressed.tif": (make_tiff_writer(compression="zlib", metadata=None), read_frames),
    "imagej.tif": (make_tiff_writer(imagej=True), read_frames),
    "ome.tif": (make_tiff_writer(ome=True), read_values),
    "frames.npy": (lambda path: np.save(path, STACK), read_frames),
    "labels.npy": (lambda path: np.save(path, STACK[0]), read_labels),
    "labels.png": (write_sample_image, read_labels),
    **{
        f"a.{suffix}": (write_sample_image, read_pixels)
        for suffix in ("png", "jpg", "tif", "webp", "bmp")
    },
    "a.npz": (lambda path: np.savez_compressed(path, STACK), read_values),
    "a.mat": (lambda path: scipy.io.savemat(path, {"x": STACK}), read_values),
    "a.parquet": (TABLE.to_parquet, read_values),
    "a.xlsx": (TABLE.to_excel, read_values),
    "saved.npz": (
        lambda path: rs.decompose(np.ones((9, 9))).save(path),
        lambda path: rs.load(path).sparse,
    ),
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", FILES)
def test_truncated_file_is_reported_unless_data_is_intact(tmp_path, name):
    write, read = FILES[name]
    write(tmp_path / name)
    content, expected = (tmp_path / name).read_bytes(), read(tmp_path / name)
    for length in (0, 4, 30, *np.linspace(100, 0.9 * len(content), 6).astype(int)):
        path = tmp_path / f"{length}-{name}"
        path.write_bytes(content[:length])
        try:
            np.testing.assert_array_equal(read(path), expected)
        except (ValueError, UserWarning) as error:
            assert path.name in str(error)


def test_broken_tiff_page_chain_warns_and_returns_readable_frames(tmp_path):
    path = tmp_path / "a.tif"
    with tifffile.TiffWriter(path) as file:
        for image in STACK:
            file.write(image, metadata=None, contiguous=False)
    with tifffile.TiffFile(path) as file:
        end = file.pages[30].offset
    path.write_bytes(path.read_bytes()[:end])
    with pytest.warns(UserWarning, match="a.tif is truncated"):
        np.testing.assert_array_equal(read_frames(path), STACK[:30])


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("log_level", [logging.WARNING, logging.CRITICAL])
def test_missing_ome_tiff_frames_are_not_filled_with_zeros(
    tmp_path, caplog, log_level, compression
):
    caplog.set_level(log_level, "tifffile")  # detection must not depend on tifffile's log
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, STACK, ome=True, metadata={"axes": "TYX"}, compression=compression)
    path.write_bytes(path.read_bytes().replace(b'SizeT="40"', b'SizeT="50"'))
    with pytest.raises(ValueError, match=r"a\.tif: 10 of its 50 frames are missing"):
        read_frames(path)


def test_truncated_csv_row_is_rejected(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("a,b,c\n1,2,3\n4,5,6\n7,8.2")
    with pytest.raises(ValueError, match="middle of a row"):
        read_values(path)
    path.write_text("a,b,c\n1,2,3\n4,5,6\n7,8,9")
    with warnings.catch_warnings(action="error"):
        assert read_values(path).shape == (3, 3)


def test_animation_is_rejected_as_single_image(tmp_path):
    first, *rest = map(Image.fromarray, STACK[:3])
    first.save(tmp_path / "a.gif", save_all=True, append_images=rest)
    with pytest.raises(ValueError, match="several images"):
        read_pixels(tmp_path / "a.gif")


def test_archive_without_result_is_rejected(tmp_path):
    write_archive(tmp_path / "a.npz", {"kind": "decomposition"})
    with pytest.raises(ValueError, match=r"a\.npz is damaged"):
        rs.load(tmp_path / "a.npz")


def write_png_with_declared_size(path, width, height):
    write_sample_image(path)
    content, header = path.read_bytes(), b"IHDR" + struct.pack(">II5B", width, height, 8, *[0] * 4)
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    return path


@pytest.mark.filterwarnings("error")
def test_pixel_limit_accepts_200_megapixels_and_restores_pillow_limit(tmp_path):
    pillow_limit = Image.MAX_IMAGE_PIXELS
    with open_pillow_image(write_png_with_declared_size(tmp_path / "a.png", 16320, 12240)) as image:
        assert (image.size, Image.MAX_IMAGE_PIXELS) == ((16320, 12240), pillow_limit)
    for read in (read_pixels, read_labels):
        with pytest.raises(ValueError, match="limit of 500 megapixels"):
            read(write_png_with_declared_size(tmp_path / "a.png", 50_000, 50_000))


@pytest.mark.parametrize(("read", "pages"), [(read_pixels, 0), (read_frames, slice(None))])
def test_tiff_above_pixel_limit_is_rejected(tmp_path, read, pages):
    tifffile.imwrite(tmp_path / "a.tif", STACK[pages], compression="zlib", metadata=None)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        for page in file.pages:
            for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
                page.tags[tag].overwrite(60_000)
    with pytest.raises(ValueError, match="megapixels"):
        read(tmp_path / "a.tif")


def test_video_above_pixel_limit_is_rejected(tmp_path):
    (tmp_path / "a.y4m").write_text("YUV4MPEG2 W15000 H15000 F25:1 Cmono\nFRAME\n")
    with pytest.raises(ValueError, match="limit of 150 megapixels"):
        read_frames(tmp_path / "a.y4m")


def write_sheet_with_distant_cell(path, row=900, column=900):
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write(0, 0, 1)
        sheet.write(row, column, 1)


def write_empty_hdf5(path):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file.create_dataset("x", ZEROS.shape, float)


ZEROS = np.zeros((20_000, 10))
COMPRESSIBLE_FILES = {
    "a.npz": lambda path: np.savez_compressed(path, ZEROS),
    "a.mat": lambda path: scipy.io.savemat(path, {"x": ZEROS}, do_compression=True),
    "a.h5": write_empty_hdf5,
    "a.parquet": pd.DataFrame(ZEROS).add_prefix("m").to_parquet,
    "a.xlsx": write_sheet_with_distant_cell,
    "a.csv": lambda path: path.write_text(("1," * 300 + "1\n") * 60 + "1\n" * 1000),
}


@pytest.mark.parametrize("name", COMPRESSIBLE_FILES)
def test_decompressed_size_above_memory_is_rejected(tmp_path, monkeypatch, name):
    COMPRESSIBLE_FILES[name](tmp_path / name)
    assert (tmp_path / name).stat().st_size < 100_000
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=1_000_000))
    with pytest.raises(ValueError, match="once decompressed"):
        read_values(tmp_path / name)


def test_sheet_with_maximum_extent_is_rejected(tmp_path):
    write_sheet_with_distant_cell(tmp_path / "a.xlsx", 1_048_575, 16_383)
    with pytest.raises(ValueError, match="limit"):
        read_values(tmp_path / "a.xlsx")


def test_compressed_archive_is_rejected(tmp_path):
    rs.decompose(np.ones((50, 50))).save(tmp_path / "a.npz")
    with (
        zipfile.ZipFile(tmp_path / "a.npz") as original,
        zipfile.ZipFile(tmp_path / "b.npz", "w", zipfile.ZIP_DEFLATED) as compressed,
    ):
        for name in original.namelist():
            compressed.writestr(name, original.read(name))
    with pytest.raises(ValueError, match="not saved by ranksplit"):
        rs.load(tmp_path / "b.npz")
