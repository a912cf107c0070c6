import csv
import json

import numpy as np
import pytest
import tifffile
from PIL import Image
from problems import make_planted_problem
from skimage import data

import ranksplit as rs
from ranksplit import cli
from ranksplit.comparison.pipeline import detect_input_type
from ranksplit.video.synthetic import make_street_clip


def save_images(directory, images):
    directory.mkdir()
    for name, image in images.items():
        Image.fromarray(image).save(directory / name)
    return directory


@pytest.fixture
def csv_path(tmp_path):
    X = make_planted_problem(50, 20, 2, outliers=0.02).X
    X[3, 4] = np.nan
    np.savetxt(tmp_path / "table.csv", X, delimiter=",")
    return tmp_path / "table.csv"


def test_csv_json_and_summary_agree(run_compare, csv_path, tmp_path):
    summary = run_compare(csv_path, "--methods", "pcp, lsd", "--method", "auto", "--noise", 0.02)
    assert summary == json.loads((tmp_path / "out/comparison.json").read_text())
    with (tmp_path / "out/comparison.csv").open() as file:
        pcp, lsd, auto = csv.DictReader(file)
    assert float(auto["error"]) == summary["methods"][2]["error"]
    assert (pcp["method"], pcp["failure"], lsd["error"]) == ("pcp", "", "")
    assert "missing entries" in lsd["failure"]
    assert "already exists" in run_compare(csv_path, expect_error=True)


def test_table_is_printed(csv_path, tmp_path, capsys):
    with pytest.raises(SystemExit):
        cli.main(["compare", str(csv_path), "-o", str(tmp_path / "out"), "--methods", "pcp,lsd"])
    header, pcp, lsd, *_ = capsys.readouterr().out.splitlines()
    assert header.split()[:2] == ["method", "rank"] and pcp.startswith("pcp") and "missing" in lsd


def test_large_matrix_and_truth_are_subsampled_equally(run_compare, tmp_path, monkeypatch):
    monkeypatch.setattr("ranksplit.comparison.subsampling._MAX_ENTRIES", 4000)
    X, truth, *_ = make_planted_problem(300, 40, 2, outliers=0.05)
    np.save(tmp_path / "X.npy", X)
    np.save(tmp_path / "L.npy", truth)
    options = tmp_path / "X.npy", "--truth", tmp_path / "L.npy", "--method", "auto", "--overwrite"
    summary = run_compare(*options)
    assert "100 x 40 of the 300 x 40" in summary["notes"][0]
    assert summary["methods"][0]["error"] < 1e-4
    assert run_compare(*options, "--whole")["notes"] == []


def test_video_scores_match_separate(run_compare, tmp_path):
    clip = make_street_clip(20, 48, 64)
    gray_frames = clip.frames[..., 0]  # small enough to skip JIT compilation
    frames = save_images(tmp_path / "in", {f"in{n + 1}.png": f for n, f in enumerate(gray_frames)})
    masks = save_images(tmp_path / "gt", {f"gt{n + 1}.png": clip.masks[n] for n in (5, 17)})
    summary = run_compare(frames, "--truth", masks, "--methods", "auto,nnwnn")
    for row, method in zip(summary["methods"], (None, "nnwnn"), strict=True):
        actual_masks = np.stack(
            [frame.mask for frame in rs.video.separate(gray_frames, method=method)]
        )
        assert (
            row["f_measure"]
            == rs.metrics.f_measure(clip.masks[[5, 17]], actual_masks[[5, 17]])
            > 0.5
        )
    assert summary["notes"] == ["2 of the 20 frames have labels and are scored."]
    assert "labels none" in run_compare(
        frames, "--truth", masks, "--end", 4, "--overwrite", expect_error=True
    )


def test_large_video_is_subsampled_with_a_note(run_compare, tmp_path):
    clip = make_street_clip(16, 240, 320)
    np.save(tmp_path / "clip.npy", clip.frames)
    np.save(tmp_path / "masks.npy", clip.masks)
    options = "--truth", tmp_path / "masks.npy", "--frames", 12, "--method", "auto", "--overwrite"
    summary = run_compare(tmp_path / "clip.npy", *options)
    assert summary["methods"][0]["f_measure"] > 0.6
    for text in (" ".join(summary["notes"]), (tmp_path / "out/report.html").read_text()):
        assert "Only 12 frames" in text and "320 x 240 to 160 x 120" in text
    np.save(tmp_path / "masks.npy", clip.masks[:, ::2])
    assert "truth is 320 x 120" in run_compare(tmp_path / "clip.npy", *options, expect_error=True)


def test_images_are_matched_to_truth_by_name(run_compare, tmp_path):
    clean = {"a": data.camera()[100:140, 200:240], "b": data.camera()[300:340, 200:240]}
    impulse_mask = np.random.default_rng(0).random((40, 40)) < 0.1
    noisy = {name: np.where(impulse_mask, 255, image) for name, image in clean.items()}
    source = save_images(
        tmp_path / "noisy", {f"{name}.png": image for name, image in noisy.items()}
    )
    truth = save_images(tmp_path / "clean", {f"{name}.bmp": image for name, image in clean.items()})
    (row,) = run_compare(source, "--truth", truth, "--method", "auto")["methods"]
    for name, score in (("psnr", rs.metrics.psnr), ("fsim", rs.metrics.fsim)):
        scores = [score(clean[key], rs.image.denoise(noisy[key])) for key in clean]
        assert row[name] == pytest.approx(np.mean(scores))
    (truth / "b.bmp").unlink()
    assert "no image named b" in run_compare(
        source, "--truth", truth, "--overwrite", expect_error=True
    )


def test_clean_image_is_cropped_and_infinite_psnr_is_valid_json(run_compare, tmp_path):
    Image.fromarray(data.camera()).save(path := tmp_path / "camera.png")
    summary = run_compare(path, "--truth", path)
    assert [row["psnr"] for row in summary["methods"]] == ["inf"] * 12
    assert "central 129 x 129" in summary["notes"][0]
    assert "No impulse noise" in summary["notes"][1]


def test_input_type_is_detected_from_content(tmp_path):
    tifffile.imwrite(tmp_path / "one.tif", np.zeros((8, 8, 3), np.uint8))
    tifffile.imwrite(tmp_path / "many.tif", np.zeros((6, 8, 8), np.uint8))
    mixed = save_images(
        tmp_path / "mixed", {f"{n}.png": np.zeros((8, n + 1), "u1") for n in range(30)}
    )
    paths = tmp_path / "one.tif", tmp_path / "many.tif", mixed
    assert list(map(detect_input_type, paths)) == ["images", "video", "images"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--methods", "pcp,pcq"], "unknown method 'pcq'"),
        (["--methods", ","], "no methods"),
        (["--noise", 10], "between 0 and 1"),
        (["--noise-kind", "random"], "needs --noise"),
        (["--scale", 0.5], "--scale does not apply to matrix"),
        (["--kind", "sound"], "unknown kind"),
        (["--truth", "nowhere.csv"], "does not exist"),
    ],
)
def test_invalid_options_fail_without_output(run_compare, csv_path, tmp_path, options, message):
    assert message in run_compare(csv_path, *options, expect_error=True)
    assert not list(tmp_path.glob("out/*"))


def test_failure_of_all_methods_is_an_error(run_compare, csv_path):
    assert "every method failed" in run_compare(csv_path, "--method", "lsd", expect_error=True)


def test_output_never_replaces_the_input(run_compare, csv_path, tmp_path):
    (tmp_path / "out").mkdir()
    source = csv_path.rename(tmp_path / "out/comparison.csv")
    assert "would replace the input" in run_compare(source, "--overwrite", expect_error=True)
