"""Applying the U-Net to a whole scan, tile by tile, and returning to the scan's own grid."""

import itertools
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from noctule.foundation.hardware import Hardware
from noctule.foundation.types import Array
from noctule.networks.unet import STRIDE, UNet, context_stride
from noctule.recipes.segmenter.grid import GridScan
from noctule.recipes.segmenter.plan import Plan

TILE = 512  # pixels a side
MARGIN = 48  # around a tile; the network sees no further
BATCH_PIXELS = 150_000
LEAST_PROBABILITY = 1e-20  # keeps the log-odds finite
Window = tuple[slice, slice]


def predict_odds(network: UNet, scan: GridScan, plan: Plan, hardware: Hardware) -> Tensor:
    """Return each class's log-odds against the background, from the planes' mean probabilities.

    They are (classes, slices, rows, columns), on the planned grid.
    """
    total = torch.full((plan.classes + 1, *scan.shape), LEAST_PROBABILITY)

    @torch.no_grad()
    def run(job: tuple[int, Tensor, Window]) -> Tensor:
        images, context = _inputs(scan, plan, *job)
        with hardware.autocast():
            logits: Tensor = network(images.to(hardware.device), context.to(hardware.device))
        return logits.softmax(1).transpose(0, 1).cpu()

    jobs = [*_jobs(scan)]
    padded = [(axis, slices, _with_margin(scan, axis, tile)) for axis, slices, tile in jobs]
    for (axis, slices, tile), (*_, wide), chances in zip(
        jobs, padded, hardware.map(run, padded), strict=True
    ):
        inner = (
            slice(t.start - w.start, t.stop - w.start) for t, w in zip(tile, wide, strict=True)
        )
        part = total.movedim(axis + 1, 1)[:, int(slices[0]) : int(slices[-1]) + 1]
        part[:, :, *tile] += chances[:, :, *inner]
    return total[1:].log_().sub_(total[0].log_())


def likely_voxels(odds: Tensor, shape: Array, outline: float) -> tuple[Array, Array, Array]:
    """Return the voxels of a finer grid whose log-odds reach `outline`, those, and the classes."""
    slices, *plane = shape.tolist()
    depths = ((np.arange(slices) + 0.5) * odds.shape[1] / slices - 0.5).clip(0, odds.shape[1] - 1)
    peaks = _any_class(odds).amax((1, 2)).numpy()
    found = [(np.empty((0, 3), np.int32), np.empty(0, np.float32), np.empty(0, np.uint8))]
    for index, depth in enumerate(depths.tolist()):
        below, above = int(np.floor(depth)), int(np.ceil(depth))
        if max(peaks[below], peaks[above]) >= outline:
            coarse = odds[:, below].lerp(odds[:, above], depth - below)
            fine = interpolate(coarse[None], plane, mode="bilinear")[0]
            scores = _any_class(fine).numpy()
            inside = scores >= outline
            points = np.insert(np.argwhere(inside), 0, index, axis=1).astype(np.int32)
            classes = 1 + fine.numpy()[:, inside].argmax(0).astype(np.uint8)
            found.append((points, scores[inside], classes))
    points, scores, classes = map(np.concatenate, zip(*found, strict=True))
    return points, scores, classes


def _any_class(odds: Tensor) -> Tensor:
    return odds.logsumexp(0) if len(odds) > 1 else odds[0]


def _jobs(scan: GridScan) -> Iterator[tuple[int, Tensor, Window]]:
    """Yield an axis, some slices across it, and a tile of those."""
    for axis in scan.planes:
        height, width = np.delete(scan.shape, axis).tolist()
        rows, columns = (
            [slice(start, min(start + TILE, side)) for start in range(0, side, TILE)]
            for side in (height, width)
        )
        batches = torch.arange(scan.shape[axis]).split(max(1, BATCH_PIXELS // (height * width)))
        for slices, *tile in itertools.product(batches, rows, columns):
            yield axis, slices, (tile[0], tile[1])


def _with_margin(scan: GridScan, axis: int, tile: Window) -> Window:
    sides = zip(tile, np.delete(scan.shape, axis).tolist(), strict=True)
    rows, columns = (slice(max(0, s.start - MARGIN), min(n, s.stop + MARGIN)) for s, n in sides)
    return rows, columns


def _inputs(
    scan: GridScan, plan: Plan, axis: int, slices: Tensor, tile: Window
) -> tuple[Tensor, Tensor]:
    values = scan.values.movedim(axis + 1, 1)[:, :, *tile]
    images = values[:, scan.neighbours(slices, axis, plan)].transpose(0, 1).flatten(1, 2)
    images = pad(images, (0, -images.shape[3] % STRIDE, 0, -images.shape[2] % STRIDE))
    step, sides = context_stride(plan.sees_whole), np.delete(scan.shape, axis).tolist()
    down, across = (
        2 * (part.start + torch.arange(step / 2, size, step)) / side - 1
        for part, size, side in zip(tile, images.shape[2:], sides, strict=True)
    )
    points = torch.stack(torch.meshgrid(across, down, indexing="xy"), dim=-1)
    points = points.expand(len(slices), -1, -1, -1)
    return images, scan.cut(scan.tokens, axis, slices[:, None], points) * plan.context_share
