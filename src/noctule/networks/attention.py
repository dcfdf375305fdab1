"""Attention heads on frozen tokens, cross-fitted to give training scans out-of-fold features.

Two kinds of head attend to every token of every view of a scan:

- A *reader* learns where to look and, separately, what to read there. It suits telling one kind of
  finding from another.
- A *detector* has one direction per class, and scores the scan by a soft maximum over its tokens.
  It has so few parameters that a few patients can teach it whether a small lesion is present.

An ensemble is trained in which each member leaves out one fold of the patients. A training scan
gets its features from the member that left it out, and a new scan from the mean of all members.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import one_hot

from noctule.elm.preprocessing import Targets
from noctule.foundation.hardware import Hardware
from noctule.foundation.settings import Settings
from noctule.foundation.workers import stop_if_abandoned

VIEWS_PER_STEP = 32  # the batch size, counted in views because scans differ in length
MIN_SCANS_PER_STEP = 4  # so that a batch of long volumes still has several labels
WHITENING_SAMPLE = 10_000  # tokens from which the covariance is estimated
WHITENING_FLOOR = 0.1  # share of the mean variance; directions with less are mostly noise
DEVIATION_FLOOR = 1e-3  # share of the mean deviation; keeps a constant channel from being magnified
INITIAL_SCALE = 0.01  # small random values make the readers differ from each other
LABEL_SMOOTHING = 0.2  # this and the weight decay keep the readers from overfitting
READER_DECAY = 1.0
DETECTOR_BETAS = (0.5, 0.999)  # low momentum, so that the detectors follow recent gradients
BIAS_RATE = 0.1  # the learning rate of the detectors' biases, which are in log-odds


def pack_tokens(name: str, maps: Tensor) -> dict[str, Tensor]:
    """Quantise maps (n, channels, rows, columns) per channel to int8, with channels last."""
    values = maps.permute(0, 2, 3, 1)
    low = values.amin((1, 2), keepdim=True)
    high = values.amax((1, 2), keepdim=True)
    middle, step = (low + high) / 2, ((high - low) / 254).clamp(min=1e-12)
    codes = ((values - middle) / step).round().clamp(-127, 127).to(torch.int8).contiguous()
    return {name: codes, f"{name}.scale": torch.stack([middle, step], dim=1)}


def unpack_tokens(features: Mapping[str, Tensor], name: str) -> Tensor:
    """Return packed tokens as float32 values, (..., rows, columns, channels)."""
    middle, step = features[f"{name}.scale"].unbind(-4)
    return features[name] * step + middle


@dataclass(frozen=True)
class Tokens:
    """The packed maps of one layer, for a list of scans."""

    scans: Sequence[Mapping[str, Tensor]]
    name: str
    hardware: Hardware

    def views(self, rows: Sequence[int]) -> Tensor:
        """Return the number of views in each of these scans."""
        return torch.tensor([len(self.scans[row][self.name]) for row in rows])

    def batch(self, rows: Sequence[int], mean: Tensor, deviation: Tensor) -> Tensor:
        """Return these scans' standardised tokens, (all their views, rows, columns, channels)."""
        device, dtype = self.hardware.device, self.hardware.dtype
        codes = torch.cat([self.scans[row][self.name] for row in rows]).to(device)
        scales = torch.cat([self.scans[row][f"{self.name}.scale"] for row in rows]).to(device)
        middle, step = scales.unbind(1)
        factor, offset = step / deviation, (middle - mean) / deviation
        return codes.to(dtype).mul_(factor.to(dtype)).add_(offset.to(dtype))

    def sample(self, count: int, random: torch.Generator) -> Tensor:
        """Draw about `count` tokens, (count, channels), equally many from each scan."""
        drawn = []
        for scan in self.scans:
            codes = scan[self.name].flatten(1, 2)
            middle, step = scan[f"{self.name}.scale"].flatten(2).unbind(1)
            shape = (count // len(self.scans) + 1,)
            view = torch.randint(codes.shape[0], shape, generator=random)
            place = torch.randint(codes.shape[1], shape, generator=random)
            drawn.append(codes[view, place] * step[view] + middle[view])
        return torch.cat(drawn).to(self.hardware.device)


class AttentionSettings(Settings):
    """The number of attention heads and how they are trained."""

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
    """The outputs of the attention heads for a batch of scans.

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
    targets: Targets,
    folds: Tensor,
    settings: AttentionSettings,
    seed: int,
) -> dict[str, Tensor]:
    """Train the heads and return their state. Member k leaves out the scans of fold k."""
    random, device = torch.Generator().manual_seed(seed), tokens.hardware.device
    mean, deviation, whitening = _fit_whitening(tokens.sample(WHITENING_SAMPLE, random))
    members, readers, width = settings.members, settings.readers, len(mean)
    classes, is_trained = targets.classes, (1 - one_hot(folds, members).T).to(device)
    # All members start alike, so that their heads stay interchangeable.
    start = INITIAL_SCALE * torch.randn(readers, classes, width, generator=random)
    values = start.repeat(members, 1, 1, 1).to(device).requires_grad_()
    queries, directions, biases = (
        torch.zeros(shape, device=device, requires_grad=True)
        for shape in ((members, readers, width), (members, classes, width), (members, classes, 1))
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
    weights = targets.weights * is_trained * members / (members - 1)
    steps = list(islice(_training_batches(tokens, settings, random), settings.most_steps))
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / len(steps))
    for rows in steps:
        stop_if_abandoned()
        heads = torch.cat([queries, directions @ whitening, values.flatten(1, 2)], dim=1)
        scores = _token_scores(heads, tokens.batch(rows, mean, deviation))
        attention_scores, class_scores = scores.split([readers + classes, readers * classes], dim=1)
        attention, share, soft_maximum = _softmax_by_scan(attention_scores, tokens.views(rows))
        class_scores = class_scores.unflatten(1, (readers, classes))
        per_view = (attention[:, :readers, None] * class_scores).sum(-1)
        logits = torch.einsum("mrsv,mrcv->mcs", share[:, :readers], per_view)
        loss = targets.losses(logits, rows, LABEL_SMOOTHING)
        loss = loss + targets.losses(soft_maximum[:, readers:] + biases, rows)
        loss = (loss * weights[:, rows]).mean(dim=1).sum()
        optimizer.zero_grad()
        (loss + settings.detector_penalty * directions.square().sum()).backward()
        optimizer.step()
        schedule.step()
    heads = torch.cat([queries, directions @ whitening], dim=1).detach()
    return {"mean": mean, "deviation": deviation, "heads": heads, "biases": biases.detach()}


def apply_attention(
    state: Mapping[str, Tensor], tokens: Tensor, folds: Tensor | None = None
) -> Attended:
    """Apply the heads to tokens of shape (scans, views, rows, columns, channels).

    Training scans pass their `folds` to get out-of-fold outputs. Otherwise members are averaged.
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
    tokens: Tokens, settings: AttentionSettings, random: torch.Generator
) -> Iterator[list[int]]:
    """Yield the scan indices of each training step."""
    count = len(tokens.scans)
    size = max(MIN_SCANS_PER_STEP, VIEWS_PER_STEP * count / int(tokens.views(range(count)).sum()))
    per_epoch = math.ceil(count / size)
    for _ in range(max(settings.epochs, math.ceil(settings.least_steps / per_epoch))):
        for rows in torch.randperm(count, generator=random).tensor_split(per_epoch):
            yield rows.tolist()


def _token_scores(heads: Tensor, batch: Tensor) -> Tensor:
    """Return the scores (members, heads, views, tokens), using a single matrix product."""
    flat = heads.flatten(0, 1).to(batch.dtype) @ batch.flatten(0, 2).T
    return flat.float().view(*heads.shape[:2], len(batch), -1)


def _softmax_by_scan(scores: Tensor, views: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Take a softmax over all tokens of each scan, in two steps because scans differ in length.

    Return the attention within each view, each view's share (members, heads, scans, views), and
    each scan's soft maximum.
    """
    scan_of_view = torch.arange(len(views)).repeat_interleave(views)
    other_scan = (scan_of_view != torch.arange(len(views))[:, None]).to(scores.device)
    view_scores = scores.logsumexp(-1)[:, :, None].masked_fill(other_scan, -math.inf)
    return scores.softmax(-1), view_scores.softmax(-1), view_scores.logsumexp(-1)
