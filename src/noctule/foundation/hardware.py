"""Where and at what precision tensors are computed. Importing this loads torch."""

import re
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Protocol

import torch

from noctule.foundation.errors import InputError, unknown
from noctule.foundation.types import Item, Result
from noctule.foundation.workers import MOST_WORKERS, in_parallel, stop_if_abandoned

PRECISIONS = ("auto", "float32", "bfloat16")

_FIRST_USE = threading.Lock()


class Mapper(Protocol):
    """Runs tasks here or on a cluster, and yields their results in order."""

    def __call__(
        self, function: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None
    ) -> Iterator[Result]: ...


@dataclass(frozen=True)
class Hardware:
    """A device, and the number type for the large matrix products on it.

    `note` is a sentence on a GPU that is there but could not be used.
    """

    device: torch.device
    dtype: torch.dtype
    note: str = field(default="", repr=False, compare=False)

    @property
    def batch_size(self) -> int:
        """Images a pass: a CPU is fastest when they stay in its cache, a GPU when it is full."""
        return 4 if self.device.type == "cpu" else 64

    def autocast(self) -> torch.autocast:
        """Reduced precision for a network whose parameters stay in float32."""
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16)

    def map(
        self, function: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None
    ) -> Iterator[Result]:
        """Run tasks side by side, one core each.

        That is faster than spreading each operation over the cores, and it makes every result
        independent of how many there are.
        """
        task, threads = partial(GpuThrottle().run, function), torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            # Metal's command queue is not safe to share between threads.
            yield from in_parallel(task, items, 1 if self.device.type == "mps" else workers)
        finally:
            torch.set_num_threads(threads)


def choose_hardware(device: str = "auto", precision: str = "auto") -> Hardware:
    """`device` is auto, cpu, cuda, cuda:N or mps. `auto` prefers CUDA, and bfloat16 if native."""
    if precision not in PRECISIONS:
        raise unknown("precision", precision, PRECISIONS)
    present = ["cpu", *(f"cuda:{number}" for number in range(torch.cuda.device_count()))]
    name = present[:2][-1] if device == "auto" else re.sub("^cuda$", "cuda:0", device)
    # Only on request: torch's support of Apple GPUs lacks some linear algebra.
    if torch.backends.mps.is_available():
        present.append("mps")
    if name not in present:
        raise InputError(f"This computer has no device {device!r}. It has: {', '.join(present)}.")
    note = ""
    if name.startswith("cuda") and (fault := gpu_error(name)):
        problem = f"The installed PyTorch cannot use the GPU ({fault})"
        if device != "auto":
            raise InputError(f"{problem}. Install a build that suits it, or use --device cpu.")
        name, note = "cpu", f"{problem}, so the CPU was used."
    chosen = torch.device(name)
    reduced = _has_bfloat16(chosen) if precision == "auto" else precision == "bfloat16"
    return Hardware(chosen, torch.bfloat16 if reduced else torch.float32, note)


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def gpu_error(device: str) -> str:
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


class GpuThrottle:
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
