"""List the image files of a directory."""

import re
from decimal import Decimal
from pathlib import Path

IMAGE_SUFFIXES = frozenset(
    {".bmp", ".jp2", ".jpeg", ".jpg", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"}
)
_NUMBER_PATTERN = re.compile(r"(\d+(?:\.\d+)*)")


def list_image_files(directory: Path) -> list[Path]:
    """Return the image files in natural sort order (2 before 10), skipping hidden files."""
    paths = [
        path
        for path in directory.iterdir()
        if path.suffix.lower() in IMAGE_SUFFIXES
        and not path.name.startswith(".")
        and path.is_file()
    ]
    if not paths:
        raise ValueError(f"{directory} contains no images ({' '.join(sorted(IMAGE_SUFFIXES))})")
    return _sort_naturally(paths)


def _sort_naturally(paths: list[Path]) -> list[Path]:
    """Compare dotted numbers as decimals (0.25 before 0.5) or as versions (1.2 before 1.10).

    A field is a version if it has a trailing zero, as in 1.10, in any name. Decimals have one only
    if they are padded to a fixed width, and then both orders are equal.
    """
    tokens = {path: _NUMBER_PATTERN.split(path.stem.casefold()) for path in paths}
    version_fields = {
        (index, parts[index - 1])
        for parts in tokens.values()
        for index in range(1, len(parts), 2)
        if re.search(r"\.\d+0$|\..*\.", parts[index])
    }

    def make_sort_key(path: Path) -> tuple[list[str | list[Decimal]], str]:
        parts = tokens[path]
        key: list[str | list[Decimal]] = [*parts]
        for index in range(1, len(parts), 2):
            is_version = (index, parts[index - 1]) in version_fields
            numbers = parts[index].split(".") if is_version else [parts[index]]
            key[index] = list(map(Decimal, numbers))
        return key, path.name

    return sorted(paths, key=make_sort_key)
