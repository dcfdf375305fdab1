"""A model's branches: each looks at one input of a case, and their scores are stacked."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from noctule.cohort.case import Case, input_name
from noctule.features.cache import FeatureCache
from noctule.features.extraction import FeatureLoader, Features
from noctule.features.kinds import KINDS, appearance_features, kind_features
from noctule.foundation.types import Array
from noctule.networks.runtime import Runtime
from noctule.recipes.classifiers.base import ClassifierRecipe
from noctule.recipes.classifiers.tabular import Tabular, cell_features
from noctule.scans.reading import UnreadableError, as_unreadable, read_source
from noctule.scans.regions import Region, measure_region, read_region, region_views
from noctule.scans.scan import Scan
from noctule.scans.views import Views, prepare_views

Kind = Literal["whole", "crop", "context", "measures", "clinical", "kinds"]
CROP_SHARE_3D = 1 / 2  # of the view's size; three planes then cost less than one 2D image


@dataclass(frozen=True, eq=False)
class Branch:
    """One input, and the model that is fitted to it.

    Attributes:
        prefix: the start of the keys of its features and its state. The first branch has none.
        kind: a whole scan, a crop around the region, the whole image as the region's context, the
            region's measures, or the clinical columns. No model is fitted to the kinds of scan.
        image: the index of the path column that it comes from.
    """

    prefix: str
    kind: Kind
    model: ClassifierRecipe | Tabular
    image: int | None = None

    @property
    def is_main(self) -> bool:
        """Whether it is the one that heat maps and the flag for unfamiliar scans come from."""
        return self.kind in ("whole", "crop")

    def own(self, features: Features) -> Features:
        """Return its part of a case's features, which is empty if the case lacks the input."""
        keys = {k.rpartition("/")[2]: k for k in features if k[: k.find("/") + 1] == self.prefix}
        return features if not self.prefix and len(keys) == len(features) else _Part(features, keys)


KINDS_BRANCH = Branch(f"{KINDS}/", "kinds", Tabular())
Opened = dict[Branch, Any] | UnreadableError


@dataclass(frozen=True, eq=False)
class _Part(Mapping[str, Tensor]):
    """Some features under other keys. Those that wait on disk stay there until they are used."""

    features: Features
    sources: Mapping[str, str]

    def __getitem__(self, name: str) -> Tensor:
        return self.features[self.sources[name]]

    def __iter__(self) -> Iterator[str]:
        return iter(self.sources)

    def __len__(self) -> int:
        return len(self.sources)


@dataclass(frozen=True, eq=False)
class Inputs:
    """The inputs that a model takes, as its metadata describe them.

    With `tells_kinds`, the features also say what kind of scan each image is.
    """

    recipe: ClassifierRecipe
    runtime: Runtime
    metadata: Mapping[str, Any]
    tells_kinds: bool = True

    @property
    def dimensions(self) -> list[int]:
        """For each path column, 2 for images or 3 for volumes."""
        return [self.metadata["dimensions"], *self.metadata.get("other_dimensions", ())]

    def headings(self, role: str) -> list[str]:
        """Return the headings that the model was trained with."""
        return list(self.metadata["columns"].get(role, ()))

    @cached_property
    def branches(self) -> list[Branch]:
        """The branches, of which the first image's main one comes first."""
        parts: list[tuple[Kind, ClassifierRecipe | Tabular, int | None]] = []
        for image, dimensions in enumerate(self.dimensions):
            # Volumes share a space, so that the region can be found in all of them.
            if self.headings("roi") and (not image or dimensions == self.dimensions[0] == 3):
                crop = self.recipe if dimensions == 2 else self.recipe.resized(CROP_SHARE_3D)
                parts += [("crop", crop, image), ("context", self.recipe.for_context(), image)]
            else:
                parts.append(("whole", self.recipe, image))
        parts += [("measures", Tabular(), 0)] if self.headings("roi") else []
        parts += [("clinical", Tabular(), None)] if self.headings("clinical") else []
        return [
            Branch(f"{kind}{image or ''}/" if place else "", kind, model, image)
            for place, (kind, model, image) in enumerate(parts)
        ]

    @cached_property
    def subsets(self) -> dict[str, tuple[bool, ...]]:
        """The subsets of the branches that the report compares with all of them, by title."""
        images, kinds = [b.image for b in self.branches], [b.kind for b in self.branches]
        chosen = {"Images alone": [image is not None for image in images]}
        chosen["Clinical columns alone"] = [image is None for image in images]
        for index, heading in enumerate(self.headings("path")):
            chosen[f"{heading} alone"] = [image == index for image in images]
        for index, heading in enumerate(self.headings("path")) if self.dimensions[1:] else ():
            chosen[f"Without {heading}"] = [image != index for image in images]
        titles = {
            "crop": "The crop",
            "context": "The whole image",
            "measures": "Size, shape and texture",
        }
        chosen |= {f"{title} alone": [k == kind for k in kinds] for kind, title in titles.items()}
        distinct: dict[tuple[bool, ...], str] = {}
        for title, used in chosen.items():
            distinct.setdefault(tuple(used), title)
        return {title: used for used, title in distinct.items() if any(used) and not all(used)}

    def load(
        self, cases: Sequence[Case], cache: FeatureCache | None = None, *, pad: bool = False
    ) -> list[Features | UnreadableError]:
        """Return each case's features, or why it is unreadable. See `FeatureLoader` on `pad`."""
        return self.extract(list(map(self.open, cases)), cache, pad=pad)

    def extract(
        self, opened: Sequence[Opened], cache: FeatureCache | None = None, *, pad: bool = False
    ) -> list[Features | UnreadableError]:
        """Do the rest of `load` for cases that are open."""
        opened = [each if isinstance(each, UnreadableError) else {**each} for each in opened]
        ready = [each for each in opened if not isinstance(each, UnreadableError)]
        for branch in self.branches:
            if isinstance(branch.model, ClassifierRecipe):
                extractor = branch.model.extractor(self.runtime)
                loader = FeatureLoader(extractor, self.runtime.hardware, cache, pad)
                having = [each for each in ready if branch in each]
                loaded = loader.load([each[branch] for each in having])
                for each, features in zip(having, loaded, strict=True):
                    each[branch] = features
                    if (
                        KINDS_BRANCH in each
                        and (image := self._told_by_network(branch)) is not None
                    ):
                        own = appearance_features(branch.model.late_tokens(features), image)
                        each[KINDS_BRANCH] = {**each[KINDS_BRANCH], **own}
        return [
            each
            if isinstance(each, UnreadableError)
            else {b.prefix + name: own[name] for b, own in each.items() for name in own}
            for each in opened
        ]

    def open(self, case: Case) -> Opened:
        """Return the `Views` of each image branch that the case has, and the others' features."""
        try:
            scans: dict[int | None, Scan | None] = {
                i: self._read(case, i) for i in range(len(self.dimensions))
            }
            inputs: dict[Branch, Any] = {}
            regions: dict[int | None, Region] = {}
            if case.region and (first := scans[0]):
                inside = read_region(case.region, first)
                regions[0] = region = Region.of(inside, first)
                for image in (b.image for b in self.branches[1:] if b.kind == "crop"):
                    if image and (other := scans[image]):
                        with as_unreadable(case.inputs[input_name(image)].path):
                            regions[image] = region.moved(first, other)
        except UnreadableError as error:
            return error.seen_from(case.source.path)
        for branch in self.branches:
            scan, view = scans.get(branch.image), getattr(branch.model, "view", self.recipe.view)
            if branch.kind == "clinical":
                inputs[branch] = _clinical(case)
            elif scan and branch.kind == "measures":
                numbers = measure_region(scan, inside, view)
                inputs[branch] = {"region": torch.from_numpy(numbers)[None]}
            elif scan and branch.kind == "whole":
                inputs[branch] = prepare_views(scan, view)
            elif scan and (place := regions.get(branch.image)):
                inputs[branch] = region_views(scan, place, view, whole=branch.kind == "context")
        if self.tells_kinds:
            told = {*map(self._told_by_network, self.branches)}
            inputs[KINDS_BRANCH] = {}
            for image, scan in enumerate(scans.values()):
                if scan:
                    inputs[KINDS_BRANCH] |= kind_features(scan, image, has_network=image in told)
        return inputs

    def _told_by_network(self, branch: Branch) -> int | None:
        """Return the branch's image, if its tokens tell what kind of scan that is."""
        is_flat = branch.image is not None and self.dimensions[branch.image] == 2
        return branch.image if is_flat and branch.is_main and self.recipe.has_tokens else None

    def main_view(self, case: Case | Opened, arrays: Mapping[str, Array]) -> Array | None:
        """Return the view that a prediction's heat map belongs to, if it can still be read."""
        inputs = replace(self, tells_kinds=False) if isinstance(case, Case) else self
        opened = inputs.open(case) if isinstance(case, Case) else case
        if isinstance(opened, UnreadableError):
            return None
        views: Views = opened[inputs.branches[int(arrays["branch"])]]
        strongest = arrays["views"][0]
        return np.asarray(views.images[strongest if strongest >= 0 else len(views.images) // 2])

    def _read(self, case: Case, image: int) -> Scan | None:
        if (source := case.inputs.get(input_name(image))) is None:
            return None
        scan, kinds = read_source(source), {2: "2D image", 3: "volume"}
        if scan.pixels.ndim != (wanted := self.dimensions[image]):
            reason = f"it is a {kinds[scan.pixels.ndim]}, and the model takes {kinds[wanted]}s"
            raise UnreadableError(source.path, reason)
        if not case.region or image:
            return scan
        # Sizes in pixels and in mm must never meet in one model.
        if not self.metadata["regions_in_mm"]:
            return scan if scan.pixels.ndim == 3 else replace(scan, spacing=None)
        if not (scan := scan.with_pixel_size(case.pixel_mm)).spacing:
            reason = (
                "its pixel size is unknown, and the model measures in mm. Add a column pixel_mm"
            )
            raise UnreadableError(source.path, reason)
        return scan


def _clinical(case: Case) -> Features:
    parts = (cell_features(str(index), cell) for index, cell in enumerate(case.clinical))
    return {name: array for part in parts for name, array in part.items()}
