"""F-measure on every labelled frame of each sequence, compared with OpenCV.

python benchmarks/video_quality.py DATA_DIRECTORY [--only default live] [--sets video_hard]
"""

import argparse
from pathlib import Path

import numpy as np
from harness import start_table
from video_peers import get_subtractors

from ranksplit.io.frames import open_frame_sources
from ranksplit.io.frames.annotations import find_ground_truth_files, read_labels
from ranksplit.metrics.masks import ConfusionCounts, compute_confusion


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="contains SET/NAME/input and SET/NAME/groundtruth")
    parser.add_argument("--only", nargs="+", help="run only these subtractors")
    parser.add_argument("--sets", nargs="+", default=["video", "video_hard", "video_moving"])
    arguments = parser.parse_args()
    subtractors = {
        k: v for k, v in get_subtractors().items() if not arguments.only or k in arguments.only
    }
    for name in arguments.sets:
        print_row, scores = start_table(name, *subtractors), []
        for directory in sorted(path.parent for path in arguments.data.glob(f"{name}/*/input")):
            scores.append(score_sequence(directory, subtractors.values()))
            print_row(directory.name, *(f"{value:.3f}" for value in scores[-1]))
        groups = {"mean": scores}
        if name != "video":  # every second sequence was held out while choosing the constants
            groups |= {"mean, tuned": scores[::2], "mean, held out": scores[1::2]}
        for label, group in groups.items():
            print_row(label, *(f"{value:.3f}" for value in np.mean(group, axis=0)))


def score_sequence(directory, subtractors):
    (source,) = open_frame_sources(str(directory / "input"))
    frames = np.stack([frame.image for frame in source.read()])
    # Where a sequence has two sets of labels, CDnet's sorts last.
    files = find_ground_truth_files(max(directory.glob("groundtruth*")), source)
    truth = {index: read_labels(path) for index, path in files.items()}
    return [compute_f_measure(run(frames), truth) for run in subtractors]


def compute_f_measure(masks, truth):
    counts = (compute_confusion(truth[i], mask) for i, mask in enumerate(masks) if i in truth)
    return sum(counts, ConfusionCounts()).f_measure


if __name__ == "__main__":
    main()
