"""Byte counts: parsing, formatting and the memory limit."""

import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Any


def get_free_memory() -> float:
    """Return the available memory in bytes, capped by the cgroup limit."""
    import psutil

    free_bytes = float(psutil.virtual_memory().available)
    with suppress(OSError, ValueError):
        cgroup_limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        free_bytes = min(free_bytes, cgroup_limit - psutil.Process().memory_info().rss)
    return free_bytes


def get_memory_limit(memory_limit: Any) -> float:
    """Return the option `memory_limit` in bytes; by default, 80% of the available memory."""
    return parse_bytes(memory_limit) or 0.8 * get_free_memory()


def parse_bytes(size: Any) -> float | None:
    """Parse a positive number, or text such as "1.5 GB" or "512MiB"; return None if invalid."""
    match = re.fullmatch(r"([\d.]+(?:e\+?\d+)?) ?(?:([kmgt])(i?))?b?", str(size).strip().lower())
    with suppress(ValueError):
        if match:
            power = " kmgt".index(match[2] or " ")
            return float(float(match[1]) * (1024 if match[3] else 1000) ** power) or None
    return None


def format_bytes(byte_count: float) -> str:
    """Format `byte_count` with an SI prefix, such as "1.5 GB"."""
    power = min(int(math.log10(max(byte_count, 1))) // 3, 5)
    return f"{byte_count / 1000**power:,.1f} {' kMGTP'[power].strip()}B"
