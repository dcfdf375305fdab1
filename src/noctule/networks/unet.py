"""A small U-Net that takes frozen tokens as context, and its training steps.

Its first layer halves the resolution and its last restores it. On a CPU, that is about twice as
fast as layers at full resolution, which wait for memory.
"""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, pixel_shuffle

from noctule.foundation.checkpoint import State, nest, unnest
from noctule.foundation.hardware import Hardware
from noctule.foundation.workers import stop_if_abandoned
from noctule.networks.muon import Muon

WIDTHS = (32, 48, 64)  # at a half, a quarter and an eighth of the resolution
WHOLE_WIDTHS = (32, 64, 96)  # for whole images, where the context does most of the work
STRIDE = 8  # the sides of an input must be multiples of this
BACKGROUND_LOGIT = 3.0  # at the start, since most pixels are background
CONTEXT_DROPOUT = 0.3  # of the context's channels, which would otherwise identify a patient


class Patches(NamedTuple):
    """The `images`, the coarser `context` and each class's `shares`, all (n, channels, y, x)."""

    images: Tensor
    context: Tensor
    shares: Tensor


def context_stride(sees_whole: bool) -> int:
    """Return how many pixels one place of the context spans."""
    return STRIDE // 2 if sees_whole else STRIDE


class UNet(nn.Module):
    """It gives the logits of the background and of each class.

    A network that `sees_whole` images also lets every place know the strongest response in the
    image, so that it can choose between objects.
    """

    def __init__(self, channels: int, context: int, classes: int, *, sees_whole: bool) -> None:
        super().__init__()
        widths = WHOLE_WIDTHS if sees_whole else WIDTHS
        steps = (nn.Sequential(_layer(a, b, 3, 2), _layer(b, b)) for a, b in pairwise(widths))
        self.down = nn.ModuleList([_layer(channels, widths[0], 4, 2), *steps])
        self.narrow = nn.ModuleList(nn.Conv2d(b, a, 1, bias=False) for a, b in pairwise(widths))
        self.up = nn.ModuleList(_layer(width, width) for width in widths[:-1])
        self.context_level = 1 if sees_whole else 2
        self.context = nn.Conv2d(context, widths[self.context_level], 1)
        self.overview = nn.Conv2d(widths[-1], widths[-1], 1) if sees_whole else None
        self.head = nn.Conv2d(widths[0], 4 * (classes + 1), 1)
        self.register_buffer("start", BACKGROUND_LOGIT * torch.eye(classes + 1)[0, :, None, None])

    def forward(self, images: Tensor, context: Tensor) -> Tensor:
        # Tissue becomes 0, and very bright pixels are compressed.
        centred = 2 * (images - 1)
        maps = (centred.sign() * centred.abs().log1p()).contiguous(
            memory_format=torch.channels_last
        )
        skips = []
        for level, layer in enumerate(self.down):
            maps = layer(maps)
            if level == self.context_level:
                maps = maps + self.context(context.contiguous(memory_format=torch.channels_last))
            skips.append(maps)
        if self.overview:
            maps = maps + self.overview(maps.amax((2, 3), keepdim=True))
        for level in reversed(range(len(self.up))):
            enlarged = interpolate(self.narrow[level](maps), scale_factor=2.0)
            maps = self.up[level](enlarged + skips[level])
        return pixel_shuffle(self.head(maps).float(), 2).contiguous() + self.get_buffer("start")

    def restored(self, state: State, hardware: Hardware) -> UNet:
        """Load a state and return this network, on the hardware's device."""
        self.load_state_dict(state)
        self.to(hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return self


def train_steps(
    network: UNet,
    state: State,
    batches: Iterable[tuple[int, float, Patches]],
    hardware: Hardware,
    seed: int,
) -> tuple[State, Tensor]:
    """Go on training from `state`, with each step's number, learning rate and patches.

    This returns the new state, and each patch's false pixels as a multiple of its true ones.
    """
    network.restored(unnest(state, "network"), hardware).train()
    random, errors = torch.Generator().manual_seed(seed), []
    optimizer = Muon(network, unnest(state, "moments", hardware.device))
    for step, rate, patches in batches:
        stop_if_abandoned()
        kept = torch.rand(*patches.context.shape[:2], 1, 1, generator=random) > CONTEXT_DROPOUT
        context = patches.context.float() * (kept / (1 - CONTEXT_DROPOUT))
        images, context, shares = (
            each.to(hardware.device) for each in (patches.images, context, patches.shares)
        )
        with hardware.autocast():
            logits = network(images, context)
        network.zero_grad()
        outline_loss(logits, shares, each_alone=network.overview is not None).backward()
        optimizer.step(step, rate)
        marked, called = shares.sum(1), logits[:, 1:].amax(1) > logits[:, 0]
        errors.append((called & (marked == 0)).sum((1, 2)) / (1 + marked.sum((1, 2))))
    return nest(network=network.state_dict(), moments=optimizer.moments), torch.cat(errors).cpu()


def outline_loss(logits: Tensor, shares: Tensor, *, each_alone: bool) -> Tensor:
    """Return the cross-entropy plus the Dice loss, for all classes together and for each.

    `each_alone` suits whole images. Patches may hold little or nothing, so they are pooled.
    """
    logs, marked = logits.log_softmax(1), shares.sum(1, keepdim=True)
    loss = -(logs * torch.cat([1 - marked, shares], dim=1)).sum(1).mean()
    chances = logs[:, 1:].exp()

    def dice_loss(ours: Tensor, theirs: Tensor, axes: tuple[int, ...]) -> Tensor:
        return 1 - ((2 * (ours * theirs).sum(axes) + 1) / ((ours + theirs).sum(axes) + 1)).mean()

    loss = loss + dice_loss(
        chances.sum(1, keepdim=True), marked, (2, 3) if each_alone else (0, 2, 3)
    )
    return loss + dice_loss(chances, shares, (0, 2, 3)) if shares.shape[1] > 1 else loss


def _layer(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))
