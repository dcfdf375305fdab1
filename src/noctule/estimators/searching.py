"""A search's budget as settings, and its course as notes for the report."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike
from pydantic import Field, field_validator

from noctule.foundation.errors import unknown
from noctule.foundation.settings import Settings
from noctule.search import OPTIMIZERS, SearchResult, minimize
from noctule.search.journal import Cost, journalled


class Search(Settings):
    """`optimizer` "none" evaluates the starting point only, and "random" is the control."""

    optimizer: str
    evaluations: int = Field(ge=1)
    population: int = Field(20, ge=4)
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

    settings: Search
    seed: int
    journal: Path | None = None

    def run(self, cost: Cost, bounds: ArrayLike, start: ArrayLike, **more: Any) -> SearchResult:
        """`minimize`, from `start`."""
        search = self.settings
        name = "random" if search.optimizer == "none" else search.optimizer
        return minimize(
            journalled(cost, self.journal) if self.journal else cost,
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
