"""Our recipe: global pooling for diffuse findings, attention for focal ones, and a kernel ELM."""

from collections.abc import Mapping
from functools import partial
from itertools import groupby
from typing import ClassVar, Self

import torch
from pydantic import Field
from torch import Tensor

from noctule.elm.blocks import BlockScorer, fit_blocks
from noctule.elm.preprocessing import NumberTargets, standardise
from noctule.features.extraction import Extractor, Features
from noctule.features.pooling import GRID, POOLINGS, PoolingSettings, pooled_layers
from noctule.foundation.checkpoint import State, nest, unnest
from noctule.foundation.workers import child_seed
from noctule.networks.attention import AttentionSettings, apply_attention, train_attention
from noctule.networks.runtime import Runtime
from noctule.networks.tokens import unpack_tokens
from noctule.recipes.classifiers.base import (
    CaseTraining,
    ClassifierRecipe,
    FittedClassifier,
    Scorer,
    Scores,
    stacked,
)
from noctule.search.searcher import SearchSettings, search_note

# Each block's share of the kernel when the search starts. The attention blocks get the most, since
# only they were trained for the task.
START = {"layout": 0.8, "spread": 1.0, "peaks": 0.5, "read": 1.5, "detected": 3.5, "evidence": 0.6}
# A free search finds the weights that suit one hospital's scans, so a prior holds them near these.
RIDGE, PRIOR = 0.4, 8.0
# Findings share one kernel, in which each one's own detector is diluted by those of the others.
# So this much of that detector's evidence is added to its score.
OWN_EVIDENCE = 0.25
LEGEND = (
    "Each block of features has a weight. Layout, spread and peaks pool the whole image; readers, "
    "detected and evidence come from the attention heads. The ridge is the penalty."
)


class Default(ClassifierRecipe):
    backbones: tuple[PoolingSettings, ...] = Field(min_length=1)
    attention: AttentionSettings
    search: SearchSettings

    citations: ClassVar = (
        "Huang et al. 2012, extreme learning machine for regression and multiclass classification",
        "Ilse et al. 2018, attention-based deep multiple instance learning",
        "Yang 2010, a new metaheuristic bat-inspired algorithm",
    )

    @property
    def layers(self) -> list[str]:
        """The names of the features that hold tokens."""
        return [
            f"{n}.tokens.{layer}"
            for n, each in enumerate(self.backbones)
            for layer in each.attention
        ]

    @property
    def has_tokens(self) -> bool:
        return bool(self.layers)

    def late_tokens(self, features: Features) -> list[Tensor]:
        # Stored models without sharing took the last layers of any network.
        first = [name for name in self.layers if _network(name) == _network(self.layers[0])]
        chosen = first if self.attention.shared else self.layers
        return [unpack_tokens(features, layer) for layer in chosen[-2:]]

    def summary(self) -> str:
        attention = ""
        if self.layers:
            attention = (
                f" and by attention heads, cross-fitted over {self.attention.members} parts of the "
                "training patients"
            )
        return (
            "Features from several layers of the frozen networks "
            f"{' and '.join(b.name for b in self.backbones)} were pooled "
            f"globally{attention}. A kernel extreme learning machine was "
            "fitted to them. The weight of each block of features and "
            f"the ridge were {self.search.summary()}, against exact leave-one-patient-out error "
            "with a prior that holds them near their starting values."
        )

    def extractor(self, runtime: Runtime) -> Extractor:
        return pooled_layers(self.backbones, runtime.weights, self.view.size, runtime.hardware)

    def for_context(self) -> Self:
        pooled = (each.model_copy(update={"attention": ()}) for each in self.backbones)
        backbones = tuple(each for each in pooled if each.layers) or self.backbones
        return super().for_context().model_copy(update={"backbones": backbones})

    def embedding(self, features: Features) -> Mapping[str, Tensor]:
        blocks = _pooled_blocks({name: array[None] for name, array in features.items()})
        # The cells of the layout are averaged, which makes the row several times shorter.
        return {
            name: block.view(-1, GRID**2).mean(1) if name.endswith("layout") else block[0]
            for name, block in blocks.items()
        }

    def fit(self, training: CaseTraining) -> FittedClassifier:
        folds, heads = training.inner_folds(self.attention.members), dict[str, Tensor]()
        targets, hardware = training.device_targets(), training.runtime.hardware
        settings = self.model_dump(exclude={"recipe", "search"})
        for done, layers in enumerate(groups := self._alike(training.features[0]), 1):
            seed = child_seed(training.seed, *layers)
            given = (training.features, layers, targets, folds, self.attention, hardware, seed)
            heads |= training.checkpointed((settings, layers), partial(train_attention, *given))
            training.progress(done / (len(groups) + 1))
        blocks = self._training_blocks(training, heads, folds)
        start = {name: START[name.split(".")[-1]] for name in blocks}
        fitted = fit_blocks(
            blocks, start, targets, training.searcher(self), ridge=RIDGE, prior=PRIOR
        )
        notes = {
            "searches": [
                search_note("Kernel tuning", "Leave-one-patient-out error", fitted.search)
            ],
            "tables": [self._table(fitted.values)],
        }
        state, out_of_fold = {**nest(kernel=fitted.state), **heads}, fitted.out_of_fold
        if heads and isinstance(targets, NumberTargets) and targets.binary:
            state["own_evidence"] = OWN_EVIDENCE * targets.values.std(0)
            out_of_fold = out_of_fold + state["own_evidence"] * fitted.state["evidence/centres"]
        return FittedClassifier(state, out_of_fold, notes=notes)

    def scorer(self, state: State, runtime: Runtime, *, explain: bool) -> Scorer:
        kernel = BlockScorer(unnest(state, "kernel"))

        def score(batch: Features) -> Scores:
            blocks, maps = self._blocks(batch, state)
            typical = [blocks[name] for name in sorted(blocks) if name.endswith(".spread")]
            values = kernel(blocks)
            if "own_evidence" in state:
                evidence = standardise(kernel.parts["evidence"], blocks["evidence"])
                values = values + state["own_evidence"] * evidence
            return Scores(values, torch.cat(typical or list(blocks.values()), dim=1), maps)

        return score

    def _alike(self, features: Features) -> list[list[str]]:
        """Group each network's layers of one shape."""
        groups = groupby(self.layers, lambda name: (_network(name), features[name].shape[-3:]))
        return [list(layers) for _, layers in groups]

    def _training_blocks(
        self, training: CaseTraining, heads: State, folds: Tensor
    ) -> dict[str, Tensor]:
        """Compute the blocks of each training scan with the heads that were not trained on it."""
        device, done = training.runtime.hardware.device, 0
        blocks: dict[str, Tensor] = {}
        for batch in stacked(training.features, device):
            rows = slice(done, done := done + len(next(iter(batch.values()))))
            for name, values in self._blocks(batch, heads, folds[rows].to(device))[0].items():
                # Filling one array avoids thousands of small ones, which would fragment the memory.
                if name not in blocks:
                    blocks[name] = values.new_empty(len(folds), values.shape[1])
                blocks[name][rows] = values
        return blocks

    def _blocks(
        self, batch: Features, heads: State, folds: Tensor | None = None
    ) -> tuple[dict[str, Tensor], Tensor | None]:
        """Return each scan's blocks of features, pooled over its views, and the attention maps."""
        blocks = _pooled_blocks(batch)
        groups = self._alike(batch) if self.attention.shared else [[name] for name in self.layers]
        if not (attended := [apply_attention(heads, batch, layers, folds) for layers in groups]):
            return blocks, None
        if self.attention.readers:
            blocks["read"] = torch.cat([each.read for each in attended], dim=1)
        blocks["detected"] = torch.cat([each.detected for each in attended], dim=1)
        blocks["evidence"] = torch.stack([each.evidence for each in attended]).mean(0)
        maps = [each.maps for each in attended if each.maps.shape[3:] == attended[0].maps.shape[3:]]
        return blocks, torch.stack(maps).mean(0)

    def _table(self, values: Mapping[str, float]) -> dict[str, object]:
        def title(name: str) -> str:
            number, _, kind = name.rpartition(".")
            if not number:
                return kind.replace("read", "readers")
            return f"{kind}, {self.backbones[int(number)].name}"

        rows = [[title(name), f"{value:.3g}"] for name, value in values.items()]
        return {"title": "Tuned kernel", "header": ["", "Value"], "rows": rows, "note": LEGEND}


def _pooled_blocks(batch: Features) -> dict[str, Tensor]:
    return {
        name: batch[name].amax(1) if name.endswith(".peaks") else batch[name].mean(1)
        for name in sorted(batch)
        if name.split(".")[-1] in POOLINGS
    }


def _network(layer: str) -> str:
    return layer.partition(".")[0]


RECIPE = Default
