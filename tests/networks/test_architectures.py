import math

import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from noctule.networks.architectures import FAMILIES, Trials, should_stop
from noctule.networks.backbone import Backbone


@pytest.fixture(scope="module")
def bases():
    return {name: family.base(None, 64) for name, family in FAMILIES.items()}


@given(name=st.sampled_from(sorted(FAMILIES)), data=st.data())
def test_possible_genomes_run_and_their_size_was_foreseen(bases, name, data):
    family = FAMILIES[name]
    gene = st.tuples(st.sampled_from(family.kernels), st.sampled_from(family.strides))
    genome = data.draw(
        st.tuples(*[gene] * len(family.stock)).filter(lambda genome: family.is_possible(genome, 64))
    )
    network = family.build(bases[name], genome, 64, 3).eval()
    maps = network.body.last_maps(torch.rand(1, 3, 64, 64))
    assert maps.shape[-1] == family.side(genome, 64)
    assert network.head(network.body.pool(maps)).shape == (1, 3)


def test_a_map_that_shrinks_to_nothing_is_impossible():
    assert not FAMILIES["lenet5"].is_possible(((9, 3), (9, 3)), 64)
    assert not FAMILIES["vgg16"].is_possible(((3, 2),) * 3, 64)


def test_resampling_keeps_a_kernel_sum_and_the_stock_network(bases):
    family, old = FAMILIES["resnet18"], bases["resnet18"].network.conv1.weight
    resampled, stock = (
        family.build(bases["resnet18"], g, 64, 2).body.network.conv1.weight
        for g in (((5, 2), *family.stock[1:]), family.stock)
    )
    torch.testing.assert_close(resampled.sum((2, 3)), old.sum((2, 3)))
    torch.testing.assert_close(stock, old)


def test_no_genome_is_trained_twice_and_poor_ones_stop_early(tmp_path):
    epochs = []

    def train(tasks):
        for ((loss, _),), bars in tasks:
            curve = []
            while len(curve) < 6 and not (curve and should_stop(curve, bars)):
                curve.append(loss + 1 / (len(curve) + 1))
            epochs.append(len(curve))
            yield curve

    def search():
        trials = Trials(train, 6, tmp_path / "journal.json")
        return [
            trials.costs([loss and ((loss, 1),) for loss in generation])
            for generation in ([2, 3, 3, 4, None], [2, 9, 1])
        ]

    costs = search()
    assert epochs == [6, 6, 6, 2, 6]
    assert costs[0][4] == math.inf
    assert search() == costs  # resumed wholly from the journal
    assert len(epochs) == 5


@pytest.mark.parametrize("name", ["test_vit", "test_resnet", "test_convnext", "test_efficientnet"])
def test_a_loaded_backbone_is_the_saved_network(name, tmp_path):
    saved = timm.create_model(name).eval()
    save_file(saved.state_dict(), tmp_path / "weights.safetensors")
    body = Backbone(name, tmp_path / "weights.safetensors", 160).eval()
    images = torch.rand(2, 3, 160, 160)
    torch.testing.assert_close(
        body.last_maps(images), saved.forward_features(body.normalise(images))
    )
