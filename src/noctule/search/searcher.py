"""A search's budget as settings, and its course as notes for the report."""

from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, field_validator

from noctule.foundation.checksums import checked_line, read_checked_lines
from noctule.foundation.errors import unknown
from noctule.foundation.settings import Settings
from noctule.foundation.types import Array
from noctule.foundation.writing import write_whole
from noctule.search import OPTIMIZERS, SearchResult, minimize
from noctule.search.loop import Cost


class SearchSettings(Settings):
    """`optimizer` "none" evaluates the starting point only, and "random" is the control."""

    optimizer: str
    evaluations: int = Field(ge=1)
    population: int = Field(ge=4)
    options: dict[str, float | int] = Field(default_factory=dict)

    @field_validator("optimizer")
    @classmethod
    def _known(cls, name: str) -> str:
        if name not in (*OPTIMIZERS, "none"):
            raise unknown("optimizer", name, (*OPTIMIZERS, "none"))
        return name

    @property
    def budget(self) -> int:
        """How many candidates will be evaluated."""
        return 1 if self.optimizer == "none" else self.evaluations

    def summary(self) -> str:
        """Ends the sentence "... were"."""
        if self.optimizer == "none":
            return "left at their starting values"
        return f"searched by the optimiser '{self.optimizer}' ({self.evaluations} evaluations)"


@dataclass(frozen=True)
class Searcher:
    """One search, ready to run. With a `journal`, it goes on from where it was interrupted."""

    settings: SearchSettings
    seed: int
    journal: Path | None = None

    def run(self, cost: Cost, bounds: ArrayLike, start: ArrayLike, **more: Any) -> SearchResult:
        """`minimize`, from `start`."""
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
            # A control has no use for the options of the optimiser that it stands in for.
            options={} if name == "random" else search.options,
            **more,
        )


def search_note(title: str, cost: str, result: SearchResult) -> dict[str, Any]:
    """What the report shows of a search."""
    history = [[int(spent), best] for spent, best in result.history.tolist() if best < float("inf")]
    return {
        "title": title,
        "cost": cost,
        "start": result.first,
        "best": result.fun,
        "history": history,
    }


def with_journal(cost: Cost, file: Path) -> Cost:
    """`cost`, which first replays the generations in `file`, and then adds a line for each."""
    earlier = deque(read_checked_lines(file))
    write_whole(file, "".join(map(checked_line, earlier)))

    def replay_or_evaluate(candidates: Array) -> ArrayLike:
        if earlier:
            return np.array(earlier.popleft())
        costs = np.asarray(cost(candidates), float)
        with file.open("a", encoding="ascii", newline="") as journal:
            journal.write(checked_line(costs.tolist()))
        return costs

    return replay_or_evaluate
