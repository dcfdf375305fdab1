"""Extractors that pool a frozen backbone's feature maps and keep them as tokens for attention."""

import math
from collections.abc import Sequence
from typing import Annotated, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate

from noctule.features.extraction import Extractor, Features
from noctule.foundation.hardware import Hardware
from noctule.foundation.settings import Settings
from noctule.networks.backbone import FrozenBackbone, as_unit
from noctule.networks.runtime import Weights
from noctule.networks.tokens import pack_tokens
from noctule.scans.views import SMALLEST_VIEW

Layers = tuple[Annotated[int, Field(ge=0)], ...]

VERSION = 1  # increase this when the pooling changes, so that old cache entries are not used
GRID = 3  # "layout" pooling averages over GRID x GRID cells
PEAK_SHARE = 1 / 64  # "peaks" pooling averages this share of a channel's values at each end


class PoolingSettings(Settings):
    """The layers of one backbone that each kind of pooling uses, and its share of a view's side."""

    name: str
    scale: float = Field(1.0, ge=0.125, le=1)
    layout: Layers = ()
    spread: Layers = ()
    peaks: Layers = ()
    attention: Layers = ()

    @property
    def layers(self) -> list[int]:
        """All the layers that are used, in order."""
        return sorted({*self.layout, *self.spread, *self.peaks, *self.attention})

    @model_validator(mode="after")
    def _require_a_layer(self) -> Self:
        if not self.layers:
            raise ValueError("name at least one layer")
        return self


def pooled_layers(
    backbones: Sequence[PoolingSettings], weights: Weights, size: int, hardware: Hardware
) -> Extractor:
    """Build an extractor of `<backbone index>.<kind>` and `<backbone index>.tokens.<layer>`."""
    networks = [
        FrozenBackbone(
            weights.find(each.name)[1], max(SMALLEST_VIEW, round(each.scale * size)), hardware
        )
        for each in backbones
    ]

    def extract(images: Tensor) -> Features:
        features: dict[str, Tensor] = {}
        for number, (settings, network) in enumerate(zip(backbones, networks, strict=True)):
            layers = settings.layers
            own = images if network.size == size else _shrunk(images, network.size)
            outputs = (output.float() for output in network.get().maps(own, layers))
            maps = dict(zip(layers, outputs, strict=True))
            for kind, pool in POOLINGS.items():
                if chosen := getattr(settings, kind):
                    pooled = [pool(maps[layer]).flatten(1) for layer in chosen]
                    features[f"{number}.{kind}"] = torch.cat(pooled, dim=1)
            for layer in settings.attention:
                features |= pack_tokens(f"{number}.tokens.{layer}", maps[layer])
        return features

    return Extractor(extract, repr((VERSION, backbones, [each.key for each in networks])))


def final_layer(name: str, weights: Weights, size: int, hardware: Hardware) -> Extractor:
    """Build an extractor of the last layer's `tokens` and the classifier's input, `pooled`."""
    frozen = FrozenBackbone(weights.find(name)[1], size, hardware)

    def extract(images: Tensor) -> Features:
        network = frozen.get()
        maps = network.last_maps(images)
        tokens = pack_tokens("tokens", network.as_grid(maps).float())
        return {"pooled": network.pool(maps).float(), **tokens}

    return Extractor(extract, f"final {VERSION} {frozen.key}")


def _shrunk(images: Tensor, size: int) -> Tensor:
    return interpolate(as_unit(images), size, mode="bicubic", antialias=True)


def _spread(maps: Tensor) -> Tensor:
    # Written out because `std` is slow on channels-last maps.
    return (maps - maps.mean((2, 3), keepdim=True)).square().mean((2, 3)).sqrt()


def _peaks(maps: Tensor) -> Tensor:
    """Average each channel's top and bottom few values, which is steadier than its extremes."""
    values = maps.flatten(2)
    count = math.ceil(PEAK_SHARE * values.shape[2])
    return torch.cat([(sign * values).topk(count).values.mean(2) for sign in (1, -1)], dim=1)


POOLINGS = {
    "layout": lambda maps: adaptive_avg_pool2d(maps.cpu() if maps.is_mps else maps, GRID),
    "spread": _spread,
    "peaks": _peaks,
}
