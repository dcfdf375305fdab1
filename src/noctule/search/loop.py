"""The one search loop, the space that it searches, and the optimisers by name."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from noctule.foundation.errors import InputError, unknown
from noctule.foundation.progress import Progress, silent
from noctule.foundation.types import Array
from noctule.foundation.workers import stop_if_abandoned
from noctule.search.baselines import AntColony, Genetic, ParticleSwarm, RandomSearch
from noctule.search.bat import Bat, ChaoticBat, cubic_map, gauss_map, logistic_map
from noctule.search.evolution import Biogeography, DifferentialEvolution
from noctule.search.frog_leaping import FrogLeaping
from noctule.search.optimizer import Arrays, Optimizer

Cost = Callable[[Array], ArrayLike]

KINDS = ("real", "log", "integer", "binary")

OPTIMIZERS: dict[str, Callable[..., Optimizer]] = {
    "bat": Bat,
    "gaussian-bat": partial(ChaoticBat, chaotic_map=gauss_map),
    "logistic-bat": partial(ChaoticBat, chaotic_map=logistic_map),
    "cubic-bat": partial(ChaoticBat, chaotic_map=cubic_map),
    "sfla": FrogLeaping,
    "de": DifferentialEvolution,
    "bbo": Biogeography,
    "momentum-bbo": partial(Biogeography, momentum=0.5),
    "pso": ParticleSwarm,
    "ga": Genetic,
    "aco": AntColony,
    "random": RandomSearch,
}


@dataclass(frozen=True, eq=False)
class SearchResult:
    """The result of a search.

    Attributes:
        x: the best point, of shape (dimensions,).
        fun: the cost of `x`. It is infinite if no candidate had a finite cost.
        nfev: the number of candidates evaluated.
        history: a row for each generation, with the evaluations and the best cost so far.
        first: the cost of the first candidate, which is `start` if one was given.
    """

    x: Array
    fun: float
    nfev: int
    history: Array
    first: float


def minimize(
    cost: Cost,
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
    arrays: Arrays | None = None,
) -> SearchResult:
    """Search for the point with the lowest cost.

    Args:
        cost: a function from points (candidates, dimensions) to their costs (candidates,).
            NaN and infinity count as the worst cost.
        bounds: the lowest and highest value of each variable, of shape (dimensions, 2).
        optimizer: a name in `noctule.search.OPTIMIZERS`.
        max_evaluations: the exact budget, unless `target` or `patience` stops the search earlier.
        kinds: "real", "log", "integer" or "binary", given once or for each variable.
        population: the population size. The default is 20, or 50 for "sfla".
        start: a point to evaluate first, so that the result is no worse than it.
        target: stop when this cost is reached.
        patience: stop after this many evaluations without a better cost.
        options: the optimiser's own settings.
        arrays: where bats keep their candidates, such as on a GPU. All variables must then be real
            and have the same bounds.
    """
    if max_evaluations < 1:
        raise InputError(f"max_evaluations is {max_evaluations}; it must be 1 or more.")
    space = Space(bounds, kinds)
    size_option = {} if population is None else {"population": population}
    if size_option.keys() & (options or {}).keys():
        raise InputError("The population has a setting of its own. Leave it out of the options.")
    algorithm = make_optimizer(optimizer, space.dimensions, seed, **size_option, **(options or {}))
    if start is not None:
        algorithm.positions[0] = algorithm.best = space.encode(start).astype(algorithm.dtype)
    if arrays:
        algorithm.move_to(arrays)
    history: list[tuple[int, float]] = []
    spent = improved_at = 0
    while spent < max_evaluations and algorithm.best_cost > target:
        candidates = algorithm.ask()
        batch = min(len(candidates), int(max_evaluations) - spent)
        costs = np.asarray(cost(space.decode(candidates[:batch])), dtype=float)
        if costs.shape != (batch,):
            raise InputError(
                f"cost returned shape {costs.shape} for {batch} candidates. It must map "
                "(candidates, dimensions) to (candidates,): sum over axis=1, for example."
            )
        if not spent:
            first = float(costs[0])
        previous_best = algorithm.best_cost
        skipped = len(candidates) - batch
        algorithm.tell(np.r_[costs, [np.inf] * skipped] if skipped else costs)
        spent += batch
        improved_at = spent if algorithm.best_cost < previous_best else improved_at
        history.append((spent, algorithm.best_cost))
        progress("Searching", spent, max_evaluations)
        stop_if_abandoned()
        if patience is not None and spent - improved_at >= patience:
            break
    best = space.decode(algorithm.arrays.library.asarray(algorithm.best[None], device="cpu"))[0]
    return SearchResult(np.asarray(best), algorithm.best_cost, spent, np.array(history), first)


class Space:
    """The variables' kinds and bounds. Bounds are inclusive, and (0, 1) for a binary variable."""

    def __init__(self, bounds: ArrayLike, kinds: str | Sequence[str] = "real") -> None:
        box = np.array(bounds, dtype=float)
        if box.ndim != 2 or box.shape[1] != 2 or not len(box):
            raise InputError(f"bounds has shape {box.shape}; it must be (dimensions, 2).")
        if not np.isfinite(box).all() or (box[:, 0] > box[:, 1]).any():
            raise InputError("Each row of bounds must be a finite (low, high) with low <= high.")
        if not isinstance(kinds, str) and len(kinds) != len(box):
            raise InputError(f"kinds has {len(kinds)} entries for {len(box)} variables.")
        for kind in {*np.atleast_1d(kinds).tolist()} - {*KINDS}:
            raise unknown("kind of variable", kind, KINDS)
        logs, integers, binaries = (
            np.flatnonzero(np.broadcast_to(np.array(kinds) == kind, len(box))) for kind in KINDS[1:]
        )
        self.logs, self.whole = logs, np.union1d(integers, binaries)
        if (box[logs] <= 0).any():
            raise InputError("The bounds of a log-scaled variable must be above 0.")
        if (box[self.whole] % 1).any() or (box[binaries] != (0, 1)).any():
            raise InputError("Integer variables need whole bounds, and binary ones need (0, 1).")
        self.dimensions = len(box)
        self.lowest, self.highest = box.T.copy()
        box[logs] = np.log(box[logs])
        box[self.whole] += (-0.5, 0.5)  # so that the end values are as likely as the others
        self.origin, self.width = box[:, 0].copy(), box[:, 1] - box[:, 0]
        self.is_cube = bool((box == box[0]).all())
        self.may_overshoot = bool((self.origin + self.width != self.highest).any())

    def decode(self, unit: Array) -> Array:
        """Map (candidates, dimensions) from the unit cube to the variables, keeping the dtype."""
        width, origin = (
            float(each[0]) if self.is_cube else each.astype(unit.dtype, copy=False)
            for each in (self.width, self.origin)
        )
        values: Array = unit * width
        values += origin
        if len(self.logs):
            values[:, self.logs] = np.exp(values[:, self.logs])
        if len(self.whole):
            values[:, self.whole] = values[:, self.whole].round() + 0.0
        return values.clip(self.lowest, self.highest, out=values) if self.may_overshoot else values

    def encode(self, point: ArrayLike) -> Array:
        """Map one point from the variables to the unit cube."""
        values = np.array(point, dtype=float)
        if (
            values.shape != self.origin.shape
            or not (values.clip(self.lowest, self.highest) == values).all()
        ):
            raise InputError(f"start must be {self.dimensions} values within the bounds.")
        values[self.logs] = np.log(values[self.logs])
        return np.asarray((values - self.origin) / np.where(self.width, self.width, 1))


def default_options(name: str) -> dict[str, Any]:
    """Return the options that an optimiser takes, with their defaults."""
    if name not in OPTIMIZERS:
        raise unknown("optimizer", name, OPTIMIZERS)
    options = list(signature(OPTIMIZERS[name]).parameters.values())[2:]
    return {option.name: option.default for option in options}


def check_options(name: str, options: Mapping[str, Any]) -> None:
    """Refuse an option that the optimiser does not take."""
    allowed = default_options(name)
    for option in options.keys() - allowed:
        raise unknown(f"{name} option", option, allowed)


def make_optimizer(name: str, dimensions: int, seed: int | None = 0, **options: Any) -> Optimizer:
    """Create an optimiser to use through `ask` and `tell`. `options` set its class's fields."""
    check_options(name, options)
    for option, value in options.items():
        if value is not None and value < 0 and "frequency" not in option:
            raise InputError(f"The {name} option {option} is {value}; it must be 0 or more.")
    return OPTIMIZERS[name](dimensions, np.random.default_rng(seed), **options)
