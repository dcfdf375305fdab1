"""Reading and preparing scans, and extracting their features."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from noctule.features.cache import FeatureCache
from noctule.foundation.hardware import Hardware, Mapper
from noctule.foundation.types import Array
from noctule.foundation.workers import batches, stop_if_abandoned
from noctule.scans.reading import UnreadableError, read_source, reading_workers
from noctule.scans.source import Source
from noctule.scans.views import Views, ViewSettings, prepare_views

Features = Mapping[str, Tensor]
"""One scan's named arrays, on the CPU. The first axis of each counts the scan's views."""


@dataclass(frozen=True)
class Extractor:
    """Turns uint8 images, (n, 3, size, size), into named arrays with a row for each.

    `cache_key` names everything but the images that shapes the result; None means "do not cache".
    """

    extract: Callable[[Tensor], Features]
    cache_key: str | None = None


PIXELS = Extractor(lambda images: {"images": images})
"""For recipes that train a network on the images themselves."""


@dataclass(frozen=True, eq=False)
class Described:
    """A scan's features, and the slice of the file that each view stands for."""

    features: Features
    slices: Array


@dataclass(frozen=True)
class FeatureLoader:
    """Everything that decides a scan's features. `dimensions` is 2 for images, 3 for volumes.

    A batch's size moves the last digits of a result. `whole_batches` fills up short ones, so that
    training gives the same result whichever scans the cache already held.
    """

    view: ViewSettings
    extractor: Extractor
    dimensions: int
    hardware: Hardware
    cache: FeatureCache | None = None
    whole_batches: bool = False

    def load(
        self, sources: Sequence[Source], spread: Mapper
    ) -> Iterator[Described | UnreadableError]:
        """Each scan's features in order, streamed; or the reason why it has none."""
        together = self.hardware.batch_size if self.dimensions == 2 else 1
        for results in spread(
            self.load_batch, batches(sources, together), reading_workers(sources)
        ):
            yield from results

    def views(self, source: Source) -> Views | UnreadableError:
        """A scan as the extractor is given it."""
        try:
            scan = read_source(source)
        except UnreadableError as error:
            return error
        if scan.pixels.ndim != self.dimensions:
            kinds = {2: "2D image", 3: "volume"}
            reason = (
                f"it is a {kinds[scan.pixels.ndim]}, and the model takes {kinds[self.dimensions]}s"
            )
            return UnreadableError(source.path, reason)
        return prepare_views(scan, self.view)

    def load_batch(self, sources: Sequence[Source]) -> list[Described | UnreadableError]:
        """The same for a few scans, as one task."""
        prepared = [self.views(source) for source in sources]
        readable = [views.images for views in prepared if isinstance(views, Views)]
        features = iter(self._cached(readable))
        return [
            Described(next(features), views.slices) if isinstance(views, Views) else views
            for views in prepared
        ]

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
                filling = self.hardware.batch_size - len(batch) if self.whole_batches else 0
                described = self.extractor.extract(torch.cat([batch, *[batch[:1]] * filling]))
            parts.append({name: array[: len(batch)] for name, array in described.items()})
        sizes = [len(each) for each in scans]
        split = {name: torch.cat([p[name] for p in parts]).cpu().split(sizes) for name in parts[0]}
        return [
            {name: arrays[index].contiguous() for name, arrays in split.items()}
            for index in range(len(scans))
        ]
