"""The pretrained context: a frozen network's tokens, and their principal components in a fold."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from noctule.features.extraction import Features
from noctule.foundation.checkpoint import State
from noctule.foundation.hardware import Hardware
from noctule.foundation.settings import Settings
from noctule.foundation.types import Array
from noctule.networks.backbone import FrozenBackbone
from noctule.networks.runtime import Runtime
from noctule.networks.tokens import pack_tokens, unpack_tokens
from noctule.scans.views import resize

TOKENS = "tokens"
SIZES = {False: 336, True: 224}  # for an image, and for each of a volume's slices
COMPONENTS = {False: 256, True: 64}  # for images and for volumes, of which there are fewer
SAMPLE = 10_000  # tokens from which the covariance is estimated
WHITENING = 0.25  # the power of its variance that divides a component; 0.5 would magnify noise


class ContextSettings(Settings):
    """The frozen network that tells the U-Net where it is and what it is looking at."""

    backbone: str
    size: Annotated[int, Field(ge=28, le=1024)] | Literal["auto"]
    layers: tuple[int, ...] = Field(min_length=1)
    slices: int = Field(ge=1, le=256)

    def chosen_slices(self, count: int) -> Array:
        """Return the middle slice of each of some equal parts of a scan."""
        parts = min(self.slices, count)
        return ((np.arange(parts) + 0.5) * count / parts).astype(int)

    def extract(self, pictures: Array, runtime: Runtime, *, volumes: bool) -> Features:
        """Return the packed tokens of (n, rows, columns, channels) pictures from 0 to 1."""
        identity = runtime.weights.find(self.backbone)[1]
        size = SIZES[volumes] if self.size == "auto" else self.size
        network = FrozenBackbone(identity, size, runtime.hardware).get()
        layers = list(self.layers[:1] if volumes else self.layers)
        squares = [[resize(c, size) for c in np.moveaxis(each, -1, 0)] for each in pictures]
        images = torch.from_numpy(np.array(squares)).clamp_(0, 1).expand(-1, 3, -1, -1)

        @torch.no_grad()
        def maps(batch: Tensor) -> Tensor:
            return torch.cat(network.maps(batch, layers), dim=1).float().cpu()

        batches = images.split(runtime.hardware.batch_size // 2)
        return pack_tokens(TOKENS, torch.cat([*runtime.hardware.map(maps, batches)]))


def fit_components(scans: Sequence[Features], seed: int, *, volumes: bool) -> State:
    """Return the `mean` and the `axes` that turn tokens into partly whitened components."""
    random = np.random.default_rng(seed)
    counts = np.bincount(random.integers(len(scans), size=SAMPLE), minlength=len(scans))
    parts = []
    for scan, count in zip(scans, counts, strict=True):
        tokens = unpack_tokens(scan, TOKENS).flatten(0, 2)
        parts.append(tokens[random.integers(len(tokens), size=count)])
    sample = torch.cat(parts)
    mean, deviation = sample.mean(0), sample.std(0) + 1e-6
    sample = (sample - mean) / deviation
    variances, axes = torch.linalg.eigh(sample.T @ sample / len(sample))
    variances, axes = (
        variances[-COMPONENTS[volumes] :].clamp(min=1e-3),
        axes[:, -COMPONENTS[volumes] :],
    )
    scales = variances**-WHITENING
    scales /= (variances * scales**2).mean().sqrt()
    return {"mean": mean, "axes": axes * scales / deviation[:, None]}


def components(state: State, scan: Features, hardware: Hardware) -> Tensor:
    """Return a scan's context on the CPU, as (components, slices, rows, columns)."""
    centred = unpack_tokens(scan, TOKENS).to(hardware.device) - state["mean"].to(hardware.device)
    with hardware.autocast():
        projected = centred @ state["axes"].to(hardware.device)
    return projected.float().cpu().permute(3, 0, 1, 2)
