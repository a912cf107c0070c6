import csv

import numpy as np
import pytest
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio

from ranksplit.metrics import fsim, psnr


@pytest.fixture
def pair():
    i, j = np.indices((64, 64))
    truth = ((i**2 + 3 * j**2) // 16 % 256).astype(np.uint8)
    return truth, np.where((i % 5 == 0) & (j % 7 == 0), np.uint8(255), truth)


def test_psnr_matches_scikit_image(pair):
    assert psnr(*pair) == pytest.approx(peak_signal_noise_ratio(*pair))
    assert psnr(pair[0], pair[0]) == np.inf


def test_fsim_matches_reference_implementation(pair):
    assert fsim(*pair) == pytest.approx(0.908975829941, abs=1e-9)


@pytest.mark.parametrize("metric", [psnr, fsim])
def test_metrics_are_invariant_to_bit_depth(metric, pair):
    truth, estimate = pair
    assert metric(truth / 255, estimate / 255) == pytest.approx(metric(*pair))
    assert metric(truth * np.uint16(257), estimate * np.uint16(257)) == pytest.approx(metric(*pair))
    assert metric(truth * 2.0, estimate * 2.0, peak=510) == pytest.approx(metric(*pair))


def test_fsim_of_constant_images_is_one():
    assert fsim(np.zeros((9, 9)), np.zeros((9, 9))) == 1


@pytest.mark.parametrize("metric", [psnr, fsim])
def test_rejects_shape_mismatch_and_unknown_peak(metric, pair):
    with pytest.raises(ValueError, match="shape"):
        metric(pair[0], pair[1][1:])
    with pytest.raises(ValueError, match="peak="):
        metric(pair[0] * 1.0, pair[1] * 1.0)


def test_metrics_match_published_values(image_directory):
    for row in csv.DictReader((image_directory / "iqa/values.csv").read_text().splitlines()):
        pair = [
            np.asarray(Image.open(image_directory / "iqa" / row[k]))
            for k in ("reference", "distorted")
        ]
        if row["fsim"]:
            assert fsim(*pair, chromatic=False) == pytest.approx(float(row["fsim"]), abs=1e-4)
        if row["fsimc"]:
            assert fsim(*pair) == pytest.approx(float(row["fsimc"]), abs=1e-4)
        if row["psnr"]:
            assert psnr(*pair) == pytest.approx(float(row["psnr"]), abs=0.005)


@pytest.mark.parametrize("metric", [psnr, fsim])
def test_rejects_mismatched_units(metric, pair):
    truth, estimate = pair
    for mixed in ((truth, estimate / 255), (truth / 255, estimate), (truth, estimate.astype("u2"))):
        with pytest.raises(ValueError, match="same units"):
            metric(*mixed)
