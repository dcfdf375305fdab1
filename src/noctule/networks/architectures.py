"""Architecture search over the kernel sizes and strides of LeNet-5, VGG-16 and ResNet-18."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

import torch
from torch import Tensor, nn

from noctule.foundation.files import checked_line, read_checked_lines, write_atomically
from noctule.networks.backbone import Backbone, as_unit
from noctule.networks.training import HeadedNetwork

Genome = tuple[tuple[int, int], ...]
"""A (kernel size, stride) for each searched convolution."""

Curve = list[float]
"""The validation loss after each epoch."""

MAX_SIDE_RATIO = 2  # to the standard network's last feature map; a larger one trains too slowly
MIN_CURVES = 3  # a median of fewer losses is too unreliable to stop a trial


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
        maps: Tensor = self.convolutions(4 * as_unit(images) - 2)
        return maps

    def as_grid(self, maps: Tensor) -> Tensor:
        return maps


@dataclass(frozen=True)
class Family:
    """A standard network, its searched convolutions, and the values that they may take.

    `stock` is the unchanged network's genome. `side` computes the side of the last feature map from
    a genome and an input size.
    """

    backbone: str | None
    layers: Sequence[str]
    stock: Genome
    kernels: Sequence[int]
    strides: Sequence[int]
    side: Callable[[Genome, int], int]

    def is_possible(self, genome: Genome, size: int) -> bool:
        """Return whether the last feature map is neither empty nor too large to train quickly."""
        return 1 <= self.side(genome, size) <= MAX_SIDE_RATIO * max(1, self.side(self.stock, size))

    def base(self, weights: Path | None, size: int) -> Backbone | None:
        """Return the standard backbone with global average pooling, for `build` to copy."""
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
        """Build the network of a possible genome. Its new layers still need `initialise`."""
        body: Any = LeNet(genome, self.side(genome, size)) if base is None else copy.deepcopy(base)
        for name, (kernel, stride) in zip(self.layers, genome, strict=True):
            if base is not None:
                _resize_convolution(body.network, name, kernel, stride)
        return HeadedNetwork(body, nn.Linear(body.width, classes))


def _resize_convolution(network: Any, name: str, kernel: int, stride: int) -> None:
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


def should_stop(curve: Curve, thresholds: Sequence[float]) -> bool:
    """Return whether the latest loss is above that epoch's threshold for stopping early."""
    return len(curve) <= len(thresholds) and not curve[-1] <= thresholds[len(curve) - 1]


@dataclass
class Trials:
    """An evaluator of genomes that trains none twice and stops poor ones early.

    Attributes:
        train: trains each (genome, thresholds) until `should_stop` or the last epoch,
            and returns the loss curves.
        journal: a file that keeps the curves for a resumed run or a search on the same patients.
    """

    train: Callable[[list[tuple[Genome, list[float]]]], Iterable[Curve]]
    epochs: int
    journal: Path | None
    curves: dict[Genome, Curve] = field(default_factory=dict)

    def costs(self, genomes: Sequence[Genome | None]) -> list[float]:
        """Return each genome's last validation loss, or infinity for None (an impossible one)."""
        thresholds = self._thresholds()
        saved: dict[str, Curve] = next(read_checked_lines(self.journal), {}) if self.journal else {}
        new = [genome for genome in dict.fromkeys(genomes) if genome and genome not in self.curves]
        untried = [g for g in new if not self._truncate(saved.get(repr(g), []), thresholds)]
        curves = self.train([(genome, thresholds) for genome in untried])
        for genome, curve in zip(untried, curves, strict=True):
            saved[repr(genome)] = curve
            if self.journal:
                write_atomically(self.journal, checked_line(saved))
        self.curves |= {genome: self._truncate(saved[repr(genome)], thresholds) for genome in new}
        return [self.curves[genome][-1] if genome else math.inf for genome in genomes]

    def _thresholds(self) -> list[float]:
        """Return each epoch's threshold, which is the median loss of earlier generations.

        The current generation is left out, so that the order in which workers finish has no effect.
        """
        thresholds = []
        for epoch in range(1, self.epochs):
            losses = [curve[epoch - 1] for curve in self.curves.values() if len(curve) >= epoch]
            past_first_third = 3 * epoch >= self.epochs
            may_stop = past_first_third and len(losses) >= MIN_CURVES
            thresholds.append(median(losses) if may_stop else math.inf)
        return thresholds

    def _truncate(self, curve: Curve, thresholds: Sequence[float]) -> Curve:
        """Return the curve up to where training would stop, or [] if it ends before that."""
        for end in range(1, len(curve) + 1):
            if end == self.epochs or should_stop(curve[:end], thresholds):
                return curve[:end]
        return []
