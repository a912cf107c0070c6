"""Connects to a Dask scheduler, and reads a shared file on its workers."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ranksplit._utils.typing import Array, Entries
from ranksplit.io.lazy import iter_row_slices

CONNECT_TIMEOUT_SECONDS = 15.0  # for the scheduler, and again for its first worker


@contextmanager
def connect_cluster(address: str, source: Path) -> Iterator[Any]:
    """Yield a client, after checking that every worker has ranksplit and can access `source`."""
    try:
        import_module("dask.array")
        distributed = import_module("distributed")
    except ImportError as error:
        raise ValueError(
            "`scheduler` needs the extra ranksplit[dask]: pip install 'dask[array,distributed]'"
        ) from error
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS)
    except (OSError, ValueError) as error:
        raise OSError(f"cannot connect to a Dask scheduler at {address}") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=CONNECT_TIMEOUT_SECONDS)
        except TimeoutError as error:
            raise OSError(f"the Dask scheduler at {address} has no workers") from error
        for worker, spec in client.run(find_spec, "ranksplit").items():
            if spec is None:
                raise OSError(f"ranksplit is not installed on the worker {worker}")
        path = source.absolute()
        for worker, exists in client.run(os.path.exists, str(path)).items():
            if not exists:
                raise OSError(f"the worker {worker} cannot access {path}; use a shared file system")
        try:
            yield client
        except distributed.KilledWorker as error:
            raise OSError("workers died repeatedly; increase the cluster's memory") from error


def read_on_workers(
    client: Any, read_rows: Callable[[slice], Array], shape: tuple[int, ...], dtype: np.dtype[Any]
) -> Entries:
    """Return a Dask array, of which each worker thread reads one chunk by calling `read_rows`."""
    import dask

    from ranksplit.storage.cluster import assemble_array

    dtype, height = dtype.newbyteorder("="), math.ceil(shape[0] / sum(client.nthreads().values()))
    slices = list(iter_row_slices(shape[:1], height))
    tasks = [dask.delayed(_read_chunk)(read_rows, rows, dtype) for rows in slices]
    return assemble_array(tasks, shape, dtype, [x.stop - x.start for x in slices]).persist()


def _read_chunk(read_rows: Callable[[slice], Array], rows: slice, dtype: np.dtype[Any]) -> Array:
    return np.array(read_rows(rows), dtype, order="C")
