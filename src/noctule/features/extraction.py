"""Extracting the features of prepared scans."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from noctule.features.cache import FeatureCache
from noctule.foundation.hardware import Hardware
from noctule.foundation.types import Array
from noctule.foundation.workers import stop_if_abandoned
from noctule.scans.views import Views

Features = Mapping[str, Tensor]
"""One scan's named arrays, on the CPU."""

SLICES = "slices"  # the feature that says which slice of the file each view stands for


@dataclass(frozen=True)
class Extractor:
    """A function from uint8 images, (n, 3, size, size), to named arrays with one row for each.

    `cache_key` names everything besides the images that affects the result. With None, the features
    are not cached.
    """

    extract: Callable[[Tensor], Features]
    cache_key: str | None = None


PIXELS = Extractor(lambda images: {"images": images})
"""The extractor of recipes that train a network on the images themselves."""


@dataclass(frozen=True)
class FeatureLoader:
    """Extracts features in batches, or takes them from the cache. They have a row for each view.

    Attributes:
        pad_batches: whether to pad short batches. The size of a batch changes the last digits of a
            feature, and training must give the same result whichever scans were in the cache.
    """

    extractor: Extractor
    hardware: Hardware
    cache: FeatureCache | None = None
    pad_batches: bool = False

    def load(self, scans: Sequence[Views]) -> list[Features]:
        """Return each scan's features."""
        features = self._cached([views.images for views in scans])
        slices = (torch.tensor(views.slices.tolist()) for views in scans)
        return [{**own, SLICES: indices} for own, indices in zip(features, slices, strict=True)]

    def _cached(self, scans: list[Array]) -> list[Features]:
        cache, key = self.cache, self.extractor.cache_key
        if cache is None or key is None:
            return self._extract(scans)
        entries = [cache.entry(f"{key} {images.shape}", images.data) for images in scans]
        found = [cache.load(entry) for entry in entries]
        missing = [index for index, features in enumerate(found) if features is None]
        for index, features in zip(
            missing, self._extract([scans[i] for i in missing]), strict=True
        ):
            cache.store(entries[index], features)
            found[index] = features
        return [features for features in found if features is not None]

    def _extract(self, scans: list[Array]) -> list[Features]:
        if not scans:
            return []
        images = torch.cat([torch.from_numpy(each).expand(-1, 3, -1, -1) for each in scans])
        parts = []
        for batch in images.split(self.hardware.batch_size):
            stop_if_abandoned()
            with torch.no_grad():
                padding = self.hardware.batch_size - len(batch) if self.pad_batches else 0
                features = self.extractor.extract(torch.cat([batch, *[batch[:1]] * padding]))
            parts.append({name: array[: len(batch)] for name, array in features.items()})
        sizes = [len(each) for each in scans]
        split = {name: torch.cat([p[name] for p in parts]).cpu().split(sizes) for name in parts[0]}
        return [
            {name: arrays[index].contiguous() for name, arrays in split.items()}
            for index in range(len(scans))
        ]
