"""A backbone with a classification head, its saliency maps, and its end-to-end training.

Training uses AdamW, a one-cycle schedule, affine augmentation and equal class weights.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import affine_grid, grid_sample

from noctule.elm.preprocessing import Targets
from noctule.foundation.hardware import Hardware
from noctule.foundation.settings import Settings
from noctule.foundation.workers import stop_if_abandoned
from noctule.networks.backbone import Backbone

WARM_UP_SHARE = 0.25  # the learning rate rises during this share of the steps, and then falls
MIN_CYCLE_STEPS = 10  # a shorter cycle would leave almost no steps for the warm-up
# Augmentation imitates differences in positioning and exposure. These are the largest changes.
MAX_ROTATION = math.radians(15)
MAX_ZOOM = 0.1
MAX_SHIFT = 0.1  # in units of half the image's side
MAX_BRIGHTENING = 0.15


class HeadedNetwork(nn.Module):
    """A classifier that computes a body's last feature maps, pools them and applies a head.

    `body` must have `last_maps(images)` and `pool(maps)`, as `Backbone` does.
    """

    def __init__(self, body: Any, head: Any) -> None:
        super().__init__()
        self.body, self.head = body, head
        self.frozen_maps: Callable[[Tensor], Tensor] | None = None

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.body.pool(self.body.last_maps(images)))
        return logits

    def restored(self, state: Mapping[str, Tensor], hardware: Hardware) -> HeadedNetwork:
        """Load a trained state and return this network, ready to predict."""
        self.load_state_dict(state)
        self.to(hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if isinstance(self.body, Backbone):  # a copy, since the state must stay as it was trained
            self.frozen_maps = deepcopy(self.body).frozen_for(hardware).last_maps
        return self.eval().requires_grad_(False)

    def predict(
        self, images: Tensor, hardware: Hardware, *, explain: bool
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return logits, pooled features and, with `explain`, maps (n, classes, 1, rows, columns).

        A map is gradient times activation at the last layer that has spatial dimensions.
        """
        if self.frozen_maps:
            maps = self.frozen_maps(images).float()
        else:
            with hardware.autocast():
                maps = self.body.last_maps(images).float()
        with torch.set_grad_enabled(explain):
            pooled = self.body.pool(maps.requires_grad_() if explain else maps)
            logits = self.head(pooled)
            if not explain:
                return logits, pooled, None
            contrasts = (logits - logits.mean(1, keepdim=True)).sum(0)
            gradients = [
                torch.autograd.grad(each, maps, retain_graph=True)[0] for each in contrasts
            ]
        heat = torch.stack([self.body.as_grid(g * maps.detach()).sum(1) for g in gradients], dim=1)
        return logits.detach(), pooled.detach(), heat.clamp(min=0)[:, :, None]


class ScheduleSettings(Settings):
    epochs: int = Field(ge=1)
    learning_rate: float = Field(gt=0)
    weight_decay: float = Field(ge=0)
    batch_size: int = Field(ge=4)
    augment: bool


def initialise(module: nn.Module, seed: int) -> None:
    """Initialise new layers from their own seed, because threads share torch's global generator."""
    random = torch.Generator().manual_seed(seed)
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.kaiming_uniform_(layer.weight, a=1, generator=random)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def train_network(
    network: nn.Module,
    images: Sequence[Tensor],
    targets: Targets,
    schedule: ScheduleSettings,
    hardware: Hardware,
    seed: int,
    after_epoch: Callable[[int], bool | None] = lambda epoch: None,
) -> None:
    """Train in place on uint8 (1, 3, size, size) images, until `after_epoch` returns True."""
    random, device = torch.Generator().manual_seed(seed), hardware.device
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    groups: list[dict[str, Any]] = [
        {"params": [p for p in network.parameters() if p.ndim > 1]},
        {"params": [p for p in network.parameters() if p.ndim <= 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, weight_decay=schedule.weight_decay, fused=True)
    # Use batches of nearly equal size, because batch normalisation fails on a single image.
    per_epoch = math.ceil(len(images) / schedule.batch_size)
    steps = max(schedule.epochs * per_epoch, MIN_CYCLE_STEPS)
    cycle = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, schedule.learning_rate, steps, pct_start=WARM_UP_SHARE
    )
    for epoch in range(1, schedule.epochs + 1):
        network.train()
        for rows in torch.randperm(len(images), generator=random).tensor_split(per_epoch):
            stop_if_abandoned()
            batch = torch.cat([images[row] for row in rows.tolist()]).to(device) / 255
            # Under autocast, the sampling grid would be rounded by most of a pixel.
            batch = _augment(batch, random) if schedule.augment else batch
            with hardware.autocast():
                logits = network(batch)
            losses = targets.losses(logits.float(), rows)
            optimizer.zero_grad()
            (losses * targets.weights[rows]).mean().backward()
            optimizer.step()
            cycle.step()
        network.eval()
        if after_epoch(epoch):
            break
    optimizer.zero_grad()


def _augment(images: Tensor, random: torch.Generator) -> Tensor:
    """Randomly rotate, zoom, shift and mirror the images, and change their brightness."""
    angle, zoom, across, down, mirror, gain = 2 * torch.rand(6, len(images), generator=random) - 1
    scale, angle = 1 + MAX_ZOOM * zoom, MAX_ROTATION * angle
    cos, sin = scale * angle.cos(), scale * angle.sin()
    flip = torch.where(mirror < 0, -1, 1)
    matrices = torch.stack(
        [flip * cos, -sin, MAX_SHIFT * across, flip * sin, cos, MAX_SHIFT * down], 1
    )
    grid = affine_grid(matrices.view(-1, 2, 3).to(images.device), list(images.shape), False)
    brightness = (1 + MAX_BRIGHTENING * gain).view(-1, 1, 1, 1).to(images.device)
    return grid_sample(images, grid, align_corners=False).mul_(brightness)
