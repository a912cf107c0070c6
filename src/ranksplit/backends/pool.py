"""A thread pool in which each thread runs single-threaded BLAS."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from threadpoolctl import ThreadpoolController


@lru_cache(maxsize=1)
def _get_blas_controller(module_count: int) -> Any:
    """Find the loaded BLAS libraries. `module_count` invalidates the cache after an import."""
    return ThreadpoolController().select(user_api="blas")


class _SerialBlas:
    """A reference-counted context that limits BLAS to one thread; the limit is process-wide."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reference_count = 0
        self._original_thread_count = 1
        self._limiter: Any = None

    def get_thread_count(self) -> int:
        """Return the thread count that the caller's BLAS limits and CPU affinity permit."""
        if self._reference_count:
            return self._original_thread_count
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        libraries = _get_blas_controller(len(sys.modules)).lib_controllers
        return min([cores, *(library.num_threads for library in libraries)])

    def __enter__(self) -> None:
        with self._lock:
            if not self._reference_count:
                self._original_thread_count = self.get_thread_count()
                self._limiter = _get_blas_controller(len(sys.modules)).limit(limits=1)
            self._reference_count += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._reference_count = max(self._reference_count - 1, 0)
            if not self._reference_count:
                self._limiter.restore_original_limits()

    def reset_after_fork(self) -> None:
        """Release the lock and the limit, whose owning threads do not exist in a forked child."""
        self._lock = threading.Lock()
        if self._reference_count:
            self._reference_count = 0
            self._limiter.restore_original_limits()


serial_blas = _SerialBlas()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=serial_blas.reset_after_fork)

get_thread_count = serial_blas.get_thread_count


class ThreadPool:
    """Runs functions that release the GIL concurrently. Created by `open_thread_pool`."""

    def __init__(self, executor: ThreadPoolExecutor, thread_count: int) -> None:
        self.submit = executor.submit
        self.thread_count = thread_count

    def map[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Yield results in order, with a bounded number of items in flight."""
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(self.submit(function, item))
            if len(pending) > 2 * self.thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@contextmanager
def open_thread_pool(thread_count: int | None = None) -> Iterator[ThreadPool]:
    """Yield a pool whose threads are joined on exit, so that a later fork is safe."""
    with serial_blas:
        thread_count = thread_count or get_thread_count()
        executor = ThreadPoolExecutor(thread_count, thread_name_prefix="ranksplit")
        try:
            yield ThreadPool(executor, thread_count)
        finally:
            executor.shutdown(cancel_futures=True)
