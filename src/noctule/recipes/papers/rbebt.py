"""RBEBT (Zhu et al. 2023): a fine-tuned network whose last layers are replaced by an ELM."""

from dataclasses import replace
from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import nn

from noctule.elm.hidden_layer import ELMSettings, elm_scores, fit_elm, search_layer
from noctule.features.extraction import Features
from noctule.foundation.checkpoint import State, nest, unnest
from noctule.networks.runtime import Runtime
from noctule.recipes.classifiers.base import CaseTraining, FittedClassifier, Scorer, Scores
from noctule.recipes.classifiers.finetune import TransferRecipe, network_scorer, outputs
from noctule.search.searcher import SearchSettings, search_note


class Rbebt(TransferRecipe):
    head_width: int = Field(ge=2)
    classifier: Literal["elm", "network"]
    elm: ELMSettings
    search: SearchSettings

    takes_numbers: ClassVar = False
    citations: ClassVar = ("Zhu, Khan, Wang and Zhang 2023, doi:10.32604/cmc.2023.030790",)

    def summary(self) -> str:
        text = f"The network {self.backbone}, with a two-layer head, was {self.training_summary()}."
        if self.classifier == "network":
            return text
        return (
            f"{text} An extreme learning machine of {self.elm.hidden_nodes} nodes replaced the "
            f"layers after the head's first. Its hidden weights were {self.search.summary()}, and "
            "its output weights were fitted to all training patients."
        )

    def fit(self, training: CaseTraining) -> FittedClassifier:
        validation = training.validation_split(self.inner_share)
        hardware = training.runtime.hardware
        network = self.finetuned(training.take(~validation))
        logits, pooled = outputs(network, training)
        if self.classifier == "network":
            return FittedClassifier(
                nest(network=network.state_dict()), logits[validation], validation
            )
        with torch.no_grad():
            features, targets = network.head[0](pooled), training.device_targets()
        held_out = validation.to(hardware.device)
        layer, result = search_layer(
            features, targets, self.elm, training.searcher(self), held_out, hardware
        )
        # Only the validation patients' features resemble a new patient's, so they calibrate.
        inner = fit_elm(features[~held_out], targets.take(~held_out), self.elm, layer)[0]
        out_of_fold = elm_scores(inner, features[held_out], self.elm.activation)
        elm = fit_elm(features, targets, self.elm, layer)[0]
        state = nest(network=network.state_dict(), elm=elm)
        return FittedClassifier(
            state,
            out_of_fold,
            validation,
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
