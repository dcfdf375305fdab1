"""Recognising a scan of another kind than those in training, for which a model has no answer."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from noctule.features.extraction import Features
from noctule.features.kinds import KINDS, NAMES
from noctule.foundation.checkpoint import State, nest, unnest

OTHER_KIND = "other_kind"  # the cell that says why a scan is one, or is empty
MAX_REFERENCES = 600  # bounds the size of the model file, and the time to open it
USUAL_SHARE = 0.98  # of the training scans, which lie within the usual distance of other patients
FEW_PATIENTS = 1.5  # this, divided by their number, widens the limit
FINEST_FACTOR, COARSEST_FACTOR = 3, 10  # scanners differ far more in thickness than in pixel size


class Limit(NamedTuple):
    """A scan is of another kind beyond `factor` times the usual distance, and beyond `least`."""

    factor: float
    least: float
    reason: str


ELSEWHERE = "it does not look like the modality or the body part of the training scans"
SEQUENCE = "its contrast is not that of the training scans, so it may be another sequence"
# By the number of dimensions and the feature. A few volumes show too little of how sites differ,
# so their limits have a floor.
LIMITS = {
    "2.appearance": Limit(1.35, 0, ELSEWHERE),
    "2.anatomy": Limit(1.2, 0, ELSEWHERE),
    "3.anatomy": Limit(1.25, 0.19, ELSEWHERE),
    "3.contrast": Limit(1.15, 0.1, SEQUENCE),
}


def fit_kinds(cases: Sequence[Features], groups: Tensor) -> State:
    """Learn from the training cases' features what their scans have in common."""
    found: defaultdict[str, dict[int, Tensor]] = defaultdict(dict)
    state = {}
    for row, features in enumerate(cases):
        for name in (name for name in features if name.startswith(f"{KINDS}/")):
            found[name.removeprefix(f"{KINDS}/")][row] = features[name]
    for name, own in found.items():
        values, patients = torch.stack([*own.values()]), groups[[*own]]
        if name.endswith("facts"):
            state[name] = values.nan_to_num(-1).unique(dim=0)
        elif (count := len(patients.unique())) > 1:
            step, limit = math.ceil(len(values) / MAX_REFERENCES), LIMITS[name.split("-")[1]]
            references = values[::step].half()
            distances = _Distance(references, name).between_patients(patients[::step])
            usual = distances.quantile(USUAL_SHARE, interpolation="higher").clamp(min=1e-6)
            far = (usual * (limit.factor + FEW_PATIENTS / count)).clamp(min=limit.least)
            state |= nest(**{name: {"references": references, "limits": torch.stack([usual, far])}})
    return state


@dataclass(frozen=True)
class Verdict:
    """`other_kind` is the reason for giving no answer, if there is one."""

    other_kind: str
    is_unfamiliar: bool


class KindJudge:
    """Judges new cases by a model's state. One without that part can only tell a blank scan."""

    def __init__(self, state: State, headings: Sequence[str]) -> None:
        self.state, self.headings = unnest(state, KINDS), headings
        names = (key.split("/")[0] for key in self.state if key.endswith("/references"))
        self.distances = {n: _Distance(self.state[f"{n}/references"], n) for n in sorted(names)}

    def __call__(self, features: Features) -> Verdict:
        own = {k.removeprefix(f"{KINDS}/"): features[k] for k in features if k.startswith(KINDS)}
        faults = [(n, why) for n in own if n.endswith("facts") for why in self._facts(n, own[n])]
        is_unfamiliar = False
        for name in (name for name in self.distances if name in own):
            distance, (usual, far) = self.distances[name](own[name]), self.state[f"{name}/limits"]
            is_unfamiliar |= bool(distance > usual) and not name.endswith("contrast")
            faults += [(name, LIMITS[name.split("-")[1]].reason)] if distance > far else []
        for name, reason in faults:
            column = self.headings[int(name.split("-")[0])] if len(self.headings) > 1 else ""
            return Verdict(f"in {column!r}, {reason}" if column else reason, True)
        return Verdict("", is_unfamiliar)

    def _facts(self, name: str, facts: Tensor) -> Iterator[str]:
        is_blank, is_coloured, is_hounsfield, modality, *sizes = facts.tolist()
        if is_blank:
            yield "it is blank"
        if name not in self.state:
            return
        _, colours, units, modalities, *ranges = self.state[name].T.tolist()
        if modality >= 0 and min(modalities) >= 0 and modality not in modalities:
            seen = " and ".join(sorted({NAMES[int(each)] for each in modalities}))
            yield f"its modality is {NAMES[int(modality)]}, and that of training was {seen}"
        if all(colours) and not is_coloured:
            yield "it is grey, and every training scan was in colour"
        if (is_hounsfield == 1 and not any(units)) or (not is_hounsfield and all(units)):
            yield (
                "it is a CT, and no training scan was"
                if is_hounsfield
                else "it is no CT in Hounsfield units, as every training scan was"
            )
        for size, seen_sizes, factor in zip(
            sizes, ranges, (FINEST_FACTOR, COARSEST_FACTOR), strict=True
        ):
            known = [each for each in seen_sizes if each > 0] or [math.nan]
            if size < min(known) / factor or size > max(known) * factor:
                span = " to ".join(dict.fromkeys(f"{f(known):.3g}" for f in (min, max)))
                yield f"its voxels have a side of {size:.3g} mm, against {span} mm in training"


class _Distance:
    """How far a vector is from the references, as a root mean square.

    For the few numbers of the contrast, that is the distance to the nearest one. For the others, it
    is what remains after ridge regression on the references, in which the ways that training scans
    differ from each other count for little.
    """

    def __init__(self, references: Tensor, name: str) -> None:
        self.is_nearest = name.endswith("contrast")
        self.mean = references.double().mean(0)
        variances = references.double().var(0, correction=0)
        # The floors of volumes are in the features' own units, and a network's need no scaling.
        is_scaled = name.endswith("2.anatomy")
        self.scale = (variances + variances.mean() / 10 + 1e-12).rsqrt() if is_scaled else 1
        self.rows = (references.double() - self.mean) * self.scale
        self.ridge = float(self.rows.square().sum(1).mean()) + 1e-9  # it is the intercept's too
        kernel = self.rows @ self.rows.T + self.ridge
        self.inverse = torch.linalg.inv(kernel + self.ridge * torch.eye(len(kernel)))

    def __call__(self, vector: Tensor) -> Tensor:
        centred = (vector.half().double() - self.mean) * self.scale
        if self.is_nearest:
            return self._mean((self.rows - centred).square().sum(1).min())
        products = self.rows @ centred + self.ridge
        return self._mean(centred @ centred + self.ridge - products @ self.inverse @ products)

    def between_patients(self, groups: Tensor) -> Tensor:
        """Return the distance of each reference from those of the other patients."""
        same = groups[:, None] == groups
        if self.is_nearest:
            squares = torch.cdist(self.rows, self.rows).square()
            return self._mean(squares.masked_fill(same, torch.inf).amin(1))
        return self._mean(torch.linalg.inv(self.inverse * same).diagonal() - self.ridge)

    def _mean(self, squares: Tensor) -> Tensor:
        return (squares.clamp(min=0) / len(self.mean)).sqrt().float()
