"""What the page may ask for, and the event that each request becomes."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from noctule.foundation.errors import InputError, count
from noctule.foundation.settings import Settings
from noctule.foundation.types import Array, Row
from noctule.reviewing.drawing import grow, stroke
from noctule.reviewing.lesions import Lesions

Place = Annotated[float, Field(ge=-20_000, le=20_000)]


class Action(Settings):
    """A request to change a case.

    Attributes:
        version: that of the case as the page shows it.
        lesion: the one that is selected, from 1.
        kind: the class to draw, from 1, or 0 to erase.
        points: the voxel that was clicked, or the course of a stroke across `axis`.
        label: the reader's label, or none for unsure.
    """

    do: Literal["decide", "decide-rest", "add", "stroke", "finish", "undo"]
    version: int
    lesion: int = Field(default=0, ge=0)
    decision: Literal["accepted", "rejected", "unsure"] = "accepted"
    kind: int = Field(default=1, ge=0)
    points: tuple[tuple[Place, Place, Place], ...] = Field(default=(), max_length=20_000)
    axis: int = Field(default=2, ge=0, le=2)
    radius: float = Field(default=1, gt=0, le=1000)
    sequence: int = Field(default=0, ge=0)
    label: str | None = None


def lesion_event(action: Action, lesions: Lesions, values: Array, sign: float | None) -> Row:
    """Return the event of an action on lesions. Outlines are grown in `values`."""
    spacing, shape, new = lesions.shown.spacing, np.array(values.shape), len(lesions.list) + 1

    def grown(seed: Array, number: int) -> Row:
        if other := lesions.standing(seed[None])[0]:
            raise InputError(f"This place belongs to lesion {other} already.")
        voxels = grow(values, seed, spacing, sign)
        return lesions.painting(voxels[lesions.standing(voxels) == 0], number, action.kind or 1)

    if action.do == "decide-rest":
        return {"lesions": undecided(lesions), "decision": action.decision}
    if action.do == "decide":
        if not 0 < action.lesion < new:
            raise InputError("Choose a candidate first.")
        event = {"lesions": [action.lesion], "decision": action.decision}
        chosen = lesions.describe()[action.lesion - 1]
        if action.decision == "accepted" and not chosen["voxels"]:
            return grown(np.array(chosen["point"]), action.lesion) | event
        return event
    points = np.array(action.points).reshape(-1, 3)
    if action.do == "add":
        voxels = points[:1].round().astype(int)
        voxels = voxels[((voxels >= 0) & (voxels < shape)).all(1)]
    else:
        voxels = (
            stroke(points, action.axis, action.radius, spacing, shape) if len(points) else points
        )
    if not len(voxels):
        raise InputError("That place lies outside the scan.")
    if action.do == "add":
        return grown(voxels[0], new) | {"point": voxels[0].tolist()}
    # A stroke extends the lesion that it touches, which accepts it, or else starts a new one.
    touched = lesions.touching(voxels)
    number = action.lesion if action.lesion in touched else next(iter(touched), new)
    if action.kind:
        voxels = voxels[np.isin(lesions.standing(voxels), [0, number])]
    return lesions.painting(voxels, number, action.kind)


def undecided(lesions: Lesions) -> list[int]:
    """Return the candidates that still need a decision. One that was erased needs none."""
    rows = enumerate(lesions.describe(), 1)
    return [number for number, row in rows if row["decision"] == "open" and row["voxels"]]


def require_decided(lesions: Lesions) -> None:
    if left := undecided(lesions):
        raise InputError(f"Decide on {count(len(left), 'more candidate')} before you finish.")
