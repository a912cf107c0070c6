"""Progress reporting for multi-stage operations."""

from ranksplit._utils.typing import Progress

_STAGE_STEPS = 1000


def make_stage_progress(progress: Progress, stage_index: int, stage_count: int) -> Progress:
    """Return a callback that maps one of `stage_count` equally weighted stages onto `progress`."""

    def report_progress(completed: int, total: int | None) -> None:
        steps = completed * _STAGE_STEPS // total if total else 0
        progress(stage_index * _STAGE_STEPS + steps, stage_count * _STAGE_STEPS)

    return report_progress
