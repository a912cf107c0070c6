"""Time and score methods one at a time, for any type of input."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from ranksplit._utils.typing import Array, Progress
from ranksplit.backends.jit.events import record_compile_time
from ranksplit.decomposition.registry import get_method

SURVEY = (
    *("pcp", "tnn", "godec", "lsd", "mamr", "rmamr"),
    *("nnnop", "nnwnn", "nonlrsd", "gnnlsm", "gnrpca"),
)
DEFAULT_METHODS = ("auto", *SURVEY)

_REPEAT_BELOW_SECONDS = 0.3  # below this, imports and cold caches distort the first timing

type Metrics = dict[str, Any]
type Previews = Mapping[str, Array]  # images by gallery title


@dataclass(frozen=True)
class Comparison:
    """The results of several methods on one input.

    Attributes
    ----------
    rows
        One per method: `method`, its metrics, its first `warning`, and the `failure` that stopped
        it. All rows have the same keys; an unknown value is None.
    galleries
        For each gallery title, the images to show side by side, by method or input name.
    notes
        Remarks that are needed to interpret the metrics.
    """

    rows: list[Metrics]
    galleries: dict[str, dict[str, Array]]
    notes: tuple[str, ...] = ()


def normalize_method_names(names: Iterable[str]) -> list[str]:
    """Return the registered name of each method, without duplicates."""
    registered_names = list(dict.fromkeys(get_method(name).name for name in names))
    if not registered_names:
        raise ValueError("`methods` is empty; there are no methods to compare")
    return registered_names


def run_trials[Result](
    methods: Sequence[str],
    run_method: Callable[[str], Result],
    evaluate_result: Callable[[Result, float], tuple[Metrics, Previews]],
    input_previews: Mapping[str, Previews],
    progress: Progress | None,
) -> Comparison:
    """Time `run_method` for each method, and pass its result and seconds to `evaluate_result`."""
    names = normalize_method_names(methods)
    metrics: dict[str, Metrics] = {}
    messages, previews = {}, dict(input_previews)
    for finished_count, name in enumerate(names):
        if progress:
            progress(finished_count, len(names))
        failure = None
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                metrics[name], previews[name] = evaluate_result(*time_method(run_method, name))
            except Exception as error:  # a failure of one method must not stop the others
                failure = str(error) or type(error).__name__
        warning = str(caught[0].message) if caught else None
        messages[name] = {"warning": warning, "failure": failure}
    empty_metrics = dict.fromkeys(key for values in metrics.values() for key in values)
    rows = [
        {"method": name, **metrics.get(name, empty_metrics), **messages[name]} for name in names
    ]
    galleries: dict[str, dict[str, Array]] = {}
    for name, images in previews.items():
        for title, image in images.items():
            galleries.setdefault(title, {})[name] = image
    return Comparison(rows, galleries)


def time_method[Result](run_method: Callable[[str], Result], method: str) -> tuple[Result, float]:
    """Return the result and its seconds, excluding compilation and the loading of compiled code."""

    def time_call() -> tuple[Result, float]:
        compile_seconds: list[float] = []
        with record_compile_time(compile_seconds.append):
            start = perf_counter()
            result = run_method(method)
            seconds = perf_counter() - start
        return result, seconds - sum(compile_seconds)

    result, seconds = time_call()
    return result, min(seconds, time_call()[1]) if seconds < _REPEAT_BELOW_SECONDS else seconds
