"""Feature maps quantised to one byte per value, because they take most of a run's memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from noctule.foundation.hardware import Hardware


def pack_tokens(name: str, maps: Tensor) -> dict[str, Tensor]:
    """Quantise maps (n, channels, rows, columns) per channel to int8, with channels last."""
    values = maps.permute(0, 2, 3, 1)
    low = values.amin((1, 2), keepdim=True)
    high = values.amax((1, 2), keepdim=True)
    middle, step = (low + high) / 2, ((high - low) / 254).clamp(min=1e-12)
    codes = ((values - middle) / step).round().clamp(-127, 127).to(torch.int8).contiguous()
    return {name: codes, f"{name}.scale": torch.stack([middle, step], dim=1)}


def unpack_tokens(features: Mapping[str, Tensor], name: str) -> Tensor:
    """Return packed tokens as float32 values, (..., rows, columns, channels)."""
    middle, step = features[f"{name}.scale"].unbind(-4)
    return features[name] * step + middle


@dataclass(frozen=True)
class Tokens:
    """The packed maps of one layer, for a list of scans."""

    scans: Sequence[Mapping[str, Tensor]]
    name: str
    hardware: Hardware

    def views(self, rows: Sequence[int]) -> Tensor:
        """Return the number of views in each of these scans."""
        return torch.tensor([len(self.scans[row][self.name]) for row in rows])

    def batch(self, rows: Sequence[int], mean: Tensor, deviation: Tensor) -> Tensor:
        """Return these scans' standardised tokens, (all their views, rows, columns, channels)."""
        device, dtype = self.hardware.device, self.hardware.dtype
        codes = torch.cat([self.scans[row][self.name] for row in rows]).to(device)
        scales = torch.cat([self.scans[row][f"{self.name}.scale"] for row in rows]).to(device)
        middle, step = scales.unbind(1)
        factor, offset = step / deviation, (middle - mean) / deviation
        return codes.to(dtype).mul_(factor.to(dtype)).add_(offset.to(dtype))

    def sample(self, count: int, random: torch.Generator) -> Tensor:
        """Draw about `count` tokens, (count, channels), equally many from each scan."""
        drawn = []
        for scan in self.scans:
            codes = scan[self.name].flatten(1, 2)
            middle, step = scan[f"{self.name}.scale"].flatten(2).unbind(1)
            shape = (count // len(self.scans) + 1,)
            view = torch.randint(codes.shape[0], shape, generator=random)
            place = torch.randint(codes.shape[1], shape, generator=random)
            drawn.append(codes[view, place] * step[view] + middle[view])
        return torch.cat(drawn).to(self.hardware.device)
