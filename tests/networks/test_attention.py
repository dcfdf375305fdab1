import torch
from sklearn.linear_model import LogisticRegression

from noctule.elm.preprocessing import Targets
from noctule.foundation.hardware import choose_hardware
from noctule.networks.attention import apply_attention, train_attention
from noctule.networks.tokens import Tokens, pack_tokens, unpack_tokens
from noctule.recipes.catalogue import load_recipe
from noctule.recipes.classifiers.probe import logistic_regression

FOLDS = torch.arange(80) // 2 % 4


def packed(maps):
    return [pack_tokens("t", each) for each in maps]


def attend(scans, labels, layers=("t",)):
    targets = Targets.balanced(labels, labels, 2, labels.device)
    settings = load_recipe("default", {"readers": 2}).attention
    hardware = choose_hardware("cpu", "float32")
    state = train_attention(scans, layers, targets, FOLDS, settings, hardware, 0)
    return [
        apply_attention(state, {k: v[None] for k, v in scan.items()}, layers, FOLDS[row : row + 1])
        for row, scan in enumerate(scans)
    ]


def test_packing_loses_under_half_a_step():
    scales = torch.logspace(-2, 2, 5)[:, None, None]
    maps = torch.randn(2, 5, 4, 4, generator=torch.Generator().manual_seed(0)) * scales
    restored = unpack_tokens(pack_tokens("t", maps), "t").permute(0, 3, 1, 2)
    errors = (restored - maps).abs().amax((2, 3))
    assert (errors <= (maps.amax((2, 3)) - maps.amin((2, 3))) / 500).all()


def test_products_with_codes_equal_those_with_the_standardised_values():
    random = torch.Generator().manual_seed(0)
    maps, heads = (
        torch.randn(2, 3, 5, 4, 4, generator=random),
        torch.randn(2, 6, 5, generator=random),
    )
    mean, deviation = torch.rand(2, 2, 5, generator=random) + 0.5
    scan = pack_tokens("a", maps[0]) | pack_tokens("b", 9 * maps[1])
    values = torch.stack([unpack_tokens(scan, name).flatten(1, 2) for name in "ab"])
    values = (values - mean[:, None, None]) / deviation[:, None, None]
    tokens = Tokens.of([scan], "ab", mean, deviation)
    scores = torch.einsum("lvtc,lhc->lvht", values, heads)
    torch.testing.assert_close(tokens.scores(heads), scores, atol=1e-3, rtol=1e-4)
    torch.testing.assert_close(tokens.pooled(scores), scores @ values, atol=0.05, rtol=1e-4)


def test_layers_that_are_trained_together_learn_what_each_would_alone():
    random, labels = torch.Generator().manual_seed(0), torch.arange(80) % 2
    maps = torch.randn(2, 80, 1, 8, 3, 3, generator=random)
    maps[:, 1::2, 0, :2, 1, 1] += 2
    scans = [pack_tokens("a", a) | pack_tokens("b", b) for a, b in zip(*maps, strict=True)]
    both, first, second = (
        torch.cat([each.evidence for each in attend(scans, labels, layers)])
        for layers in ("ab", "a", "b")
    )
    torch.testing.assert_close(both, (first + second) / 2, atol=0.01, rtol=0)


def test_one_odd_token_is_found_in_scans_of_any_length():
    random, labels = torch.Generator().manual_seed(0), torch.arange(80) % 2
    maps = [torch.randn(2 + row % 3, 16, 6, 6, generator=random) for row in range(80)]
    for row in range(1, 80, 2):
        maps[row][1, :4, row % 6, 2] += 5
    attended = attend(packed(maps), labels)
    predicted = torch.cat([each.evidence for each in attended]).argmax(1)
    assert (predicted == labels).float().mean() > 0.9
    assert all(attended[row].maps[0, 1, 1, row % 6, 2] > 0.5 for row in range(1, 80, 2))


def test_a_scan_is_described_without_its_own_label():
    scans = packed(torch.randn(80, 1, 16, 3, 3, generator=torch.Generator().manual_seed(0)))
    labels = torch.arange(80) % 2
    swapped = torch.where(FOLDS == 0, 1 - labels, labels)
    before, after = attend(scans, labels), attend(scans, swapped)
    unchanged = [torch.equal(a.read, b.read) for a, b in zip(before, after, strict=True)]
    assert unchanged == (FOLDS == 0).tolist()


def test_the_probe_equals_scikit_learn():
    features = torch.randn(90, 6, generator=torch.Generator().manual_seed(0))
    labels = (features[:, 0] > 0).long() + (features[:, 1] > 1)
    weights, biases = logistic_regression(
        features, Targets.balanced(labels, labels, 3, features.device), 0.1
    )
    expected = (
        LogisticRegression(alpha=10, class_weight="balanced", tol=1e-8)
        .fit(features, labels)
        .predict_proba(features)
    )
    torch.testing.assert_close(
        (features @ weights + biases).softmax(1), torch.tensor(expected).float(), atol=2e-3, rtol=0
    )
