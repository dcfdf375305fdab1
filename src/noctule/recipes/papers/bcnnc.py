"""BCNNC and MFBCNNC (Sun et al. 2021): a search over a network's kernel sizes and strides."""

import time
from collections.abc import Sequence
from functools import partial
from typing import ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch.nn.functional import cross_entropy

from noctule.elm.preprocessing import balanced_weights
from noctule.foundation.checkpoint import State, nest, unnest
from noctule.foundation.errors import InputError
from noctule.foundation.types import Array
from noctule.foundation.workers import child_seed
from noctule.networks.architectures import FAMILIES, Curve, Family, Genome, Trials, should_stop
from noctule.networks.backbone import Backbone
from noctule.networks.runtime import Runtime
from noctule.networks.training import HeadedNetwork, initialise
from noctule.recipes.classifiers.base import CaseTraining, FittedClassifier, Scorer
from noctule.recipes.classifiers.finetune import EndToEndRecipe, network_scorer, outputs
from noctule.search import SearchResult
from noctule.search.searcher import Searcher, SearchSettings, search_note

SEARCH_SHARE = 0.8  # of the time of a fit, for the progress bar


class Bcnnc(EndToEndRecipe):
    network: Literal["lenet5", "vgg16", "resnet18"]
    trial_epochs: int = Field(ge=1)
    validation_share: float = Field(gt=0, le=0.5)
    search: SearchSettings

    distributes_itself: ClassVar = True
    takes_numbers: ClassVar = False
    citations: ClassVar = ("Sun, Li, Tang, Wang and Zhang 2021, doi:10.1016/j.knosys.2021.107494",)

    @property
    def architecture(self) -> Family:
        return FAMILIES[self.network]

    @property
    def weights_name(self) -> str | None:
        return self.architecture.backbone if self.pretrained else None

    def summary(self) -> str:
        return (
            f"The kernel sizes and strides of {self.network} were {self.search.summary()}, each "
            f"candidate being trained for up to {self.trial_epochs} epochs and scored on "
            f"{self.validation_share:.0%} of the training patients. The winner was "
            f"{self.training_summary()}."
        )

    def expected_seconds(self, training: CaseTraining) -> float:
        sample = training.take(torch.arange(len(training.samples)) < 4 * self.schedule.batch_size)
        network = self._fresh(self._base(training.runtime), self.architecture.stock, sample)
        for _ in range(2):  # the first pass only warms up
            started = time.perf_counter()
            self.train(network, sample, epochs=1)
        trials = self.search.budget * (self.search.optimizer != "none")
        # About half of the trials are repeats, or stop early.
        epochs = self.schedule.epochs + 0.5 * trials * self.trial_epochs
        return (
            (time.perf_counter() - started) * epochs * len(training.samples) / len(sample.samples)
        )

    def fit(self, training: CaseTraining) -> FittedClassifier:
        validation = training.validation_split(self.inner_share)
        base = self._base(training.runtime)
        genome, notes = self.architecture.stock, {}
        if self.search.optimizer != "none":
            genome, result = self._search(training.take(~validation), base)
            notes["searches"] = [search_note("Architecture", "Validation log loss", result)]
        network = self._fresh(base, genome, training)
        self.train(
            network,
            training.take(~validation),
            lambda epoch: training.progress(
                1 - (1 - SEARCH_SHARE) * (1 - epoch / self.schedule.epochs)
            ),
        )
        rows = [
            [name, *(f"{kernel} x {kernel}, stride {stride}" for kernel, stride in pair)]
            for name, *pair in zip(
                self.architecture.layers, genome, self.architecture.stock, strict=True
            )
        ]
        table = {
            "title": "Chosen architecture",
            "header": ["Convolution", "Chosen", "Stock"],
            "rows": rows,
        }
        state = {**nest(network=network.state_dict()), "genome": torch.tensor(genome)}
        return FittedClassifier(
            state,
            outputs(network, training.take(validation))[0],
            validation,
            {**notes, "tables": [table]},
        )

    def scorer(self, state: State, runtime: Runtime, *, explain: bool) -> Scorer:
        genome = tuple((kernel, stride) for kernel, stride in state["genome"].tolist())
        shell = self.architecture.base(None, self.view.size)
        network = self.architecture.build(
            shell, genome, self.view.size, len(state["network/head.bias"])
        )
        return network_scorer(
            network.restored(unnest(state, "network"), runtime.hardware), runtime, explain=explain
        )

    def _base(self, runtime: Runtime) -> Backbone | None:
        if not self.architecture.is_possible(self.architecture.stock, self.view.size):
            raise InputError(
                f"view.size {self.view.size} is too small for {self.network}. Use 32 or more."
            )
        return self.architecture.base(self.weights_file(runtime), self.view.size)

    def _fresh(
        self, base: Backbone | None, genome: Genome, training: CaseTraining
    ) -> HeadedNetwork:
        network = self.architecture.build(base, genome, self.view.size, training.classes)
        initialise(network.head if self.weights_name else network, training.seed)
        return network

    def _search(self, training: CaseTraining, base: Backbone | None) -> tuple[Genome, SearchResult]:
        family, cluster = self.architecture, training.runtime.cluster
        # A cluster's workers can use neither this computer's progress bar nor its checkpoints.
        portable = CaseTraining(
            training.samples,
            training.groups,
            child_seed(training.seed, "trials"),
            training.runtime.local,
            targets=training.targets,
        )
        trial = partial(self._trial, portable, base)
        journal = training.checkpoint_file(self.model_dump(exclude={"recipe", "search"}))
        trials = Trials(
            lambda jobs: cluster.map(trial, jobs) if cluster else map(trial, jobs),
            self.trial_epochs,
            journal,
        )

        def decode(genes: Array) -> Genome:
            return tuple(
                (family.kernels[k], family.strides[s]) for k, s in genes.astype(int).reshape(-1, 2)
            )

        def cost(batch: Array) -> list[float]:
            return trials.costs(
                [g if family.is_possible(g, self.view.size) else None for g in map(decode, batch)]
            )

        bounds = [(0, len(family.kernels) - 1), (0, len(family.strides) - 1)] * len(family.stock)
        stock = np.ravel(
            [(family.kernels.index(k), family.strides.index(s)) for k, s in family.stock]
        )
        result = Searcher(self.search, training.seed).run(
            cost,
            bounds,
            stock,
            kinds="integer",
            progress=lambda _, done, total: training.progress(SEARCH_SHARE * done / total),
        )
        return decode(result.x), result

    def _trial(
        self, training: CaseTraining, base: Backbone | None, job: tuple[Genome, Sequence[float]]
    ) -> Curve:
        (genome, thresholds), validation = job, training.validation_split(self.validation_share)
        network, curve = self._fresh(base, genome, training), []
        scored = training.take(validation) if validation.any() else training

        def validate(epoch: int) -> bool:
            losses = cross_entropy(
                outputs(network, scored)[0].cpu(), scored.targets.labels, reduction="none"
            )
            curve.append(float((losses * balanced_weights(scored.targets.labels)).mean()))
            return should_stop(curve, thresholds)

        self.train(network, training.take(~validation), validate, self.trial_epochs)
        return curve


RECIPE = Bcnnc
