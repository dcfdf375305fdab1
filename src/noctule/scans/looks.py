"""Describe how a scan looks in a few numbers, without a network, to tell kinds of scan apart."""

from itertools import pairwise

import numpy as np

from noctule.foundation.types import Array
from noctule.scans.scan import Scan
from noctule.scans.views import ViewSettings, gaussian_matrix, prepare_views, resize

SIDE = 96
VIEW = ViewSettings(size=128)
HEIGHTS = np.linspace(0.45, 0.75, 8)  # of a volume; in a head, these lie above the skull base
SIGMAS = (0.6, 1.2, 2.4, 4.8, 9.6)
QUANTILES = (0.02, 0.08, 0.25, 0.5, 0.75, 0.92, 0.98)
BODY_LEVEL, BODY_SHARE = 0.08, 0.05
# The core of a head is brain, whether or not the skull was removed.
CORE = np.hypot(*np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]) < 0.68
CELLS = 4
TINY = 1e-6


def describe_look(scan: Scan) -> dict[str, Array]:
    """Return a scan's `contrast` and its `anatomy`. Most of their values lie between -1 and 1.

    The contrast says whether fine details are dark or bright, and whether smooth tissue is darker
    than busy tissue. That differs between MR sequences, and hardly between scanners.
    """
    views = prepare_views(scan, VIEW).images
    views = views[np.unique((HEIGHTS * len(views)).astype(int))] / np.float32(255)
    body = _body(views.mean(1))
    blurred = [_blur(body, sigma) for sigma in SIGMAS]
    bands = [fine - coarse for fine, coarse in pairwise(blurred)]
    core = np.sort(blurred[0][:, CORE], axis=None)
    ranks = np.searchsorted(core, blurred[0]) / len(core)
    signs = [4 * (band[:, CORE] > 0).mean() - 2 for band in bands]
    by_detail = [
        2 * part.mean()
        for band, sigma in zip(bands, SIGMAS[1:3], strict=False)
        for part in np.array_split(
            ranks[:, CORE].ravel()[_blur(abs(band), sigma)[:, CORE].argsort(axis=None)], 4
        )
    ]
    gaps = np.diff(np.quantile(core, QUANTILES)) + 1e-3
    energies = np.array([band[:, CORE].std() for band in bands]) + 1e-4
    colour = 2 * np.sqrt(abs(views - views.mean(1, keepdims=True)).mean())
    tones = [*np.sqrt(gaps / gaps.sum()), *np.log(energies / energies.mean()) / 2, colour]
    layout = [*_cells(ranks), *_edges(blurred[1]), *_edges(blurred[2])]
    return {
        "contrast": np.array([*signs[:2], *by_detail], np.float32),
        "anatomy": np.array([*signs, *by_detail, *tones, *layout], np.float32),
    }


def _body(slices: Array) -> Array:
    """Cut the slices to the body, and resize them."""
    inside = (slices > BODY_LEVEL).any(0)
    rows, columns = (np.flatnonzero(inside.mean(axis) > BODY_SHARE) for axis in (1, 0))
    if len(rows) and len(columns):
        slices = slices[:, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    return np.stack([resize(np.ascontiguousarray(each), SIDE) for each in slices])


def _blur(slices: Array, sigma: float) -> Array:
    matrix = gaussian_matrix(SIDE, sigma)
    return np.asarray(matrix @ slices @ matrix.T)


def _cells(slices: Array) -> Array:
    return np.asarray(slices.reshape(-1, *(CELLS, SIDE // CELLS) * 2).mean((0, 2, 4)).ravel())


def _edges(slices: Array) -> Array:
    """Return the strength and the direction of the edges in each cell."""
    down, right = np.gradient(slices, axis=(1, 2))
    root = np.sqrt(np.hypot(down, right) + TINY)
    down, right, strength = down / root**2, right / root**2, _cells(root)
    directions = [
        _cells(root * each) for each in (down**2 - right**2, 2 * down * right, down, right)
    ]
    usual = strength.mean()
    return np.append(strength / (2 * usual), directions / (strength + usual / 5))
