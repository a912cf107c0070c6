"""Conversion between the user's container (DataFrame, DataArray, tensor) and plain arrays."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from ranksplit._utils.arrays import (
    get_dtype,
    get_float_dtype,
    get_namespace,
    is_instance_of,
    is_on_host,
    move_like,
    to_host,
)
from ranksplit._utils.typing import Array, Entries
from ranksplit.io.labels import build_polars_frame
from ranksplit.io.lazy import LazyArray
from ranksplit.storage import is_dask_array, wrap_as_dask


class Container(NamedTuple):
    """The type, labels and device of an input, without a reference to its values."""

    wrap: Callable[[Entries], Any]
    """Converts an array in the shape of the input to its type and labels."""
    device_template: Entries | None
    """An array in the library and on the device of the input; None for host arrays."""
    dataframe_axes: list[Any] | None
    """The index and columns of a pandas DataFrame."""
    column_names: list[str] | None = None
    """The columns of a Polars DataFrame."""

    @classmethod
    def from_input(cls, data: Any) -> Self:
        axes = data.axes if is_instance_of(data, "pandas", "DataFrame") else None
        names = data.columns if is_instance_of(data, "polars", "DataFrame") else None
        return cls(make_container_wrapper(data), _make_device_template(data), axes, names)

    def move_array(self, array: Entries) -> Entries:
        """Convert to the library of the input. CuPy input may have been solved in torch."""
        return array if self.device_template is None else move_like(self.device_template, array)


def is_dataframe(data: Any) -> bool:
    """Return whether `data` is a pandas or Polars DataFrame."""
    return any(is_instance_of(data, package, "DataFrame") for package in ("pandas", "polars"))


def check_numeric_columns(data: Any, name: str = "X") -> None:
    """Raise ValueError naming the first non-numeric column, if `data` is a DataFrame."""
    if is_dataframe(data):
        for column, dtype in zip(data.columns, data.dtypes, strict=True):
            if _get_numpy_dtype(dtype).kind not in "biufc":
                raise ValueError(f"column {column!r} of {name} has dtype {dtype}; expected numbers")


def is_file_backed(data: Any) -> bool:
    """Return whether `data` is a handle whose values are read on access."""
    return (
        isinstance(data, LazyArray)
        or is_instance_of(data, "h5py", "Dataset")
        or is_instance_of(data, "zarr", "Array")
    )


def get_native_array(data: Any) -> Entries | None:
    """Return the array in `data` if it is on a device, in a file or on a cluster; else None."""
    if is_instance_of(data, "xarray", "DataArray"):
        return get_native_array(data.data) if data.chunks else None
    if is_instance_of(data, "torch", "Tensor"):
        return data.detach().float() if str(data.dtype) == "torch.bfloat16" else data.detach()
    return data if _is_device_array(data) or is_file_backed(data) or is_dask_array(data) else None


def convert_to_numpy(data: Any, name: str = "X") -> tuple[Array, Array | None]:
    """Return the values on the host, and for a masked array the mask of observed entries."""
    items = data if isinstance(data, list | tuple) else [data]
    if any(is_instance_of(item, "numpy.ma", "MaskedArray") for item in items):
        data = np.ma.asarray(data)
        return np.asarray(data.data), ~np.ma.getmaskarray(data)
    if any(is_instance_of(data, "scipy.sparse", name) for name in ("sparray", "spmatrix")):
        return data.toarray(), None
    if is_dataframe(data):
        check_numeric_columns(data, name)
        dtype = np.result_type(np.float32, *map(_get_numpy_dtype, set(data.dtypes)))
        if is_instance_of(data, "pandas", "DataFrame"):
            return data.to_numpy(dtype, na_value=np.nan), None
        pl = sys.modules["polars"]
        return data.cast(pl.Float32 if dtype == np.float32 else pl.Float64).to_numpy(), None
    try:
        return to_host(data), None
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array of numbers: {error}") from error


def convert_option(option: Any, name: str) -> Entries:
    """Return an array-valued option as an array; a missing entry is NaN, or False if Boolean."""
    if (array := get_native_array(option)) is not None:
        return array
    if is_instance_of(option, "pandas", "Series") or is_instance_of(option, "polars", "Series"):
        if _get_numpy_dtype(option.dtype).kind in "biufc":
            return convert_option(option.to_frame(), name)[:, 0]
        return np.asarray(option)
    array, observed = convert_to_numpy(option, name)
    if is_dataframe(option) and all(_get_numpy_dtype(x).kind == "b" for x in option.dtypes):
        return array == 1
    return array if observed is None else np.where(observed, array, np.nan)


def fill_masked_chunks(array: Entries) -> Entries:
    """Replace the masked entries of a Dask array by NaN. Other arrays pass through."""
    if not is_dask_array(array):
        return array
    # A file such as netCDF may yield masked chunks although Dask declares plain ones.
    if not (np.ma.isMaskedArray(array._meta) or array.dtype.kind in "fc"):
        return array
    meta = np.empty((0,) * array.ndim, get_float_dtype(array.dtype))
    return array.map_blocks(_fill_masked, meta.dtype, meta=meta)


def _fill_masked(chunk: Entries, dtype: np.dtype[Any]) -> Entries:
    chunk = chunk.astype(dtype, copy=False)
    return chunk.filled(np.nan) if np.ma.isMaskedArray(chunk) else chunk


def _get_numpy_dtype(dtype: Any) -> np.dtype[Any]:
    """Return the NumPy equivalent of a pandas or Polars dtype; `object` if there is none."""
    if is_instance_of(dtype, "polars", "DataType"):
        pl = sys.modules["polars"]
        if dtype.is_decimal() or dtype in (pl.Int128, pl.UInt128):
            return np.dtype(float)
        is_number = dtype.is_numeric() or dtype == pl.Boolean
        return np.dtype(pl.Series(dtype=dtype).to_numpy().dtype if is_number else object)
    if is_instance_of(dtype, "pandas", "SparseDtype"):
        dtype = dtype.subtype
    dtype = getattr(dtype, "numpy_dtype", dtype)
    return dtype if isinstance(dtype, np.dtype) else np.dtype(object)


def make_container_wrapper(data: Any) -> Callable[[Entries], Any]:
    """Return a function that gives an array the type and labels of `data`."""
    if is_instance_of(data, "polars", "DataFrame"):
        return partial(build_polars_frame, data.columns)
    if is_dataframe(data):
        return partial(
            sys.modules["pandas"].DataFrame, index=data.index, columns=data.columns, copy=False
        )
    if is_instance_of(data, "xarray", "DataArray"):
        coords, attrs = data.coords.to_dataset().copy(deep=True).coords, dict(data.attrs)
        data_array = sys.modules["xarray"].DataArray
        return partial(data_array, coords=coords, dims=data.dims, name=data.name, attrs=attrs)
    if is_dask_array(data):
        return wrap_as_dask
    template = _make_device_template(data)
    return np.asanyarray if template is None else partial(move_like, template)


def stream_to_host(array: Entries | None) -> Entries | None:
    """Wrap a device array so that slicing its rows returns host arrays. Others pass through."""
    if array is None or not _is_device_array(array):
        return array
    return LazyArray(tuple(array.shape), get_dtype(array), lambda rows: to_host(array[rows, ...]))


def _is_device_array(data: Any) -> bool:
    return hasattr(data, "__dlpack__") and hasattr(data, "device") and not is_on_host(data)


def _make_device_template(data: Any) -> Entries | None:
    return get_namespace(data).zeros(1, device=data.device) if _is_device_array(data) else None
