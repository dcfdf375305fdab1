"""Pretrained timm networks that accept prepared views, and frozen copies for inference."""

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
from noctule.networks.inference import fold_normalisation, use_quick_layers
from noctule.networks.runtime import ALEXNET, Weights, WeightsIdentity, require_plain_name

_BUILD_LOCK = threading.Lock()


def as_unit(images: Tensor) -> Tensor:
    """Return uint8 or [0, 1] images as the latter."""
    return images / 255 if images.dtype == torch.uint8 else images


class Backbone(nn.Module):
    """A network that normalises uint8 or [0, 1] images (n, 1 or 3, size, size) for its weights."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, name: str, weights: Path | None, size: int) -> None:
        """Build the network. Without `weights`, the caller must load or train its parameters."""
        super().__init__()
        self.network: Any = _create_network(name, weights, size)
        for buffer, key in (("mean", "mean"), ("deviation", "std")):
            values = torch.tensor(self.network.pretrained_cfg[key]).view(-1, 1, 1)
            self.register_buffer(buffer, values, persistent=False)

    def normalise(self, images: Tensor) -> Tensor:
        """Return the images as the network expects them, in channels-last memory format."""
        unit = as_unit(images.to(self.mean.device))
        normalised = ((unit - self.mean) / self.deviation).to(next(self.parameters()).dtype)
        return normalised.contiguous(memory_format=torch.channels_last)

    @property
    def width(self) -> int:
        """The number of features that `pool` returns."""
        return int(self.network.head_hidden_size)

    def last_maps(self, images: Tensor) -> Tensor:
        """Return the output of the last layer, in the network's own layout."""
        maps: Tensor = self.network.forward_features(self.normalise(images))
        return maps

    def pool(self, maps: Tensor) -> Tensor:
        """Return the features (n, width) that the network's own classifier takes."""
        pooled: Tensor = self.network.forward_head(maps, pre_logits=True)
        return pooled

    def as_grid(self, maps: Tensor) -> Tensor:
        """Rearrange the output of `last_maps` to (n, channels, rows, columns)."""
        if maps.ndim == 3:
            patches: Tensor = maps[:, getattr(self.network, "num_prefix_tokens", 0) :]
            return torch.unflatten(patches.transpose(1, 2), 2, (math.isqrt(patches.shape[1]), -1))
        return maps if maps.shape[1] == self.network.num_features else maps.permute(0, 3, 1, 2)

    def maps(self, images: Tensor, layers: list[int]) -> list[Tensor]:
        """Return the maps (n, channels, rows, columns) of these 0-based blocks or stages."""
        if not hasattr(self.network, "forward_intermediates"):
            raise InputError("This backbone does not give its inner layers. Choose another one.")
        if max(layers) >= (depth := len(self.network.feature_info)):
            raise InputError(
                f"The backbone has layers 0 to {depth - 1}; the recipe asks for {layers}. "
                "Set layers that it has."
            )
        maps: list[Tensor] = self.network.forward_intermediates(
            self.normalise(images), layers, norm=True, stop_early=True, intermediates_only=True
        )
        return maps

    def frozen_for(self, hardware: Hardware) -> Backbone:
        """Set this network up for fast inference on `hardware`, and return it."""
        self.eval().requires_grad_(False).to(hardware.device)
        fold_normalisation(self.network)
        self.network.to(hardware.dtype, memory_format=torch.channels_last)
        use_quick_layers(self.network, hardware)
        return self


@dataclass(frozen=True)
class FrozenBackbone:
    """An exact reference to a network, which is cheap to send to another process."""

    identity: WeightsIdentity
    size: int
    hardware: Hardware

    @property
    def key(self) -> str:
        """A cache key with everything that affects the network's output."""
        kind = f"{self.hardware.device.type} {self.hardware.precision}"
        return f"{self.identity.name} {self.identity.sha256} {self.size} {kind}"

    def get(self) -> Backbone:
        """Return the network. It is built on first use, so a fully cached run never loads timm."""
        with _BUILD_LOCK:
            return _build_frozen(self)


@lru_cache(maxsize=6)  # `thorough` has three networks, and a region needs each at two sizes
def _build_frozen(frozen: FrozenBackbone) -> Backbone:
    name = frozen.identity.name
    path, _ = Weights({name: frozen.identity}).find(name)
    return Backbone(name, path, frozen.size).frozen_for(frozen.hardware)


def _create_network(name: str, weights: Path | None, size: int) -> Any:
    if name == ALEXNET:
        from noctule.networks.alexnet import AlexNet

        return AlexNet(weights)
    import timm

    require_plain_name(name)
    if not timm.is_model(name):
        raise InputError(f"timm has no model {name!r}. Give a name such as resnet18.tv_in1k.")
    configuration = timm.models.get_pretrained_cfg(name)
    size_option: dict[str, Any] = (
        {"img_size": size} if configuration and configuration.fixed_input_size else {}
    )
    source = {"file": str(weights), "custom_load": False} if weights else None
    try:
        with _SkipInitialisation() if weights else nullcontext():
            network: nn.Module = timm.create_model(
                name, pretrained=bool(weights), pretrained_cfg_overlay=source, **size_option
            )
    except (RuntimeError, SafetensorError) as error:
        raise InputError(
            f"{weights} does not hold the weights of {name} ({str(error)[:100]}). Fetch it again."
        ) from None
    return network


class _SkipInitialisation(TorchFunctionMode):
    """A mode that skips random initialisation, which takes far longer than loading weights."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function.__name__.endswith(("normal_", "uniform_", "erfinv_")):
            return (kwargs["tensor"] if not args else args[0]).detach().zero_()
        return function(*args, **kwargs or {})
