"""Three networks whose kernel sizes and strides are genes."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from noctule.networks.backbone import Backbone
from noctule.networks.classifier import HeadedNetwork

Genome = tuple[tuple[int, int], ...]
"""A (kernel size, stride) for each searched convolution."""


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
