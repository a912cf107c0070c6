"""Read and write single images, preserving bit depth, alpha and the ICC profile."""

import io
import struct
import threading
from dataclasses import dataclass
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageCms

from ranksplit._utils.typing import Array
from ranksplit.io.pixels import Orientation, TiffSamples, expand_bit_depth
from ranksplit.io.validation import (
    MAX_IMAGE_PIXELS,
    check_memory,
    check_pixel_count,
    wrap_read_errors,
    wrap_tiff_errors,
)

_CODESTREAM_SUFFIXES = {".j2k", ".j2c", ".jpc"}  # JPEG 2000 without a container
_JPEG_SIGNATURE = b"\xff\xd8\xff"
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ALPHA_FORMATS = {"TIFF", "PNG", "WEBP", "JPEG2000"}
_FORMATS_WITHOUT_PROFILE = {"BMP", "PPM"}
_SINGLE_IMAGE_FORMATS = {"MPO", "PSD"}  # their other frames are previews, gain maps or layers
_ENCODER_OPTIONS: dict[str, dict[str, object]] = {
    "JPEG": {"quality": 95, "subsampling": 0},
    "WEBP": {"lossless": True, "exact": True},
}
_MULTIPLE_IMAGES_MESSAGE = "it contains several images; put them in a directory, one per file"
_pixel_limit_lock = threading.Lock()


@dataclass(frozen=True)
class DecodedImage:
    """Pixels (H, W[, 2 to 4]) in grey or RGB, then alpha, and the ICC profile if there is one."""

    pixels: Array
    icc_profile: bytes | None = None


def drop_alpha(pixels: Array) -> Array:
    """Return a grey (H, W) or RGB view of `pixels`."""
    pixels = np.atleast_3d(pixels)
    return pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., 0]


def open_pillow_image(path: Path) -> Image.Image:
    """Open an image with `MAX_IMAGE_PIXELS` as the limit; Pillow's rejects 200 MP photographs."""
    with _pixel_limit_lock:
        pillow_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            image = Image.open(path)
        finally:
            Image.MAX_IMAGE_PIXELS = pillow_limit
    try:
        check_pixel_count(*image.size, MAX_IMAGE_PIXELS)
    except ValueError:
        image.close()
        raise
    return image


def read_image(path: Path) -> DecodedImage:
    """Read an image and apply its EXIF orientation. Palette and CMYK images become RGB."""
    with wrap_read_errors(path), path.open("rb") as file:
        is_tiff = file.read(4) in _TIFF_SIGNATURES
    image = _read_tiff(path) if is_tiff else _read_with_pillow(path)
    profile = image.icc_profile
    if profile and profile[16:20] not in (b"GRAY", b"RGB "):  # of the colors before conversion
        profile = None
    return DecodedImage(np.ascontiguousarray(image.pixels), profile)


def _read_tiff(path: Path) -> DecodedImage:
    with wrap_tiff_errors(path), tifffile.TiffFile(path) as file:
        page = file.pages.first
        check_pixel_count(page.imagewidth, page.imagelength, MAX_IMAGE_PIXELS)
        check_memory(page.nbytes)
        series = [x for x in file.series if not (x.keyframe.is_reduced or x.keyframe.is_mask)]
        if len(series) > 1 or file.series[0].size != page.size or page.imagedepth > 1:
            raise ValueError(_MULTIPLE_IMAGES_MESSAGE)
        samples = TiffSamples(page)
        if samples.band_indices and (samples.color_count, samples.band_indices) != (1, [1, 2]):
            raise ValueError(
                f"band {samples.band_indices[0] + 1} is tagged as neither color nor alpha; "
                "save such bands as separate grayscale images"
            )
        is_cmyk = samples.photometric == tifffile.PHOTOMETRIC.SEPARATED
        if not samples.is_supported or (is_cmyk and page.iccprofile and page.bitspersample == 8):
            return _read_with_pillow(path)
        stored = np.moveaxis(page.asarray(), 0, -1) if page.axes == "SYX" else page.asarray()
        stored = np.atleast_3d(stored)
        pixels = samples.convert_colors(
            stored[..., : samples.color_count + len(samples.band_indices)]
        )
        if samples.alpha_indices:
            alpha = stored[..., samples.alpha_indices[:1]]
            pixels = samples.divide_by_alpha(pixels, alpha) if samples.is_premultiplied else pixels
            pixels = np.dstack([pixels, alpha])
        if page.bitspersample < 8 and samples.photometric != tifffile.PHOTOMETRIC.PALETTE:
            pixels = expand_bit_depth(pixels, page.bitspersample)
        pixels = pixels[..., 0] if pixels.shape[2] == 1 else pixels
        return DecodedImage(samples.orientation.apply(pixels), page.iccprofile)


def _read_with_pillow(path: Path) -> DecodedImage:
    with wrap_read_errors(path), open_pillow_image(path) as image:
        has_one_image = image.format in (*_SINGLE_IMAGE_FORMATS, "TIFF")  # TIFF is checked above
        if getattr(image, "is_animated", False) and not has_one_image:
            raise ValueError(_MULTIPLE_IMAGES_MESSAGE)
        decoded = _decode_full_depth(image, path) or _convert_mode(image)
        profile = _read_bmp_profile(path) if image.format == "BMP" else decoded.icc_profile
        orientation = Orientation.from_exif(image.getexif().get(ExifTags.Base.Orientation, 1))
    return DecodedImage(orientation.apply(decoded.pixels), profile)


def _decode_full_depth(image: Image.Image, path: Path) -> DecodedImage | None:
    """Decode the formats whose color Pillow truncates to 8 bits; return None for others."""
    profile = image.info.get("icc_profile")
    if image.format == "PNG":
        return DecodedImage(imagecodecs.png_decode(path.read_bytes()), profile)
    if image.format == "PPM" and image.mode == "RGB":
        import av

        (frame,) = av.CodecContext.create("ppm", "r").decode(av.Packet(path.read_bytes()))
        assert isinstance(frame, av.VideoFrame)
        is_16_bit = frame.format.components[0].bits > 8
        return DecodedImage(frame.to_ndarray(format="rgb48le" if is_16_bit else "rgb24"))
    if image.format == "JPEG2000" and image.mode != "CMYK":
        get_info, decode = imagecodecs.jpeg2k_info, imagecodecs.jpeg2k_decode
    elif image.format == "AVIF":
        get_info, decode = imagecodecs.avif_info, imagecodecs.avif_decode
    else:
        return None
    content = path.read_bytes()
    info = get_info(content)
    pixels = decode(content)
    bit_count = 8 * pixels.itemsize if image.mode in ("P", "PA") else info["bitspersample"]
    return DecodedImage(expand_bit_depth(pixels, bit_count), info["iccprofile"])


def _convert_mode(image: Image.Image) -> DecodedImage:
    profile = image.info.get("icc_profile")
    if image.mode in ("L", "LA", "RGB", "RGBA", "F"):
        return DecodedImage(np.asarray(image), profile)
    if image.mode.startswith("I"):
        return DecodedImage(np.asarray(image, np.uint16), profile)
    if image.mode == "CMYK" and profile and profile[16:20] == b"CMYK":
        srgb = ImageCms.createProfile("sRGB")
        converted = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB")
        return DecodedImage(np.asarray(converted))
    mode = "RGBA" if image.has_transparency_data else "RGB"
    return DecodedImage(np.asarray(image.convert(mode)), profile)


def _read_bmp_profile(path: Path) -> bytes | None:
    """Return the profile embedded in a BITMAPV5HEADER, which Pillow and imagecodecs ignore."""
    content = path.read_bytes()[14:]  # offsets start after the file header
    if content[:4] != struct.pack("<I", 124) or content[56:60] != b"DEBM":
        return None
    offset, size = struct.unpack_from("<II", content, 112)
    return content[offset : offset + size]


def check_image_format(path: Path, pixels: Array, icc_profile: bytes | None = None) -> None:
    """Raise ValueError if the format of `path` would lose bit depth, alpha or the color space."""
    format = Image.registered_extensions().get(path.suffix.lower())
    if format not in ("JPEG", *_FORMATS_WITHOUT_PROFILE, *_ALPHA_FORMATS):
        raise ValueError(f"cannot write {path.name}: expected an image suffix, such as .png")
    supported_dtypes = (np.uint8, np.uint16) if format in ("PNG", "JPEG2000") else (np.uint8,)
    if format != "TIFF" and pixels.dtype not in supported_dtypes:
        alternatives = ".png or .tif" if pixels.dtype == np.uint16 else ".tif"
        raise ValueError(f"{path.name} cannot hold {pixels.dtype} pixels; use {alternatives}")
    if pixels.shape[2:] in ((2,), (4,)) and format not in _ALPHA_FORMATS:
        raise ValueError(f"{path.name} cannot hold an alpha channel; use .png or .tif")
    is_codestream = format == "JPEG2000" and path.suffix.lower() in _CODESTREAM_SUFFIXES
    if (format in _FORMATS_WITHOUT_PROFILE or is_codestream) and not _is_srgb(icc_profile):
        raise ValueError(f"{path.name} cannot hold the ICC profile; use .png or .tif")


def _is_srgb(icc_profile: bytes | None) -> bool:
    """Return True if viewers, which assume sRGB, show the same colors without `icc_profile`."""
    return not icc_profile or ImageCms.getProfileDescription(io.BytesIO(icc_profile)).startswith(
        "sRGB"
    )


def write_image(path: Path, image: DecodedImage) -> None:
    """Write `image` in the format of `path.suffix`."""
    pixels, profile, suffix = (
        np.ascontiguousarray(image.pixels),
        image.icc_profile,
        path.suffix.lower(),
    )
    check_image_format(path, pixels, profile)
    format = Image.registered_extensions()[suffix]
    if format == "TIFF":
        channel_count = np.atleast_3d(pixels).shape[2]
        tifffile.imwrite(
            path,
            pixels,
            photometric="rgb" if channel_count > 2 else "minisblack",
            extrasamples=None if channel_count % 2 else ["unassalpha"],
            iccprofile=profile,
            compression="zlib",
        )
    elif format == "PNG":
        path.write_bytes(imagecodecs.png_encode(pixels, level=3, iccprofile=profile))
    elif format == "JPEG2000":
        options = (
            {"codecformat": "j2k"} if suffix in _CODESTREAM_SUFFIXES else {"iccprofile": profile}
        )
        path.write_bytes(
            imagecodecs.jpeg2k_encode(pixels, planar=False, reversible=True, **options)
        )
    else:
        encoded = io.BytesIO()  # Pillow does not detect a partial write to a file
        Image.fromarray(pixels).save(
            encoded, format, icc_profile=profile, **_ENCODER_OPTIONS.get(format, {})
        )
        path.write_bytes(encoded.getbuffer())


def can_transcode_jpeg(source: Path, output: Path) -> bool:
    """Return whether the content of `source` and the suffix of `output` are both JPEG."""
    with source.open("rb") as file:
        is_jpeg = file.read(len(_JPEG_SIGNATURE)) == _JPEG_SIGNATURE
    return is_jpeg and Image.registered_extensions().get(output.suffix.lower()) == "JPEG"


def transcode_jpeg(source: Path, output: Path) -> None:
    """Copy a JPEG losslessly, without any metadata but the ICC profile and the orientation."""
    content = bytes(imagecodecs.jpeg_transcode(source.read_bytes(), copy="icc", optimize=True))
    with open_pillow_image(source) as image:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    if orientation in range(2, 9):  # partial blocks at the borders cannot be flipped losslessly
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = int(orientation)
        payload = exif.tobytes()
        app1_segment = struct.pack(">HH", 0xFFE1, len(payload) + 2) + payload
        content = content[:2] + app1_segment + content[2:]
    output.write_bytes(content)
