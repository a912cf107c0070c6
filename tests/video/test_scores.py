import math

import numpy as np
import pytest

from ranksplit.metrics.masks import compute_confusion, f_measure
from ranksplit.video import Frame, detect_events
from ranksplit.video.objects import measure_objects


def test_cdnet_labels():
    truth = [255, 255, 255, 255, 0, 50, 85, 170, 0]
    actual = [1, 0, 0, 0, 1, 1, 1, 1, 0]
    score = compute_confusion(truth, actual)
    assert (score.precision, score.recall) == (1 / 3, 1 / 4)
    assert f_measure(truth, actual) == 2 / 7
    assert (
        compute_confusion(truth[:2], actual[:2]) + compute_confusion(truth[2:], actual[2:])
    ).f_measure == 2 / 7
    assert math.isnan(f_measure([False], [False]))


@pytest.mark.parametrize(("truth", "message"), [([0, 0, 0], "shape"), ([0, 128], "128")])
def test_invalid_ground_truth(truth, message):
    with pytest.raises(ValueError, match=message):
        f_measure(truth, [True, False])


def test_small_objects_are_omitted():
    mask = np.zeros((20, 30), bool)
    mask[2:6, 10:15] = mask[15, 3] = True
    assert measure_objects(mask, 2).to_table().tolist() == [[10, 2, 5, 4, 20]]


def test_events_merge_short_gaps_and_omit_short_or_small_objects():
    frames = []
    for index in range(100):
        mask = np.arange(100)[None] < index * (index in (10, 11, 15, 50, 80, 81, 82))
        frames.append(Frame(index, index / 10, mask, mask, mask.astype, None, duration=0.1))
    events = detect_events(frames, min_duration=0.3)
    actual = [(event.first_frame, event.last_frame, event.peak_area) for event in events]
    assert actual == [(10, 15, 15), (80, 82, 82)]
    assert [event.first_frame for event in detect_events(frames, min_area=50)] == [50, 80]
    with pytest.raises(ValueError, match="min_duration=-1"):
        detect_events(frames, min_duration=-1)


def test_probabilities_are_rejected_as_a_mask():
    with pytest.raises(ValueError, match="threshold"):
        f_measure([True, False], [0.9, 0.1])
