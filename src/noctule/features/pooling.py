"""A frozen backbone's maps, pooled in several ways, and kept as tokens for attention."""

import math
from collections.abc import Sequence
from typing import Annotated, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from noctule.features.extraction import Extractor, Features
from noctule.foundation.hardware import Hardware
from noctule.foundation.settings import Settings
from noctule.networks.backbone import FrozenBackbone
from noctule.networks.tokens import pack_tokens
from noctule.networks.weights import Weights

Layers = tuple[Annotated[int, Field(ge=0)], ...]

VERSION = 1  # raise it when the pooling changes, so that no cache serves the old kind
GRID = 3
PEAK_SHARE = 1 / 64


class PoolingSettings(Settings):
    """The layers of one backbone that are read in each way."""

    name: str
    layout: Layers = ()
    spread: Layers = ()
    peaks: Layers = ()
    attention: Layers = ()

    @property
    def layers(self) -> list[int]:
        """All that are read."""
        return sorted({*self.layout, *self.spread, *self.peaks, *self.attention})

    @model_validator(mode="after")
    def _reads_something(self) -> Self:
        if not self.layers:
            raise ValueError("name at least one layer")
        return self


def pooled_layers(
    backbones: Sequence[PoolingSettings], weights: Weights, size: int, hardware: Hardware
) -> Extractor:
    """Features named `<backbone's number>.<kind>`, and tokens `<number>.tokens.<layer>`."""
    networks = [FrozenBackbone(weights.find(each.name)[1], size, hardware) for each in backbones]

    def describe(images: Tensor) -> Features:
        features: dict[str, Tensor] = {}
        for number, (settings, network) in enumerate(zip(backbones, networks, strict=True)):
            layers = settings.layers
            maps = dict(
                zip(layers, (m.float() for m in network.get().maps(images, layers)), strict=True)
            )
            for kind, pool in POOLINGS.items():
                if chosen := getattr(settings, kind):
                    pooled = [pool(maps[layer]).flatten(1) for layer in chosen]
                    features[f"{number}.{kind}"] = torch.cat(pooled, dim=1)
            for layer in settings.attention:
                features |= pack_tokens(f"{number}.tokens.{layer}", maps[layer])
        return features

    return Extractor(describe, repr((VERSION, backbones, [each.key for each in networks])))


def final_layer(name: str, weights: Weights, size: int, hardware: Hardware) -> Extractor:
    """`pooled`, which the network's own classifier reads, and the `tokens` that it pools."""
    frozen = FrozenBackbone(weights.find(name)[1], size, hardware)

    def describe(images: Tensor) -> Features:
        network = frozen.get()
        maps = network.last_maps(images)
        tokens = pack_tokens("tokens", network.as_grid(maps).float())
        return {"pooled": network.pool(maps).float(), **tokens}

    return Extractor(describe, f"final {VERSION} {frozen.key}")


def _spread(maps: Tensor) -> Tensor:
    # Written out because `std` is slow on channels-last maps.
    return (maps - maps.mean((2, 3), keepdim=True)).square().mean((2, 3)).sqrt()


def _peaks(maps: Tensor) -> Tensor:
    """Each channel's few highest and lowest values: steadier than its single extreme."""
    values = maps.flatten(2)
    count = math.ceil(PEAK_SHARE * values.shape[2])
    return torch.cat([(sign * values).topk(count).values.mean(2) for sign in (1, -1)], dim=1)


POOLINGS = {
    "layout": lambda maps: adaptive_avg_pool2d(maps.cpu() if maps.is_mps else maps, GRID),
    "spread": _spread,
    "peaks": _peaks,
}
