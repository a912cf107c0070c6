"""Every method, application and interface against a peer, on inputs not used for tuning."""

import subprocess
import sys
import tempfile
import tracemalloc
import warnings
from collections import deque
from functools import partial
from pathlib import Path

import machine
import numpy as np
import scale
from engine import run_pyrpca, run_rpca
from harness import (
    compute_relative_error,
    make_planted_problem,
    run_sections,
    start_table,
    time_call,
)
from image_data import add_salt_and_pepper
from image_speed import make_warped_stack, run_numpy_pcp, run_numpy_rasl
from methods import measure_pass_seconds
from PIL import Image
from references import solve_inexact_alm
from scipy.ndimage import median_filter
from skimage.data import camera
from skimage.feature import canny
from skimage.restoration import denoise_nl_means, inpaint_biharmonic
from skimage.transform import resize
from video_peers import get_subtractors

import ranksplit as rs
from ranksplit.decomposition import METHODS
from ranksplit.video.synthetic import make_street_clip


def generate_cases():
    """Yield (name, X, low-rank part, rank)."""

    def make_case(name, m, n, rank, convert=np.asarray, **options):
        X, truth, *_ = make_planted_problem(m, n, rank, **{"outliers": 0.05, "seed": 77} | options)
        return f"{m}x{n}, rank {rank}{name}", convert(X), truth, rank

    yield make_case("", 30, 30, 1)
    yield make_case("", 300, 170, 7)
    yield make_case("", 1_000_000, 10, 1, outliers=0.02)
    yield make_case("", 10, 1_000_000, 1, outliers=0.02)
    yield make_case("", 4000, 4000, 13)
    yield make_case("", 600, 500, 150, outliers=0.01)
    yield make_case(" (near full)", 600, 500, 450, outliers=0.01)
    yield make_case(", half missing", 3000, 700, 9, missing=0.5)
    yield make_case(", Fortran order", 7000, 330, 11, np.asfortranarray)
    yield make_case(", strided", 7000, 330, 11, lambda x: np.repeat(x, 2, 1)[:, ::2])
    yield make_case(", float32", 7000, 330, 11, np.float32)
    rng = np.random.default_rng(77)
    counts = rng.integers(0, 8, (330, 4)) @ rng.integers(0, 8, (4, 7000))
    corrupted = np.where(rng.random(counts.shape) < 0.05, 255, counts)
    yield "330x7000, rank 4, uint8", corrupted.astype(np.uint8), counts, 4


def select_best_peer(X, truth, rank):
    """Return (name, seconds, error) of the fastest peer within 1e-5, else the most accurate."""
    X = np.ascontiguousarray(X, float)
    peers = {"rpca": partial(run_rpca, X, rank), "pyrpca": partial(run_pyrpca, X)}
    if np.isnan(X).any():
        peers = {"plain NumPy": partial(solve_inexact_alm, X)}
    elif min(X.shape) > 2000:
        del peers["pyrpca"]  # it takes minutes
    results = [(name, *time_call(peer, 9, 1)) for name, peer in peers.items()]
    results = [
        (name, seconds, compute_relative_error(estimate, truth))
        for name, seconds, estimate in results
    ]
    return min(results, key=lambda result: (max(result[2], 1e-5), result[1]))


def run_decompose(X, method):
    result = rs.decompose(X, method)
    return result.low_rank, result.n_iter


def run_estimator(X):
    """The estimator fits a subsample, then makes one pass."""
    return rs.RobustPCA().fit(X).low_rank_, 1


def benchmark_shapes():
    print_row = start_table(
        "input", "work", "s", "error", "peer", "its error", "ratio", "of the limit"
    )
    for name, X, truth, rank in generate_cases():
        peer, peer_seconds, peer_error = select_best_peer(X, truth, rank)
        solvers = {method: partial(run_decompose, X, method) for method in ("auto", "pcp", "ialm")}
        for task, function in (solvers | {"RobustPCA": partial(run_estimator, X)}).items():
            seconds, (estimate, pass_count) = time_call(function, 9, 1.5)
            efficiency = f"{pass_count * machine.estimate_min_pass_seconds(X, rank) / seconds:.0%}"
            errors = (f"{e:.0e}" for e in (compute_relative_error(estimate, truth), peer_error))
            print_row(
                name, task, seconds, next(errors), peer, *errors, peer_seconds / seconds, efficiency
            )


def benchmark_methods():
    """Time every method against reference IALM, the only baseline that they share."""
    sizes = [(30, 6, 5, 1), (90, 40, 50, 3), (130, 100, 130, 6)]
    stacks = [
        make_planted_problem(k, h * w, r, 0.05, seed=77).X.reshape(k, h, w) for k, h, w, r in sizes
    ]
    reference_seconds = [
        time_call(partial(solve_inexact_alm, x.reshape(len(x), -1).T), 3, 1)[0] for x in stacks
    ]
    print_row = start_table(
        "ratio to plain IALM (passes)", *("x".join(map(str, x.shape)) for x in stacks)
    )
    for method in METHODS:
        results = [time_call(partial(run_decompose, x, method), 3, 1) for x in stacks]
        print_row(
            method,
            *(
                f"{p / s:.3g} ({n})"
                for p, (s, (_, n)) in zip(reference_seconds, results, strict=True)
            ),
        )


def benchmark_main_pass():
    rates = machine.measure_bandwidth() / 1e9, machine.measure_gemm_flops(np.dtype(float)) / 1e9
    start_table("memory, GB/s", "products, Gflop/s")(*rates)
    print_row = start_table("one pass of pcp", "ms", "the machine's limit, ms", "efficiency")
    for shape in [(27648, 200, 5), (300_000, 150, 4), (4000, 4000, 13), (2000, 2000, 100)]:
        X = make_planted_problem(*shape).X
        seconds, min_seconds = (
            measure_pass_seconds(X, "pcp"),
            machine.estimate_min_pass_seconds(X, shape[2]),
        )
        print_row(
            "{}x{}, rank {}".format(*shape),
            1e3 * seconds,
            1e3 * min_seconds,
            f"{min_seconds / seconds:.0%}",
        )


def benchmark_applications():
    print_row = start_table("work", "input", "s", "peer", "ratio")

    def compare_with_peer(task, data, run_ranksplit, name, peer):
        seconds = time_call(partial(run_ranksplit, data), 3, 3)[0]
        shape = "x".join(map(str, data.shape))
        print_row(task, shape, seconds, name, time_call(partial(peer, data), 3, 1)[0] / seconds)

    rng, subtractors = np.random.default_rng(77), get_subtractors()
    for side in (70, 330, 1500):
        clean = resize(camera(), (side, side), preserve_range=True).astype(np.uint8)
        noisy, noise_mask = add_salt_and_pepper(clean, 0.1, rng)
        compare_with_peer("denoise", noisy, rs.image.denoise, "non-local means", denoise_nl_means)
        run_ranksplit, peer = (
            partial(f, mask=noise_mask) for f in (rs.image.remove_overlay, inpaint_biharmonic)
        )
        compare_with_peer("remove_overlay", noisy, run_ranksplit, "biharmonic", peer)
        compare_with_peer("edges", noisy, rs.image.edges, "median, Canny", run_median_and_canny)
    for side in (50, 170):
        stack, _ = make_warped_stack(resize(camera(), (side, side), preserve_range=True), rng)
        compare_with_peer("align", stack, rs.image.align, "plain NumPy", run_numpy_rasl)
        compare_with_peer(
            "illumination",
            stack,
            rs.image.remove_illumination,
            "plain NumPy",
            run_numpy_pcp_on_stack,
        )
    for size in [(60, 54, 70), (300, 270, 350), (100, 720, 1280)]:
        frames = make_street_clip(*size).frames
        run_ranksplit, live, peer = (
            partial(consume_masks, subtractors[k]) for k in ("default", "live", "GSOC")
        )
        compare_with_peer("video", frames, run_ranksplit, "GSOC", peer)
        compare_with_peer("live video", frames, live, "GSOC", peer)


def run_median_and_canny(image):
    return canny(median_filter(image, 3), 2)


def run_numpy_pcp_on_stack(stack):
    return run_numpy_pcp(stack.reshape(len(stack), -1).T.astype(float), 1e-7)


def consume_masks(function, frames):
    deque(function(frames), 0)


_PEER_SCRIPTS = {
    "split": "import numpy as np, pyrpca; X = np.load('in.npy');"
    "parts = pyrpca.rpca_pcp_ialm(X, max(X.shape) ** -0.5, verbose=False); np.save('p', parts)",
    "denoise": "from skimage import io, restoration as r, util;"
    "io.imsave('p.png', util.img_as_ubyte(r.denoise_nl_means(io.imread('in.png'))))",
}


def benchmark_commands():
    """Time each command in a new process, against an equivalent script that uses the peer."""
    print_row = start_table("command", "input", "s", "peer's script, s", "ratio")
    with tempfile.TemporaryDirectory() as directory:
        run_process = partial(subprocess.run, cwd=directory, check=True, capture_output=True)

        def compare_with_peer(command, source, target, size):
            arguments = ["-m", "ranksplit", command, source, "-o", target, "--overwrite"]
            command_lines = arguments, ["-c", _PEER_SCRIPTS[command]]
            seconds = [
                time_call(partial(run_process, [sys.executable, *x]), 3, 15)[0]
                for x in command_lines
            ]
            print_row(command, size, *seconds, seconds[1] / seconds[0])

        for shape in [(30, 30, 1), (3000, 170, 7), (40_000, 170, 7)]:
            np.save(Path(directory, "in.npy"), make_planted_problem(*shape, seed=77).X)
            compare_with_peer("split", "in.npy", "out", "{}x{}".format(*shape))
        for side in (70, 1500):
            clean = resize(camera(), (side, side), preserve_range=True).astype(np.uint8)
            noisy, _ = add_salt_and_pepper(clean, 0.1, np.random.default_rng(77))
            Image.fromarray(noisy).save(Path(directory, "in.png"))
            compare_with_peer("denoise", "in.png", "out.png", f"{side}x{side}")


def benchmark_scaling():
    print_row = start_table("at ten times the rows", "time", "peak memory")
    for method, noise in [("pcp", 0), ("auto", 0), ("auto", np.geomspace(0.01, 0.25, 150))]:
        costs = []
        for row_count in (60_000, 600_000):
            X = make_planted_problem(row_count, 150, 4, noise=noise, seed=77).X
            seconds = time_call(partial(run_decompose, X, method))[0]
            tracemalloc.start()
            run_decompose(X, method)
            costs.append([seconds, tracemalloc.get_traced_memory()[1]])
            tracemalloc.stop()
        name = f"{method}, 60000x150{', uneven noise' * bool(np.any(noise))}"
        print_row(name, *map(float, np.divide(costs[1], costs[0])))


def benchmark_backends():
    scale.benchmark_tensors()
    scale.benchmark_cluster()


if __name__ == "__main__":
    warnings.simplefilter("ignore", rs.ConvergenceWarning)
    run_sections(
        __doc__,
        {
            "shapes": benchmark_shapes,
            "methods": benchmark_methods,
            "main_pass": benchmark_main_pass,
            "applications": benchmark_applications,
            "commands": benchmark_commands,
            "scaling": benchmark_scaling,
            "backends": benchmark_backends,
        },
    )
