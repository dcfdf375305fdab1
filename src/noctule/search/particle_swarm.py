"""Particle swarm optimisation with an inertia weight (Shi and Eberhart 1998)."""

from dataclasses import dataclass

import numpy as np

from noctule.foundation.aliases import Array
from noctule.search.optimizer import Optimizer


@dataclass(eq=False)
class ParticleSwarm(Optimizer):
    """Particles are drawn to their own best places, kept in `positions`, and to the swarm's."""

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
        # Bouncing keeps the swarm from settling on a wall.
        self.velocities[abs(self.particles - 0.5) > 0.5] *= -1
        return np.asarray(self.particles)
