"""Quicker forms of a frozen network's layers, for a CPU.

They call the oneDNN kernels that torch's own compiler generates, since it needs a C++ compiler and
a minute to start. Scales in int8 belong to one token or one image. So nothing has to be calibrated,
and a scan's features do not depend on the others in its batch.
"""

from functools import cached_property
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from noctule.foundation.hardware import Hardware, has_bfloat16
from noctule.foundation.int8 import (
    PLAIN_OUTPUT,
    SMALLEST_STEP,
    Int8Rows,
    Int8Weights,
    quantise_weights,
)

# Others may lose too much in int8, as MobileNets do, or read more of a layer than its weights.
QUICK_FAMILIES = ("VisionTransformer", "ResNet", "VGG")
MIN_INT8_CHANNELS = 16  # a first convolution, with three, would gain nothing and lose detail


def fold_normalisation(network: nn.Module) -> None:
    """Merge each batch normalisation of a ResNet into the convolution before it."""
    # In other families, the order of the layers need not be the order in which they run.
    for module in network.modules() if type(network).__name__ == "ResNet" else ():
        for (name, layer), (next_name, after) in pairwise(list(module.named_children())):
            if type(layer) is nn.Conv2d and type(after) is nn.BatchNorm2d:
                setattr(module, name, fuse_conv_bn_eval(layer, after))
                setattr(module, next_name, nn.Identity())


def use_quick_layers(network: nn.Module, hardware: Hardware) -> None:
    """Replace the layers of a frozen network that are quicker in this hardware's precision."""
    is_packed = hardware.device.type == "cpu" and hardware.dtype == torch.bfloat16
    is_packed &= has_bfloat16(hardware.device)
    is_known = type(network).__name__ in QUICK_FAMILIES
    for module in list(network.modules()):
        if is_packed and hasattr(module, "fused_attn"):
            # Plain products use the CPU's bfloat16 units, and the fused kernel does not.
            module.fused_attn = False  # type: ignore[assignment]
        for name, layer in list(module.named_children()) if is_known else ():
            if type(layer) is nn.Linear and (is_packed or hardware.int8):
                setattr(module, name, (PackedLinear if is_packed else Int8Linear)(layer))
            elif hardware.int8 and _suits_int8(layer):
                setattr(module, name, Int8Convolution(layer))


class _QuickLayer(nn.Module):
    """It keeps `weight` and `bias`, since some networks read them. They are packed on first use."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias


class PackedLinear(_QuickLayer):
    """A linear layer whose weights are arranged for the CPU once, instead of at every call."""

    @cached_property
    def _packed(self) -> Any:
        return torch.ops.mkldnn._reorder_linear_weight(self.weight, 1024)

    def forward(self, values: Tensor) -> Any:
        return torch.ops.mkldnn._linear_pointwise(values, self._packed, self.bias, "none", [], "")


class Int8Linear(_QuickLayer):
    """A linear layer in which each token has its own range, since a few hold huge values."""

    @cached_property
    def _packed(self) -> Int8Weights:
        return Int8Weights(self.weight, self.bias)

    def forward(self, values: Tensor) -> Tensor:
        rows = Int8Rows.of(values.reshape(-1, values.shape[-1]))
        return (rows @ self._packed).view(*values.shape[:-1], -1)


class Int8Convolution(_QuickLayer):
    """A convolution in which each image has its own scale."""

    def __init__(self, layer: Any) -> None:
        super().__init__(layer)
        self.geometry = [*layer.stride], [*layer.padding], [*layer.dilation], 1
        self.packed: tuple[Any, ...] = ()

    def forward(self, values: Tensor) -> Tensor:
        low, high = values.amin((1, 2, 3), keepdim=True), values.amax((1, 2, 3), keepdim=True)
        zero = 128 if low.min() < 0 else 0  # after a ReLU, no bit is spent on the sign
        step = (torch.maximum(high, -low) / (255 - zero)).clamp_(min=SMALLEST_STEP)
        codes = (values * (1 / step)).add_(zero + 0.5).to(torch.uint8)
        if not self.packed:  # the best arrangement depends on the input's shape
            weights, scales, zeros = quantise_weights(self.weight)
            options = (1.0, zero, *self.geometry, [*codes.shape])
            self.packed = torch.ops.onednn.qconv_prepack(weights, scales, *options), scales, zeros
        sums: Tensor = torch.ops.onednn.qconv2d_pointwise(
            codes, 1.0, zero, *self.packed, None, *self.geometry, *PLAIN_OUTPUT
        ).mul_(step)
        return sums if self.bias is None else sums.add_(self.bias[:, None, None])


def _suits_int8(layer: nn.Module) -> bool:
    return (
        type(layer) is nn.Conv2d
        and layer.in_channels >= MIN_INT8_CHANNELS
        and (layer.groups, layer.padding_mode) == (1, "zeros")
        and not isinstance(layer.padding, str)
    )
