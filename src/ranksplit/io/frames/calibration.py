"""The calibration of a TIFF stack: pixel size, the meaning of its first axis, and frame times.

A calibration is a mapping with tifffile's `resolution`, `resolutionunit` and `metadata`, and with
`imagej` and `ome` for the dialect, `axis`, and `times` in seconds if they are irregular.
"""

import warnings
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import tifffile

from ranksplit._utils.typing import Array
from ranksplit.io.frames.source import DEFAULT_FRAME_RATE

_IMAGEJ_KEYS = ("unit", "yunit", "zunit", "spacing", "finterval", "fps", "tunit")
_OME_KEYS = ("PhysicalSize", "TimeIncrement")
_SECONDS_PER_UNIT = {
    **dict.fromkeys(("fs", "femtosecond"), 1e-15),
    **dict.fromkeys(("ps", "psec", "picosecond"), 1e-12),
    **dict.fromkeys(("ns", "nsec", "nanosecond"), 1e-9),
    **dict.fromkeys(("us", "usec", "microsec", "microsecond"), 1e-6),
    **dict.fromkeys(("ms", "msec", "millisec", "millisecond"), 1e-3),
    **dict.fromkeys(("s", "sec", "second"), 1),
    **dict.fromkeys(("m", "min", "minute"), 60),
    **dict.fromkeys(("h", "hr", "hour"), 3600),
    **dict.fromkeys(("d", "day"), 86_400),
    "week": 604_800,
}
_OME_LENGTH_UNITS = {
    **dict.fromkeys(("um", "micron", "micrometer"), "\N{MICRO SIGN}m"),
    **dict.fromkeys(("nm", "nanometer"), "nm"),
    **dict.fromkeys(("mm", "millimeter"), "mm"),
    **dict.fromkeys(("cm", "centimeter"), "cm"),
    **dict.fromkeys(("m", "meter"), "m"),
    **dict.fromkeys(("in", "inch"), "in"),
    **dict.fromkeys(("\N{LATIN SMALL LETTER A WITH RING ABOVE}", "angstrom"), "\u00c5"),
    **{unit: unit for unit in ("pm", "km", "pixel")},
}


def read_calibration(file: tifffile.TiffFile, series_index: int, axis: str) -> dict[str, Any]:
    """Return the calibration of a series whose frames are along `axis`."""
    series = file.series[series_index]
    metadata = {k: v for k, v in (file.imagej_metadata or {}).items() if k in _IMAGEJ_KEYS}
    times = None
    if series.kind == "ome" and file.ome_metadata:
        images = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
        pixels = (images[series_index] if isinstance(images, list) else images)["Pixels"]
        metadata = {key: value for key, value in pixels.items() if key.startswith(_OME_KEYS)}
        if axis == "T" and "Plane" in pixels and "T" in series.coord_units:
            times = _convert_times(series.coords["T"], series.coord_units["T"])
    return {
        "resolution": series.keyframe.resolution,
        "resolutionunit": series.keyframe.resolutionunit,
        "metadata": metadata,
        "imagej": file.is_imagej,
        "ome": file.is_ome,
        "axis": axis if axis in "ZC" else "T",
        "times": times,
    }


def _convert_times(times: Array, unit: str) -> list[float] | None:
    seconds = (times - times[0]) * float(_get_seconds(unit) or 0)
    return seconds.tolist() if np.all(np.diff(seconds) > 0) else None


def _look_up_unit[T](table: Mapping[str, T], unit: object) -> T | None:
    """Look up a unit in any case and number. ImageJ escapes the micro sign."""
    name = str(unit).strip().casefold().replace("\\u00b5", "u").replace("\u03bc", "u")
    return table.get(name) or table.get(name.removesuffix("s"))


def _get_seconds(unit: str) -> float | None:
    seconds = _look_up_unit(_SECONDS_PER_UNIT, unit)
    if seconds is None:
        warnings.warn(f"unknown time unit {unit!r}; the frame times are ignored", stacklevel=1)
    return seconds


def _get_interval(metadata: Mapping[str, Any]) -> float:
    """Return the declared seconds per frame, or 0."""
    interval = metadata.get("finterval") or metadata.get("TimeIncrement")
    unit = metadata.get("tunit") or metadata.get("TimeIncrementUnit") or "s"
    return float(interval * (_get_seconds(unit) or 0)) if interval else 0.0


def get_frame_rate(calibration: Mapping[str, Any]) -> Fraction:
    metadata, times = calibration["metadata"], calibration["times"]
    interval = np.median(np.diff(times)) if times else _get_interval(metadata)
    rate = 1 / interval if interval else metadata.get("fps")
    return Fraction(rate).limit_denominator(1_000_000) if rate else DEFAULT_FRAME_RATE


def make_tiff_options(
    calibration: Mapping[str, Any], frames: Array, frame_indices: Sequence[int], fits_imagej: bool
) -> dict[str, Any]:
    """Return tifffile's keywords. OME replaces ImageJ's dialect where that cannot be used."""
    keys = ("resolution", "resolutionunit", "imagej", "ome")
    options = {key: calibration[key] for key in keys if key in calibration}
    metadata = dict(calibration.get("metadata", {}))
    if options.get("imagej") and not fits_imagej:
        options |= {"imagej": False, "ome": True}
        metadata = _convert_to_ome(metadata, options["resolution"])
    times = calibration.get("times")
    if times and max(frame_indices) < len(times):
        metadata["Plane"] = {"DeltaT": [times[index] for index in frame_indices]}
    metadata["axes"] = calibration.get("axis", "T") + "YXS"[: frames.ndim - 1]
    return options | {"metadata": metadata}


def _convert_to_ome(metadata: Mapping[str, Any], resolution: Sequence[float]) -> dict[str, Any]:
    converted = {key: value for key, value in metadata.items() if key.startswith(_OME_KEYS)}
    sizes = 1 / resolution[0], 1 / resolution[1], metadata.get("spacing")
    for axis, size in zip("XYZ", sizes, strict=True):
        unit = metadata.get(f"{axis.lower()}unit", metadata.get("unit"))
        if size and (ome_unit := _look_up_unit(_OME_LENGTH_UNITS, unit)):
            converted |= {f"PhysicalSize{axis}": size, f"PhysicalSize{axis}Unit": ome_unit}
    if interval := _get_interval(metadata) or 1 / (metadata.get("fps") or np.inf):
        converted |= {"TimeIncrement": interval, "TimeIncrementUnit": "s"}
    return converted
