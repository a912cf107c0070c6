"""Tensors as input, and `device=`: on a GPU if available, otherwise on torch's CPU device."""

import numpy as np
import pytest

from ranksplit.backends import gpu
from ranksplit.cli import main
from ranksplit.video import BackgroundSubtractor, separate
from ranksplit.video.synthetic import make_street_clip

torch = pytest.importorskip("torch")
HAS_CUDA = torch.cuda.is_available()
FRAMES = make_street_clip(24, 48, 64).frames


def compute_masks(frames, **options):
    return np.stack([frame.mask for frame in separate(frames, **options)])


@pytest.fixture
def upload_sizes(monkeypatch):
    """The size of each array uploaded to the device."""
    sizes = []

    class RecordingBackend(gpu.TorchBackend):
        def get_free_memory(self):
            return 2e8

        def upload(self, array):
            sizes.append(np.prod(array.shape))
            return super().upload(array)

    template = torch.zeros(1, device="cuda" if HAS_CUDA else "cpu")
    monkeypatch.setattr(gpu, "create_backend", lambda name: RecordingBackend(template))
    return sizes


@pytest.mark.parametrize("method", [None, "ialm"])
def test_masks_match_the_cpu(method, upload_sizes, tmp_path):
    frames = FRAMES[:, ::2, ::2, 0] if method else FRAMES  # small enough to need no compiler
    np.save(tmp_path / "a.npy", frames)
    expected = compute_masks(frames, method=method)
    assert expected.any() and not upload_sizes
    options = ["--device", "cuda", "--outputs", "mask", *["--method", method] * bool(method)]
    with pytest.raises(SystemExit) as exit_info:
        main(["video", str(tmp_path / "a.npy"), "-o", str(tmp_path / "out"), *options])
    assert not exit_info.value.code
    assert max(upload_sizes) >= (frames.size if method else 1000)
    assert np.mean(np.load(tmp_path / "out/mask.npy") != expected) < 1e-4


def test_tensor_input():
    tensor = torch.tensor(FRAMES, device="cuda" if HAS_CUDA else "cpu").float().requires_grad_()
    totals = set()
    actual = compute_masks(
        tensor, roi=tensor[0, ..., 0] >= 0, progress=lambda _, total: totals.add(total)
    )
    np.testing.assert_array_equal(actual, compute_masks(FRAMES.astype("f4")))
    assert totals == {len(FRAMES)}
    assert not BackgroundSubtractor().apply(tensor[0]).any()


def test_cpu_only_options_reject_a_device(upload_sizes):
    with pytest.raises(ValueError, match="'lsd' does not run on a GPU"):
        separate(FRAMES, method="lsd", device="cuda")
    with pytest.raises(ValueError, match="CPU only"):
        separate(FRAMES, live=True, device="cuda")


@pytest.mark.skipif(HAS_CUDA, reason="a GPU is available")
def test_missing_gpu_fails_before_reading_input(tmp_path, capsys):
    with pytest.raises(ValueError, match="no such GPU"):
        separate("absent.mp4", device="cuda")
    with pytest.raises(SystemExit) as exit_info:
        main(["video", "a.mp4", "b.mp4", "-o", str(tmp_path / "out"), "--device", "cuda"])
    (line,) = capsys.readouterr().err.splitlines()
    assert exit_info.value.code == 2 and "no such GPU" in line
    assert not (tmp_path / "out").exists()
