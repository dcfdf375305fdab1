"""Three networks whose kernel sizes and strides are genes."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

import torch
from torch import Tensor, nn

from noctule.foundation.checksums import checked_line, read_checked_lines
from noctule.foundation.writing import write_whole
from noctule.networks.backbone import Backbone
from noctule.networks.training import HeadedNetwork

Genome = tuple[tuple[int, int], ...]
"""A (kernel size, stride) for each searched convolution."""

Curve = list[float]
"""The validation loss after each epoch."""


class LeNet(nn.Module):
    """LeNet-5's two convolutions and two hidden layers, with ReLU and max pooling."""

    width = 84

    def __init__(self, genome: Genome, side: int) -> None:
        super().__init__()
        first, second = genome
        self.convolutions = nn.Sequential(
            nn.Conv2d(3, 6, *first),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(6, 16, *second),
            nn.ReLU(),
            nn.MaxPool2d(2),
        )
        self.pool = nn.Sequential(
            nn.Flatten(),
            nn.Linear(16 * side**2, 120),
            nn.ReLU(),
            nn.Linear(120, self.width),
            nn.ReLU(),
        )

    def last_maps(self, images: Tensor) -> Tensor:
        maps: Tensor = self.convolutions(
            4 * (images / 255 if images.dtype == torch.uint8 else images) - 2
        )
        return maps

    def as_grid(self, maps: Tensor) -> Tensor:
        return maps


@dataclass(frozen=True)
class Family:
    """A stock network, the convolutions that are searched, and the values that they may take.

    `side` gives the last map's side for a genome and an input size.
    """

    backbone: str | None
    layers: Sequence[str]
    stock: Genome
    kernels: Sequence[int]
    strides: Sequence[int]
    side: Callable[[Genome, int], int]

    def is_possible(self, genome: Genome, size: int) -> bool:
        """Whether a map is left at the end, and not one so large that training would crawl."""
        return 1 <= self.side(genome, size) <= 2 * max(1, self.side(self.stock, size))

    def base(self, weights: Path | None, size: int) -> Backbone | None:
        """The stock backbone with global average pooling, for `build` to copy."""
        if self.backbone is None:
            return None
        body = Backbone(self.backbone, weights, size)
        body.network.reset_classifier(0)
        if hasattr(body.network, "pre_logits"):  # VGG's fc6 and fc7 fit 7 x 7 maps only
            body.network.pre_logits = nn.Identity()
            body.network.head_hidden_size = body.network.num_features
        return body

    def build(
        self, base: Backbone | None, genome: Genome, size: int, classes: int
    ) -> HeadedNetwork:
        """The network of a possible genome. New layers are left for `initialise`."""
        body: Any = LeNet(genome, self.side(genome, size)) if base is None else copy.deepcopy(base)
        for name, (kernel, stride) in zip(self.layers, genome, strict=True):
            if base is not None:
                _reshape(body.network, name, kernel, stride)
        return HeadedNetwork(body, nn.Linear(body.width, classes))


def _reshape(network: Any, name: str, kernel: int, stride: int) -> None:
    convolution = network.get_submodule(name)
    old = convolution.kernel_size[0]
    # Each old weight is shared among the new ones that cover it, which keeps a kernel's sum.
    shares = torch.eye(old).repeat_interleave(kernel, 0).view(kernel, old, old).sum(1) / kernel
    convolution.weight = nn.Parameter(shares @ convolution.weight.detach() @ shares.T)
    convolution.kernel_size, convolution.stride, convolution.padding = (
        (n, n) for n in (kernel, stride, kernel // 2)
    )
    if name.startswith("layer"):  # a residual block's shortcut must shrink as its branch does
        network.get_submodule(name.replace("conv1", "downsample.0")).stride = (stride, stride)


def _lenet_side(genome: Genome, size: int) -> int:
    for kernel, stride in genome:
        size = max(0, (size - kernel) // stride + 1) // 2
    return size


def _vgg_side(genome: Genome, size: int) -> int:
    for _, stride in genome:
        size = math.ceil(size / stride) // 2
    return size >> (5 - len(genome))


def _resnet_side(genome: Genome, size: int) -> int:
    return math.ceil(size / (4 * math.prod(stride for _, stride in genome)))


FAMILIES = {
    "lenet5": Family(
        None, ("first", "second"), ((5, 1), (5, 1)), range(2, 10), (1, 2, 3), _lenet_side
    ),
    "vgg16": Family(
        "vgg16.tv_in1k",
        ("features.0", "features.5", "features.10"),
        ((3, 1),) * 3,
        (1, 3, 5, 7),
        (1, 2),
        _vgg_side,
    ),
    "resnet18": Family(
        "resnet18.tv_in1k",
        ("conv1", "layer2.0.conv1", "layer3.0.conv1"),
        ((7, 2), (3, 2), (3, 2)),
        (3, 5, 7, 9),
        (1, 2, 3),
        _resnet_side,
    ),
}


def is_poor(curve: Curve, bars: Sequence[float]) -> bool:
    """Whether the last epoch's loss lies above that epoch's bar."""
    return len(curve) <= len(bars) and not curve[-1] <= bars[len(curve) - 1]


@dataclass
class Trials:
    """The costs of genomes, a generation at a time.

    Attributes:
        train: trains each (genome, bars) until `is_poor` or the last epoch, and gives the curves.
        journal: keeps curves for a resumed run, or for another search on the same patients.
    """

    train: Callable[[list[tuple[Genome, list[float]]]], Iterable[Curve]]
    epochs: int
    journal: Path | None
    curves: dict[Genome, Curve] = field(default_factory=dict)

    def costs(self, genomes: Sequence[Genome | None]) -> list[float]:
        """Each genome's last validation loss. None, an impossible one, costs infinity."""
        bars = self._bars()
        kept: dict[str, Curve] = next(read_checked_lines(self.journal), {}) if self.journal else {}
        new = [genome for genome in dict.fromkeys(genomes) if genome and genome not in self.curves]
        untried = [genome for genome in new if not self._cut(kept.get(repr(genome), []), bars)]
        for genome, curve in zip(
            untried, self.train([(genome, bars) for genome in untried]), strict=True
        ):
            kept[repr(genome)] = curve
            if self.journal:
                write_whole(self.journal, checked_line(kept))
        self.curves |= {genome: self._cut(kept[repr(genome)], bars) for genome in new}
        return [self.curves[genome][-1] if genome else math.inf for genome in genomes]

    def _bars(self) -> list[float]:
        """The median loss of earlier generations, at each epoch after the first third.

        Earlier generations only, so that the order in which workers finish changes nothing.
        """
        bars = []
        for epoch in range(1, self.epochs):
            losses = [curve[epoch - 1] for curve in self.curves.values() if len(curve) >= epoch]
            bars.append(
                median(losses) if len(losses) >= 3 and 3 * epoch >= self.epochs else math.inf
            )
        return bars

    def _cut(self, curve: Curve, bars: Sequence[float]) -> Curve:
        """The curve as these bars would have ended it; empty if it would have run longer."""
        ends = (n for n in range(1, len(curve) + 1) if n == self.epochs or is_poor(curve[:n], bars))
        return curve[: next(ends, 0)]
