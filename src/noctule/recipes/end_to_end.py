"""What the recipes that train a whole network share."""

from abc import ABC
from collections.abc import Callable
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from noctule.features.describer import PIXELS, Describer, Features
from noctule.networks.backbone import Backbone
from noctule.networks.classifier import HeadedNetwork
from noctule.networks.runtime import Runtime
from noctule.networks.training import Schedule, initialise, train_network
from noctule.recipes.recipe import LabelRecipe, Scorer, Scores, Training, stacked


class EndToEndRecipe(LabelRecipe, ABC):
    """A network's outputs flatter the patients it was trained on, so `inner_share` stay out."""

    backbone: str
    pretrained: bool
    schedule: Schedule
    inner_share: float = Field(ge=0, le=0.5)

    takes_volumes: ClassVar = False

    def describer(self, runtime: Runtime) -> Describer:
        if self.pretrained:
            runtime.weights.find(self.backbone)
        return PIXELS

    def assemble(
        self, head: Callable[[int], nn.Module], runtime: Runtime, seed: int | None
    ) -> HeadedNetwork:
        """The backbone under a new head for its width. With no seed, a shell to load a state into."""
        fresh = seed is not None
        weights = runtime.weights.find(self.backbone)[0] if fresh and self.pretrained else None
        body = Backbone(self.backbone, weights, self.view.size)
        network = HeadedNetwork(body, head(body.width))
        if seed is not None:
            initialise(network.head if weights else network, seed)
        return network

    def train(
        self, network: HeadedNetwork, training: Training, span: tuple[float, float] = (0, 1)
    ) -> None:
        """Run the schedule, reporting progress within `span`."""
        start, per_epoch = span[0], (span[1] - span[0]) / self.schedule.epochs
        images = [scan["images"] for scan in training.scans]
        train_network(
            network,
            images,
            training.labels,
            self.schedule,
            training.runtime.hardware,
            training.seed,
            lambda epoch: training.report(start + epoch * per_epoch),
        )

    def training_summary(self) -> str:
        """Ends the sentence "The network was"."""
        return (
            f"trained for {self.schedule.epochs} epochs (AdamW, one cycle peaking at {self.schedule.learning_rate:g}, "
            f"classes weighed equally{', affine augmentation' * self.schedule.augment}), with "
            f"{self.inner_share:.0%} of the training patients kept out"
        )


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
