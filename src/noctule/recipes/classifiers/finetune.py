"""Training a whole network: the `finetune` peer, and the parts that two papers share with it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from noctule.features.extraction import PIXELS, Extractor, Features
from noctule.foundation.checkpoint import State
from noctule.networks.backbone import Backbone
from noctule.networks.runtime import Runtime
from noctule.networks.training import HeadedNetwork, ScheduleSettings, initialise, train_network
from noctule.recipes.classifiers.base import (
    CaseTraining,
    ClassifierRecipe,
    FittedClassifier,
    Scorer,
    Scores,
    stacked,
)


class EndToEndRecipe(ClassifierRecipe, ABC):
    """A recipe that trains a network on the images.

    A network is too confident about the patients that it was trained on. So `inner_share` of them
    are kept out of its training, and used to calibrate it.
    """

    pretrained: bool
    schedule: ScheduleSettings
    inner_share: float = Field(ge=0, le=0.5)

    takes_volumes: ClassVar = False
    scores_all_out_of_fold: ClassVar = False

    @property
    @abstractmethod
    def weights_name(self) -> str | None:
        """The name of the pretrained weights that training starts from, if any."""

    def weights_file(self, runtime: Runtime) -> Path | None:
        """Return the file of the pretrained weights, if there are any."""
        return runtime.weights.find(self.weights_name)[0] if self.weights_name else None

    def find_weights(self, runtime: Runtime) -> None:
        self.weights_file(runtime)

    def extractor(self, runtime: Runtime) -> Extractor:
        return PIXELS

    def train(
        self,
        network: HeadedNetwork,
        training: CaseTraining,
        after_epoch: Callable[[int], bool | None] = lambda epoch: None,
        epochs: int | None = None,
    ) -> None:
        """Train the network in place. `epochs` replaces the number in the schedule."""
        schedule = self.schedule.model_copy(update={"epochs": epochs or self.schedule.epochs})
        images = [scan["images"] for scan in training.features]
        hardware = training.runtime.hardware
        targets = training.device_targets()
        train_network(network, images, targets, schedule, hardware, training.seed, after_epoch)

    def training_summary(self) -> str:
        """Return the end of a sentence that starts "The network was"."""
        augmentation = ", affine augmentation" if self.schedule.augment else ""
        return (
            f"trained for {self.schedule.epochs} epochs (AdamW, one cycle peaking at "
            f"{self.schedule.learning_rate:g}{augmentation}), with "
            f"{self.inner_share:.0%} of the training patients kept out"
        )


class TransferRecipe(EndToEndRecipe, ABC):
    """A recipe that trains a whole backbone under a new head."""

    backbone: str

    @property
    def weights_name(self) -> str | None:
        return self.backbone if self.pretrained else None

    @abstractmethod
    def head(self, width: int, classes: int) -> nn.Module:
        """Return the layers that lead from the pooled features to the logits."""

    def finetuned(self, training: CaseTraining) -> HeadedNetwork:
        """Return the trained network. Variants that differ only in later steps share it."""
        runtime = training.runtime
        network = self._network(self.weights_file(runtime), training.classes)
        settings = self.model_dump(include={*TransferRecipe.model_fields} - {"recipe"})

        def fit() -> State:
            initialise(network.head if self.pretrained else network, training.seed)
            share = 0.95 / self.schedule.epochs
            self.train(network, training, lambda epoch: training.progress(share * epoch))
            return network.state_dict()

        state = training.checkpointed((settings, repr(network.head)), fit)
        return network.restored(state, runtime.hardware)

    def restore(self, state: State, classes: int, runtime: Runtime) -> HeadedNetwork:
        return self._network(None, classes).restored(state, runtime.hardware)

    def _network(self, weights: Path | None, classes: int) -> HeadedNetwork:
        body = Backbone(self.backbone, weights, self.view.size)
        return HeadedNetwork(body, self.head(body.width, classes))


def network_scorer(network: HeadedNetwork, runtime: Runtime, *, explain: bool) -> Scorer:
    """Return a scorer that uses the network's own head."""

    def score(batch: Features) -> Scores:
        return Scores(*network.predict(batch["images"][:, 0], runtime.hardware, explain=explain))

    return score


def outputs(network: HeadedNetwork, training: CaseTraining) -> tuple[Tensor, Tensor]:
    """Return the logits and the pooled features of these samples."""
    hardware = training.runtime.hardware
    with torch.no_grad():
        parts = [
            network.predict(b["images"][:, 0], hardware, explain=False)
            for b in stacked(training.features, hardware.device)
        ]
    if not parts:
        return torch.empty(0, training.classes), torch.empty(0, 0)
    return torch.cat([each[0] for each in parts]), torch.cat([each[1] for each in parts])


class Finetune(TransferRecipe):
    """The usual approach, and our peer. The settings are in finetune.toml."""

    def summary(self) -> str:
        return f"The network {self.backbone} was {self.training_summary()}."

    def head(self, width: int, classes: int) -> nn.Module:
        return nn.Linear(width, classes)

    def fit(self, training: CaseTraining) -> FittedClassifier:
        validation = training.validation_split(self.inner_share)
        network = self.finetuned(training.take(~validation))
        return FittedClassifier(
            network.state_dict(), outputs(network, training.take(validation))[0], validation
        )

    def scorer(self, state: State, runtime: Runtime, *, explain: bool) -> Scorer:
        return network_scorer(
            self.restore(state, len(state["head.bias"]), runtime), runtime, explain=explain
        )


RECIPE = Finetune
