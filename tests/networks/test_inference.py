"""The quick forms of frozen networks, against the plain float32 ones."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import TINY_RESNET, TINY_VIT
from torch import nn
from torch.nn.functional import cosine_similarity

from noctule.foundation import hardware
from noctule.foundation.hardware import choose_hardware, has_onednn
from noctule.networks.backbone import Backbone
from noctule.networks.inference import Int8Convolution, Int8Linear
from noctule.networks.training import HeadedNetwork

needs_int8 = pytest.mark.skipif(not has_onednn(torch.device("cpu")), reason="needs an x86 CPU")
IMAGES = torch.rand(4, 3, 64, 64, generator=torch.Generator().manual_seed(0))


def error(found, expected):
    return float((found - expected).norm() / expected.norm())


def backbone(name, weights):
    network = Backbone(name, weights / f"{name}.safetensors", 64)
    with torch.no_grad():
        network.train().last_maps(IMAGES)  # so that batch normalisation has statistics to fold
    return network.eval().requires_grad_(False)


@needs_int8
@given(st.integers(16, 200), st.integers(8, 70), st.booleans(), st.floats(-3, 3))
def test_an_int8_layer_is_close_in_rows_of_any_size_and_offset(inputs, outputs, bias, offset):
    torch.manual_seed(inputs)
    layer = nn.Linear(inputs, outputs, bias).requires_grad_(False)
    rows = (torch.randn(5, 9, inputs) + offset) * torch.logspace(-3, 3, 5)[:, None, None]
    for found, expected in zip(Int8Linear(layer)(rows), layer(rows), strict=True):
        assert error(found, expected) < 0.02


@needs_int8
@pytest.mark.parametrize("lowest", [0, -9])
@pytest.mark.parametrize("geometry", [(3, 1, 1), (3, 2, 1), (1, 2, 0)])
def test_an_int8_convolution_is_close(geometry, lowest):
    torch.manual_seed(0)
    layer = nn.Conv2d(32, 24, *geometry).requires_grad_(False)
    maps = torch.randn(3, 32, 9, 9).clamp(min=lowest)
    assert error(Int8Convolution(layer)(maps), layer(maps)) < 0.02


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8"])
@pytest.mark.parametrize("name", [TINY_RESNET, TINY_VIT])
def test_a_frozen_network_gives_the_same_maps_in_any_company(name, precision, tiny_weights):
    expected = backbone(name, tiny_weights).last_maps(IMAGES).flatten(1)
    frozen = backbone(name, tiny_weights).frozen_for(choose_hardware("cpu", precision))
    found = frozen.last_maps(IMAGES).float().flatten(1)
    assert cosine_similarity(found, expected).min() > (0.99999 if precision == "float32" else 0.995)
    others = torch.cat([IMAGES[:1], 50 * IMAGES[1:].flip(0)])
    assert torch.equal(frozen.last_maps(others).float().flatten(1)[0], found[0])
    assert sum(isinstance(layer, nn.BatchNorm2d) for layer in frozen.modules()) <= 1  # the stem's


def test_a_trained_network_keeps_its_state_when_it_is_made_quick(tiny_weights):
    body = backbone(TINY_RESNET, tiny_weights)
    network = HeadedNetwork(body, nn.Linear(body.width, 3)).requires_grad_(False)
    state, expected = {k: v.clone() for k, v in network.state_dict().items()}, network(IMAGES)
    chosen = choose_hardware("cpu")
    logits, _, maps = network.restored(state, chosen).predict(IMAGES, chosen, explain=True)
    assert error(logits, expected) < 0.05
    assert maps.shape[:2] == (4, 3)
    torch.testing.assert_close(dict(network.state_dict()), state, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("bfloat16", "onednn", "expected"),
    [(True, True, "bfloat16"), (False, True, "int8"), (False, False, "float32")],
)
def test_auto_takes_the_quickest_precision_that_the_cpu_has(
    bfloat16, onednn, expected, monkeypatch
):
    monkeypatch.setattr(hardware, "has_bfloat16", lambda device: bfloat16)
    monkeypatch.setattr(hardware, "has_onednn", lambda device: onednn)
    assert choose_hardware("cpu").precision == expected
    assert choose_hardware("cpu", "float32").precision == "float32"
    assert ("int8" in choose_hardware("cpu", "int8").note) == (not onednn)


def test_other_families_of_network_stay_in_float32():
    network = Backbone("mobilenetv2_050", None, 64).eval().requires_grad_(False)
    expected = network.last_maps(IMAGES)
    assert (
        error(network.frozen_for(choose_hardware("cpu", "int8")).last_maps(IMAGES), expected) < 0.05
    )
