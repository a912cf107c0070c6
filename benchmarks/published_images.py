"""The survey's eleven models on seven images with 10% impulses: PSNR and FSIM."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from published_survey import extract_metric, make_parser, print_method_table
from threadpoolctl import threadpool_limits

from ranksplit.comparison import Impulses, compare_images
from ranksplit.comparison.images import compute_fidelity
from ranksplit.comparison.noise import NOISE_DESCRIPTIONS
from ranksplit.comparison.subsampling import crop_center
from ranksplit.io.directories import list_image_files
from ranksplit.io.images import read_image


def compute_scores(path, side, noise):
    """Return {metric: {method: value}}, with the noisy input as an additional method."""
    clean = {path.stem: crop_center(read_image(path).pixels, side)}
    noisy = {path.stem: noise.on_pixels(clean[path.stem])}
    with threadpool_limits(1):
        comparison = compare_images(noisy, truth=clean)
    before = compute_fidelity(clean, noisy)
    return {name: {"input": before[name], **extract_metric(comparison, name)} for name in before}


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--side", type=int, default=48, help="center crop size; 256 is uncropped")
    parser.add_argument("--kind", choices=NOISE_DESCRIPTIONS, default="random")
    arguments = parser.parse_args()
    paths = list_image_files(arguments.data / "images" / "classic")
    # Nothing is timed, and groups of patches are too small for threads.
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        jobs = {
            path.stem: pool.submit(
                compute_scores, path, arguments.side, Impulses(0.1, arguments.kind, n)
            )
            for n, path in enumerate(paths)
        }
    for title, name, format_spec in (("PSNR, dB", "psnr", ".1f"), ("FSIM", "fsim", ".3f")):
        print_method_table(
            title, {stem: job.result()[name] for stem, job in jobs.items()}, format_spec
        )


if __name__ == "__main__":
    main()
