"""Pseudo-Zernike moments on the disc that the image's square encloses."""

from functools import lru_cache

import numpy as np
from scipy.special import eval_jacobi

from noctule.foundation.aliases import Array


def orders(highest: int) -> list[tuple[int, int]]:
    """Each (n, m) with 0 <= m <= n <= `highest`. Unlike Zernike's, they have no parity rule."""
    return [(n, m) for n in range(highest + 1) for m in range(n + 1)]


def radial_polynomial(n: int, m: int, radius: Array) -> Array:
    """R_nm, as a Jacobi polynomial: the usual sum of factorials fails by order 20."""
    return np.asarray(radius**m * eval_jacobi(n - m, 0, 2 * m + 1, 2 * radius - 1))


def pseudo_zernike(image: Array, highest: int) -> Array:
    """The moments' magnitudes, which no rotation changes, in the sequence of `orders`."""
    half = (len(image) + 1) // 2
    inside, odd, bases = _bases(len(image), highest)
    # Every basis function is even or odd about each axis, so one quadrant of it is enough.
    lower = image[-half:].astype(np.float32)
    upper = image[half - 1 :: -1].astype(np.float32)
    halves = (lower + upper, lower - upper)
    folded = [h[:, -half:] + sign * h[:, half - 1 :: -1] for h in halves for sign in (1, -1)]
    even_cos, odd_cos, odd_sin, even_sin = (
        b @ f.ravel()[inside] for b, f in zip(bases, folded, strict=True)
    )
    magnitudes = np.empty(len(odd), np.float32)
    magnitudes[~odd] = np.hypot(even_cos, even_sin)
    magnitudes[odd] = np.hypot(odd_cos, odd_sin)
    return magnitudes


@lru_cache(maxsize=4)
def _bases(size: int, highest: int) -> tuple[Array, Array, list[Array]]:
    axis = ((2 * np.arange(size) + 1) / size - 1)[-((size + 1) // 2) :]
    points = (axis + 1j * axis[:, None]).ravel()
    inside = np.flatnonzero(abs(points) <= 1)
    share = np.where(abs(axis) < 1e-9, 0.5, 1)  # folding counts an odd image's middle line twice
    area = (2 / size) ** 2 * np.outer(share, share).ravel()[inside]
    radius, angle = abs(points[inside]), np.angle(points[inside])
    basis = np.array(
        [
            (n + 1) / np.pi * area * radial_polynomial(n, m, radius) * np.exp(1j * m * angle)
            for n, m in orders(highest)
        ]
    )
    odd = np.array([m % 2 == 1 for _, m in orders(highest)])
    parts = (basis[~odd].real, basis[odd].real, basis[odd].imag, basis[~odd].imag)
    return inside, odd, [part.astype(np.float32) for part in parts]
