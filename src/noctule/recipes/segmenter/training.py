"""Training the U-Net in rounds, which cut their own patches. So it resumes, in little memory."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field

from noctule.foundation.checkpoint import State, nest, unnest
from noctule.foundation.settings import Settings
from noctule.foundation.types import Array
from noctule.foundation.workers import child_seed, stop_if_abandoned
from noctule.networks.muon import rate_share
from noctule.networks.training import initialise
from noctule.networks.unet import Patches, UNet, train_steps
from noctule.recipes.base import Training
from noctule.recipes.segmenter.grid import grid_shape
from noctule.recipes.segmenter.patches import TrainingScan
from noctule.recipes.segmenter.plan import Plan

ROUND_STEPS = 100
BATCH_PIXELS, MIN_BATCH = 16 * 48**2, 7
KEPT_BYTES = 2**30  # of scans on the planned grid; the others are resampled in each round
ROUND_VOXELS = 100_000_000  # if the scans have more, they take turns, since resampling is slow
MISTAKE = 2.0  # a patch with this many times more false pixels than true ones is drawn again
MAX_MISTAKES = 30  # for each scan; the latest ones are kept


class TrainingSettings(Settings):
    steps: Annotated[int, Field(ge=1, le=1_000_000)] | Literal["auto"]
    learning_rate: float = Field(gt=0, le=1)

    def steps_for(self, plan: Plan) -> int:
        return plan.steps if self.steps == "auto" else self.steps


@dataclass(frozen=True, eq=False)
class Trainer:
    """Trains a network on one fold. `load` returns the training scan of a row."""

    network: UNet
    plan: Plan
    settings: TrainingSettings
    training: Training
    load: Callable[[int], TrainingScan]
    kept: dict[int, TrainingScan] = field(default_factory=dict)

    def train(self, identity: object) -> State:
        """Return the network's state. Rounds of an earlier try with this `identity` are reused."""
        initialise(self.network, self.training.seed)
        state: State = nest(network=self.network.state_dict())
        state = {**state, "mistakes": torch.zeros(0, 4, dtype=torch.long)}
        rounds = math.ceil(self.settings.steps_for(self.plan) / ROUND_STEPS)
        for number, rows in enumerate(self._turns(rounds)):
            state = self.training.checkpointed(
                (identity, number), partial(self._round, state, number, rows)
            )
            self.training.progress((number + 1) / (rounds + 1))
        return {name: array.cpu() for name, array in unnest(state, "network").items()}

    def _turns(self, rounds: int) -> Array:
        """Return the rows that each round draws from. Every scan has at least one turn."""
        voxels = [grid_shape(each, self.plan)[0].prod() for each in self.training.features]
        count = max(math.ceil(len(voxels) / rounds), int(ROUND_VOXELS / np.mean(voxels)))
        order = np.random.default_rng(self.training.seed).permutation(len(voxels))
        return np.sort(np.resize(order, (rounds, min(count, len(order)))))

    def _round(self, state: State, number: int, rows: Array) -> State:
        """Take some steps. `mistakes` in the state holds a row's index and a voxel for each."""
        seed = child_seed(self.training.seed, "round", number)
        random = np.random.default_rng(seed)
        batch = max(MIN_BATCH, BATCH_PIXELS // self.plan.patch**2)
        total, rate = self.settings.steps_for(self.plan), self.settings.learning_rate
        steps = range(number * ROUND_STEPS, min((number + 1) * ROUND_STEPS, total))
        mistakes = state["mistakes"].cpu().numpy()
        patches, places = self._draw(rows, len(steps) * batch, mistakes, random)
        order = torch.from_numpy(random.permutation(len(places)))
        batches = (
            (step, rate * rate_share(step, total), Patches(*(each[own] for each in patches)))
            for step, own in zip(steps, order.reshape(-1, batch), strict=True)
        )
        trained, errors = train_steps(
            self.network, state, batches, self.training.runtime.hardware, seed
        )
        mistakes = np.concatenate([places[order][errors.numpy() > MISTAKE], mistakes])
        mistakes = mistakes[np.argsort(mistakes[:, 0], kind="stable")]
        ages = np.arange(len(mistakes)) - np.searchsorted(mistakes[:, 0], mistakes[:, 0])
        return {**trained, "mistakes": torch.from_numpy(mistakes[ages < MAX_MISTAKES])}

    def _draw(
        self, rows: Array, count: int, mistakes: Array, random: np.random.Generator
    ) -> tuple[Patches, Array]:
        """Cut patches evenly from these scans. Also return each one's row and centre."""
        rows, counts = np.unique(np.resize(random.permutation(rows), count), return_counts=True)
        parts, places = [], []
        for row, own in zip(rows.tolist(), counts.tolist(), strict=True):
            stop_if_abandoned()
            scan = self._scan(row)
            centres = scan.centres(own, mistakes[mistakes[:, 0] == row, 1:], random)
            axes = random.choice(scan.scan.planes, own)
            for axis in np.unique(axes).tolist():
                parts.append(scan.patches(centres[axes == axis], axis, self.plan, random))
                places.append(np.insert(centres[axes == axis], 0, row, axis=1))
            del scan  # a large one must not stay while the next is loaded
        return Patches(*map(torch.cat, zip(*parts, strict=True))), np.concatenate(places)

    def _scan(self, row: int) -> TrainingScan:
        if row in self.kept:
            return self.kept[row]
        scan = self.load(row)
        if scan.nbytes + sum(each.nbytes for each in self.kept.values()) <= KEPT_BYTES:
            self.kept[row] = scan
        return scan
