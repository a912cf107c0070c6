"""`decompose` on paths, and on arrays that the caller modifies after the call."""

import numpy as np
import pytest
import tifffile
from PIL import Image

import ranksplit as rs


@pytest.fixture
def frames():
    rng = np.random.default_rng(0)
    frames = np.repeat(rng.integers(40, 120, (1, 16, 24), np.uint8), 12, axis=0)
    frames[np.arange(12), 5, 2 * np.arange(12)] = 250
    return frames


def write_video(path, frames):
    import av

    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", 25, width=24, height=16, pix_fmt="gray")
        for image in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="gray")))
        container.mux(stream.encode())


def write_directory(path, frames):
    path.mkdir()
    for index, image in enumerate(frames):
        Image.fromarray(image).save(path / f"{index}.png")


@pytest.mark.parametrize("convert_path", [str, lambda path: path])
@pytest.mark.parametrize(
    ("name", "write"),
    [("a.mkv", write_video), ("a", write_directory), ("a.tif", tifffile.imwrite)],
)
def test_path_is_decomposed_as_float32_frames(tmp_path, frames, name, write, convert_path):
    write(tmp_path / name, frames)
    result = rs.decompose(convert_path(tmp_path / name))
    assert result.low_rank.dtype == result.sparse.dtype == np.float32
    np.testing.assert_allclose(result.low_rank + result.sparse + result.noise, frames, atol=1e-3)
    np.testing.assert_array_equal(result.sparse > 50, frames == 250)


def test_frames_over_the_memory_limit_are_refused_before_decoding(tmp_path, frames):
    write_directory(tmp_path / "a", frames)
    (tmp_path / "a" / "5.png").write_bytes(b"never decoded")
    with pytest.raises(MemoryError, match=r"shape \(12, 16, 24\)"):
        rs.decompose(tmp_path / "a", memory_limit=1000)


def test_frame_of_another_shape_is_named(tmp_path, frames):
    write_directory(tmp_path / "a", [*frames, frames[0, :8]])
    with pytest.raises(ValueError, match=r"12\.png has shape \(8, 24\)"):
        rs.decompose(tmp_path / "a")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"standardize": True},
        {"memory_limit": "1MB"},
        {"out": {}},
        {"out": {"low_rank": np.empty((3000, 12))}, "memory_limit": "1MB"},
    ],
)
def test_arguments_may_be_modified_after_the_call(options):
    rng = np.random.default_rng(0)
    X = np.outer(rng.uniform(1, 2, 3000), rng.uniform(1, 2, 12)) + rng.normal(0, 0.01, (3000, 12))
    X[3, 4] = 50
    mask, lod = rng.random(X.shape) > 0.05, np.full(X.shape, 1.2)
    expected = rs.decompose(X.copy(), mask=mask.copy(), lod=lod.copy(), **options)
    actual = rs.decompose(X, mask=mask, lod=lod, **options)
    X[:], mask[:], lod[:] = 0, False, 9
    for name in ("low_rank", "sparse", "noise", "cleaned"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))
