"""Where and at what precision tensors are computed. Importing this loads torch."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol, TypeVar

import torch

from noctule.foundation.errors import InputError, unknown
from noctule.foundation.gpus import SharedMemory, gpu_fault
from noctule.foundation.workers import in_parallel

Item = TypeVar("Item")
Result = TypeVar("Result")

PRECISIONS = ("auto", "float32", "bfloat16")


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
        task, threads = partial(SharedMemory().run, function), torch.get_num_threads()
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
    if name.startswith("cuda") and (fault := gpu_fault(name)):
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
