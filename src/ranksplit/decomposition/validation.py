"""Validation of X and of the array-valued options: `mask`, `weights`, `lod` and `start`."""

import math
from collections.abc import Mapping
from operator import and_
from typing import Any

import numpy as np

from ranksplit._utils.arrays import (
    cast,
    get_dtype,
    get_namespace,
    is_on_host,
    move_like,
    to_host,
)
from ranksplit._utils.typing import Entries
from ranksplit.decomposition.alignment import align_options
from ranksplit.decomposition.containers import (
    convert_option,
    convert_to_numpy,
    fill_masked_chunks,
    get_native_array,
)
from ranksplit.solvers.observed_matrix import ObservedMatrix
from ranksplit.storage import Storage


def extract_array(X: Any) -> tuple[Entries, Entries | None]:
    """Return the values of X without loading them, and the container's observed mask, if any."""
    values = get_native_array(X)
    values, observed = convert_to_numpy(X) if values is None else (fill_masked_chunks(values), None)
    values, shape = convert_to_numeric(values, "X"), tuple(values.shape)
    if any(map(math.isnan, shape)):
        raise ValueError(f"X has unknown shape {shape}; call X.compute_chunk_sizes() first")
    if len(shape) < 2 or shape[0] < 2 or math.prod(shape[1:]) < 2:
        raise ValueError(
            f"X has shape {shape}; expected at least 2 samples (the first axis) "
            "of at least 2 values each"
        )
    return values, observed


def validate_input(X: Any, mask: Any = None, weights: Any = None) -> ObservedMatrix:
    """Load X into memory, raising ValueError unless it can be decomposed."""
    options = align_options(X, {"mask": mask, "weights": weights})
    return ingest_input(Storage(), *extract_array(X), options)


def ingest_input(
    storage: Storage, values: Entries, observed: Entries | None, options: Mapping[str, Any]
) -> ObservedMatrix:
    """Move the result of `extract_array` and the array-valued options to `storage`, validated."""
    mask, weights, lod, start = map(options.get, ("mask", "weights", "lod", "start"))
    values = storage.ingest(values)
    xp, map_entries = get_namespace(values), storage.map_entries

    def intersect_masks(first: Entries | None, second: Entries) -> Entries:
        # Always a new array, so that the result does not alias the user's mask.
        return map_entries(and_, second if first is None else first, second)

    if mask is not None:
        mask = _broadcast_like(storage, values, _validate_mask(mask), "mask")
        observed = intersect_masks(observed, mask)
    if weights is not None:
        weights = _broadcast_like(storage, values, _validate_real(weights, "weights"), "weights")
        invalid = map_entries(lambda w: ~(xp.isfinite(w) & (w >= 0)), weights)
        check_entries(invalid, weights, "weights", "a finite value >= 0")
        observed = intersect_masks(observed, map_entries(lambda w: w > 0, weights))

    max_abs = float(np.max(to_host(storage.map_concat(_compute_max_abs, values))))
    if not math.isfinite(max_abs):
        not_nan = map_entries(lambda x: x == x, values)
        observed = not_nan if observed is None else intersect_masks(observed, not_nan)
        maxima = storage.map_concat(
            lambda x, valid: _compute_max_abs(xp.where(valid, x, 0.0)), values, observed
        )
        if not math.isfinite(max_abs := float(np.max(to_host(maxima)))):
            infinite = map_entries(lambda x, valid: xp.isinf(x) & valid, values, observed)
            index = _find_first_index(infinite)
            raise ValueError(f"X contains infinity at {index}; use NaN for a missing value")
    limits = None if lod is None else _find_censored(storage, lod, values, observed)
    if limits is not None:
        observed = intersect_masks(observed, map_entries(xp.isnan, limits))
    if observed is not None and not xp.any(observed):
        raise ValueError("every entry of X is missing" + " or below lod" * (limits is not None))
    if weights is not None:
        weights = map_entries(lambda w, ok: xp.where(ok, cast(w, float), 0.0), weights, observed)
    elif observed is not None and not xp.all(observed):
        weights = observed
    start = None if start is None else _validate_start(storage, start, values)
    return ObservedMatrix(values, weights, max_abs, limits, start)


def convert_to_numeric(values: Entries, name: str) -> Entries:
    """Return `values` as booleans, integers or floats of at most double precision."""
    dtype = get_dtype(values)
    is_object = dtype.kind == "O" and is_on_host(values)
    if is_object and not any(isinstance(x, str | bytes) for x in values.flat):
        try:
            return values.astype(complex if any(map(np.iscomplexobj, values.flat)) else float)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must contain numbers: {error}") from error
    if dtype.kind not in "biufc":
        actual = "text" if dtype.kind in "OSUT" else dtype
        raise ValueError(f"{name} must contain numbers, not {actual}")
    if dtype.type in (np.longdouble, np.clongdouble):
        return to_host(values).astype(complex if dtype.kind == "c" else float)
    return values


def check_entries(invalid: Entries, array: Entries, name: str, expected: str) -> None:
    """Raise ValueError with the index and value of the first entry where `invalid` is True."""
    if get_namespace(invalid).any(invalid):
        index = _find_first_index(invalid)
        raise ValueError(f"{name}{list(index)}={to_host(array[index])}; expected {expected}")


def _find_first_index(mask: Entries) -> tuple[int, ...]:
    flat_index = int(get_namespace(mask).argmax(mask if is_on_host(mask) else cast(mask, np.uint8)))
    return tuple(map(int, np.unravel_index(flat_index, tuple(mask.shape))))


def _compute_max_abs(values: Entries) -> Entries:
    """Return an array of one element, which is NaN or infinite if any value is."""
    xp, dtype = get_namespace(values), get_dtype(values)
    if dtype.kind == "c":
        return xp.maximum(_compute_max_abs(xp.real(values)), _compute_max_abs(xp.imag(values)))
    if dtype.kind != "f" and hasattr(values, "device") and not is_on_host(values):
        values = cast(values, float)  # Devices lack min and max for some integer dtypes.
    extremes = abs(cast(xp.stack([xp.min(values), xp.max(values)]), float))
    return xp.max(extremes, keepdims=True)


def _broadcast_like(storage: Storage, values: Entries, array: Entries, name: str) -> Entries:
    """Return `array` in the shape and storage of `values`."""
    shape, full_shape = tuple(array.shape), tuple(values.shape)
    if shape == full_shape:
        return storage.ingest_like(values, array)
    lengths = zip(shape[::-1], full_shape[::-1], strict=False)
    if len(shape) > len(full_shape) or any(length not in (1, full) for length, full in lengths):
        raise ValueError(f"{name} has shape {shape}, but X has shape {full_shape}")
    return get_namespace(values).broadcast_to(move_like(values, array), full_shape)


def _validate_mask(mask: Any) -> Entries:
    array = convert_option(mask, "mask")
    if get_dtype(array).kind != "b":
        raise ValueError(
            "mask must be an unmasked array of booleans, True where X is observed and False where "
            f"it is missing, not {type(mask).__name__} of {array.dtype}"
        )
    return array


def _validate_real(option: Any, name: str) -> Entries:
    array = convert_to_numeric(convert_option(option, name), name)
    if get_dtype(array).kind == "c":
        raise ValueError(f"{name} must be real, not {array.dtype}")
    return array


def _validate_start(storage: Storage, start: Any, values: Entries) -> Entries:
    array = convert_to_numeric(convert_option(start, "start"), "start")
    if get_dtype(array).kind == "c" and get_dtype(values).kind != "c":
        raise ValueError("start is complex, but X is real")
    array = _broadcast_like(storage, values, array, "start")
    infinite = storage.map_entries(get_namespace(array).isinf, array)
    check_entries(infinite, array, "start", "a finite value, or NaN for no estimate")
    return array


def _find_censored(
    storage: Storage, lod: Any, values: Entries, observed: Entries | None
) -> Entries | None:
    """Return the limit at each censored entry and NaN elsewhere; None if no entry is censored."""
    xp, lod = get_namespace(values), _validate_real(lod, "lod")
    if get_dtype(values).kind == "c":
        raise ValueError(f"lod requires real X, not {values.dtype}")
    lod = _broadcast_like(storage, values, lod, "lod")
    invalid = storage.map_entries(lambda limit: (limit < 0) | xp.isinf(limit), lod)
    check_entries(invalid, lod, "lod", "a finite value >= 0, or NaN")

    def select_limits(x: Entries, limit: Entries, is_observed: Entries = True) -> Entries:
        return xp.where((x < limit) & (limit > 0) & is_observed, cast(limit, float), np.nan)

    masks = [] if observed is None else [observed]
    limits = storage.map_entries(select_limits, values, lod, *masks)
    return limits if xp.any(storage.map_entries(lambda limit: limit > 0, limits)) else None
