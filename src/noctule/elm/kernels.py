"""Kernels on standardised features. Distances are per feature, so one width suits any data."""

from dataclasses import dataclass
from typing import Literal, get_args

import torch
from torch import Tensor

from noctule.foundation.errors import unknown

KernelName = Literal["linear", "polynomial", "rbf", "wavelet", "wavelet-product"]
KERNELS = get_args(KernelName)


def squared_distances(left: Tensor, right: Tensor, right_lengths: Tensor | None = None) -> Tensor:
    """(left's rows, right's rows). `right_lengths` saves summing `right`'s squares again."""
    lengths = right.square().sum(1) if right_lengths is None else right_lengths
    sums = left.square().sum(1, keepdim=True) + lengths
    return sums.addmm_(left, right.T, alpha=-2).clamp_(min=0)


@dataclass(frozen=True)
class Kernel:
    """A kernel, plus the constant 1 that gives the classifier an intercept.

    The wavelet kernel as the MS paper prints it (Eq. 16) is not positive semi-definite above one
    dimension. "wavelet" takes the cosine of the summed coordinate differences instead, and
    "wavelet-product" multiplies the cosines of each.
    """

    name: str = "rbf"
    gamma: float = 0.5
    frequency: float = 0.5
    degree: int = 3

    def __post_init__(self) -> None:
        if self.name not in KERNELS:
            raise unknown("kernel", self.name, KERNELS)

    def __call__(self, left: Tensor, right: Tensor) -> Tensor:
        """(left's rows, right's rows)."""
        width = left.shape[1]
        if self.name == "linear":
            return left @ right.T / width + 1
        if self.name == "polynomial":
            return (self.gamma / width * left @ right.T + 1) ** self.degree + 1
        values = squared_distances(left, right).mul_(-self.gamma / width).exp_()
        if self.name != "rbf":
            phases = [rows * (self.frequency / width**0.5) for rows in (left, right)]
            if self.name == "wavelet":
                phases = [each.sum(1, keepdim=True) for each in phases]
            # cos(a - b) = cos a cos b + sin a sin b, which takes far fewer cosines.
            for one, other in zip(
                *(torch.stack([p.T.cos(), p.T.sin()], 2) for p in phases), strict=True
            ):
                values *= one @ other.T
        return values.add_(1)
