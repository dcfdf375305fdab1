"""A backbone with a head of its own, and where such a network looks."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import affine_grid, cross_entropy, grid_sample

from noctule.elm.preprocessing import balanced_weights
from noctule.foundation.hardware import Hardware
from noctule.foundation.settings import Settings
from noctule.foundation.workers import stop_if_abandoned


class HeadedNetwork(nn.Module):
    """Images to logits in three steps: a body's last maps, their pooling, and a head.

    `body` has `last_maps(images)` and `pool(maps)`, as `Backbone` does.
    """

    def __init__(self, body: Any, head: Any) -> None:
        super().__init__()
        self.body, self.head = body, head

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.body.pool(self.body.last_maps(images)))
        return logits

    def restored(self, state: Mapping[str, Tensor], hardware: Hardware) -> "HeadedNetwork":
        """This network with trained parameters, ready to predict."""
        self.load_state_dict(state)
        self.to(hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return self.eval().requires_grad_(False)

    def examine(
        self, images: Tensor, hardware: Hardware, *, explain: bool
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Logits, pooled features and, with `explain`, maps (n, classes, 1, rows, columns).

        A map is gradient times activation at the last layer that still has a layout.
        """
        with hardware.autocast():
            maps = self.body.last_maps(images).float()
        with torch.set_grad_enabled(explain):
            pooled = self.body.pool(maps.requires_grad_() if explain else maps)
            logits = self.head(pooled)
            if not explain:
                return logits, pooled, None
            contrasts = (logits - logits.mean(1, keepdim=True)).sum(0)
            slopes = [torch.autograd.grad(each, maps, retain_graph=True)[0] for each in contrasts]
        heat = torch.stack([self.body.as_grid(s * maps.detach()).sum(1) for s in slopes], dim=1)
        return logits.detach(), pooled.detach(), heat.clamp(min=0)[:, :, None]


class ScheduleSettings(Settings):
    """How a network is trained."""

    epochs: int = Field(ge=1)
    learning_rate: float = Field(gt=0)
    weight_decay: float = Field(ge=0)
    batch_size: int = Field(ge=4)
    augment: bool


def train_network(
    network: nn.Module,
    images: Sequence[Tensor],
    labels: Tensor,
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
    # Batches of nearly equal size: batch normalisation cannot take a last one of a single image.
    per_epoch = math.ceil(len(labels) / schedule.batch_size)
    cycle = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, schedule.learning_rate, max(schedule.epochs * per_epoch, 10), pct_start=0.25
    )
    weights = balanced_weights(labels)
    for epoch in range(1, schedule.epochs + 1):
        network.train()
        for rows in torch.randperm(len(labels), generator=random).tensor_split(per_epoch):
            stop_if_abandoned()
            batch = torch.cat([images[row] for row in rows.tolist()]).to(device) / 255
            with hardware.autocast():
                logits = network(_augmented(batch, random) if schedule.augment else batch)
            losses = cross_entropy(logits.float(), labels[rows].to(device), reduction="none")
            optimizer.zero_grad()
            (losses * weights[rows].to(device)).mean().backward()
            optimizer.step()
            cycle.step()
        network.eval()
        if after_epoch(epoch):
            break
    optimizer.zero_grad()


def initialise(module: nn.Module, seed: int) -> None:
    """Draw new layers' weights from a seed of their own: threads share torch's global one."""
    random = torch.Generator().manual_seed(seed)
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.kaiming_uniform_(layer.weight, a=1, generator=random)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def _augmented(images: Tensor, random: torch.Generator) -> Tensor:
    """Turned by up to 15 degrees, zoomed and shifted by up to a tenth, mirrored, and brightened."""
    turn, zoom, across, down, mirror, gain = 2 * torch.rand(6, len(images), generator=random) - 1
    cos, sin = ((1 + 0.1 * zoom) * wave(math.radians(15) * turn) for wave in (torch.cos, torch.sin))
    side = torch.where(mirror < 0, -1, 1)
    matrices = torch.stack([side * cos, -sin, 0.1 * across, side * sin, cos, 0.1 * down], dim=1)
    grid = affine_grid(matrices.view(-1, 2, 3).to(images.device), list(images.shape), False)
    brightness = (1 + 0.15 * gain).view(-1, 1, 1, 1).to(images.device)
    return grid_sample(images, grid, align_corners=False).mul_(brightness)
