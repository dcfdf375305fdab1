"""The bat algorithm (Yang 2010) and its chaotic variants.

Equation numbers refer to Zhu et al. 2023 in `Bat`, and to Lu et al. 2020 in the chaotic maps and
`ChaoticBat`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from noctule.foundation.types import Array
from noctule.search.optimizer import Arrays, Optimizer

CUBIC_LIMIT = 2 / 3**0.5  # the cubic map diverges beyond this value
TARGET_SUCCESS = 0.2  # the walks get longer while more than this share of them beat the best


@dataclass(eq=False)
class Bat(Optimizer):
    """Bats fly towards the best position, or take a short random walk from it."""

    lowest_frequency: float = 0.0
    highest_frequency: float = 2.0
    loudness: float = 1.0
    pulse_rate: float = 0.3
    reach: float = 0.2
    adaptation: float = 1.0  # how quickly the reach adapts; 0 is the printed form

    def prepare(self) -> None:
        self.velocities = np.zeros_like(self.positions)
        self.loudnesses = np.full(self.population, self.loudness)
        self.pulse_rates = np.full(self.population, self.pulse_rate)

    def move_to(self, arrays: Arrays) -> None:
        self.arrays, own = arrays, (self.positions, self.velocities, self.best)
        self.positions, self.velocities, self.best = map(arrays.of, own)

    def propose(self) -> Array:
        tuning, pulse = self.uniform(2, self.population)
        span = self.highest_frequency - self.lowest_frequency
        frequencies = self.lowest_frequency + span * tuning  # Eq. 7
        pull = self.best - self.positions  # Eq. 8, towards the best as in Yang's own code
        pull *= self.arrays.of(frequencies[:, None])
        self.velocities += pull
        self.walking = pulse > self.pulse_rates
        candidates = self.fly()
        step = float(self.reach * self.loudnesses.sum() / self.population)
        draw = self.arrays.uniform or self.uniform
        walks = draw(int(np.count_nonzero(self.walking)), self.dimensions)
        walks = self.arrays.library.asarray(walks, dtype=candidates.dtype)
        walks *= 2 * step
        walks += self.best - step  # Eq. 10, drawn from [-1, 1]
        candidates[self.walking] = walks
        return candidates

    def fly(self) -> Array:
        """Return the position to which each bat's velocity takes it (Eq. 9)."""
        flown: Array = self.positions + self.velocities
        return flown

    def accept(self, candidates: Array, costs: Array) -> None:
        moved = (costs <= self.costs) & (self.uniform(self.population) < self.loudnesses)
        self.replace(moved, candidates, costs)
        self.loudnesses[moved] *= 0.9  # Eq. 11
        self.pulse_rates[moved] = self.pulse_rate * -math.expm1(-0.99 * self.generation)  # Eq. 12
        # Adapting the reach is our addition: Eq. 10 gives the walk no scale, and the loudness
        # decays too slowly for the search to converge.
        if walks := np.count_nonzero(self.walking):
            success = np.count_nonzero(costs[self.walking] < self.best_cost) / walks
            growth = math.exp(self.adaptation * (success - TARGET_SUCCESS))
            self.reach = min(self.reach * growth, 1 / self.loudnesses.max())


def gauss_map(unit: Any) -> Any:
    """Apply the Gauss map (Eq. 16), minus its long-run mean so that bats do not drift upward."""
    inverse = 1 / unit.clip(min=2.0**-30)  # an integer at 0, so 0 maps to 0 as in Eq. 16
    whole = np.floor(inverse) if isinstance(inverse, np.ndarray) else inverse.floor()
    return inverse - whole - (1 / math.log(2) - 1)


def logistic_map(unit: Any) -> Any:
    """Apply the logistic map (Eq. 17) with r = 4, minus its long-run mean."""
    return 4 * unit * (1 - unit) - 0.5


def cubic_map(unit: Any) -> Any:
    """Apply the cubic map (Eq. 18) on its own domain, and rescale the result to the unit cube."""
    value = (2 * unit - 1) * CUBIC_LIMIT
    return 3 * value * (1 - value * value) / (2 * CUBIC_LIMIT)


@dataclass(eq=False)
class ChaoticBat(Bat):
    """The bat algorithm with a chaotic term added to each flight (Eq. 20)."""

    chaotic_map: Callable[[Array], Array] = gauss_map
    chaos_weight: float = 0.3

    def fly(self) -> Array:
        flown = super().fly()
        # Bats that walk this generation never use their flight.
        flying = ~self.walking
        flown[flying] += self.chaos_weight * self.chaotic_map(self.positions[flying])
        return flown
