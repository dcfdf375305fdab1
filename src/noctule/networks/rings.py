"""A small network that judges a spot by the rings around it, in three slices.

It convolves around the rings and then pools, so it follows a vessel into the next slice in any
direction, and needs far fewer lesions than a network on square patches.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from noctule.foundation.checkpoint import State
from noctule.foundation.workers import stop_if_abandoned
from noctule.networks.muon import Muon, rate_share
from noctule.networks.training import initialise

WIDTH = 48
REACHES = (1, 2, 3)  # how many angles away each layer looks
GAIN = 4  # contrasts beyond about its inverse are compressed
LEARNING_RATE = 0.007
BATCH = (8, 40, 80)  # real lesions, synthetic ones and other candidates
MAX_CONTRAST, MAX_NOISE = 0.25, 0.02  # the augmentation; the first is a logarithm
CHUNK_ROWS = 512


class RingNetwork(nn.Module):
    """It gives the logit of a lesion for (n, slices, radii, angles) contrasts."""

    def __init__(self, rings: int) -> None:
        super().__init__()
        self.around = nn.ModuleList(_layer(3 * inputs) for inputs in (rings, WIDTH, WIDTH))
        self.mix, self.head = _layer(2 * WIDTH), nn.Linear(WIDTH, 1)

    def forward(self, rings: Tensor) -> Tensor:
        maps = (GAIN * rings).asinh().flatten(1, 2).transpose(1, 2)
        for reach, layer in zip(REACHES, self.around, strict=True):
            near = torch.cat([maps, maps.roll(reach, 1), maps.roll(-reach, 1)], dim=2)
            maps = layer(near.flatten(0, 1)).unflatten(0, near.shape[:2])
        logits: Tensor = self.head(self.mix(torch.cat([maps.mean(1), maps.amax(1)], dim=1)))
        return logits[:, 0]


def fit_ring_network(
    rings: Tensor, chances: Sequence[Tensor], steps: int, seed: int, device: torch.device
) -> State:
    """Train a network. `chances` weigh the rows as real lesions, synthetic ones and negatives."""
    network, random = RingNetwork(math.prod(rings.shape[1:3])), torch.Generator().manual_seed(seed)
    initialise(network, seed)
    optimizer = Muon(network.to(device).train(), {})
    real, synthetic, negative = chances
    # One kind of lesion stands in for the other if that is missing.
    pools = (real if real.any() else synthetic, synthetic if synthetic.any() else real, negative)
    drawn = [
        torch.multinomial(pool, steps * size, True, generator=random).view(steps, size)
        for pool, size in zip(pools, BATCH, strict=True)
    ]
    labels = (torch.arange(sum(BATCH)) < sum(BATCH[:2])).float().to(device)
    for step, rows in enumerate(torch.cat(drawn, dim=1)):
        stop_if_abandoned()
        network.zero_grad()
        logits = network(_augmented(rings[rows].float(), random).to(device))
        binary_cross_entropy_with_logits(logits, labels).backward()
        optimizer.step(step, LEARNING_RATE * rate_share(step, steps))
    return network.state_dict()


@torch.no_grad()
def ring_logits(state: State, rings: Tensor) -> Tensor:
    """Score each spot, on the CPU."""
    network, device = RingNetwork(math.prod(rings.shape[1:3])), state["head.bias"].device
    network.to(device).eval().load_state_dict(state)
    return torch.cat([network(each.float().to(device)) for each in rings.split(CHUNK_ROWS)]).cpu()


def _augmented(rings: Tensor, random: torch.Generator) -> Tensor:
    swap, mirror, contrast, noise = torch.rand(4, len(rings), 1, 1, 1, generator=random)
    rings = rings.where(swap < 0.5, rings[:, [0, 2, 1]])
    rings = rings.where(mirror < 0.5, rings.flip(3)) * (MAX_CONTRAST * (2 * contrast - 1)).exp()
    return rings.addcmul(MAX_NOISE * noise, torch.randn(rings.shape, generator=random))


def _layer(inputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, WIDTH, bias=False), nn.BatchNorm1d(WIDTH), nn.ReLU())
