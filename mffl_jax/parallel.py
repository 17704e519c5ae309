"""Work on every core, in order and in bounded memory."""

import os
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing import resource_tracker
from threading import Event


def core_count() -> int:
    """The cores that this process may use, which under a scheduler are fewer than the machine's."""
    return os.process_cpu_count() or 1


def start_resource_tracker() -> None:
    """Python's helper for shared memory outlasts Ctrl-C and SIGTERM itself, and SIGHUP only if it inherits a block."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})
    try:
        resource_tracker.ensure_running()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def thread_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], waiting: int = 0, stop: Event | None = None
) -> Iterator[Result]:
    """Like `map`, on threads: PyAV and OpenCV release the GIL. At most `waiting` results are not yet taken.

    `stop` is set when no more are wanted, as after Ctrl-C, so that a long `function` can give up.
    """
    pool = ThreadPoolExecutor(core_count())
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > (waiting or 4 * core_count()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        if stop:
            stop.set()
        pool.shutdown(cancel_futures=True)


@contextmanager
def ahead[Item](items: Iterable[Item], count: int = 1) -> Iterator[Iterator[Item]]:
    """Makes the next `count` items on another thread while the caller works on this one. It begins at once."""
    iterator, pool = iter(items), ThreadPoolExecutor(1)
    upcoming = deque(pool.submit(next, iterator) for _ in range(count))

    def take() -> Iterator[Item]:
        while not isinstance(upcoming[0].exception(), StopIteration):
            item = upcoming.popleft().result()
            upcoming.append(pool.submit(next, iterator))
            yield item

    try:
        yield take()
    finally:
        pool.shutdown(cancel_futures=True)
