"""Threads for decoding, networks and linear algebra, and seeds for jobs that run in any order."""

import hashlib
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait

from threadpoolctl import threadpool_limits

MAX_WORKERS = 8  # each worker holds a decoded scan or a fold, so memory limits their number
WORKING_MEMORY = 3 * 2**30  # bytes, for all workers together
POLL_SECONDS = 0.2

_worker = threading.local()


def worker_count(bytes_each: int) -> int:
    """Return the number of workers: one per core, or fewer if they would use too much memory."""
    cores = os.process_cpu_count() or 1
    return max(1, min(cores, MAX_WORKERS, WORKING_MEMORY // (bytes_each + 1)))


def in_parallel[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None
) -> Generator[Result]:
    """Yield `function(item)` in order, working only a little ahead of the consumer."""
    # Threads are enough, because these jobs release the interpreter lock.
    workers = workers or worker_count(0)
    abandoned = threading.Event()
    pool = ThreadPoolExecutor(workers, initializer=setattr, initargs=(_worker, "stop", abandoned))
    pending: deque[Future[Result]] = deque()
    # NumPy's own threads would spin on the cores that the other workers need.
    limits = threadpool_limits(1 if workers > 1 else None, "blas")
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield _wait_for_result(pending.popleft())
        while pending:
            yield _wait_for_result(pending.popleft())
    finally:
        abandoned.set()
        # The garbage collector may close this generator in one of the pool's own threads.
        pool.shutdown(getattr(_worker, "stop", None) is not abandoned, cancel_futures=True)
        limits.restore_original_limits()


def _wait_for_result[Result](future: Future[Result]) -> Result:
    # On Windows, Ctrl-C is only noticed between waits.
    while not future.done():
        wait([future], POLL_SECONDS)
    return future.result()


def stop_if_abandoned() -> None:
    """Raise `CancelledError` if this job's result is no longer wanted, as after Ctrl-C."""
    if hasattr(_worker, "stop") and _worker.stop.is_set():
        raise CancelledError


def child_seed(seed: int, *job: str | int) -> int:
    """Return a 32-bit seed that depends only on the parent seed and the job's name."""
    return int.from_bytes(hashlib.sha256(repr((seed, *job)).encode()).digest()[:4])
