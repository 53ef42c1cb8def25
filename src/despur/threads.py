"""How many threads to use, and how they wait."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator

_MOST_READERS = 8
# A thread that spins for milliseconds, as these libraries' do by default, takes the core that the one it waits for
# needs when the machine is busy. A fiftieth of that still bridges the gap between two operations.
_SHORT_SPINS = {"GOMP_SPINCOUNT": "5000", "KMP_BLOCKTIME": "1", "OPENBLAS_THREAD_TIMEOUT": "16"}


def spin_briefly() -> None:
    """Has effect only before torch and NumPy are imported. The user's own settings stand."""
    if "OMP_WAIT_POLICY" not in os.environ:
        for name, value in _SHORT_SPINS.items():
            os.environ.setdefault(name, value)


def reader_count() -> int:
    """Threads for reading and decoding files: this process's share of the cores, whatever OMP_NUM_THREADS says."""
    cores = os.process_cpu_count() or 1
    return min(max(cores // int(os.environ.get("LOCAL_WORLD_SIZE") or 1), 2), _MOST_READERS)


def in_threads[Job, Result](
    work: Callable[[Job], Result], jobs: Iterable[Job], count: int, prepare: Callable[[], None] | None = None
) -> Iterator[Result]:
    """Results in order, never far ahead of their reader. Each thread calls `prepare` first."""
    from concurrent.futures import Future, ThreadPoolExecutor

    pool = ThreadPoolExecutor(count, initializer=prepare)
    try:
        running: deque[Future[Result]] = deque()
        for job in jobs:
            running.append(pool.submit(work, job))
            if len(running) > 2 * count:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
