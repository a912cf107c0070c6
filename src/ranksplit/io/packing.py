"""Decode arrays that are packed by the CF conventions: scale, offset and fill values."""

import base64
from typing import Any

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.io.lazy import LazyArray

_ATTRIBUTES = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")


def read_hdf5_packing(array: Any) -> dict[str, Any]:
    """Return the CF attributes. netCDF-4 stores each scalar as an array of one element."""
    attributes = {
        name: np.asarray(array.attrs[name]).squeeze()[()]
        for name in _ATTRIBUTES
        if name in array.attrs
    }
    return {name: x.decode() if isinstance(x, bytes) else x for name, x in attributes.items()}


def read_zarr_packing(array: Any) -> dict[str, Any]:
    """Return the CF attributes, following xarray's encoding of `_FillValue` in Zarr."""
    attributes = {name: array.attrs[name] for name in _ATTRIBUTES if name in array.attrs}
    if "_ARRAY_DIMENSIONS" in array.attrs and array.fill_value is not None:
        attributes.setdefault("_FillValue", array.fill_value)
    if isinstance(fill_value := attributes.get("_FillValue"), str):
        is_base64 = fill_value.endswith("=")
        attributes["_FillValue"] = (
            np.frombuffer(base64.b64decode(fill_value), "<f8")[0]
            if is_base64
            else float(fill_value)
        )
    return attributes


def unpack_array(values: LazyArray, attributes: dict[str, Any]) -> LazyArray:
    """Return `values` in physical units, with NaN for fill values."""
    if not attributes or values.dtype.kind == "c":
        return values
    try:
        import xarray as xr
    except ImportError as error:
        raise ValueError(
            f"decoding {', '.join(attributes)} needs the extra ranksplit[formats]: "
            "pip install xarray"
        ) from error
    dims = [f"axis{n}" for n in range(len(values.shape))]

    def read(rows: slice) -> Array:
        packed = xr.Dataset({"values": (dims, values.read(rows), attributes)})
        return np.asarray(xr.decode_cf(packed)["values"])

    return LazyArray(values.shape, read(slice(0, 0)).dtype, read, values.chunks)
