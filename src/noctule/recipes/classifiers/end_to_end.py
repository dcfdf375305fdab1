"""What the recipes that train a whole network share."""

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
from noctule.recipes.base import Training, stacked
from noctule.recipes.classifiers.base import ClassifierRecipe, Scorer, Scores


class EndToEndRecipe(ClassifierRecipe, ABC):
    """A network's outputs flatter the patients it was trained on, so `inner_share` stay out."""

    pretrained: bool
    schedule: ScheduleSettings
    inner_share: float = Field(ge=0, le=0.5)

    takes_volumes: ClassVar = False

    @property
    @abstractmethod
    def weights_name(self) -> str | None:
        """The pretrained weights that training starts from, if any."""

    def weights_file(self, runtime: Runtime) -> Path | None:
        """Where those weights are."""
        return runtime.weights.find(self.weights_name)[0] if self.weights_name else None

    def find_weights(self, runtime: Runtime) -> None:
        self.weights_file(runtime)

    def extractor(self, runtime: Runtime) -> Extractor:
        return PIXELS

    def train(
        self,
        network: HeadedNetwork,
        training: Training,
        after_epoch: Callable[[int], bool | None] = lambda epoch: None,
        epochs: int | None = None,
    ) -> None:
        """Run the schedule, or one of fewer `epochs`."""
        schedule = self.schedule.model_copy(update={"epochs": epochs or self.schedule.epochs})
        images = [scan["images"] for scan in training.scans]
        hardware = training.runtime.hardware
        train_network(
            network, images, training.labels, schedule, hardware, training.seed, after_epoch
        )

    def training_summary(self) -> str:
        """Ends the sentence "The network was"."""
        augmentation = ", affine augmentation" if self.schedule.augment else ""
        return (
            f"trained for {self.schedule.epochs} epochs (AdamW, one cycle peaking at "
            f"{self.schedule.learning_rate:g}, classes weighed "
            f"equally{augmentation}), with "
            f"{self.inner_share:.0%} of the training patients kept out"
        )


class TransferRecipe(EndToEndRecipe, ABC):
    """A whole backbone under a new head."""

    backbone: str

    @property
    def weights_name(self) -> str | None:
        return self.backbone if self.pretrained else None

    @abstractmethod
    def head(self, width: int, classes: int) -> nn.Module:
        """The layers from the pooled features to the logits."""

    def finetuned(self, training: Training) -> HeadedNetwork:
        """The trained network. Variants that differ only after this step share it."""
        runtime = training.runtime
        network = self._network(self.weights_file(runtime), training.classes)
        shaping = self.model_dump(include={*TransferRecipe.model_fields} - {"recipe"})

        def learn() -> State:
            initialise(network.head if self.pretrained else network, training.seed)
            share = 0.95 / self.schedule.epochs
            self.train(network, training, lambda epoch: training.report(share * epoch))
            return network.state_dict()

        state = training.once((shaping, repr(network.head)), learn)
        return network.restored(state, runtime.hardware)

    def restore(self, state: State, classes: int, runtime: Runtime) -> HeadedNetwork:
        """The network of a saved state."""
        return self._network(None, classes).restored(state, runtime.hardware)

    def _network(self, weights: Path | None, classes: int) -> HeadedNetwork:
        body = Backbone(self.backbone, weights, self.view.size)
        return HeadedNetwork(body, self.head(body.width, classes))


def network_scorer(network: HeadedNetwork, runtime: Runtime, *, explain: bool) -> Scorer:
    """Scores by the network's own head."""

    def score(batch: Features) -> Scores:
        return Scores(*network.examine(batch["images"][:, 0], runtime.hardware, explain=explain))

    return score


def outputs(network: HeadedNetwork, training: Training) -> tuple[Tensor, Tensor]:
    """The logits and the pooled features of these scans."""
    hardware = training.runtime.hardware
    with torch.no_grad():
        parts = [
            network.examine(b["images"][:, 0], hardware, explain=False)
            for b in stacked(training.scans, hardware.device)
        ]
    if not parts:
        return torch.empty(0, training.classes), torch.empty(0, 0)
    return torch.cat([each[0] for each in parts]), torch.cat([each[1] for each in parts])
