"""The optimiser of our small networks, which needs far fewer steps than Adam alone."""

import torch
from torch import Tensor, nn

from noctule.foundation.checkpoint import State

ADAM_RATE_SHARE = 0.5  # of the learning rate, for the weights that Muon does not train
MOMENTUM, SECOND_MOMENTUM, WEIGHT_DECAY = 0.9, 0.99, 0.01
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # Jordan et al. 2024
WARM_UP_STEPS = 30
DECAY_SHARE = 0.5  # of the steps, during which the learning rate falls to zero


def rate_share(step: int, steps: int) -> float:
    """Return the share of the full learning rate that a step takes, counted from 0."""
    return min(1, (step + 1) / WARM_UP_STEPS, (1 - step / steps) / DECAY_SHARE)


class Muon:
    """Muon for the inner layers and Adam for the rest, with all their state in `moments`.

    torch's own Muon takes only matrices, and would compute in bfloat16 on any hardware.
    """

    def __init__(self, network: nn.Module, moments: State) -> None:
        self.weights = dict(network.named_parameters())
        names = (f"{name}.{order}" for name in self.weights for order in (1, 2))
        zeros = {name: torch.zeros_like(self.weights[name[:-2]]) for name in names}
        self.moments = {name: zero + moments.get(name, 0) for name, zero in zeros.items()}

    @torch.no_grad()
    def step(self, step: int, rate: float) -> None:
        for name, weight in self.weights.items():
            assert weight.grad is not None
            first = self.moments[f"{name}.1"].lerp_(weight.grad, 1 - MOMENTUM)
            if weight.ndim > 1 and not name.startswith(("head", "context")):
                ahead = weight.grad.lerp(first, MOMENTUM).movedim(1, -1)
                update = orthogonalise(ahead.flatten(1)).view(ahead.shape).movedim(-1, 1)
            else:
                second = self.moments[f"{name}.2"].lerp_(weight.grad**2, 1 - SECOND_MOMENTUM)
                deviation = (second / (1 - SECOND_MOMENTUM ** (step + 1))).sqrt() + 1e-8
                update = first / deviation * (ADAM_RATE_SHARE / (1 - MOMENTUM ** (step + 1)))
            weight.mul_(1 - rate * WEIGHT_DECAY).sub_(update, alpha=rate)


def orthogonalise(matrix: Tensor) -> Tensor:
    """Bring a matrix's singular values near 1, by iterating on its small Gram matrix."""
    a, b, c = NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-7)
    gram = matrix @ matrix.T
    total = identity = torch.eye(len(gram)).to(gram)
    for _ in range(5):
        factor = torch.addmm(a * identity + b * gram, gram, gram, alpha=c)
        total, gram = factor @ total, factor @ gram @ factor
    return total @ matrix
