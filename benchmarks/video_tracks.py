"""The number of tracks, beside the number of objects in each video.

python benchmarks/video_tracks.py DATA_DIRECTORY
"""

import argparse
from pathlib import Path

from harness import start_table

from ranksplit.video import separate, track_objects

# Model-labelled from contact sheets. The last two were not used to design the tracker.
OBJECT_COUNTS = {
    "clips/car-detection.mp4": 4,
    "clips/one-by-one-person-detection.mp4": 6,
    "video/pedestrians/input": 5,
    "video/CAVIAR2/input": 2,
    "video/office/input": 1,
    "video_hard/cdnet-peopleInShade/input": 4,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="contains clips/, video/ and video_hard/")
    data_directory = parser.parse_args().data
    print_row = start_table("video", "objects", "tracks")
    for name, object_count in OBJECT_COUNTS.items():
        tracks = track_objects(separate(data_directory / name))
        print_row(name.split("/")[1], object_count, len(tracks))


if __name__ == "__main__":
    main()
