"""Checkpoints: named tensors with JSON metadata, in a file format that runs no code on loading."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor
from xxhash import xxh3_128

from noctule.foundation.files import write_atomically

State = Mapping[str, Tensor]

CHECKSUM = "checksum"


@dataclass(frozen=True)
class Checkpoint:
    """The result of a fit, saved as one safetensors file with a checksum in its metadata."""

    state: State
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        """Write the checkpoint atomically."""
        # Copy, because safetensors refuses shared memory and misreads non-contiguous tensors.
        contiguous = {
            name: array.detach().cpu().clone(memory_format=torch.contiguous_format)
            for name, array in self.state.items()
        }
        metadata = {**self.metadata, CHECKSUM: _checksum(contiguous, self.metadata)}
        write_atomically(path, save(contiguous, {"noctule": json.dumps(metadata)}))

    @classmethod
    def load(cls, path: Path) -> Checkpoint | None:
        """Read and verify a checkpoint. Return None if the file is missing or damaged."""
        try:
            return cls.read(path).verified()
        except OSError, ValueError:
            return None

    @classmethod
    def read(cls, path: Path) -> Checkpoint:
        """Read a checkpoint without verifying it. Raise ValueError if the file is malformed."""
        try:
            with safe_open(path, "pt") as file:
                metadata = dict(json.loads((file.metadata() or {})["noctule"]))
                # Copy, because Windows cannot delete or replace a file while it is mapped.
                names = file.keys()
                return cls({name: file.get_tensor(name).clone() for name in names}, metadata)
        except (SafetensorError, KeyError, TypeError) as error:
            raise ValueError(error) from None

    def verified(self) -> Checkpoint:
        """Return the checkpoint without its checksum. Raise ValueError if the checksum is wrong."""
        metadata = {name: value for name, value in self.metadata.items() if name != CHECKSUM}
        if self.metadata.get(CHECKSUM) != _checksum(self.state, metadata):
            raise ValueError("the checksum does not match")
        return Checkpoint(self.state, metadata)


def nest(**parts: State) -> dict[str, Tensor]:
    """Merge several states into one, prefixing each key with the name of its part."""
    return {f"{prefix}/{name}": part[name] for prefix, part in parts.items() for name in part}


def unnest(state: State, prefix: str, device: torch.device | None = None) -> dict[str, Tensor]:
    """Return the state that `nest` put under `prefix`."""
    start = f"{prefix}/"
    return {n.removeprefix(start): a.to(device) for n, a in state.items() if n.startswith(start)}


def _checksum(state: State, metadata: Mapping[str, Any]) -> str:
    checksum = xxh3_128(json.dumps(metadata).encode())
    for name, array in sorted(state.items()):
        checksum.update(f"{name} {array.dtype} {list(array.shape)}".encode())
        if array.numel():
            checksum.update(array.reshape(-1).view(torch.uint8).numpy().data)
    return checksum.hexdigest()
