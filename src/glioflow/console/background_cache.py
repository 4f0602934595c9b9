"""A cache of results that are too slow to compute within a request."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait

_WAIT_TIMEOUT_SECONDS = 0.15


class BackgroundCache[T]:
    """An LRU cache whose values are computed one at a time in background threads."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._futures: OrderedDict[Hashable, Future[T]] = OrderedDict()
        self._futures_lock, self._compute_lock = threading.Lock(), threading.Lock()

    def get_if_ready(self, key: Hashable, compute: Callable[[], T]) -> T | None:
        """Return the result, or None if `compute` is still running."""
        future = self._get_future(key, compute)
        done = wait([future], _WAIT_TIMEOUT_SECONDS).done
        return self._get_result(key, future) if done else None

    def get_blocking(self, key: Hashable, compute: Callable[[], T]) -> T:
        return self._get_result(key, self._get_future(key, compute))

    def _get_future(self, key: Hashable, compute: Callable[[], T]) -> Future[T]:
        with self._futures_lock:
            if key not in self._futures:
                future = self._futures[key] = Future[T]()
                # A daemon thread, because Ctrl-C would wait for an executor's thread.
                threading.Thread(
                    target=self._run_computation, args=(future, compute), daemon=True
                ).start()
            self._futures.move_to_end(key)
            while len(self._futures) > self._size:
                self._futures.popitem(last=False)
            return self._futures[key]

    def _run_computation(self, future: Future[T], compute: Callable[[], T]) -> None:
        with self._compute_lock:
            try:
                future.set_result(compute())
            except Exception as error:
                future.set_exception(error)

    def _get_result(self, key: Hashable, future: Future[T]) -> T:
        """Return the result. An exception is raised once, so that the next request retries."""
        if future.exception():
            with self._futures_lock:
                self._futures.pop(key, None)
        return future.result()
