"""Drawing augmented training patches: on lesions, on what resembles them, and anywhere else."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, pad

from noctule.foundation.types import Array
from noctule.networks.unet import Patches, context_stride
from noctule.recipes.segmenter.grid import GridScan, resample
from noctule.recipes.segmenter.plan import Plan
from noctule.scans.masks.lesions import number_lesions

# The shares of the patches that are centred on a lesion, on a mimic and on an earlier mistake.
# The rest lie anywhere in the tissue.
LESION_SHARE, MIMIC_SHARE, MISTAKE_SHARE = 0.5, 0.2, 0.15
SMALL_BIAS = 0.25  # the power of its size by which a lesion's voxels are drawn less often
MAX_CENTRES = 5000  # of each kind in one scan
PROBES = 20_000  # random voxels among which mimics are looked for
MARKED = 0.3  # a coarse pixel with this share of lesion counts as a centre
TISSUE, AIR_WEIGHT = 0.2, 0.05  # darker voxels are drawn this much less often
LEVEL_BINS = 30
# Augmentation imitates other positions and scanners. These are the largest changes.
MAX_SHIFT = 0.3  # of the patch
MAX_OVERHANG = 0.1  # of the patch, beyond the edge of the scan
MAX_ROTATION = 0.3  # in radians
MAX_ZOOM, MAX_STRETCH, MAX_GAIN, MAX_GAMMA = 0.2, 0.1, 0.15, 0.2  # as logarithms
MAX_CONTRAST = 0.3  # as a logarithm, of whatever is brighter than the tissue
MAX_NOISE = 0.06  # its deviation, as a share of the tissue's level
MISSING_SHARE = 0.1  # of the patches lack each further sequence, so that a scan may lack it too


@dataclass(frozen=True, eq=False)
class TrainingScan:
    """A scan with each class's `shares` of its voxels, and the places where patches may lie."""

    scan: GridScan
    shares: Tensor
    lesions: Array
    mimics: Array
    tissue: Array

    @classmethod
    def of(cls, scan: GridScan, labels: Array, plan: Plan) -> Self:
        """Bring a scan's labels onto its grid, and choose where patches may lie."""
        random, values = np.random.default_rng(0), scan.values[0].numpy()
        masks = (torch.from_numpy(labels == number + 1) for number in range(plan.classes))
        shares = torch.cat([resample(mask[None].float(), scan.shape) for mask in masks])
        total = shares.sum(0).numpy()
        inside = total > min(MARKED, total.max() / 2)
        numbers = number_lesions(inside)[0][inside]
        probes = random.integers(scan.shape, size=(min(PROBES, values.size), 3))
        levels = values[tuple(probes.T)]

        def drawn(points: Array, weights: Array) -> Array:
            size = min(MAX_CENTRES, 4 * len(points))
            return points[random.choice(len(points), size, p=weights / weights.sum())]

        tissue = drawn(probes, np.where(levels > TISSUE, 1, AIR_WEIGHT))
        if not inside.any():
            return cls(scan, shares, tissue, tissue, tissue)
        lesions = drawn(np.argwhere(inside), np.bincount(numbers)[numbers] ** -SMALL_BIAS)
        # A mimic has a level that is common in lesions and rare elsewhere.
        edges = np.histogram_bin_edges(levels, LEVEL_BINS)[1:-1]
        bins, own = np.digitize(levels, edges), np.digitize(values[tuple(lesions.T)], edges)
        odds = (np.bincount(own, minlength=LEVEL_BINS)[bins] + 1e-3) / (np.bincount(bins)[bins] + 3)
        return cls(scan, shares, lesions, drawn(probes, odds), tissue)

    @property
    def nbytes(self) -> int:
        return self.scan.values.nbytes + self.scan.tokens.nbytes + self.shares.nbytes

    def centres(self, count: int, mistakes: Array, random: np.random.Generator) -> Array:
        """Draw the voxels (count, 3) around which patches are cut."""
        pools = (self.lesions, self.mimics, mistakes if len(mistakes) else self.tissue, self.tissue)
        shares = [LESION_SHARE, MIMIC_SHARE, MISTAKE_SHARE]
        counts = random.multinomial(count, [*shares, 1 - sum(shares)])
        drawn = [random.choice(pool, n) for pool, n in zip(pools, counts, strict=True)]
        return random.permutation(np.concatenate(drawn))

    def patches(
        self, centres: Array, axis: int, plan: Plan, random: np.random.Generator
    ) -> Patches:
        """Cut an augmented patch across this axis near each centre."""
        scan, count, within = self.scan, len(centres), np.arange(3) != axis
        matrices = _placements(centres[:, within], scan.shape[within], plan.patch, random)
        fine, coarse = (
            affine_grid(matrices, [count, 1, side, side], align_corners=False)
            for side in (plan.patch, plan.patch // context_stride(plan.sees_whole))
        )
        own = torch.from_numpy(centres[:, axis])
        slices = scan.neighbours(own, axis, plan)
        slices = slices.where(torch.from_numpy(random.random((count, 1)) < 0.5), slices.flip(1))
        images = scan.cut(scan.values, axis, slices, fine).unflatten(1, (len(scan.values), -1))
        has_context = torch.from_numpy(random.random((count, 1, 1, 1)) < plan.context_share)
        return Patches(
            _other_scanner(images, plan, random).flatten(1, 2),
            scan.cut(scan.tokens, axis, own[:, None], coarse).half() * has_context,
            scan.cut(self.shares, axis, own[:, None], fine),
        )


def _placements(centres: Array, sides: Array, patch: int, random: np.random.Generator) -> Tensor:
    """Return random maps (n, 2, 3) from a patch to its slice, which both run from -1 to 1."""
    count, margin = len(centres), np.minimum(patch, sides) / 2 - MAX_OVERHANG * patch
    middles = centres + 0.5 + patch * random.uniform(-MAX_SHIFT, MAX_SHIFT, (count, 2))
    middles = middles.clip(margin, sides - margin)
    angles = random.uniform(-MAX_ROTATION, MAX_ROTATION, count)
    turns = np.array([[np.cos(angles), -np.sin(angles)], [np.sin(angles), np.cos(angles)]])
    zooms = random.uniform(-MAX_ZOOM, MAX_ZOOM, (count, 1))
    scales = np.exp(zooms + random.uniform(-MAX_STRETCH, MAX_STRETCH, (count, 2)))
    scales[:, 0] *= random.choice([-1, 1], count)
    linear = turns.transpose(2, 0, 1) * scales[:, None] * patch / sides[::-1, None]
    shifts = (2 * middles / sides - 1)[:, ::-1, None]
    return torch.from_numpy(np.concatenate([linear, shifts], axis=2)).float()


def _other_scanner(images: Tensor, plan: Plan, random: np.random.Generator) -> Tensor:
    """Vary each sequence of (n, channels, k, rows, columns) images in its own way.

    Without this, the network recognises a patient by the texture, and learns a threshold for each.
    """
    shape = (len(images), len(plan.channels))

    def spread(values: Array) -> Tensor:
        return torch.from_numpy(values.repeat(plan.channels, axis=1)).float()[..., None, None, None]

    def factor(most: float) -> Tensor:
        return spread(np.exp(random.uniform(-most, most, shape)))

    images = images.clamp(min=1e-6).log_().mul_(factor(MAX_GAMMA)).exp_().mul_(factor(MAX_GAIN))
    padded = pad(images.flatten(1, 2), (1, 1, 1, 1), mode="replicate")
    rows = padded[..., :-2, :] + padded[..., 1:-1, :] + padded[..., 2:, :]
    blurred = (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]).div_(9).view_as(images)
    images.lerp_(blurred, spread(random.uniform(-1, 1, shape)))  # below 0, this sharpens
    images += (images - 1).relu_().mul_(factor(MAX_CONTRAST) - 1)
    generator = torch.Generator().manual_seed(int(random.integers(2**32)))
    noise = torch.randn(images.shape, generator=generator).mul_(images > MAX_NOISE)
    images.addcmul_(noise, spread(random.uniform(0, MAX_NOISE, shape)))
    is_present = (random.random(shape) > MISSING_SHARE) | (np.arange(shape[1]) == 0)
    return images.mul_(spread(is_present))
