"""Choosing the device and precision, and handling GPU failures. Importing this loads torch."""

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
from noctule.foundation.workers import MAX_WORKERS, in_parallel, stop_if_abandoned

PRECISIONS = ("auto", "float32", "bfloat16", "int8")
KEPT_BYTES = 31 * 2**20

_FIRST_USE_LOCK = threading.Lock()


class Mapper(Protocol):
    """A function that runs jobs locally or on a cluster and yields their results in order."""

    def __call__[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None
    ) -> Iterator[Result]: ...


@dataclass(frozen=True)
class Hardware:
    """A device, and the dtype of the large matrix products on it.

    With `int8`, frozen networks use that instead. `note` tells the user why a GPU that is present,
    or the precision that they asked for, could not be used.
    """

    device: torch.device
    dtype: torch.dtype
    int8: bool = False
    note: str = field(default="", repr=False, compare=False)

    @property
    def precision(self) -> str:
        """The precision of frozen networks."""
        return "int8" if self.int8 else str(self.dtype).removeprefix("torch.")

    @property
    def description(self) -> str:
        """Words that complete "Computation ran on ..."."""
        kind = self.device.type.upper()
        if self.int8:
            return f"{kind} in float32 (any frozen ViT, ResNet or VGG in int8)"
        return f"{kind} in {self.precision}"

    @property
    def batch_size(self) -> int:
        """The images per batch: few on a CPU, to fit its cache, and many on a GPU, to fill it."""
        return 4 if self.device.type == "cpu" else 64

    def autocast(self) -> torch.autocast:
        """Return a context that runs a float32 network in this hardware's precision."""
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16)

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None
    ) -> Iterator[Result]:
        """Run jobs in parallel, one core each, and yield their results in order.

        This is faster than spreading each operation over the cores, and the results do not depend
        on the number of cores.
        """
        job, threads = partial(GpuThrottle().run, function), torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            # Metal's command queue is not safe to share between threads.
            yield from in_parallel(job, items, 1 if self.device.type == "mps" else workers)
        finally:
            torch.set_num_threads(threads)


def choose_hardware(device: str = "auto", precision: str = "auto") -> Hardware:
    """Choose the device (auto, cpu, cuda, cuda:N or mps) and the precision.

    "auto" prefers CUDA. It prefers bfloat16 where the device supports it natively, and then int8.
    """
    if precision not in PRECISIONS:
        raise unknown("precision", precision, PRECISIONS)
    present = ["cpu", *(f"cuda:{number}" for number in range(torch.cuda.device_count()))]
    name = present[:2][-1] if device == "auto" else re.sub("^cuda$", "cuda:0", device)
    # "auto" never chooses an Apple GPU, because torch lacks some linear algebra on it.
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
    if precision == "int8" and not has_onednn(chosen):
        note = f"{note} Only an x86 CPU with AVX2 computes in int8, so it was not used.".lstrip()
        precision = "auto"
    if precision == "auto":
        precision = "bfloat16" if has_bfloat16(chosen) else "int8"
    if chosen.type == "cuda" and precision == "float32":
        torch.backends.cudnn.allow_tf32 = False  # or convolutions would round float32 to 10 bits
    # Once glibc has freed a block this large, it reuses smaller ones instead of giving each back to
    # the system. Fetching them again can double a network's time.
    torch.empty(KEPT_BYTES, dtype=torch.uint8)
    dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32
    return Hardware(chosen, dtype, precision == "int8" and has_onednn(chosen), note)


def has_bfloat16(device: torch.device) -> bool:
    """Return whether the device has instructions for bfloat16."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return has_onednn(device) and torch.cpu._is_avx512_bf16_supported()


def has_onednn(device: torch.device) -> bool:
    """Return whether this is a CPU for which torch has oneDNN's quick kernels."""
    is_modern = device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return is_modern and torch.backends.mkldnn.is_available()


def gpu_error(device: str) -> str:
    """Return the reason why torch cannot compute on this device, or "" if it can.

    This also loads CUDA's linear algebra under a lock, since two threads cannot load it at once.
    """
    with _FIRST_USE_LOCK:
        return _probe_device(device)


@cache
def _probe_device(device: str) -> str:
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
    """A limit on concurrent jobs that is lowered whenever the GPU runs out of memory."""

    def __init__(self) -> None:
        self.allowed, self.running, self.changed = MAX_WORKERS, 0, threading.Condition()

    def run[Item, Result](self, function: Callable[[Item], Result], item: Item) -> Result:
        """Return `function(item)`. If memory runs out, retry unless the job was running alone."""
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
    """Turn a GPU out-of-memory error into an `InputError` that says what to do."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise InputError(
            "The GPU has too little free memory, even for one job at a time. Close other "
            "programs that use it, or add --device cpu."
        ) from None
