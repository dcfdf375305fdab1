"""A pretrained timm network that takes `Views` images as they are."""

import math
import threading
from contextlib import nullcontext
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from noctule.foundation.errors import InputError
from noctule.foundation.hardware import Hardware
from noctule.networks.weights import ALEXNET, Weights, WeightsIdentity, require_plain_name

_building = threading.Lock()


class Backbone(nn.Module):
    """Normalises uint8 or [0, 1] images, (n, 1 or 3, size, size), as its weights expect."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, name: str, weights: Path | None, size: int) -> None:
        """Without `weights` the parameters are left for the caller to load."""
        super().__init__()
        self.network: Any = _create(name, weights, size)
        for buffer, key in (("mean", "mean"), ("deviation", "std")):
            values = torch.tensor(self.network.pretrained_cfg[key]).view(-1, 1, 1)
            self.register_buffer(buffer, values, persistent=False)

    def normalise(self, images: Tensor) -> Tensor:
        """The network's own input, channels last."""
        images = images.to(self.mean.device)
        unit = images / 255 if images.dtype == torch.uint8 else images
        normalised = ((unit - self.mean) / self.deviation).to(next(self.parameters()).dtype)
        return normalised.contiguous(memory_format=torch.channels_last)

    @property
    def width(self) -> int:
        """How many features `pool` gives."""
        return int(self.network.head_hidden_size)

    def last_maps(self, images: Tensor) -> Tensor:
        """The output of the last layer, in the network's own layout."""
        maps: Tensor = self.network.forward_features(self.normalise(images))
        return maps

    def pool(self, maps: Tensor) -> Tensor:
        """(n, width): what the network's own classifier reads."""
        pooled: Tensor = self.network.forward_head(maps, pre_logits=True)
        return pooled

    def as_grid(self, maps: Tensor) -> Tensor:
        """`last_maps` as (n, channels, rows, columns)."""
        if maps.ndim == 3:
            patches: Tensor = maps[:, getattr(self.network, "num_prefix_tokens", 0) :]
            return torch.unflatten(patches.transpose(1, 2), 2, (math.isqrt(patches.shape[1]), -1))
        return maps if maps.shape[1] == self.network.num_features else maps.permute(0, 3, 1, 2)

    def maps(self, images: Tensor, layers: list[int]) -> list[Tensor]:
        """(n, channels, rows, columns) after each of these blocks or stages, counted from 0."""
        depth = len(self.network.feature_info)
        if not hasattr(self.network, "forward_intermediates") or max(layers) >= depth:
            raise InputError(
                f"The backbone has layers 0 to {depth - 1}; the recipe asks for {layers}. "
                "Set layers that it has."
            )
        maps: list[Tensor] = self.network.forward_intermediates(
            self.normalise(images), layers, norm=True, stop_early=True, intermediates_only=True
        )
        return maps

    def frozen_for(self, hardware: Hardware) -> "Backbone":
        """This network, set up for fast inference only."""
        self.eval().requires_grad_(False).to(hardware.device)
        self.network.to(hardware.dtype, memory_format=torch.channels_last)
        if hardware.device.type == "cpu" and hardware.dtype == torch.bfloat16:
            for module in self.network.modules():
                # The fused kernel misses the CPU's bfloat16 units; plain products use them.
                if hasattr(module, "fused_attn"):
                    module.fused_attn = False
        return self


class _WithoutDraws(TorchFunctionMode):
    """Skips the random starting values, which take far longer than loading the weights does."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function.__name__.endswith(("normal_", "uniform_", "erfinv_")):
            return (kwargs["tensor"] if not args else args[0]).detach().zero_()
        return function(*args, **kwargs or {})


def _create(name: str, weights: Path | None, size: int) -> Any:
    if name == ALEXNET:
        from noctule.networks.alexnet import AlexNet

        return AlexNet(weights)
    import timm

    require_plain_name(name)
    if not timm.is_model(name):
        raise InputError(f"timm has no model {name!r}. Give a name such as resnet18.tv_in1k.")
    configuration = timm.models.get_pretrained_cfg(name)
    sized: dict[str, Any] = (
        {"img_size": size} if configuration and configuration.fixed_input_size else {}
    )
    source = {"file": str(weights), "custom_load": False} if weights else None
    try:
        with _WithoutDraws() if weights else nullcontext():
            network: nn.Module = timm.create_model(
                name, pretrained=bool(weights), pretrained_cfg_overlay=source, **sized
            )
    except (RuntimeError, SafetensorError) as error:
        raise InputError(
            f"{weights} does not hold the weights of {name} ({str(error)[:100]}). Fetch it again."
        ) from None
    return network


@dataclass(frozen=True)
class FrozenBackbone:
    """Names a network exactly. It is light to pass to another process, which builds its own."""

    identity: WeightsIdentity
    size: int
    hardware: Hardware

    @property
    def key(self) -> str:
        """Everything that shapes its output."""
        kind = f"{self.hardware.device.type} {self.hardware.dtype}"
        return f"{self.identity.name} {self.identity.sha256} {self.size} {kind}"

    def get(self) -> Backbone:
        """The network."""
        with _building:
            return _build(self)


@lru_cache(maxsize=3)
def _build(frozen: FrozenBackbone) -> Backbone:
    name = frozen.identity.name
    path, _ = Weights({name: frozen.identity}).find(name)
    return Backbone(name, path, frozen.size).frozen_for(frozen.hardware)
