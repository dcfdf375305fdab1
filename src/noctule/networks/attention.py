"""Learnt attention over frozen tokens, cross-fitted so that its output is honest on its own data.

Two kinds of head look at every token of every view of a scan:

- a *reader* chooses where to look and, separately, what to read there. It suits "what kind is it".
- a *detector* has one direction per class, and scores the scan by a soft maximum over its tokens.
  With so few numbers it finds a small lesion from a few patients. It suits "is it there at all".

Several members train at once, each blind to one part of the patients. A training scan is described
by the member that never saw it, and a new scan by the mean of all.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from noctule.elm.preprocessing import balanced_weights
from noctule.foundation.settings import Settings
from noctule.foundation.workers import stop_if_abandoned
from noctule.networks.tokens import Tokens

VIEWS_PER_STEP = 32
SCANS_PER_STEP = 4
WHITENING_SAMPLE = 10_000
WHITENING_FLOOR = 0.1  # of the mean variance: rarer directions are mostly noise
LABEL_SMOOTHING = 0.2


class AttentionSettings(Settings):
    """The heads and their training."""

    members: int = Field(ge=2, le=20)
    readers: int = Field(ge=1, le=32)
    epochs: int = Field(ge=1)
    least_steps: int = Field(ge=1)
    most_steps: int = Field(ge=1)
    reader_rate: float = Field(gt=0)
    detector_rate: float = Field(gt=0)
    detector_penalty: float = Field(ge=0)


@dataclass(frozen=True)
class Attended:
    """What the heads make of some scans.

    Attributes:
        read: (scans, readers x channels), the tokens pooled by each reader.
        detected: (scans, classes x channels), the tokens pooled by each class's detector.
        evidence: (scans, classes), the detectors' log-odds.
        maps: (scans, classes, views, rows, columns), the detectors' attention.
    """

    read: Tensor
    detected: Tensor
    evidence: Tensor
    maps: Tensor


def train_attention(
    tokens: Tokens,
    labels: Tensor,
    classes: int,
    folds: Tensor,
    settings: AttentionSettings,
    seed: int,
) -> dict[str, Tensor]:
    """The heads' state. `folds` gives, for each scan, the member that must not learn from it."""
    random, device = torch.Generator().manual_seed(seed), tokens.hardware.device
    mean, deviation, whitening = _whiten(tokens.sample(WHITENING_SAMPLE, random))
    members, readers, width = settings.members, settings.readers, len(mean)
    # All members start alike, so that their heads stay interchangeable.
    start = 0.01 * torch.randn(readers, classes, width, generator=random)
    values = start.repeat(members, 1, 1, 1).to(device).requires_grad_()
    queries, directions, biases = (
        torch.zeros(shape, device=device, requires_grad=True)
        for shape in ((members, readers, width), (members, classes, width), (members, classes, 1))
    )
    optimizer = torch.optim.AdamW(
        [
            {"params": [queries, values], "lr": settings.reader_rate, "weight_decay": 1.0},
            {"params": [directions], "lr": settings.detector_rate, "betas": (0.5, 0.999)},
            {"params": [biases], "lr": 0.1},
        ],
        weight_decay=0.0,
        fused=True,
    )
    weights = balanced_weights(labels) * (1 - one_hot(folds, members).T) * members / (members - 1)
    steps = list(islice(_steps(tokens, settings, random), settings.most_steps))
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / len(steps))
    for rows in steps:
        stop_if_abandoned()
        heads = torch.cat([queries, directions @ whitening, values.flatten(1, 2)], dim=1)
        scores = _scores(heads, tokens.batch(rows, mean, deviation))
        looking, reading = scores.split([readers + classes, readers * classes], dim=1)
        attention, share, strength = _attend(looking, tokens.views(rows))
        per_view = (attention[:, :readers, None] * reading.unflatten(1, (readers, classes))).sum(-1)
        read = torch.einsum("mrsv,mrcv->mcs", share[:, :readers], per_view)
        truth = labels[rows].expand(members, -1).to(device)
        loss = cross_entropy(read, truth, reduction="none", label_smoothing=LABEL_SMOOTHING)
        loss = loss + cross_entropy(strength[:, readers:] + biases, truth, reduction="none")
        loss = (loss * weights[:, rows].to(device)).mean(dim=1).sum()
        optimizer.zero_grad()
        (loss + settings.detector_penalty * directions.square().sum()).backward()
        optimizer.step()
        schedule.step()
    heads = torch.cat([queries, directions @ whitening], dim=1).detach()
    return {"mean": mean, "deviation": deviation, "heads": heads, "biases": biases.detach()}


def apply_attention(
    state: Mapping[str, Tensor], tokens: Tensor, folds: Tensor | None = None
) -> Attended:
    """Describe scans, (scans, views, rows, columns, channels), by each one's `folds` member.

    New scans have none, and get the mean of all members.
    """
    members, classes, _ = state["biases"].shape
    flat = ((tokens - state["mean"]) / state["deviation"]).flatten(1, 3)
    share = one_hot(folds, members) if folds is not None else flat.new_ones(1, members) / members
    scores = (state["heads"].flatten(0, 1) @ flat.transpose(1, 2)).unflatten(1, (members, -1))
    attention = (scores.softmax(-1) * share[:, :, None, None]).sum(1)
    odds = scores[:, :, -classes:].logsumexp(-1) + state["biases"][:, :, 0]
    odds = (odds * share[:, :, None]).sum(1)
    pooled = attention @ flat
    return Attended(
        read=pooled[:, :-classes].flatten(1),
        detected=pooled[:, -classes:].flatten(1),
        evidence=odds - odds.mean(1, keepdim=True),
        maps=attention[:, -classes:].unflatten(2, tokens.shape[1:4]),
    )


def _whiten(sample: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Channel means and deviations, and the matrix that gives rare directions an equal say."""
    mean = sample.mean(0)
    covariance = sample.sub_(mean).T @ sample / len(sample)
    deviation = covariance.diagonal().sqrt()
    deviation = deviation + 1e-3 * deviation.mean() + 1e-9
    variances, axes = torch.linalg.eigh((covariance / deviation.outer(deviation)).cpu())
    gains = (variances + WHITENING_FLOOR).rsqrt()
    gains /= (gains.square() * variances).mean().clamp(min=1e-3).sqrt()
    return mean, deviation, ((axes * gains) @ axes.T).to(sample.device)


def _steps(
    tokens: Tokens, settings: AttentionSettings, random: torch.Generator
) -> Iterator[list[int]]:
    count = len(tokens.scans)
    size = max(SCANS_PER_STEP, VIEWS_PER_STEP * count / int(tokens.views(range(count)).sum()))
    per_epoch = math.ceil(count / size)
    for _ in range(max(settings.epochs, math.ceil(settings.least_steps / per_epoch))):
        for rows in torch.randperm(count, generator=random).tensor_split(per_epoch):
            yield rows.tolist()


def _scores(heads: Tensor, batch: Tensor) -> Tensor:
    """(members, heads, views, tokens), from one matrix product."""
    flat = heads.flatten(0, 1).to(batch.dtype) @ batch.flatten(0, 2).T
    return flat.float().view(*heads.shape[:2], len(batch), -1)


def _attend(scores: Tensor, views: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A softmax over all tokens of each scan, in two steps because scans differ in length.

    Returns the attention within each view, each view's share (members, heads, scans, views),
    and each scan's soft maximum.
    """
    owner = torch.arange(len(views)).repeat_interleave(views)
    foreign = (owner != torch.arange(len(views))[:, None]).to(scores.device)
    of_view = scores.logsumexp(-1)[:, :, None].masked_fill(foreign, -math.inf)
    return scores.softmax(-1), of_view.softmax(-1), of_view.logsumexp(-1)
