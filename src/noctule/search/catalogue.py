"""The optimisers by name."""

from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any

import numpy as np

from noctule.foundation.errors import unknown
from noctule.search.baselines import AntColony, Genetic, ParticleSwarm, RandomSearch
from noctule.search.bat import Bat, ChaoticBat, cubic_map, gauss_map, logistic_map
from noctule.search.biogeography import Biogeography
from noctule.search.differential import DifferentialEvolution
from noctule.search.frog_leaping import FrogLeaping
from noctule.search.optimizer import Optimizer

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


def make_optimizer(name: str, dimensions: int, seed: int | None = 0, **options: Any) -> Optimizer:
    """Create an optimiser to use through `ask` and `tell`. `options` set its class's fields."""
    if name not in OPTIMIZERS:
        raise unknown("optimizer", name, OPTIMIZERS)
    allowed = list(signature(OPTIMIZERS[name]).parameters)[2:]
    for option in options.keys() - allowed:
        raise unknown(f"{name} option", option, allowed)
    return OPTIMIZERS[name](dimensions, np.random.default_rng(seed), **options)
