"""Attention heads on frozen tokens, cross-fitted to give training scans out-of-fold features.

Two kinds of head attend to every token of every view of a scan:

- A *reader* learns where to look and, separately, what to read there. It suits telling one kind of
  finding from another.
- A *detector* has one direction per class, and scores the scan by a soft maximum over its tokens.
  It has so few parameters that a few patients can teach it whether a small lesion is present.

An ensemble is trained in which each member leaves out one fold of the patients. A training scan
gets its features from the member that left it out, and a new scan from the mean of all members.
Each layer of a network has its own heads, and layers of one shape are trained side by side.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import one_hot

from noctule.elm.preprocessing import Targets
from noctule.foundation.checkpoint import State, nest, unnest
from noctule.foundation.hardware import Hardware
from noctule.foundation.settings import Settings
from noctule.foundation.workers import stop_if_abandoned
from noctule.networks.tokens import Packed, Tokens, sample_tokens

VIEWS_PER_STEP = 32  # the batch size, counted in views because scans differ in length
MIN_SCANS_PER_STEP = 4  # so that a batch of long volumes still has several labels
WHITENING_SAMPLE = 10_000  # tokens from which the covariance is estimated
WHITENING_FLOOR = 0.3  # share of the mean variance; directions with less are mostly noise
DEVIATION_FLOOR = 1e-3  # share of the mean deviation; keeps a constant channel from being magnified
INITIAL_SCALE = 0.01  # small random values make the readers differ from each other
LABEL_SMOOTHING = 0.2  # this and the weight decay keep the readers from overfitting
READER_DECAY = 1.0
DETECTOR_BETAS = (0.5, 0.999)  # low momentum, so that the detectors follow recent gradients
BIAS_RATE = 0.1  # the learning rate of the detectors' biases, which are in log-odds

_PARTS = ("mean", "deviation", "heads", "biases")


class AttentionSettings(Settings):
    """The number of attention heads and how they are trained."""

    members: int = Field(ge=2, le=20)
    readers: int = Field(ge=0, le=32)
    shared: bool = False  # models that were trained before this setting did without it
    epochs: int = Field(ge=1)
    least_steps: int = Field(ge=1)
    most_steps: int = Field(ge=1)
    reader_rate: float = Field(gt=0)
    detector_rate: float = Field(gt=0)
    detector_penalty: float = Field(ge=0)


@dataclass(frozen=True)
class Attended:
    """The outputs of the attention heads for a batch of scans.

    Attributes:
        read: (scans, layers x readers x channels), the tokens pooled by each reader.
        detected: (scans, layers x classes x channels), the same by each class's detector.
        evidence: (scans, classes), the detectors' log-odds.
        maps: (scans, classes, views, rows, columns), the detectors' attention.
    """

    read: Tensor
    detected: Tensor
    evidence: Tensor
    maps: Tensor


def train_attention(
    scans: Sequence[Packed],
    layers: Sequence[str],
    targets: Targets,
    folds: Tensor,
    settings: AttentionSettings,
    hardware: Hardware,
    seed: int,
) -> State:
    """Train heads on these layers, and return each one's state. Member k leaves out fold k."""
    random, device = torch.Generator().manual_seed(seed), hardware.device
    samples = (sample_tokens(scans, layer, WHITENING_SAMPLE, seed).to(device) for layer in layers)
    mean, deviation, whitening = map(torch.stack, zip(*map(_fit_whitening, samples), strict=True))
    members, readers, classes = settings.members, settings.readers, targets.classes
    copies, width = len(layers) * members, mean.shape[1]
    # All members start alike, so that their heads stay interchangeable.
    start = INITIAL_SCALE * torch.randn(readers * classes, width, generator=random)
    values = start.repeat(copies, 1, 1).to(device).requires_grad_()
    queries, directions, biases = (
        torch.zeros(copies, *shape, device=device, requires_grad=True)
        for shape in ((readers, width), (classes, width), (classes, 1))
    )
    optimizer = torch.optim.AdamW(
        [
            {"params": [queries, values], "lr": settings.reader_rate, "weight_decay": READER_DECAY},
            {"params": [directions], "lr": settings.detector_rate, "betas": DETECTOR_BETAS},
            {"params": [biases], "lr": BIAS_RATE},
        ],
        weight_decay=0.0,
        fused=True,
    )

    def attending() -> Tensor:
        detectors = directions.view(len(layers), -1, width) @ whitening
        return torch.cat([queries, detectors.view_as(directions)], dim=1)

    is_trained = (1 - one_hot(folds, members).T).repeat(len(layers), 1).to(device)
    weights = targets.weights * is_trained * members / (members - 1)
    views = torch.tensor([len(scan[f"{layers[0]}.scale"]) for scan in scans])
    steps = list(islice(_training_batches(views, settings, random), settings.most_steps))
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / len(steps))
    most = max(int(views[rows].sum()) for rows in steps) * scans[0][layers[0]][0].numel()
    buffer = torch.empty(len(layers) * most, dtype=hardware.dtype, device=device)
    for rows in steps:
        stop_if_abandoned()
        tokens = Tokens.of([scans[i] for i in rows.tolist()], layers, mean, deviation, buffer)
        heads = torch.cat([attending(), values], dim=1).view(len(layers), -1, width)
        scores = tokens.scores(heads).transpose(1, 2).unflatten(1, (members, -1)).flatten(0, 1)
        attention_scores, class_scores = scores.split([readers + classes, readers * classes], dim=1)
        share, soft_maximum = _softmax_by_scan(attention_scores.logsumexp(-1), views[rows])
        loss = targets.losses(soft_maximum[:, readers:] + biases, rows)
        if readers:
            attention = attention_scores[:, :readers, None].softmax(-1)
            per_view = (attention * class_scores.unflatten(1, (readers, classes))).sum(-1)
            logits = torch.einsum("mrsv,mrcv->mcs", share[:, :readers], per_view)
            loss = loss + targets.losses(logits, rows, LABEL_SMOOTHING)
        loss = (loss * weights[:, rows]).mean(dim=1).sum()
        optimizer.zero_grad()
        (loss + settings.detector_penalty * directions.square().sum()).backward()
        optimizer.step()
        schedule.step()
    heads, offsets = (each.detach().unflatten(0, (-1, members)) for each in (attending(), biases))
    parts = zip(layers, zip(mean, deviation, heads, offsets, strict=True), strict=True)
    return nest(**{layer: dict(zip(_PARTS, own, strict=True)) for layer, own in parts})


def apply_attention(
    state: State, batch: Packed, layers: Sequence[str], folds: Tensor | None = None
) -> Attended:
    """Apply the heads to a batch of scans. The detectors of these layers look at the same places.

    Training scans pass their `folds` to get out-of-fold outputs. Otherwise members are averaged.
    """
    own = [unnest(state, layer) for layer in layers]
    mean, deviation, heads, biases = (torch.stack([each[part] for each in own]) for part in _PARTS)
    tokens, grid = Tokens.of([batch], layers, mean, deviation), batch[layers[0]].shape[1:4]
    members, classes = biases.shape[1:3]
    share = one_hot(folds, members) if folds is not None else mean.new_ones(1, members) / members
    # These have the shape (layers, scans, members, heads, tokens of all views).
    scores = tokens.scores(heads.flatten(1, 2)).unflatten(1, (-1, grid[0])).transpose(2, 3)
    scores = scores.flatten(3).unflatten(2, (members, -1))
    readers, detectors = scores[:, :, :, :-classes], scores[:, :, :, -classes:]
    odds = ((detectors.logsumexp(-1) + biases[:, None, :, :, 0]) * share[:, :, None]).sum(2).mean(0)
    scores = torch.cat([readers, detectors.mean(0).expand_as(detectors)], dim=3)
    attention = (scores.softmax(-1) * share[:, :, None, None]).sum(2).unflatten(3, grid)
    pooled = tokens.pooled(attention.transpose(2, 3).flatten(4).flatten(1, 2))
    pooled = pooled.unflatten(1, (-1, grid[0])).sum(2).transpose(0, 1)
    return Attended(
        read=pooled[:, :, :-classes].flatten(1),
        detected=pooled[:, :, -classes:].flatten(1),
        evidence=odds - odds.mean(1, keepdim=True),
        maps=attention[0, :, -classes:],
    )


def _fit_whitening(sample: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the channel means, the deviations and the whitening matrix. This changes `sample`."""
    mean = sample.mean(0)
    covariance = sample.sub_(mean).T @ sample / len(sample)
    deviation = covariance.diagonal().sqrt()
    deviation = deviation + DEVIATION_FLOOR * deviation.mean() + 1e-9
    variances, eigenvectors = torch.linalg.eigh((covariance / deviation.outer(deviation)).cpu())
    gains = (variances + WHITENING_FLOOR).rsqrt()
    gains /= (gains.square() * variances).mean().clamp(min=1e-3).sqrt()
    return mean, deviation, ((eigenvectors * gains) @ eigenvectors.T).to(sample.device)


def _training_batches(
    views: Tensor, settings: AttentionSettings, random: torch.Generator
) -> Iterator[Tensor]:
    """Yield the scan indices of each training step, given each scan's number of views."""
    count = len(views)
    per_epoch = math.ceil(
        count / max(MIN_SCANS_PER_STEP, VIEWS_PER_STEP * count / int(views.sum()))
    )
    for _ in range(max(settings.epochs, math.ceil(settings.least_steps / per_epoch))):
        yield from torch.randperm(count, generator=random).tensor_split(per_epoch)


def _softmax_by_scan(scores: Tensor, views: Tensor) -> tuple[Tensor, Tensor]:
    """Take a softmax over each scan's views, given their soft maxima (members, heads, views).

    Return each view's share (members, heads, scans, views), and each scan's soft maximum.
    """
    scan_of_view = torch.arange(len(views)).repeat_interleave(views)
    other_scan = (scan_of_view != torch.arange(len(views))[:, None]).to(scores.device)
    scores = scores[:, :, None].masked_fill(other_scan, -math.inf)
    return scores.softmax(-1), scores.logsumexp(-1)
