"""Synthetic microbleeds, and the network that sees the rings around a spot."""

import numpy as np
import pytest
import torch

from noctule import Scan
from noctule.features.lesions.image import NormalisedImage
from noctule.features.lesions.implants import implant_spots
from noctule.features.lesions.spots import describe_spots
from noctule.networks.rings import fit_ring_network, ring_logits


def tissue(spacing, side):
    values = 100 + np.random.default_rng(0).normal(0, 2, (side, side, 12)).astype(np.float32)
    return NormalisedImage.of(Scan(np.pad(values, [(8, 8)] * 2 + [(0, 0)]), spacing=spacing))


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize("spacing", [(0.45, 0.45, 4), (1, 1, 1.01), (2, 2, 7)])
def test_an_implant_is_a_spot_at_its_place_and_changes_nothing_far_from_it(spacing, sign):
    image = tissue(spacing, 90)
    implanted, places = implant_spots(image, 6, sign, np.random.default_rng(1))
    contrast = sign * (implanted.values - image.values) / image.values.clamp(min=0.01)
    assert len(places) > 2
    assert all(0.1 < contrast[*place] <= 1 for place in places)
    assert contrast.min() > -0.3
    changed = contrast.nonzero().numpy()
    offsets = abs(changed[:, None] - places) * image.spacing
    assert (offsets <= 6 + image.spacing).all(2).any(1).all()


def test_the_network_tells_a_spot_from_a_vessel_in_any_direction():
    image, random = tissue((1, 1, 3), 200), np.random.default_rng(0)
    values, (rows, columns) = image.values.numpy().copy(), np.ogrid[:216, :216]
    points = np.array([[z, y, x] for z in (2, 8) for y in range(20, 200, 18) for x in (20, 60, 99)])
    is_spot = torch.arange(len(points)) % 2 == 0
    for (z, y, x), alone in zip(points, is_spot, strict=True):
        drift = 3 * np.exp(2j * np.pi * random.random())
        for step in (0,) if alone else (-1, 0, 1):
            distance = abs(rows - y + 1j * (columns - x) - step * drift)
            values[z + step] *= 1 - 0.5 * np.exp(-((distance / 1.3) ** 2))
    image = image.with_values(torch.from_numpy(values))
    rings, seen = describe_spots(image, torch.from_numpy(points), -1)[1], points[:, 0] == 2
    chances = [kind * torch.from_numpy(seen).float() for kind in (is_spot, 0 * is_spot, ~is_spot)]
    state = fit_ring_network(rings, chances, 50, 0, torch.device("cpu"))
    logits = ring_logits(state, rings)
    assert ((logits > 0) == is_spot)[~seen].all()
    torch.testing.assert_close(ring_logits(state, rings.roll(5, 3)), logits)
    assert ring_logits(state, rings[:0]).shape == (0,)
