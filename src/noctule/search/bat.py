"""The bat algorithm (Yang 2010). Equation numbers are those of Zhu et al. 2023."""

import math
from dataclasses import dataclass

import numpy as np

from noctule.foundation.aliases import Array
from noctule.search.optimizer import Optimizer


@dataclass(eq=False)
class Bat(Optimizer):
    """Bats fly towards the best position, or take a short random walk from it."""

    lowest_frequency: float = 0.0
    highest_frequency: float = 2.0
    loudness: float = 1.0
    pulse_rate: float = 0.3
    reach: float = 0.2

    def prepare(self) -> None:
        self.velocities = np.zeros_like(self.positions)
        self.loudnesses = np.full(self.population, self.loudness)
        self.pulse_rates = np.full(self.population, self.pulse_rate)

    def propose(self) -> Array:
        tuning, pulse = self.uniform(2, self.population)
        span = self.highest_frequency - self.lowest_frequency
        frequencies = self.lowest_frequency + span * tuning  # Eq. 7
        pull = self.best - self.positions  # Eq. 8, towards the best as in Yang's own code
        pull *= frequencies[:, None]
        self.velocities += pull
        self.walking = pulse > self.pulse_rates
        candidates = self.fly()
        step = float(self.reach * self.loudnesses.sum() / self.population)
        walks = self.uniform(int(np.count_nonzero(self.walking)), self.dimensions)
        walks *= 2 * step
        walks += self.best - step  # Eq. 10, drawn from [-1, 1]
        candidates[self.walking] = walks
        return candidates

    def fly(self) -> Array:
        """Where each bat's velocity takes it (Eq. 9)."""
        return np.asarray(self.positions + self.velocities)

    def accept(self, candidates: Array, costs: Array) -> None:
        moved = (costs <= self.costs) & (self.uniform(self.population) < self.loudnesses)
        self.replace(moved, candidates, costs)
        self.loudnesses[moved] *= 0.9  # Eq. 11
        self.pulse_rates[moved] = self.pulse_rate * -math.expm1(-0.99 * self.generation)  # Eq. 12
        # Ours. Eq. 10 gives the walk no unit and loudness fades too slowly to home in, so the
        # reach grows while more than a fifth of the walks beat the best, and shrinks otherwise.
        if walks := np.count_nonzero(self.walking):
            success = np.count_nonzero(costs[self.walking] < self.best_cost) / walks
            self.reach = min(self.reach * math.exp(success - 0.2), 1 / self.loudnesses.max())
