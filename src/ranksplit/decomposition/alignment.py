"""Alignment of the array-valued options with X, by dimension name and by label."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ranksplit._utils.arrays import is_instance_of
from ranksplit._utils.typing import Array, Entries
from ranksplit.decomposition.containers import convert_option, is_dataframe

_ARRAY_OPTIONS = ("mask", "weights", "lod", "start")


class _Axis(NamedTuple):
    name: Any
    labels: Any
    """A pandas Index, a list of column names, or None."""


def align_options(X: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return `options`, with each labelled one as a plain array in the label order of X."""
    return {
        name: _align_option(X, value, name) if name in _ARRAY_OPTIONS else value
        for name, value in options.items()
    }


def _align_option(X: Any, option: Any, name: str) -> Entries:
    targets, axes = _get_axes(X), _get_axes(option)
    if not 0 < len(axes) <= len(targets):
        return option
    array, target_indices = convert_option(option, name), _match_axes(targets, axes, name)
    for index, (axis, target_index) in enumerate(zip(axes, target_indices, strict=True)):
        indexer = _find_labels(axis.labels, targets[target_index].labels, name)
        if indexer is not None:
            array = array[(slice(None),) * index + (indexer,)]
    array = array.transpose(np.argsort(target_indices).tolist())
    return array[tuple(slice(None) if n in target_indices else None for n in range(len(targets)))]


def _get_axes(data: Any) -> list[_Axis]:
    """Return an empty list for a container without labels."""
    if is_instance_of(data, "xarray", "DataArray"):
        return [_Axis(dim, data.indexes.get(dim)) for dim in data.dims]
    if is_instance_of(data, "polars", "DataFrame"):
        return [_Axis(None, None), _Axis(None, data.columns)]
    if is_dataframe(data) or is_instance_of(data, "pandas", "Series"):
        return [_Axis(index.name, index) for index in data.axes]
    return []


def _match_axes(targets: list[_Axis], axes: list[_Axis], name: str) -> list[int]:
    """Return the axis of X for each of `axes`: by name, or else as NumPy broadcasts."""
    target_names, names = [axis.name for axis in targets], [axis.name for axis in axes]
    if None not in names and len(set(names) & set(target_names)) == len(names):
        return [target_names.index(dim) for dim in names]
    indices = list(range(len(targets) - len(axes), len(targets)))
    for dim, index in zip(names, indices, strict=True):
        if dim is not None and dim in target_names and dim != target_names[index]:
            raise ValueError(f"{name} has the dimensions {names}, but X has {target_names}")
    return indices


def _find_labels(labels: Any, target_labels: Any, name: str) -> Array | None:
    """Return the index in `labels` of each target label; None to match by position."""
    if labels is None or target_labels is None:
        return None
    if hasattr(labels, "equals") and labels.equals(target_labels):
        return None
    indices = {label: index for index, label in enumerate(labels)}
    missing_labels = [label for label in target_labels if label not in indices]
    if missing_labels and (_is_default(labels) or _is_default(target_labels)):
        return None
    if missing_labels:
        raise ValueError(
            f"{name} lacks the label {missing_labels[0]!r} of X; add it, or pass a NumPy array "
            "to match by position"
        )
    if len(indices) < len(labels):
        raise ValueError(f"{name} has duplicate labels, so they must be in the same order as X's")
    return np.array([indices[label] for label in target_labels], int)


def _is_default(labels: Any) -> bool:
    """Whether `labels` are those that pandas or Polars gives to an unlabelled array."""
    return all(label in (index, f"column_{index}") for index, label in enumerate(labels))
