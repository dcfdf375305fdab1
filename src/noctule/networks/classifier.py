"""A backbone with a head of its own, and where such a network looks."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from noctule.foundation.hardware import Hardware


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
