"""The applications give the same results in worker processes, after use in the parent process."""

import multiprocessing
import pickle
import sys
from functools import partial

import joblib
import numpy as np
import pytest
from joblib.externals.loky import get_reusable_executor

import ranksplit as rs
from ranksplit.image import denoise
from ranksplit.video import separate


@pytest.fixture(scope="module")
def inputs():
    rng = np.random.default_rng(0)
    table = rng.normal(rng.normal(size=(100, 2)) @ rng.normal(size=(2, 10)), 0.1)
    image = np.add.outer(np.arange(60, 100), np.arange(40)).astype(np.uint8)
    clip = np.stack([image] * 12)
    clip[5, 10:25, 10:25] = 250
    return table, np.where(rng.random(image.shape) < 0.05, 255, image).astype(np.uint8), clip


def make_tasks(table, image, clip):
    """Reference only installed packages, which a spawned process can import."""
    return [partial(rs.RobustPCA().fit, table), partial(denoise, image)]


def assert_results_match(results, inputs):
    (pca, denoised), (expected_pca, expected) = results, (task() for task in make_tasks(*inputs))
    np.testing.assert_allclose(pca.transform(inputs[0]), expected_pca.transform(inputs[0]))
    np.testing.assert_array_equal(denoised, expected)


def separate_frames(clip, **options):
    return list(separate(clip, **options))


def assert_frames_match(frames, expected):
    assert [frame.index for frame in frames if frame.mask.any()] == [5]
    np.testing.assert_allclose([f.background for f in frames], [f.background for f in expected])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    "start_method", ["fork", "spawn"] if sys.platform == "linux" else ["spawn"]
)
def test_multiprocessing(inputs, start_method):
    for task in make_tasks(*inputs):
        task()
    with multiprocessing.get_context(start_method).Pool(1) as pool:
        assert_results_match(
            [pool.apply_async(task).get(120) for task in make_tasks(*inputs)], inputs
        )
        model = pool.apply_async(rs.video.fit, [inputs[2]]).get(120)
    assert_frames_match(separate_frames(inputs[2], model=model), separate_frames(inputs[2]))


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_joblib_with_read_only_inputs(inputs, backend):
    parallel = joblib.Parallel(2, backend=backend, max_nbytes=0, timeout=120)
    *results, frames = parallel(
        [
            *(joblib.delayed(task)() for task in make_tasks(*inputs)),
            joblib.delayed(lambda clip: list(separate(clip)))(inputs[2]),
        ]
    )
    get_reusable_executor().shutdown()
    assert_results_match(results, inputs)
    assert_frames_match(frames, separate_frames(inputs[2]))


@pytest.mark.parametrize("options", [{}, {"live": True}, {"method": "ialm"}], ids=str)
def test_frames_survive_pickling(inputs, options):
    payload = pickle.dumps(separate_frames(inputs[2], **options))
    assert_frames_match(pickle.loads(payload), separate_frames(inputs[2], **options))
