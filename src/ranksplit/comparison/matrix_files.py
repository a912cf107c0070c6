"""Read a table or array and its ground truth, subsample them, and compare methods."""

import math
from dataclasses import replace
from pathlib import Path

from ranksplit._utils.typing import Progress
from ranksplit.comparison.matrix import compare_matrix
from ranksplit.comparison.options import CompareOptions
from ranksplit.comparison.subsampling import choose_strides
from ranksplit.comparison.trials import Comparison
from ranksplit.io.data_files import read_dataset
from ranksplit.io.dataset import ReadOptions
from ranksplit.plotting.sampling import load_subsample


def compare_matrix_file(
    source: Path, options: CompareOptions, progress: Progress | None
) -> tuple[Comparison, list[str]]:
    """Return the comparison, and notes on how the input was subsampled."""
    dataset = read_dataset(source, options.read_options)
    shape, limits = dataset.values.shape, dataset.detection_limits
    if len(shape) < 2:
        raise ValueError(f"{source} has shape {shape}; expected at least 2 dimensions")
    strides = (1,) if options.whole else choose_strides(shape)
    values, truth = load_subsample(dataset.values, *strides), None
    if options.truth:
        read_options = ReadOptions()
        if options.truth.suffix.lower() == source.suffix.lower():
            read_options = replace(options.read_options, sheet=None, variable=None)
        truth = read_dataset(options.truth, read_options).values
        if truth.shape != shape:
            raise ValueError(f"{options.truth} has shape {truth.shape}; expected {shape}")
        truth = load_subsample(truth, *strides)
    notes = []
    if values.size < math.prod(shape):
        used, total = (" x ".join(map(str, sizes)) for sizes in (values.shape, shape))
        notes.append(f"Only {used} of the {total} values were used, evenly spaced; see --whole.")
    if options.noise:
        if limits is not None:
            raise ValueError("`noise` does not support cells like <0.05, whose value is unknown")
        values, truth = options.noise.on_features(values), values if truth is None else truth
    comparison = compare_matrix(
        values,
        options.methods,
        truth=truth,
        rank=options.rank,
        lod=None if limits is None else load_subsample(limits, *strides),
        standardize=bool(dataset.column_names),
        progress=progress,
    )
    return comparison, notes
