"""Format values for display."""

from numbers import Integral, Real

import numpy as np


def format_value(value: object) -> str:
    """Format a setting or statistic of any type. Sequences are truncated to 12 items."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{value:,}"
    if isinstance(value, Real | complex | np.complexfloating):
        return f"{value:,.0f}" if 1e4 <= abs(complex(value)) < 1e9 else f"{value:.4g}"
    if isinstance(value, dict):
        value = [f"{name} ({format_value(item)})" for name, item in value.items()]
    if isinstance(value, list | tuple):
        return ", ".join(map(format_value, value[:12])) + ", …" * (len(value) > 12) or "none"
    return "none" if value is None else str(getattr(value, "__name__", value))


def format_timestamp(seconds: float) -> str:
    """Format `seconds` as 1:05.20, or with hours as 2:01:05.20."""
    minutes, hundredths = divmod(round(seconds * 100), 6000)
    hours, minutes = divmod(minutes, 60)
    return (f"{hours}:{minutes:02}" if hours else str(minutes)) + f":{hundredths / 100:05.2f}"
