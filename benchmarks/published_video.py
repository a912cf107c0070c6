"""The survey's eleven models on labelled video: F-measure and time per frame."""

from published_survey import extract_metric, load_labeled_clip, make_parser, print_method_table

from ranksplit.comparison import compare_video


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--frames", type=int, default=30)
    parser.add_argument("--scale", type=float, help="by default, to about 160 x 120")
    arguments = parser.parse_args()
    scores, times = {}, {}
    for directory in sorted(path.parent for path in arguments.data.glob("video/*/input")):
        frames, truth = load_labeled_clip(directory, arguments.frames, arguments.scale)
        comparison = compare_video(frames, truth=truth)
        scores[directory.name] = extract_metric(comparison, "f_measure")
        seconds = extract_metric(comparison, "seconds_per_frame")
        times[directory.name] = {method: 1e3 * value for method, value in seconds.items()}
    if not scores:
        raise SystemExit(f"no video/*/input in {arguments.data}")
    print_method_table("F-measure", scores, ".3f")
    print_method_table("ms per frame", times, ".1f")


if __name__ == "__main__":
    main()
