"""Serialize a tree of values and arrays to one `.npz` file, without pickle.

The member `manifest` is JSON: the format name, its version and the tree. In the tree, a non-JSON
value is an object whose only key is a type tag; an array is stored as the name of its member.
"""

import datetime
import json
from collections.abc import Callable, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.io.atomic import write_atomically
from ranksplit.io.validation import get_uncompressed_size

FORMAT, VERSION = "ranksplit", 1


def _parse_datetime(text: str) -> Any:
    return np.datetime64("NaT", "us") if text == "NaT" else datetime.datetime.fromisoformat(text)


# Types that are stored as strings. Tag: (type, parser).
_STRING_TYPES: dict[str, tuple[type, Callable[[str], Any]]] = {
    "datetime": (datetime.datetime, _parse_datetime),
    "date": (datetime.date, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.fromisoformat),
    "decimal": (Decimal, Decimal),
    "complex": (complex, complex),
    "uuid": (UUID, UUID),
}


def write_archive(path: Path, tree: Any) -> None:
    arrays: dict[str, Array] = {}
    manifest = {"format": FORMAT, "version": VERSION, "tree": _encode_tree(tree, arrays)}
    manifest_bytes = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    with (
        write_atomically(path, overwrite=True) as temporary_path,
        temporary_path.open("wb") as file,
    ):
        np.savez(file, manifest=manifest_bytes, allow_pickle=False, **arrays)


def read_archive(path: Path) -> Any:
    with path.open("rb") as file:
        try:
            arrays = np.lib.npyio.NpzFile(file, allow_pickle=False)
            # write_archive never compresses, so this rejects decompression bombs.
            if get_uncompressed_size(arrays) > path.stat().st_size:
                raise KeyError("compressed")
            manifest = json.loads(arrays["manifest"].tobytes())
            if manifest["format"] != FORMAT:
                raise KeyError("format")
            if manifest["version"] <= VERSION:
                return _decode_tree(manifest["tree"], arrays)
        except Exception as error:  # the parsers raise arbitrary types on corrupt input
            raise ValueError(f"{path} was not saved by ranksplit, or is damaged") from error
    raise ValueError(
        f"{path} has format version {manifest['version']}, but this ranksplit reads up to "
        f"{VERSION}; upgrade it"
    )


def _encode_tree(value: Any, arrays: dict[str, Array]) -> Any:
    """Return the JSON form of `value`, and add the arrays that it contains to `arrays`."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "OT":
        return {"objects": [value.shape, _encode_tree(value.ravel().tolist(), arrays)]}
    if isinstance(value, np.generic) and value.dtype.kind in "biufcU":
        value = value.item()
    if isinstance(value, np.ndarray | np.generic):
        name = f"array{len(arrays)}"
        arrays[name] = np.asarray(value)
        return {"array" if isinstance(value, np.ndarray) else "scalar": name}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [_encode_tree(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _encode_tree(list(value), arrays)}
    if isinstance(value, Mapping):
        return {"dict": [_encode_tree(list(pair), arrays) for pair in value.items()]}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, datetime.timedelta):
        return {"timedelta": [value.days, value.seconds, value.microseconds]}
    for tag, (value_type, _) in _STRING_TYPES.items():
        if isinstance(value, value_type):
            return {tag: str(value)}
    raise ValueError(f"cannot save {value!r}, a {type(value).__name__}; convert it to text")


def _decode_tree(node: Any, arrays: Mapping[str, Array]) -> Any:
    if isinstance(node, list):
        return [_decode_tree(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    ((tag, content),) = node.items()
    content = _decode_tree(content, arrays)
    match tag:
        case "array":
            return arrays[content]
        case "scalar":
            return arrays[content][()]
        case "objects":
            return np.fromiter(content[1], object).reshape(content[0])
        case "bytes":
            return bytes.fromhex(content)
        case "timedelta":
            return datetime.timedelta(*content)
        case "tuple":
            return tuple(content)
        case "dict":
            return dict(content)
    return _STRING_TYPES[tag][1](content)
