"""A learned background that applies to other videos of the same view, and its serialization."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.backends.pool import ThreadPool
from ranksplit.io.archive import read_archive, write_archive
from ranksplit.io.validation import check_memory, wrap_read_errors
from ranksplit.video.alignment import align_planes, register_key_frames
from ranksplit.video.frame import Lesson
from ranksplit.video.learning import learn_subspace
from ranksplit.video.planes import Downsampler
from ranksplit.video.subspace import BackgroundSubspace
from ranksplit.video.upsampling import Upsampler

ARCHIVE_KIND = "video model"

# Keys of format version 1, mapped to field names. The keys must not change.
_SUBSPACE_FIELDS = {"basis": "basis", "noise": "noise", "broad_noise": "lowpass_noise"}
_DOWNSAMPLER_FIELDS = {
    "frame_shape": "frame_shape",
    "factor": "factor",
    "black": "black_level",
    "gain": "gain",
}


@dataclass(frozen=True, eq=False, repr=False)
class BackgroundModel:
    """The background of a fixed camera: returned by `fit`, and passed to `separate` as `model`."""

    subspace: BackgroundSubspace
    canvas: Upsampler
    dtype: np.dtype[Any]
    lesson: Lesson | None = None

    def check(self, image: Array) -> None:
        """Raise ValueError unless a frame has the shape and dtype of the training frames.

        Parameters
        ----------
        image : array (H, W[, 3])
        """
        shape = self.canvas.downsampler.frame_shape
        if (image.shape, image.dtype) != (shape, self.dtype):
            raise ValueError(
                f"the model is for {shape} {self.dtype} frames, not {image.shape} {image.dtype}"
            )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which `ranksplit.load` reads.

        Parameters
        ----------
        path : path
            Used verbatim. An existing file is replaced atomically.
        """
        write_archive(Path(path), {"kind": ARCHIVE_KIND, **self.state()})

    def state(self) -> dict[str, Any]:
        """Return the content of the saved file.

        Returns
        -------
        dict
            Built-in values and arrays; no frame of the video is included.
        """
        subspace, downsampler = self.subspace, self.canvas.downsampler
        return {
            "subspace": {key: getattr(subspace, name) for key, name in _SUBSPACE_FIELDS.items()},
            "grid": {key: getattr(downsampler, name) for key, name in _DOWNSAMPLER_FIELDS.items()},
            "detail": self.canvas.detail,
            "dtype": self.dtype.str,
        }

    def __repr__(self) -> str:
        shape = self.canvas.downsampler.frame_shape
        return f"BackgroundModel(frame_shape={shape}, dtype={self.dtype})"


def learn_model(
    key_frames: Sequence[Array], duration: int, pool: ThreadPool, device: str = "cpu"
) -> BackgroundModel:
    """Learn from `key_frames`, which were sampled from `duration` frames."""
    downsampler = Downsampler.from_frames(key_frames)
    planes = downsampler.convert_frames(key_frames, pool)
    homographies = register_key_frames(planes, pool)
    valid = align_planes(planes, homographies, pool)
    subspace, visible, lesson = learn_subspace(planes, valid, duration, pool, device)
    upsampler = Upsampler.from_key_frames(
        downsampler, subspace.center, key_frames, visible, homographies
    )
    return BackgroundModel(subspace, upsampler, key_frames[0].dtype, lesson)


def restore_model(tree: Mapping[str, Any]) -> BackgroundModel:
    """The inverse of `BackgroundModel.state`; KeyError or TypeError if `tree` is incomplete."""
    subspace = BackgroundSubspace(
        **{name: tree["subspace"][key] for key, name in _SUBSPACE_FIELDS.items()}
    )
    downsampler = Downsampler(
        **{name: tree["grid"][key] for key, name in _DOWNSAMPLER_FIELDS.items()}
    )
    upsampler = Upsampler.from_detail(downsampler, subspace.center, tree["detail"])
    return BackgroundModel(subspace, upsampler, np.dtype(tree["dtype"]))


def load_model(path: Path) -> BackgroundModel:
    byte_count = path.stat().st_size
    with wrap_read_errors(path):
        check_memory(byte_count)
    tree = read_archive(path)
    try:
        if tree["kind"] != ARCHIVE_KIND:
            raise ValueError(f"{path} contains a result of decompose, not a video model")
        return restore_model(tree)
    except (KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged: the model is incomplete") from error
