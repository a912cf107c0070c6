"""Convert the labels of DataFrames and DataArrays to and from serializable values."""

import datetime
import re
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from ranksplit._utils.arrays import is_instance_of
from ranksplit._utils.typing import Array

_SCALAR_TAG = "__pandas_scalar__"


def extract_labels(container: Any) -> dict[str, Any] | None:
    """Return the labels of `container`, or None for an unlabelled array."""
    labels: dict[str, Any]
    if is_instance_of(container, "polars", "DataFrame"):
        return {"package": "polars", "columns": container.columns}
    if is_instance_of(container, "pandas", "DataFrame"):
        index, columns = map(_encode_index, container.axes)
        labels = {"package": "pandas", "index": index, "columns": columns}
    elif is_instance_of(container, "xarray", "DataArray"):
        labels = {"package": "xarray", **_encode_data_array(container)}
    else:
        return None
    return dict(_map_leaves(_encode_scalar, labels))


def make_labeler(labels: dict[str, Any] | None) -> Callable[[Array], Any]:
    """Return a function that wraps an array in a container with `labels`."""
    if labels is None:
        return np.asarray
    if (package := labels["package"]) == "polars":
        return partial(build_polars_frame, labels["columns"])
    try:
        pd = import_module("pandas")
        xr = import_module("xarray") if package == "xarray" else None
    except ImportError as error:
        raise ImportError(f"this result has labels: pip install {package}") from error
    labels = dict(_map_leaves(_decode_scalar, labels))
    if xr is None:
        index, columns = _decode_index(labels["index"]), _decode_index(labels["columns"])
        return partial(pd.DataFrame, index=index, columns=columns, copy=False)
    coords = xr.Coordinates(
        {
            name: (dims, _decode_index(values) if isinstance(values, tuple) else values, attrs)
            for name, (dims, values, attrs) in labels["coords"].items()
        }
    )
    for dim, index in labels["stacked"].items():
        coords.update(xr.Coordinates.from_pandas_multiindex(_decode_index(index), dim))
    return partial(xr.DataArray, coords=coords, **{k: labels[k] for k in ("dims", "name", "attrs")})


def build_polars_frame(column_names: list[str], values: Array) -> Any:
    """Return `values` as a Polars DataFrame, in which a missing value is null."""
    import polars as pl

    return pl.DataFrame(np.asarray(values), column_names, orient="row", nan_to_null=True)


def _encode_data_array(array: Any) -> dict[str, Any]:
    stacked = {dim: array.indexes[dim] for dim in array.dims if dim in array.indexes}
    stacked = {dim: index for dim, index in stacked.items() if index.nlevels > 1}
    coords = array.drop_vars([n for dim, i in stacked.items() for n in (dim, *i.names)]).coords

    def encode_values(coord: Any) -> Any:
        """A NumPy array would lose the time zone, the frequency or the categories."""
        is_plain = isinstance(coord.dtype, np.dtype) and coord.dtype.kind not in "MmO"
        return coord.values if is_plain or coord.ndim != 1 else _encode_index(coord.to_index())

    return {
        "dims": array.dims,
        "name": array.name,
        "attrs": array.attrs,
        "coords": {name: (c.dims, encode_values(c), c.attrs) for name, c in coords.items()},
        "stacked": {dim: _encode_index(index) for dim, index in stacked.items()},
    }


def _map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Map `function` over the scalars in nested containers, including object arrays."""
    recurse = partial(_map_leaves, function)
    if isinstance(tree, np.ndarray) and tree.dtype == object:
        return np.fromiter(map(recurse, tree.flat), object).reshape(tree.shape)
    if isinstance(tree, list | tuple):
        return (list if isinstance(tree, list) else tuple)(map(recurse, tree))
    if isinstance(tree, dict) and _SCALAR_TAG not in tree:
        return {key: recurse(value) for key, value in tree.items()}
    return function(tree)


def _encode_scalar(value: Any) -> Any:
    """Encode a pandas scalar as an index of one element."""
    pd = sys.modules["pandas"]
    if value is pd.NA:
        return {_SCALAR_TAG: None}
    if value is pd.NaT or isinstance(value, pd.Timestamp | pd.Timedelta | pd.Period | pd.Interval):
        return {_SCALAR_TAG: _encode_index(pd.Index([value]))}
    return value


def _decode_scalar(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    index = value[_SCALAR_TAG]
    return sys.modules["pandas"].NA if index is None else _decode_index(index)[0]


def _encode_index(index: Any) -> tuple[str, Any, Any]:
    """Return (tag, name, content). The tags are part of the saved file format."""
    pd = sys.modules["pandas"]
    content: Any
    match index:
        case pd.MultiIndex():
            levels = map(index.get_level_values, range(index.nlevels))
            tag, content = "multi", [_encode_index(level) for level in levels]
        case pd.RangeIndex():
            tag, content = "range", (index.start, index.stop, index.step)
        case pd.CategoricalIndex():
            categories = _encode_index(index.categories)
            tag, content = "categories", (index.codes, categories, index.ordered)
        case pd.IntervalIndex():
            left, right = _encode_index(index.left), _encode_index(index.right)
            tag, content = "intervals", (left, right, index.closed)
        case pd.DatetimeIndex():
            utc_times = (index.tz_convert(None) if index.tz else index).to_numpy()
            tag, content = (
                "times",
                (utc_times, _encode_timezone(index.tz), _encode_frequency(index.freq)),
            )
        case pd.TimedeltaIndex():
            tag, content = "durations", (index.to_numpy(), _encode_frequency(index.freq))
        case pd.PeriodIndex():
            tag, content = "periods", (index.asi8, index.freqstr)
        case _ if isinstance(index.dtype, np.dtype):
            tag, content = "values", (index.to_numpy(), str(index.dtype))
        case _:
            tag, content = "values", (index.to_numpy(object, na_value=None), str(index.dtype))
    return tag, index.name, content


def _decode_index(encoded: tuple[str, Any, Any]) -> Any:
    pd = sys.modules["pandas"]
    tag, name, content = encoded
    match tag, content:
        case "multi", levels:
            return pd.MultiIndex.from_arrays([_decode_index(level) for level in levels])
        case "range", bounds:
            index = pd.RangeIndex(*bounds)
        case "categories", (codes, categories, ordered):
            index = pd.Index(pd.Categorical.from_codes(codes, _decode_index(categories), ordered))
        case "intervals", (left, right, closed):
            index = pd.IntervalIndex.from_arrays(_decode_index(left), _decode_index(right), closed)
        case "times", (values, timezone, frequency):
            index = pd.DatetimeIndex(values)
            if timezone:
                index = _convert_timezone(index.tz_localize("UTC"), timezone)
            index = _restore_frequency(index, frequency)
        case "durations", (values, frequency):
            index = _restore_frequency(pd.TimedeltaIndex(values), frequency)
        case "periods", (ordinals, frequency):
            index = pd.PeriodIndex.from_ordinals(ordinals, freq=frequency)
        case _, (values, dtype):
            try:
                dtype = pd.api.types.pandas_dtype(dtype)
            except (TypeError, NotImplementedError):  # Arrow types with parameters have no name.
                dtype = object
            index = pd.Index(values, dtype=dtype, tupleize_cols=False)
    return index.rename(name)


def _encode_timezone(timezone: datetime.tzinfo | None) -> Any:
    """Return the name of a zone; (offset, name) for a fixed offset, whose name is arbitrary."""
    if isinstance(timezone, datetime.timezone) and timezone is not datetime.UTC:
        return timezone.utcoffset(None), timezone.tzname(None)
    return timezone and str(timezone)


def _convert_timezone(utc_index: Any, timezone: Any) -> Any:
    """Invert `_encode_timezone`. A dateutil zone is named by its repr."""
    from dateutil import tz  # A dependency of pandas.

    if isinstance(timezone, tuple):
        timezone = datetime.timezone(*timezone)
    elif match := re.fullmatch(r"tz(?:file|str)\('(?:.*zoneinfo/)?(\w[^']*)'\)", timezone):
        timezone = tz.gettz(match[1]) or timezone
    elif match := re.fullmatch(r"tzoffset\((?:None|'(.*)'), (-?\d+)\)", timezone):
        timezone = tz.tzoffset(match[1], int(match[2]))
    elif timezone == "tzutc()":
        timezone = tz.UTC
    try:
        return utc_index.tz_convert(timezone)
    except (KeyError, ValueError):
        warnings.warn(f"unknown time zone {timezone}; the same times are in UTC", stacklevel=1)
        return utc_index


def _encode_frequency(offset: Any) -> Any:
    """Return the class name and the arguments; `freqstr` omits holidays and opening hours."""
    if offset is None:
        return None
    arguments = {"n": offset.n, "normalize": offset.normalize, **offset.kwds}
    if (calendar := arguments.pop("calendar", None)) is not None:
        arguments["holidays"] = calendar.holidays
        if not np.array_equal(np.busdaycalendar(arguments["weekmask"]).weekmask, calendar.weekmask):
            arguments["weekmask"] = "".join(map(str, calendar.weekmask.astype(int)))
    if hasattr(weekday := arguments.get("weekday"), "n"):  # dateutil's MO(2)
        arguments["weekday"] = weekday.weekday, weekday.n  # type: ignore[union-attr]
    return type(offset).__name__, arguments


def _restore_frequency(index: Any, frequency: Any) -> Any:
    """Set the frequency, unless the times contradict it, as they may if it is a `freqstr`."""
    from dateutil.relativedelta import weekday

    pd = sys.modules["pandas"]
    if isinstance(frequency, tuple):
        name, arguments = frequency
        if name not in pd.offsets.__all__:  # A user's subclass.
            return index
        if isinstance(arguments.get("weekday"), tuple):
            arguments["weekday"] = weekday(*arguments["weekday"])
        if "holidays" in arguments:
            arguments["holidays"] = list(arguments["holidays"])
        frequency = getattr(pd.offsets, name)(**arguments)
    with suppress(ValueError):
        return type(index)(index, freq=frequency)
    return index
