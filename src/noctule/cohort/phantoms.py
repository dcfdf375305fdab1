"""Synthetic head scans, for the demo, the tests and the benchmarks. They show no real person."""

from pathlib import Path

import nibabel
import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from noctule.foundation.types import Array

CLASSES = ("clear", "ring", "solid")


def head(shape: tuple[int, ...], random: np.random.Generator) -> tuple[Array, Array]:
    """Return one person's 2D or 3D anatomy in the range [0, 1], and a mask of the deep tissue."""
    ranges = (np.linspace(-1, 1, n, dtype=np.float32) for n in shape)
    grid = np.meshgrid(*ranges, indexing="ij", sparse=True)
    axes = [axis - random.uniform(-0.04, 0.04) for axis in grid]
    sizes = np.array([0.88, 0.74, 0.9])[: len(shape)] * random.uniform(0.9, 1.05, len(shape))
    radius = np.sqrt(sum((axis / size) ** 2 for axis, size in zip(axes, sizes, strict=True)))
    folds = gaussian_filter(random.standard_normal(shape, np.float32), [n / 55 for n in shape])
    folds /= folds.std()
    cortex = (radius > 0.62) * (0.1 * np.tanh(2 * folds) - 0.25 * (abs(folds) < 0.12))
    tissue = 0.42 + 0.02 * folds + cortex
    sideways = (abs(axes[1]) - 0.07 - axes[0] ** 2) / random.uniform(0.04, 0.07)
    ventricles = (axes[0] / 0.24) ** 2 + sideways**2
    ventricles = ventricles + sum((axis / 0.3) ** 2 for axis in axes[2:])
    layers = [ventricles < 1, radius < 0.88, radius < 0.93, radius < 1]
    image = np.select(layers, [0.12, tissue, 0.08, 0.75 + 0.05 * folds], 0)
    return gaussian_filter(image, 0.7).astype(np.float32), (radius < 0.6) & (ventricles > 3)


def lesion(deep: Array, radius: float, random: np.random.Generator) -> Array:
    """Return each voxel's distance from a random point in the deep tissue, in units of `radius`."""
    centre = random.choice(np.argwhere(deep))
    offsets = np.ogrid[tuple(slice(-c, n - c) for c, n in zip(centre, deep.shape, strict=True))]
    return np.asarray(np.sqrt(sum(offset**2 for offset in offsets)) / radius)


def write_phantoms(
    folder: Path, patients: int = 60, scans_each: int = 2, size: int = 160, seed: int = 0
) -> Path:
    """Write slices with no lesion, a ring-shaped one or a solid one. Return the label sheet."""
    random = np.random.default_rng(seed)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    lines = ["path,label,patient,site"]
    for patient in range(patients):
        label, site = CLASSES[patient % 3], ("north", "south")[patient // 3 % 2]
        anatomy, deep = head((size, size), random)
        for scan in range(scans_each):
            distance = lesion(deep, size * random.uniform(0.02, 0.06), random)
            ring, solid = np.exp(-(((distance - 1) / 0.35) ** 2)), np.exp(-(distance**4))
            finding = {"clear": 0, "ring": ring, "solid": solid}[label] * random.uniform(0.1, 0.4)
            noise = random.normal(0, 0.02 if site == "north" else 0.03, anatomy.shape)
            path = f"images/phantom-{patient:03}-{scan}.png"
            # A patient's position differs from scan to scan.
            moved = np.roll(anatomy + finding, (2 * scan, -scan), (0, 1))
            pixels = 255 * abs(moved + noise).clip(0, 1)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / path)
            lines.append(f"{path},{label},phantom-{patient:03},{site}")
    (folder / "labels.csv").write_text("\n".join([*lines, ""]), "utf-8")
    return folder / "labels.csv"


def write_lesions(
    folder: Path,
    patients: int = 8,
    change: float = -0.75,
    radii: tuple[float, float] = (1.6, 2.4),
    shape: tuple[int, int, int] = (72, 64, 24),
    seed: int = 0,
) -> Path:
    """Write volumes with three lesions each, and their masks. Return the label sheet.

    The first volume has no lesion. `change` is a lesion's relative change in brightness, and
    `radii` is the range of its radius in voxels.
    """
    random, affine = np.random.default_rng(seed), np.diag([1.2, 1.2, 2.0, 1])[[1, 0, 2, 3]]
    folder.mkdir(parents=True, exist_ok=True)
    lines = ["path,mask,patient"]
    for patient in range(patients):
        values, deep = head(shape, random)
        mask = np.zeros(shape, np.uint8)
        for _ in range(3 * bool(patient)):
            distance = lesion(deep, random.uniform(*radii), random)
            values *= 1 + change * np.exp(-(distance**4))
            mask |= distance < 0.95
        values = abs(values + random.normal(0, 0.015, shape)).astype(np.float32)
        for name, array in ((f"{patient}.nii.gz", values), (f"{patient}-mask.nii.gz", mask)):
            nibabel.save(nibabel.Nifti1Image(array, affine), folder / name)
        lines.append(f"{patient}.nii.gz,{patient}-mask.nii.gz,p{patient}")
    (folder / "labels.csv").write_text("\n".join([*lines, ""]), "utf-8")
    return folder / "labels.csv"
