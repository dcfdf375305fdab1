"""Running jobs on a Dask cluster, through the same `map` interface as local threads."""

import logging
import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

from noctule.foundation.errors import InputError, error_list
from noctule.foundation.version import VERSION
from noctule.foundation.workers import in_parallel, stop_if_abandoned

CONNECT_SECONDS = 10  # seconds to wait for a scheduler or its first worker
NO_WORKER_SECONDS = 120  # a run gives up after this long without any worker


@dataclass(frozen=True)
class Cluster:
    """A connection to a Dask scheduler."""

    client: Any

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None
    ) -> Iterator[Result]:
        """Yield `function(item)` in order. `workers` only limits local threads and is ignored."""
        import cloudpickle
        from distributed import KilledWorker

        try:
            # Send the function once, as a job: scattered data would be lost with its worker.
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                shared = self.client.submit(pickle.loads, cloudpickle.dumps(function), pure=False)
            concurrency = max(2, 2 * sum(self.client.nthreads().values()))
            yield from in_parallel(partial(self._run, shared), items, concurrency)
        except KilledWorker:
            fault = "One job ended several workers in turn; they may need more memory"
        except TimeoutError:
            fault = "The cluster has lost all its workers"
        except Exception:  # Dask reports a lost connection with many types of exception
            if self.client.status == "running":
                raise
            fault = "The scheduler has stopped answering"
        else:
            return
        raise InputError(f"{fault}. Run the command again to resume.")

    def _run(self, function: Any, item: object) -> Any:
        future, done = self.client.submit(_run_on_one_core, function, item, pure=False), Event()
        # Polling with `result(timeout=1)` can lose a result that arrives as the time runs out.
        future.add_done_callback(lambda _: done.set())
        idle = 0
        while not done.wait(1):
            stop_if_abandoned()
            idle = 0 if self.client.nthreads() else idle + 1
            if idle > NO_WORKER_SECONDS:
                raise TimeoutError
        return future.result(timeout=NO_WORKER_SECONDS)

    def require_files(self, files: Sequence[Path]) -> None:
        """Check that every worker runs this version and can see a sample of these files."""
        sample = [str(file) for file in files[:: max(1, len(files) // 50)] if file.exists()]

        def inspect() -> tuple[str, list[str]]:
            from importlib.metadata import distributions
            from pathlib import Path

            found = next(iter(distributions(name="noctule")), None)
            return found.version if found else "none", [f for f in sample if not Path(f).exists()]

        faults = [
            f"{worker} cannot see {missing[0]}"
            if missing
            else f"{worker} has Noctule version {version}"
            for worker, (version, missing) in self.client.run(inspect).items()
            if missing or version != VERSION
        ]
        if faults:
            raise error_list(
                f"Workers need Noctule {VERSION} and the scans under the same paths:", faults
            )


@contextmanager
def connect(address: str | None) -> Iterator[Cluster | None]:
    """Connect to the cluster at `address`, or yield None if there is no address."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            '--scheduler needs Dask. Add it with: pip install "dask[distributed]"'
        ) from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except OSError, ValueError:
        raise InputError(
            f"No Dask scheduler answers at {address}. Give the address that yours printed. "
            "`dask scheduler --host 127.0.0.1` starts one for this computer alone."
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=CONNECT_SECONDS)
        except TimeoutError:
            raise InputError(
                f"The scheduler has no workers. Start `dask worker {address}`."
            ) from None
        yield Cluster(client)


def _run_on_one_core[Item, Result](function: Callable[[Item], Result], item: Item) -> Result:
    import torch

    from noctule.foundation.hardware import gpu_error

    torch.set_num_threads(1)
    if torch.cuda.device_count():
        gpu_error("cuda:0")  # called only to load CUDA's libraries safely
    return function(item)
