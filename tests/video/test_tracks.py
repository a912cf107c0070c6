"""`track_objects` on masks with known objects, and on public clips."""

import os
from pathlib import Path

import numpy as np
import pytest

from ranksplit.video import Frame, separate, track_objects

HEIGHT, WIDTH = 120, 240


def make_frames(get_boxes, frame_count=100, occluder=slice(0), interval=0.04):
    """`get_boxes(index)` lists (x, y, width, height). The columns in `occluder` are erased."""
    y, x = np.ogrid[:HEIGHT, :WIDTH]
    for index in range(frame_count):
        mask = np.zeros((HEIGHT, WIDTH), bool)
        for left, top, width, height in get_boxes(index):
            mask |= (left <= x) & (x < left + width) & (top <= y) & (y < top + height)
        mask[:, occluder] = False
        yield Frame(index, index * interval, mask, mask, None, None, interval)


def test_points_have_the_centroid_and_box_of_the_pixels():
    (track,) = track_objects(make_frames(lambda i: [(2 * i, 10, 10, 30), (2 * i, 40, 20, 5)]))
    assert (track.id, track.first_frame, track.last_frame, len(track.points)) == (1, 0, 99, 100)
    assert track.points[7] == pytest.approx((1, 7, 0.28, 19.75, 28.875, 14, 10, 20, 35, 400))


def test_fragments_of_one_person_are_one_track():
    def get_parts(i):
        return [(2 * i + 5, 10, 10, 10), (2 * i, 22, 20, 30), (2 * i + 1, 57, 18, 30)]

    (track,) = track_objects(make_frames(get_parts))
    assert {(point.y, point.height) for point in track.points} == {(10, 77)}


def test_small_region_is_a_track_only_once_it_leaves_a_large_object():
    frames = make_frames(lambda i: [(i, 5, 20, 50), (i + 10, 85, 8, 6)])
    assert len(track_objects(frames)) == 1
    frames = make_frames(lambda i: [(i, 5, 20, 50), (3 * i + 10, 85, 8, 6)])
    assert len(track_objects(frames)) == 2


def test_neighbors_that_move_together_are_separate_tracks():
    frames = make_frames(lambda i: [(2 * i, 20, 16, 60), (2 * i + 24, 22, 16, 58)])
    assert [len(track.points) for track in track_objects(frames)] == [100, 100]


@pytest.mark.parametrize("speed", [2, 5])
def test_crossing_objects_keep_their_identities(speed):
    frames = make_frames(
        lambda i: [(10 + speed * i, 30, 20, 50), (210 - speed * i, 35, 20, 50)], 200 // speed
    )
    rightward, leftward = sorted(track_objects(frames), key=lambda track: track.points[0].x)
    steps = speed * np.arange(200 // speed)
    np.testing.assert_allclose([point.x for point in rightward.points], 10 + steps, atol=1)
    np.testing.assert_allclose([point.x for point in leftward.points], 210 - steps, atol=1)


@pytest.mark.parametrize(("speed", "occluder_width"), [(1, 4), (1, 12), (2, 12), (2, 50), (4, 80)])
def test_identity_survives_an_occluder(speed, occluder_width):
    occluder = slice(90, 90 + occluder_width)
    frames = make_frames(lambda i: [(speed * i, 30, 20, 50)], 220 // speed, occluder)
    (track,) = track_objects(frames)
    assert (track.first_frame, track.last_frame) == (0, 220 // speed - 1)


def test_object_that_stops_and_turns_back_is_one_track():
    (track,) = track_objects(make_frames(lambda i: [(min(4 * i, 100, 396 - 4 * i), 30, 20, 50)]))
    assert len(track.points) == 100


def test_object_faster_than_its_size_is_one_track():
    (track,) = track_objects(make_frames(lambda i: [(20 * i, 5 * i, 6, 6)]))
    assert len(track.points) == 12


def test_arrival_where_another_object_left_is_a_new_track():
    frames = make_frames(lambda i: [(140 + 4 * i, 30, 20, 50), (370 - 4 * i, 30, 20, 50)][i > 25 :])
    assert [track.first_frame for track in track_objects(frames)] == [0, 33]


def test_flicker_is_not_a_track():
    rng = np.random.default_rng(0)
    frames = make_frames(lambda i: [(*rng.integers(0, 110, 2), 3, 3), (200, 50, 9 * (i < 8), 9)])
    assert not track_objects(frames)


def test_time_lapse():
    frames = make_frames(lambda i: [(5 * i, 30, 20, 20)][: i != 9], 20, interval=60)
    assert [len(track.points) for track in track_objects(frames)] == [19]


def test_filters_and_invalid_arguments():
    frames = list(make_frames(lambda i: [(2 * i, 5, 5, 5), (8 * i, 50, 10, 10)]))
    assert len(track_objects(frames)) == 2
    assert [track.points[0].y for track in track_objects(frames, min_area=26)] == [50]
    assert [track.points[0].y for track in track_objects(frames, min_duration=2)] == [5]
    with pytest.raises(ValueError, match="min_area=-1"):
        track_objects(frames, min_area=-1)
    with pytest.raises(ValueError, match="frame 0 follows frame 99"):
        track_objects(frames + frames)


@pytest.mark.skipif("RANKSPLIT_DATA" not in os.environ, reason="RANKSPLIT_DATA is not set")
def test_cars_are_counted():
    path = Path(os.environ["RANKSPLIT_DATA"], "clips", "car-detection.mp4")
    assert len(track_objects(separate(path))) == 4
