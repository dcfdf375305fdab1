"""Feature maps held at one byte a value, since they are most of a run's memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from noctule.foundation.hardware import Hardware


def pack_tokens(name: str, maps: Tensor) -> dict[str, Tensor]:
    """(n, channels, rows, columns) as int8 (n, rows, columns, channels), scaled per channel."""
    values = maps.permute(0, 2, 3, 1)
    low = values.amin((1, 2), keepdim=True)
    high = values.amax((1, 2), keepdim=True)
    middle, step = (low + high) / 2, ((high - low) / 254).clamp(min=1e-12)
    codes = ((values - middle) / step).round().clamp(-127, 127).to(torch.int8).contiguous()
    return {name: codes, f"{name}.scale": torch.stack([middle, step], dim=1)}


@dataclass(frozen=True)
class Tokens:
    """The packed maps of one layer, for a list of scans."""

    scans: Sequence[Mapping[str, Tensor]]
    name: str
    hardware: Hardware

    def views(self, rows: Sequence[int]) -> Tensor:
        """How many views each of these scans has."""
        return torch.tensor([len(self.scans[row][self.name]) for row in rows])

    def batch(self, rows: Sequence[int], mean: Tensor, deviation: Tensor) -> Tensor:
        """These scans' standardised tokens, (all their views, rows, columns, channels)."""
        device, dtype = self.hardware.device, self.hardware.dtype
        codes = torch.cat([self.scans[row][self.name] for row in rows]).to(device)
        scales = torch.cat([self.scans[row][f"{self.name}.scale"] for row in rows]).to(device)
        middle, step = scales.unbind(1)
        return (
            codes.to(dtype)
            .mul_((step / deviation).to(dtype))
            .add_(((middle - mean) / deviation).to(dtype))
        )

    def sample(self, count: int, random: torch.Generator) -> Tensor:
        """About `count` tokens, (count, channels), drawn evenly from the scans."""
        drawn = []
        for scan in self.scans:
            codes = scan[self.name].flatten(1, 2)
            (middle, step) = scan[f"{self.name}.scale"].flatten(2).unbind(1)
            shape = (count // len(self.scans) + 1,)
            view = torch.randint(codes.shape[0], shape, generator=random)
            place = torch.randint(codes.shape[1], shape, generator=random)
            drawn.append(codes[view, place] * step[view] + middle[view])
        return torch.cat(drawn).to(self.hardware.device)


def unpack_tokens(features: Mapping[str, Tensor], name: str) -> Tensor:
    """The float32 values, (..., rows, columns, channels)."""
    middle, step = features[f"{name}.scale"].unbind(-4)
    return features[name] * step + middle
