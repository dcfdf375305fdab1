"""RBEBT (Zhu et al. 2023): a fine-tuned network whose last layers give way to a searched ELM."""

from dataclasses import replace
from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import nn

from noctule.elm.hidden_layer import ELMSettings, elm_scores, fit_elm, search_layer
from noctule.features.extraction import Features
from noctule.foundation.checkpoint import State, nest, unnest
from noctule.networks.runtime import Runtime
from noctule.recipes.base import Training
from noctule.recipes.classifiers.base import Fit, Scorer, Scores
from noctule.recipes.classifiers.end_to_end import TransferRecipe, network_scorer, outputs
from noctule.search.searcher import SearchSettings, search_note


class Rbebt(TransferRecipe):
    """See rbebt.toml."""

    head_width: int = Field(ge=2)
    classifier: Literal["elm", "network"]
    elm: ELMSettings
    search: SearchSettings

    citations: ClassVar = ("Zhu, Khan, Wang and Zhang 2023, doi:10.32604/cmc.2023.030790",)

    def summary(self) -> str:
        text = f"The network {self.backbone}, with a two-layer head, was {self.training_summary()}."
        return text + (self.classifier == "elm") * (
            f" An extreme learning machine of {self.elm.hidden_nodes} nodes replaced the layers "
            f"after the head's first. Its hidden weights were {self.search.summary()}."
        )

    def fit(self, training: Training) -> Fit:
        inner = training.inner_patients(self.inner_share)
        hardware = training.runtime.hardware
        network = self.finetuned(training.take(~inner))
        logits, pooled = outputs(network, training)
        if self.classifier == "network":
            return Fit(nest(network=network.state_dict()), logits[inner], inner)
        with torch.no_grad():
            features, targets = network.head[0](pooled), training.targets()
        validation = inner.to(hardware.device)
        layer, result = search_layer(
            features, targets, self.elm, training.searcher(self), validation, hardware
        )
        # Only the inner patients' features are like a new patient's, so they calibrate.
        blind = fit_elm(features[~validation], targets.take(~validation), self.elm, layer).state
        out_of_fold = elm_scores(blind, features[validation], self.elm.activation)
        state = nest(network=network.state_dict(), elm=blind)
        return Fit(
            state,
            out_of_fold,
            inner,
            {"searches": [search_note("Hidden weights", "Squared error", result)]},
        )

    def scorer(self, state: State, runtime: Runtime, *, explain: bool) -> Scorer:
        network = self.restore(unnest(state, "network"), len(state["network/head.3.bias"]), runtime)
        by_network = network_scorer(network, runtime, explain=explain)
        elm = unnest(state, "elm")

        def by_elm(batch: Features) -> Scores:
            scores = by_network(batch)
            return replace(
                scores,
                values=elm_scores(elm, network.head[0](scores.embedding), self.elm.activation),
            )

        return by_elm if elm else by_network

    def head(self, width: int, classes: int) -> nn.Module:
        first = nn.Linear(width, self.head_width)
        last = nn.Linear(self.head_width, classes)
        return nn.Sequential(first, nn.ReLU(), nn.BatchNorm1d(self.head_width), last)


RECIPE = Rbebt
