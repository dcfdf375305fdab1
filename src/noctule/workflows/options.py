"""The options that the workflows share, and the command line that repeats a call."""

import json
import os
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from noctule.cohort.audit import DEFAULT_FOLDS
from noctule.foundation.settings import Settings
from noctule.foundation.types import PathLike


class Design(Settings):
    """How a recipe is validated."""

    folds: int = Field(DEFAULT_FOLDS, ge=2)
    repeats: int = Field(1, ge=1, le=100)
    split_by: str | None = None
    positive: str | None = None
    seed: int = Field(0, ge=0)

    @property
    def folding(self) -> dict[str, Any]:
        """The arguments of `plan_folds`."""
        return self.model_dump(exclude={"positive"})

    @property
    def dealt_folds(self) -> int | None:
        """Into how many folds patients are dealt; None where a column makes the folds."""
        return None if self.split_by else self.folds

    def about(
        self, command: str, data: PathLike, title: str | None, **options: Any
    ) -> dict[str, Any]:
        """A run's title, and the command that repeats it."""
        options |= self.model_dump(exclude_defaults=True) | {"seed": self.seed}
        return {"title": title or title_of(data), "command": command_line(command, [data], options)}


def command_line(command: str, arguments: Iterable[PathLike], options: Mapping[str, Any]) -> str:
    """A shell command in which every value is quoted."""
    words = ["noctule", command, *(os.fspath(each) for each in arguments)]
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        if isinstance(value, Mapping):
            value = [f"{key}={json.dumps(each)}" for key, each in value.items()]
        for each in value if isinstance(value, list | tuple) else [value]:
            if isinstance(each, bool):
                words.append(flag if each else flag.replace("--", "--no-"))
            elif each is not None:
                words += [f"{flag}={each}"] if str(each).startswith("-") else [flag, str(each)]
    return shlex.join(words)


def title_of(data: PathLike) -> str:
    """A report's heading: the name of the data's folder."""
    path = Path(data).expanduser().resolve()
    if path.stem.lower() == "labels":
        return path.parent.name
    return path.stem if path.is_file() else path.name
