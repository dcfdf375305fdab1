"""The baseline optimisers that the papers compare with: random search, PSO, GA and ACO."""

from dataclasses import dataclass

import numpy as np

from noctule.foundation.types import Array
from noctule.search.optimizer import Optimizer


class RandomSearch(Optimizer):
    """Uniform random search, the control that every other optimiser has to beat."""

    def propose(self) -> Array:
        return self.uniform(self.population, self.dimensions)


@dataclass(eq=False)
class ParticleSwarm(Optimizer):
    """Particle swarm optimisation with an inertia weight (Shi and Eberhart 1998).

    Each particle is attracted to its own best point, kept in `positions`, and to the swarm's best.
    """

    inertia: float = 0.7
    own_pull: float = 2.2
    swarm_pull: float = 1.4
    top_speed: float = 0.1

    def propose(self) -> Array:
        if self.generation == 1:
            self.particles: Array = self.positions.copy()
            self.velocities: Array = np.zeros_like(self.positions)
        own, swarm = self.uniform(2, self.population, self.dimensions)
        self.velocities = (
            self.inertia * self.velocities
            + self.own_pull * own * (self.positions - self.particles)
            + self.swarm_pull * swarm * (self.best - self.particles)
        ).clip(-self.top_speed, self.top_speed)
        self.particles = self.particles + self.velocities
        # Particles bounce off the bounds, so that the swarm does not settle on them.
        self.velocities[abs(self.particles - 0.5) > 0.5] *= -1
        return np.asarray(self.particles)


@dataclass(eq=False)
class Genetic(Optimizer):
    """A real-coded genetic algorithm with tournaments, blend crossover and Gaussian mutation.

    About one gene of each child mutates. The best of the parents and children survive.
    """

    blend: float = 0.5
    mutation_width: float = 0.1

    def propose(self) -> Array:
        first, second = self.members(2, 2, self.population)
        winners = np.where(self.costs[first] <= self.costs[second], first, second)
        mother, father = self.positions[winners]
        share, mutate = self.uniform(2, self.population, self.dimensions)
        children: Array = mother + ((1 + 2 * self.blend) * share - self.blend) * (father - mother)
        mutated = mutate < min(0.5, 1 / self.dimensions)
        children[mutated] += self.mutation_width * self.normal(int(np.count_nonzero(mutated)))
        return children

    def accept(self, candidates: Array, costs: Array) -> None:
        self.absorb(candidates, costs)


@dataclass(eq=False)
class AntColony(Optimizer):
    """Ant colony optimisation for continuous domains (Socha and Dorigo 2008).

    For each coordinate, an ant picks a member of the ranked archive and samples around it.
    """

    locality: float = 0.3
    evaporation: float = 0.8

    def prepare(self) -> None:
        ranks = np.arange(self.population)
        weights = np.exp(-0.5 * (ranks / (self.locality * self.population)) ** 2)
        self.roulette = np.cumsum(weights)[:-1] / weights.sum()

    def propose(self) -> Array:
        if self.generation == 1:
            self.rank()
        guides = self.roulette.searchsorted(self.uniform(self.population, self.dimensions))
        centres = self.positions[guides, np.arange(self.dimensions)]
        distances = abs(centres[:, None] - self.positions).sum(axis=1)
        widths = self.evaporation / (self.population - 1) * distances
        return np.asarray(centres + widths * self.normal(*centres.shape))

    def accept(self, candidates: Array, costs: Array) -> None:
        self.absorb(candidates, costs)
