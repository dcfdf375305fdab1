"""Named tensors with JSON facts: what a fit returns, and what is saved. Loading runs no code."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from noctule.foundation.writing import write_whole

State = Mapping[str, Tensor]


@dataclass(frozen=True)
class Bundle:
    """One safetensors file."""

    arrays: State
    facts: Mapping[str, Any] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        """Write the whole file or nothing."""
        # Packed copies: safetensors refuses shared memory and misreads strided arrays.
        packed = {
            name: array.detach().cpu().clone(memory_format=torch.contiguous_format)
            for name, array in self.arrays.items()
        }
        write_whole(path, save(packed, {"noctule": json.dumps(self.facts)}))

    @classmethod
    def load(cls, path: Path) -> "Bundle":
        """Read a file written by `save`."""
        with safe_open(path, "pt") as file:
            facts = json.loads((file.metadata() or {})["noctule"])
            return cls({name: file.get_tensor(name) for name in file.keys()}, facts)  # noqa: SIM118


def nest(**parts: State) -> dict[str, Tensor]:
    """Several states as one, each under its own prefix."""
    return {f"{prefix}/{name}": part[name] for prefix, part in parts.items() for name in part}


def part(state: State, prefix: str, device: torch.device | None = None) -> dict[str, Tensor]:
    """The state that `nest` put under `prefix`."""
    start = f"{prefix}/"
    return {n.removeprefix(start): a.to(device) for n, a in state.items() if n.startswith(start)}
