"""Helpers shared by the scripts that reproduce published experiments."""

import argparse
from pathlib import Path

import numpy as np
from harness import start_table
from PIL import Image

from ranksplit.io.directories import list_image_files
from ranksplit.io.frames import open_frame_sources
from ranksplit.io.frames.annotations import find_ground_truth_files, read_labels
from ranksplit.io.frames.transforms import downscale_image

# GoDec fixes the rank and the count of outliers, so it is in neither group.
GROUPS = {
    "convex": ("pcp", "lsd", "mamr", "rmamr"),
    "non-convex": ("tnn", "nnnop", "nnwnn", "nonlrsd", "gnnlsm", "gnrpca"),
}


def make_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="directory that contains video/ and images/")
    return parser


def to_grayscale(pixels):
    return (pixels @ np.float32([0.299, 0.587, 0.114])).round().astype(np.uint8)


def load_spaced_frames(directory, count, scale=None):
    """Return evenly spaced grayscale frames by index, and `scale` (default: about 160 x 120)."""
    paths = list_image_files(directory / "input")
    indices = np.linspace(0, len(paths) - 1, min(count, len(paths))).round().astype(int)
    frames = {
        int(index): to_grayscale(np.asarray(Image.open(paths[index]).convert("RGB")))
        for index in indices
    }
    scale = scale or min(1.0, (160 * 120 / frames[0].size) ** 0.5)
    return {index: downscale_image(frame, scale) for index, frame in frames.items()}, scale


def load_labeled_clip(directory, count=40, scale=None):
    """Return frames, and labels by index. Unlabeled frames are kept: many show the empty scene."""
    frames, scale = load_spaced_frames(directory, count, scale)
    (source,) = open_frame_sources(str(directory / "input"))
    paths = find_ground_truth_files(
        max(directory.glob("groundtruth*")), source
    )  # CDnet's labels sort last
    truth = {
        position: read_labels(paths[index], scale)
        for position, index in enumerate(frames)
        if index in paths
    }
    return np.stack(list(frames.values())), truth


def extract_metric(comparison, name):
    """Return the metric `name` by method; exit if any method failed."""
    for record in comparison.rows:
        if record["failure"]:
            raise SystemExit(f"{record['method']} failed: {record['failure']}")
    return {record["method"]: record[name] for record in comparison.rows}


def print_method_table(title, columns, format_spec):
    """Print {column: {method: value}} with a row for each method and group, and their means."""
    methods = next(iter(columns.values()))
    values = {method: [column[method] for column in columns.values()] for method in methods}
    for group, members in GROUPS.items():
        values[f"{group} mean"] = np.mean([values[method] for method in members], axis=0)
    print_row = start_table(title, *columns, "mean")
    for name, cells in values.items():
        print_row(name, *(f"{cell:{format_spec}}" for cell in (*cells, np.mean(cells))))
