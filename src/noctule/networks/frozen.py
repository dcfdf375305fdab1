"""Backbones for inference, built on first use: a run served by the cache never loads timm."""

import threading
from dataclasses import dataclass
from functools import lru_cache

from noctule.foundation.hardware import Hardware
from noctule.networks.backbone import Backbone
from noctule.networks.weights import Weights, WeightsIdentity

_building = threading.Lock()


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
