"""Split data into a low-rank part, a sparse part and noise (Robust PCA)."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ranksplit._utils.version import __version__ as __version__

if TYPE_CHECKING:
    from ranksplit import image, metrics, video
    from ranksplit.decomposition import ConvergenceWarning, Decomposition, decompose
    from ranksplit.decomposition.projection import project_linf1
    from ranksplit.estimator import RobustPCA, RobustPCAImputer
    from ranksplit.loading import load
    from ranksplit.selection import cross_validate
    from ranksplit.tables.series import decompose_series

__all__ = [
    "ConvergenceWarning",
    "Decomposition",
    "RobustPCA",
    "RobustPCAImputer",
    "cross_validate",
    "decompose",
    "decompose_series",
    "image",
    "load",
    "metrics",
    "project_linf1",
    "video",
]

_MODULE_BY_NAME = {
    "ConvergenceWarning": "decomposition",
    "Decomposition": "decomposition",
    "RobustPCA": "estimator",
    "RobustPCAImputer": "estimator",
    "cross_validate": "selection",
    "decompose": "decomposition",
    "decompose_series": "tables.series",
    "load": "loading",
    "project_linf1": "decomposition.projection",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `import ranksplit` is fast."""
    if name in _MODULE_BY_NAME:
        return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
