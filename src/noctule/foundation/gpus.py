"""What can go wrong with a GPU: it may be unusable, or too small for several tasks."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import torch

from noctule.foundation.errors import InputError
from noctule.foundation.workers import MOST_WORKERS, stop_if_abandoned

Item = TypeVar("Item")
Result = TypeVar("Result")

_FIRST_USE = threading.Lock()


def gpu_fault(device: str) -> str:
    """Why the installed torch cannot compute on this device; empty if it can.

    It also loads CUDA's linear algebra, which fails if two threads are the first to use it.
    """
    with _FIRST_USE:
        return _try_out(device)


@cache
def _try_out(device: str) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):
            square = torch.eye(4, device=device)
            factor = torch.linalg.cholesky_ex(square @ square).L
            vectors = torch.linalg.eigh(factor).eigenvectors[None, None]
            torch.nn.functional.conv2d(vectors, vectors).cpu()
    except Exception as error:  # drivers fail with RuntimeError, AssertionError and their own
        return str(error).strip().partition("\n")[0][:200] or type(error).__name__
    return ""


class SharedMemory:
    """Lets fewer tasks run at once each time that the GPU's memory runs out."""

    def __init__(self) -> None:
        self.allowed, self.running, self.changed = MOST_WORKERS, 0, threading.Condition()

    def run(self, function: Callable[[Item], Result], item: Item) -> Result:
        """`function(item)`, tried again until it has failed with the GPU to itself."""
        while True:
            with self.changed:
                self.changed.wait_for(lambda: self.running < self.allowed)
                self.running += 1
                is_alone = self.allowed == 1
            try:
                stop_if_abandoned()
                return function(item)
            except torch.OutOfMemoryError:
                if is_alone:
                    raise
                with self.changed:
                    self.allowed = max(1, min(self.allowed, self.running) - 1)
            finally:
                with self.changed:
                    self.running -= 1
                    self.changed.notify_all()
            torch.cuda.empty_cache()


@contextmanager
def explaining_gpu_memory() -> Iterator[None]:
    """Turn a lack of GPU memory that fewer tasks could not cure into a message."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise InputError(
            "The GPU has too little free memory, even for one task at a time. Close other "
            "programs that use it, or add --device cpu."
        ) from None
