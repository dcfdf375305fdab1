"""Matrix products in int8 on an x86 CPU, through oneDNN.

Each row has its own range. So nothing has to be calibrated, and no row's result depends on another.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

SMALLEST_STEP = 1e-12
PLAIN_OUTPUT: tuple[Any, ...] = (1.0, 0, torch.float32, "none", [], "")


def quantise_weights(weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the codes of weights (outputs, ...), and each output's scale and zero point."""
    scales = weight.flatten(1).abs().amax(1).clamp(min=SMALLEST_STEP) / _largest_code()
    codes = (weight.movedim(0, -1) / scales).movedim(-1, 0).round_().to(torch.int8)
    return codes.contiguous(), scales, torch.zeros(len(scales), dtype=torch.long)


class Int8Weights:
    """A linear layer's weights (outputs, inputs) and biases, arranged for the CPU."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        codes, scales, zeros = quantise_weights(weight)
        self.packed = torch.ops.onednn.qlinear_prepack(codes, None), scales, zeros
        sums = codes.sum(1, dtype=torch.float32) * scales
        self.offsets = torch.stack([sums, torch.zeros_like(sums) if bias is None else bias])


@dataclass(frozen=True)
class Int8Rows:
    """Rows of values, as `codes * step + low`."""

    codes: Tensor
    step: Tensor
    low: Tensor

    @classmethod
    def of(cls, rows: Tensor) -> Int8Rows:
        low = rows.amin(1, keepdim=True)
        step = ((rows.amax(1, keepdim=True) - low) / 255).clamp_(min=SMALLEST_STEP)
        return cls((rows - (low - step / 2)).mul_(1 / step).to(torch.uint8), step, low)

    def split(self, size: int) -> Iterator[Int8Rows]:
        return map(
            Int8Rows, *(part.split(size) for part in (self.codes, self.step, self.low)), strict=True
        )

    def __matmul__(self, weights: Int8Weights) -> Tensor:
        sums = _product(self.codes, *weights.packed).mul_(self.step)
        return sums.addmm_(pad(self.low, (0, 1), value=1), weights.offsets)


def _product(codes: Tensor, *weights: Any) -> Tensor:
    sums: Tensor = torch.ops.onednn.qlinear_pointwise(codes, 1.0, 0, *weights, None, *PLAIN_OUTPUT)
    return sums


@cache
def _largest_code() -> int:
    """Return the limit of a weight's code. Older CPUs add pairs of products in only 16 bits."""
    weights = torch.ops.onednn.qlinear_prepack(torch.full((64, 64), 127, dtype=torch.int8), None)
    codes = torch.full((64, 64), 255, dtype=torch.uint8)
    sums = _product(codes, weights, torch.ones(64), torch.zeros(64, dtype=torch.long))
    return 127 if (sums == 64 * 127 * 255).all() else 63
