"""Separation of several videos, each into its own directory."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path, PurePath
from typing import Any

from ranksplit.io.address import InputAddress
from ranksplit.io.frames import open_frame_sources
from ranksplit.io.output_directory import check_directory_path, lock_directory
from ranksplit.video.pipeline import VideoOptions, compute_video_fingerprint, process_video


def process_inputs(
    options: VideoOptions, inputs: Sequence[str], output_directory: Path
) -> Iterator[dict[str, Any]]:
    """Yield the summary of each video. With several `inputs`, errors are deferred to the end."""
    check_directory_path(output_directory)
    addresses = list(map(InputAddress, inputs))
    if len(addresses) == 1:
        yield from _process_input(options, addresses[0], output_directory, addresses)
        return
    if options.truth:
        raise ValueError(f"`truth` requires one input, not {len(inputs)}")
    if options.save_model:
        raise ValueError("`save_model` requires one input; pass the file as `model` for the others")
    names, failure_count = _make_directory_names(addresses), 0
    with lock_directory(output_directory):
        for address, name in zip(addresses, names, strict=True):
            try:
                yield from _process_input(options, address, output_directory / name, addresses)
            except (ValueError, OSError) as error:
                failure_count += 1
                warnings.warn(f"{address} failed: {address.redact(error)}", stacklevel=1)
    if failure_count:
        raise ValueError(f"{failure_count} of {len(inputs)} inputs failed")


def _make_directory_names(addresses: Sequence[InputAddress]) -> list[str]:
    """The stem of each input; duplicates are qualified by their path, or a URL's position."""
    stems = list(map(_get_stem, addresses))
    stem_counts = Counter(map(str.casefold, stems))
    names = []
    for number, (address, stem) in enumerate(zip(addresses, stems, strict=True), 1):
        if stem_counts[stem.casefold()] == 1:
            names.append(stem)
        elif address.path:
            names.append(f"{address.path.resolve().parent.name}-{address.name}")
        else:
            names.append(f"{stem}-{number}")
    name, count = Counter(name.casefold() for name in names).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{count} inputs have the output directory {name}; run them separately")
    return names


def _get_stem(address: InputAddress) -> str:
    if address.is_url and not address.file_name:
        return address.name.strip("[].").replace(":", "-") or "stream"  # IPv6 hosts contain colons
    return PurePath(address.name).stem


def _process_input(
    options: VideoOptions,
    address: InputAddress,
    output_directory: Path,
    addresses: Sequence[InputAddress],
) -> Iterator[dict[str, Any]]:
    sources = open_frame_sources(address)
    if options.save_model and len(sources) > 1:
        raise ValueError(f"`save_model` requires one series, but {address} has {len(sources)}")
    can_resume = len(addresses) * len(sources) > 1
    fingerprint = compute_video_fingerprint(options, address) if can_resume else None
    input_paths = [other.path for other in addresses]
    with lock_directory(output_directory) if len(sources) > 1 else nullcontext():
        for source in sources:
            directory = output_directory / source.stack_name
            yield process_video(options, address, source, directory, input_paths, fingerprint)
