"""Running a search from its settings, resuming it from a journal, and recording it for reports."""

from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, field_validator, model_validator

from noctule.foundation.errors import unknown
from noctule.foundation.files import checked_line, read_checked_lines, write_atomically
from noctule.foundation.settings import Settings
from noctule.foundation.types import Array
from noctule.search import OPTIMIZERS, SearchResult, minimize
from noctule.search.loop import Cost, check_options


class SearchSettings(Settings):
    """The optimiser and its budget. "none" only evaluates the start; "random" is the control."""

    optimizer: str
    evaluations: int = Field(ge=1)
    population: int = Field(ge=4)
    options: dict[str, float | int] = Field(default_factory=dict)

    @field_validator("optimizer")
    @classmethod
    def _check_optimizer(cls, name: str) -> str:
        if name not in (*OPTIMIZERS, "none"):
            raise unknown("optimizer", name, (*OPTIMIZERS, "none"))
        return name

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        if self.optimizer not in ("none", "random"):
            check_options(self.optimizer, self.options)
        return self

    @property
    def budget(self) -> int:
        """The number of candidates that will be evaluated."""
        return 1 if self.optimizer == "none" else self.evaluations

    def summary(self) -> str:
        """Describe the search, in words that complete "The parameters were ..."."""
        if self.optimizer == "none":
            return "left at their starting values"
        return f"searched by the optimiser '{self.optimizer}' ({self.evaluations} evaluations)"


@dataclass(frozen=True)
class Searcher:
    """A search that is ready to run. With a `journal` file, it resumes after an interruption."""

    settings: SearchSettings
    seed: int
    journal: Path | None = None

    def run(self, cost: Cost, bounds: ArrayLike, start: ArrayLike, **more: Any) -> SearchResult:
        """Call `minimize` with these settings, beginning at `start`."""
        search = self.settings
        name = "random" if search.optimizer == "none" else search.optimizer
        return minimize(
            with_journal(cost, self.journal) if self.journal else cost,
            bounds,
            name,
            search.budget,
            self.seed,
            population=search.population,
            start=start,
            # Random search would reject the options of the optimiser that it replaces.
            options={} if name == "random" else search.options,
            **more,
        )


def with_journal(cost: Cost, file: Path) -> Cost:
    """Wrap `cost` so that it replays the costs in `file` and then appends each new generation's.

    This is enough to resume a search, because the seed and the costs decide an optimiser's state.
    """
    recorded = deque(read_checked_lines(file))
    write_atomically(file, "".join(map(checked_line, recorded)))

    def replay_or_evaluate(candidates: Array) -> ArrayLike:
        if recorded:
            return np.array(recorded.popleft())
        costs = np.asarray(cost(candidates), float)
        with file.open("a", encoding="ascii", newline="") as journal:
            journal.write(checked_line(costs.tolist()))
        return costs

    return replay_or_evaluate


def search_note(title: str, cost: str, result: SearchResult) -> dict[str, Any]:
    """Return the record of a search that the report shows."""
    history = [[int(spent), best] for spent, best in result.history.tolist() if best < float("inf")]
    return {
        "title": title,
        "cost": cost,
        "start": result.first,
        "best": result.fun,
        "history": history,
    }
