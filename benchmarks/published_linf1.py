"""The l-infinity,1 projection against its peers, and its decomposition against Fast PCP and PCP."""

import warnings
from functools import partial

import numpy as np
from harness import start_table, time_call
from image_data import load_images
from published_survey import load_labeled_clip, make_parser, to_grayscale

import ranksplit as rs
from ranksplit.metrics import f_measure, psnr

SHAPES = (2000, 100), (5000, 200), (10000, 300), (10000, 3000)
SMALL_RADII, LARGE_RADII = (1e-4, 5e-4, 1e-3), (0.1, 0.9)
SEARCHES = "sra", "steffensen", "newton"
METHODS = "linf1", "fastpcp", "pcp"


def make_uniform_matrix(shape, seed=0):
    """Return a uniformly random matrix and its l-infinity,1 norm."""
    B = np.random.default_rng(seed).uniform(-0.5, 0.5, shape)
    return B, abs(B).max(axis=1).sum()


def benchmark_projection(data_directory):
    count_rows, time_rows = [], []
    for shape in SHAPES:
        B, norm = make_uniform_matrix(shape)
        for relative_radius in SMALL_RADII + LARGE_RADII * (shape[1] <= 300):
            seconds, iteration_counts, max_violation = [], [], 0.0
            for search in SEARCHES:
                project = partial(
                    rs.project_linf1, B, relative_radius * norm, search, return_n_iter=True
                )
                best_seconds, (projected, n_iter) = time_call(project, 5, 0.5 if count_rows else 30)
                seconds.append(best_seconds)
                iteration_counts.append(n_iter)
                max_violation = max(
                    max_violation,
                    abs(abs(projected).max(axis=1).sum() / (relative_radius * norm) - 1),
                )
            case = "{}x{}".format(*shape), relative_radius
            count_rows.append((*case, *iteration_counts, f"{max_violation:.0e}"))
            ratios = (seconds[0] / other for other in seconds[1:])
            time_rows.append((*case, *(f"{1e3 * value:.1f}" for value in seconds), *ratios))
    print_row = start_table("iterations", "radius / norm", *SEARCHES, "worst constraint error")
    for cells in count_rows:
        print_row(*cells)
    print_row = start_table("ms", "radius / norm", *SEARCHES, "sra / steffensen", "sra / newton")
    for cells in time_rows:
        print_row(*cells)


def benchmark_initial_point(data_directory):
    problems = [make_uniform_matrix(SHAPES[0], seed) for seed in range(20)]
    print_row = start_table(
        "radius / norm", "iterations from 0", "from the initial point", "fewer by"
    )
    for relative_radius in (1e-4, 2e-4, 5e-4, 1e-3, 1e-2):
        project = partial(rs.project_linf1, method="steffensen", return_n_iter=True)
        cold, warm = (
            np.mean(
                [project(B, relative_radius * norm, initial_point=start)[1] for B, norm in problems]
            )
            for start in (False, True)
        )
        print_row(relative_radius, f"{cold:.1f}", f"{warm:.1f}", f"{1 - warm / cold:.0%}")


def compute_low_rank_parts(X, rank):
    """Yield the low-rank part from each method. PCP selects its own rank."""
    with warnings.catch_warnings(action="ignore"):
        for method in METHODS:
            options = {} if method == "pcp" else {"rank": rank}
            yield rs.decompose(np.float32(X), method, **options).low_rank


def score_restoration(pairs, rank, scored_indices=slice(None)):
    """Return the mean PSNR of the input and each low-rank part, over (clean, corrupted) pairs."""
    scores = [
        [
            psnr(clean[scored_indices], x[scored_indices].clip(0, 255))
            for x in (corrupted, *compute_low_rank_parts(corrupted, rank))
        ]
        for clean, corrupted in pairs
    ]
    return [f"{score:.1f}" for score in np.mean(scores, axis=0)]


def score_detection(frames, truth, rank):
    """Return the F-measure of a fixed threshold on each method's background residual."""
    labels, indices = np.stack(list(truth.values())), list(truth)
    return [
        f_measure(labels, abs(frames - low_rank)[indices] > 25)
        for low_rank in compute_low_rank_parts(frames, rank)
    ]


def make_shaded_faces(data_directory, subject):
    """Load faces lit from within 35 degrees; add a shadow and a highlight to every fourth."""
    patterns = [f"yaleb/{subject}/*A?0{tens}?E?[0-3]?.png" for tens in "0123"]
    clean = np.stack(
        [face[::2, ::2] for pattern in patterns for face in load_images(data_directory, pattern)]
    )
    corrupted, rng = np.float32(clean), np.random.default_rng(0)
    y, x = np.indices(clean.shape[1:])
    for face in corrupted[::4]:
        for radius, gain in ((20, 0.3), (8, 1.8)):
            center_y, center_x = rng.uniform(0, clean.shape[1:])
            face[np.hypot(y - center_y, x - center_x) < radius] *= gain
    return clean, corrupted.clip(0, 255)


def benchmark_decomposition(data_directory):
    print_row = start_table("task", "rank", "input", *METHODS)
    faces = [
        make_shaded_faces(data_directory, subject) for subject in ("yaleB01", "yaleB02", "yaleB05")
    ]
    print_row("illumination, dB", 3, *score_restoration(faces, 3, slice(None, None, 4)))
    clips = [
        load_labeled_clip(data_directory / "video" / name)
        for name in ("CAVIAR2", "HighwayI", "highway")
    ]
    scores = np.mean([score_detection(*clip, 1) for clip in clips], axis=0)
    print_row("background, F-measure", 1, "", *(f"{score:.3f}" for score in scores))
    text_mask = load_images(data_directory, "overlay/masks/text.png")[0][:200, :200] > 0
    clean = [
        to_grayscale(image[:200, :200])
        for image in load_images(data_directory, "overlay/images/*.png")
    ]
    print_row(
        "label removal, dB",
        5,
        *score_restoration([(x, np.where(text_mask, 255, x)) for x in clean], 5),
    )


if __name__ == "__main__":
    sections = {
        "projection": benchmark_projection,
        "initial_point": benchmark_initial_point,
        "decomposition": benchmark_decomposition,
    }
    parser = make_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    arguments = parser.parse_args()
    for name in arguments.only:
        sections[name](arguments.data)
