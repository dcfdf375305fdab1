"""Storage for a run's features: in memory up to a budget, and beyond that in a temporary file.

Features are most of a run's data, and a fit reads only a few scans at a time.
"""

import os
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import Tensor

from noctule.features.extraction import Features

MEMORY_BYTES = 2**30


@dataclass
class FeatureStore:
    """The features of one run. Unlike in the shared cache, no entry can be evicted."""

    file: BinaryIO
    size: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)

    def keep(self, features: Features) -> Features:
        """Return the features, or once memory is full a mapping that reads them from disk."""
        self.size += sum(array.nbytes for array in features.values())
        if self.size <= MEMORY_BYTES:
            # Left in a worker's heap, they would pin many times their size in freed memory.
            return {name: array.clone() for name, array in features.items()}
        places = {}
        with self.lock:
            for name, array in features.items():
                places[name] = (self.file.seek(0, os.SEEK_END), array.shape, array.dtype)
                self.file.write(array.contiguous().numpy().data)
        return _OnDisk(self, places)

    def read(self, offset: int, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        array = torch.empty(shape, dtype=dtype)
        with self.lock:
            self.file.seek(offset)
            self.file.readinto(array.view(-1).numpy().data)  # type: ignore[attr-defined]
        return array


@contextmanager
def open_store(folder: Path) -> Iterator[FeatureStore]:
    """Open a store in `folder`, because the system's temporary folder may itself be in memory."""
    with tempfile.TemporaryFile(dir=folder) as file:
        yield FeatureStore(file)


@dataclass(frozen=True, eq=False)
class _OnDisk(Mapping[str, Tensor]):
    store: FeatureStore
    places: Mapping[str, tuple[int, torch.Size, torch.dtype]]

    def __getitem__(self, name: str) -> Tensor:
        return self.store.read(*self.places[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.places)

    def __len__(self) -> int:
        return len(self.places)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # a cluster's workers cannot open the file
