"""The color tags of a video, as code points of ITU-T H.273."""

from typing import NamedTuple

import av
from av.video.reformatter import ColorPrimaries, ColorTrc

_BT709, _BT601 = 1, 6
_SUPPORTED_MATRICES = {_BT709, 4, 5, _BT601, 7, 9}  # those that FFmpeg's scaler converts
_UNSUPPORTED_MATRICES = {
    **dict.fromkeys((8, 16, 17), "YCgCo"),
    10: "BT.2020 constant luminance",
    11: "SMPTE 2085",
    **dict.fromkeys((12, 13), "chromaticity-derived"),
    14: "ICtCp",
    15: "IPT-C2",
}


class ColorTags(NamedTuple):
    """`matrix` converts between YCbCr and RGB; the others say how to display the RGB values."""

    matrix: int
    primaries: int = ColorPrimaries.UNSPECIFIED
    transfer: int = ColorTrc.UNSPECIFIED


def get_default_matrix(width: int, height: int) -> int:
    """Return the matrix that players assume without a tag: BT.709 for HD, otherwise BT.601."""
    return _BT709 if width >= 1280 or height > 576 else _BT601


def read_color_tags(frame: av.VideoFrame) -> ColorTags:
    matrix = frame.colorspace
    if matrix in _UNSUPPORTED_MATRICES:
        raise ValueError(
            f"its color matrix, {_UNSUPPORTED_MATRICES[matrix]}, is not supported; "
            "convert the video to BT.709 or RGB"
        )
    if matrix not in _SUPPORTED_MATRICES:
        matrix = get_default_matrix(frame.width, frame.height)
    return ColorTags(matrix, frame.color_primaries, frame.color_trc)
