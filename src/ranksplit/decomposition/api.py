"""`decompose`: the entry point of every method."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

from ranksplit._utils.arrays import to_host
from ranksplit._utils.progress import open_progress
from ranksplit._utils.typing import Entries
from ranksplit.decomposition.alignment import align_options
from ranksplit.decomposition.containers import Container, is_dataframe, is_file_backed
from ranksplit.decomposition.method import Method
from ranksplit.decomposition.options import Options, validate_options
from ranksplit.decomposition.outputs import is_read_only_map, make_part_writer
from ranksplit.decomposition.registry import get_method
from ranksplit.decomposition.result import Decomposition
from ranksplit.decomposition.solution import compute_solution
from ranksplit.decomposition.standardization import compute_feature_scales, standardize_features
from ranksplit.decomposition.validation import extract_array, ingest_input
from ranksplit.storage import ResourceRequirements, Storage, get_scratch_directory, select_storage
from ranksplit.storage.checkpoints import defer_checkpoint_removal


class ConvergenceWarning(UserWarning):
    """A solver stopped without meeting its convergence criterion."""


def decompose(X: Any, method: str = "auto", **options: Unpack[Options]) -> Decomposition:
    """Decompose X into low rank + sparse + noise.

    Parameters
    ----------
    X
        Samples along the first axis; further axes are flattened and restored. NaN means missing.
        X is not modified. It may be in a file (memmap, Zarr, HDF5), on a GPU (torch, CuPy) or on a
        cluster (Dask). A path names a directory of frames, a video file or a TIFF stack, whose
        8-bit or 16-bit frames give float32 parts.
    method
        `auto` estimates the rank, the outliers and the noise level. `ranksplit methods` lists the
        other methods, with the options that each accepts and its source.
    lam
        Weight of the sparse term; by default 1 / sqrt(the longer dimension).
    rank
        For `auto`, an upper bound; for other methods, the rank to fit. Estimated by default.
    noise
        Standard deviation of the dense noise. Estimated by default.
    outliers
        Fraction of the entries that are outliers. Estimated by default.
    mask
        Booleans that broadcast to X; True where X is observed. If X and the option both have
        labels, they are matched by label; so are `weights`, `lod` and `start`.
    weights
        Multipliers of `lam` that broadcast to X; 0 means missing.
    lod
        Limits of detection that broadcast to X. A value below its limit is censored to the
        interval [0, limit].
    start
        Initial estimate of the low-rank part, such as the result for similar options.
    standardize
        Divide each feature by its robust standard deviation before solving; results are in the
        units of X. True by default for DataFrames.
    nonnegative
        Constrain the low-rank part to be >= 0.
    penalty
        `log`, `lp`, `scad`, `mcp`, `geman`, `laplace`, `hard`, `capped_l1` or `lsm`; or a
        non-decreasing function h(u) of an array of magnitudes, with h(0) = 0 and a knee near u = 1.
    rank_weights
        Non-decreasing weights of the singular values, starting with the largest singular value.
    radius
        Radius of the l-infinity,1 ball that contains the sparse part. Estimated by default.
    tol
        Tolerance on the relative residual; by default 1e-7, or 1e-5 for single precision.
    gap_tol
        Tolerance on the relative duality gap of a certified method; by default 1e-4.
    max_iter
        Iteration limit. Reaching it issues a `ConvergenceWarning`.
    random_state
        Seed or generator for subsampling and sketching; by default 0, so results are reproducible.
    progress
        True for a progress bar on a terminal, or a callback of (iteration count, None).
    device
        `cuda` or `cuda:1` computes on that GPU, and streams X if it does not fit in GPU memory.
    memory_limit
        Bytes, or a size such as `"2GB"`; by default 80% of the free memory. A larger problem is
        solved on disk, and can be resumed if the process is killed.
    scratch
        Directory for solving on disk; by default the system's temporary directory.
    out
        Destination of the parts, which are written block by block: a directory for `.npy` files,
        or a dict of arrays with any of the keys `low_rank`, `sparse` and `noise`. Omitted parts are
        computed from X on first access, so `{}` builds none.

    Returns
    -------
    Decomposition
        The three parts in the shape and container of X, and the convergence status.

    References
    ----------
    Yang, Yang, Li, Le, "Low-rank and sparse decomposition and its application in video and image
    processing": the survey whose eleven models are among the methods.

    Examples
    --------
    >>> import numpy as np, ranksplit as rs
    >>> X = np.outer(np.arange(1.0, 21), np.arange(1.0, 16))
    >>> X[3, 4] = 1000
    >>> result = rs.decompose(X)
    >>> result.rank, round(result.low_rank[3, 4]), np.argwhere(result.sparse).tolist()
    (1, 20, [[3, 4]])
    """
    spec = get_method(method)
    user_options = validate_options(options, spec.name, spec.accepted_options)
    if isinstance(X, str | os.PathLike):
        X = _read_frames(X, spec, user_options)
    values, observed = extract_array(X)
    user_options = align_options(X, user_options)
    storage = select_method_storage(values, spec, user_options)
    out = user_options.get("out")
    write_parts = None if out is None else make_part_writer(out, values, storage)
    original = data = ingest_input(storage, values, observed, user_options)
    spec.check_input(data)
    scales = None
    if _should_standardize(X, user_options):
        scales = compute_feature_scales(data, storage)
        data = standardize_features(data, scales, storage)

    layout = spec.layout(tuple(values.shape))
    with defer_checkpoint_removal():  # writing the parts may fail
        with open_progress(user_options.get("progress"), spec.name) as report_progress:
            solution = compute_solution(data, spec, layout, user_options, storage, report_progress)

        is_input_immutable = write_parts and not out and is_read_only_map(original.values)
        if not (is_input_immutable or storage.copies_input or is_file_backed(values)):
            # Parts are built on first access, by which time the caller may have modified X.
            original = replace(original, values=storage.map_entries(lambda x: x, original.values))
        parts = solution.parts.attach_input(original if scales is None else data, scales)
        result = Decomposition(
            method=spec.name,
            converged=solution.converged and solution.is_reliable,
            rank=parts.factors.values.shape[-1],
            residual=solution.history[-1].residual,
            gap=solution.history[-1].gap,
            settings={**solution.settings, "standardize": scales is not None},
            history=solution.history,
            _input=replace(original, initial_low_rank=None),
            _container=Container.from_input(X),
            _storage=storage,
            _parts=parts,
            _built_parts=write_parts(parts) if write_parts else {},
        )
    if not result.converged:
        message = _format_convergence_warning(result, solution.is_reliable)
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    elif (
        "lam" in user_options
        and result.rank == min(parts.shape)
        and not to_host(result.scores).any()
    ):
        message = f"lam={user_options['lam']} is so large that nothing is sparse; decrease lam"
        warnings.warn(message, stacklevel=2)
    return result


def select_method_storage(values: Entries, method: Method, options: Mapping[str, Any]) -> Storage:
    """Return the storage in which `decompose` runs `method` on `values`."""
    requirements = ResourceRequirements(
        method=method.name,
        portable=method.is_portable,
        certified=method.is_certified,
        keeps_parts=options.get("out") is None,
        device=str(options.get("device") or "cpu"),
        memory_limit=options.get("memory_limit"),
        scratch=options.get("scratch"),
    )
    return select_storage(values, requirements)


def _read_frames(path: str | os.PathLike[str], method: Method, options: Mapping[str, Any]) -> Any:
    from ranksplit.io.frame_array import open_frame_array

    scratch = get_scratch_directory(options.get("scratch"))
    return open_frame_array(path, scratch, lambda x: select_method_storage(x, method, options))[0]


def _should_standardize(X: Any, options: Mapping[str, Any]) -> bool:
    conflicts = [name for name in ("noise", "radius") if name in options]
    if conflicts and options.get("standardize"):
        raise ValueError(
            f"{conflicts[0]}={options[conflicts[0]]} is in the units of X, "
            "so it cannot be combined with standardize=True"
        )
    return bool(options.get("standardize", is_dataframe(X) and not conflicts))


def _format_convergence_warning(result: Decomposition, is_reliable: bool) -> str:
    if not is_reliable:
        return (
            f"{result.method} did not converge: X spans too many orders of magnitude; "
            "replace fill values with NaN, or scale the columns"
        )
    max_iter = result.settings["max_iter"]
    is_stalled = result.n_iter < max_iter
    advice = "increase tol" if is_stalled else f"increase max_iter={max_iter} or tol"
    gap = "" if result.gap is None else f" and a duality gap of {result.gap:.1e}"
    return (
        f"{result.method} did not converge in {result.n_iter} iterations: it "
        f"{'stalled at' if is_stalled else 'reached'} a residual of {result.residual:.1e}{gap}; "
        f"{advice}"
    )
