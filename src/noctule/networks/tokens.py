"""A frozen network's tokens, which are stored and multiplied as codes of one byte."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

Packed = Mapping[str, Tensor]
"""Features that hold each layer's codes under its name, and their scales under `NAME.scale`."""


def pack_tokens(name: str, maps: Tensor) -> dict[str, Tensor]:
    """Quantise maps (n, channels, rows, columns) per channel to int8, with channels last."""
    values = maps.permute(0, 2, 3, 1)
    low = values.amin((1, 2), keepdim=True)
    high = values.amax((1, 2), keepdim=True)
    middle, step = (low + high) / 2, ((high - low) / 254).clamp(min=1e-12)
    codes = (values - middle).div_(step).round_().clamp_(-127, 127).to(torch.int8).contiguous()
    return {name: codes, f"{name}.scale": torch.stack([middle, step], dim=1)}


def unpack_tokens(features: Packed, name: str) -> Tensor:
    """Return packed tokens as float32 values, (..., rows, columns, channels)."""
    middle, step = features[f"{name}.scale"].unbind(-4)
    return features[name].float().mul_(step).add_(middle)


def sample_tokens(scans: Sequence[Packed], name: str, count: int, seed: int) -> Tensor:
    """Draw about `count` tokens, (count, channels), equally many from each scan."""
    shape = (len(scans), count // len(scans) + 1)
    shares = torch.rand(shape, generator=torch.Generator().manual_seed(seed)).double().numpy()
    codes, scales = [], []
    for scan, drawn in zip(scans, shares, strict=True):
        own = scan[name].flatten(1, 2).numpy()
        view, place = divmod((drawn * own.shape[0] * own.shape[1]).astype(int), own.shape[1])
        codes.append(torch.from_numpy(own[view, place]))
        scales.append(torch.from_numpy(scan[f"{name}.scale"].numpy()[view]))
    middle, step = torch.cat(scales).flatten(2).unbind(1)
    return torch.cat(codes).float().mul_(step).add_(middle)


@dataclass(frozen=True)
class Tokens:
    """The standardised tokens of several layers of one shape, as `codes * factor + offset`.

    The scales are applied to the heads and to the results, which are far smaller than the tokens.

    Attributes:
        codes: (layers, views, tokens, channels).
        factor, offset: (layers, views, 1, channels).
    """

    codes: Tensor
    factor: Tensor
    offset: Tensor

    @classmethod
    def of(
        cls,
        parts: Sequence[Packed],
        layers: Sequence[str],
        mean: Tensor,
        deviation: Tensor,
        buffer: Tensor | None = None,
    ) -> Tokens:
        """Join the views of these scans or batches. `mean` is (layers, channels), on the device.

        The codes overwrite a flat `buffer`, and take its dtype. Getting so large an array from the
        system at every step would take longer than the step itself.
        """
        codes, scales = (
            torch.cat([part[name + ending] for name in layers for part in parts]).to(mean.device)
            for ending in ("", ".scale")
        )
        codes = codes.flatten(-3, -2).flatten(0, -3).unflatten(0, (len(layers), -1))
        middle, step = scales.reshape(len(layers), -1, 2, 1, mean.shape[1]).unbind(2)
        mean, deviation = mean[:, None, None], deviation[:, None, None]
        if buffer is None:
            buffer = mean.new_empty(codes.numel())
        return cls(
            buffer[: codes.numel()].view_as(codes).copy_(codes),
            step / deviation,
            (middle - mean) / deviation,
        )

    def scores(self, heads: Tensor) -> Tensor:
        """Return the products (layers, views, heads, tokens) with (layers, heads, channels)."""
        products = (heads[:, None] * self.factor).to(self.codes.dtype) @ self.codes.mT
        return products.float() + (self.offset[:, :, 0] @ heads.mT)[..., None]

    def pooled(self, weights: Tensor) -> Tensor:
        """Return sums (layers, views, heads, channels) for (layers, views, heads, tokens)."""
        return weights @ self.codes * self.factor + weights.sum(-1, keepdim=True) * self.offset
