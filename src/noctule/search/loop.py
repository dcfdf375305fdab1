"""The one search loop."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from noctule.foundation.aliases import Array
from noctule.foundation.errors import InputError
from noctule.foundation.progress import Progress, silent
from noctule.foundation.workers import stop_if_abandoned
from noctule.search.catalogue import make_optimizer
from noctule.search.space import Space


@dataclass(frozen=True, eq=False)
class SearchResult:
    """What a search found.

    Attributes:
        x: (dimensions,), the best point.
        fun: its cost; infinite if no candidate had a finite one.
        nfev: how many candidates were evaluated.
        history: (generations, 2): evaluations so far, and the best cost so far.
        first: the cost of the first candidate, which is `start` where one was given.
    """

    x: Array
    fun: float
    nfev: int
    history: Array
    first: float


def minimize(
    cost: Callable[[Array], ArrayLike],
    bounds: ArrayLike,
    optimizer: str = "bat",
    max_evaluations: int = 10_000,
    seed: int | None = 0,
    *,
    kinds: str | Sequence[str] = "real",
    population: int | None = None,
    start: ArrayLike | None = None,
    target: float = -math.inf,
    patience: int | None = None,
    options: Mapping[str, Any] | None = None,
    progress: Progress = silent,
) -> SearchResult:
    """Find the point of least cost.

    Args:
        cost: maps (candidates, dimensions) to (candidates,). NaN and infinity count as worst.
        bounds: (dimensions, 2), the lowest and highest value of each variable.
        optimizer: a name in `noctule.search.OPTIMIZERS`.
        max_evaluations: spent exactly, unless `target` or `patience` stops the search.
        kinds: "real", "log", "integer" or "binary", for all variables or for each.
        population: by default 20, and 50 for "sfla".
        start: a point to evaluate first, so that the result is no worse than it.
        target: stop at this cost.
        patience: stop after this many evaluations without a better cost.
        options: the optimiser's own settings.
    """
    if max_evaluations < 1:
        raise InputError(f"max_evaluations is {max_evaluations}; it must be 1 or more.")
    space = Space(bounds, kinds)
    sized = {} if population is None else {"population": population}
    searcher = make_optimizer(optimizer, space.dimensions, seed, **sized, **(options or {}))
    if start is not None:
        searcher.positions[0] = searcher.best = space.encode(start).astype(searcher.dtype)
    history: list[tuple[int, float]] = []
    spent = improved_at = 0
    while spent < max_evaluations and searcher.best_cost > target:
        asked = searcher.ask()
        batch = min(len(asked), int(max_evaluations) - spent)
        costs = np.asarray(cost(space.decode(asked[:batch])), dtype=float)
        if costs.shape != (batch,):
            raise InputError(
                f"cost returned shape {costs.shape} for {batch} candidates. It must map "
                "(candidates, dimensions) to (candidates,): sum over axis=1, for example."
            )
        if not spent:
            first = float(costs[0])
        before = searcher.best_cost
        searcher.tell(
            costs if batch == len(asked) else np.r_[costs, [np.inf] * (len(asked) - batch)]
        )
        spent += batch
        improved_at = spent if searcher.best_cost < before else improved_at
        history.append((spent, searcher.best_cost))
        progress("Searching", spent, max_evaluations)
        stop_if_abandoned()
        if patience is not None and spent - improved_at >= patience:
            break
    best = space.decode(searcher.best[None])[0]
    return SearchResult(best, searcher.best_cost, spent, np.array(history), first)
