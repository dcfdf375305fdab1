"""The estimators, optimisers and descriptors beside their peers."""

from functools import cache

import numpy as np
import torch
from scipy.stats import mannwhitneyu, spearmanr

import noctule
from benchmarks import problems
from benchmarks.bench import table
from benchmarks.problems import BOUND, BUDGET, DIMENSIONS, least_seconds
from noctule.elm.hidden_layer import LayerFitness, random_layer
from noctule.elm.preprocessing import Targets
from noctule.features.bright_regions import spatial_fuzzy_c_means
from noctule.features.descriptors import pseudo_zernike
from noctule.foundation.hardware import choose_hardware
from noctule.recipes.catalogue import load_recipe
from noctule.search import OPTIMIZERS

PEERS = {
    "bat": [("niapy", "BatAlgorithm"), ("mealpy", "DevBA")],
    "de": [("niapy", "DifferentialEvolution"), ("mealpy", "OriginalDE")],
    "bbo": [("mealpy", "OriginalBBO")],
    "pso": [("niapy", "ParticleSwarmAlgorithm"), ("mealpy", "OriginalPSO")],
    "ga": [("niapy", "GeneticAlgorithm"), ("mealpy", "BaseGA")],
    "aco": [("mealpy", "OriginalACOR")],
}


def fitness(bench):
    """A whole SwarmELMClassifier.fit of 500 nodes, divided by its evaluations, in milliseconds."""

    def row(rows, features, evaluations):
        x, y = problems.tabular(rows, features)
        ours = (
            least_seconds(
                lambda: noctule.SwarmELMClassifier(max_evaluations=evaluations).fit(x, y), 2
            )
            / evaluations
        )
        return [
            f"{rows:,} x {features:,}",
            evaluations,
            1000 * ours,
            *(
                f"{1000 * s:.0f} ({s / ours:.1f} times)"
                for s in bench.peer("fitness", rows, features)
            ),
        ]

    table(
        ["Size", "Evaluations", "Noctule", "IntelELM", "hpelm"],
        (row(*size) for size in ((9122, 1000, 200), (200, 30, 400), (100_000, 100, 40))),
    )
    hardware, (x, y) = choose_hardware(), map(torch.tensor, problems.tabular(9122, 1000))
    held = torch.arange(len(y)) % 4 == 0
    layers = torch.stack([random_layer(1000, 500, seed) for seed in range(20)]).to(hardware.device)

    def costs(exact, dtype, int8=False):
        targets = Targets(
            *(
                t.to(hardware.device)
                for t in (y, torch.ones(len(y), dtype=exact), torch.arange(len(y)))
            ),
            2,
        )
        rows = x.to(hardware.device, exact)
        function = LayerFitness(
            rows[~held],
            targets.take(~held),
            rows[held],
            targets.take(held),
            "sigmoid",
            10.0,
            dtype,
            int8,
        )
        return lambda: function(layers).cpu()

    quick = costs(torch.float32, hardware.dtype)
    if hardware.int8:  # the ceiling is that of float32, so int8 is timed apart
        int8, exact = costs(torch.float32, torch.float32, True), costs(*[torch.float64] * 2)
        print(
            f"\nIn int8, a generation takes {1000 * least_seconds(int8):.0f} ms. Rank correlation "
            f"with float64: {spearmanr(int8(), exact()).statistic:.3f}."
        )
    square = torch.randn(2048, 2048).to(hardware.device, hardware.dtype)
    seconds = least_seconds(quick)
    ceiling = 2 * 2048**3 / least_seconds(lambda: (square @ square).sum().item(), 10)
    needed = 20 * 2 * 500 * (9122 * 1000 + int((~held).sum()) * 500)
    print(
        f"\nA generation of 20 alone, on {hardware.device} in {hardware.dtype}: "
        f"{1000 * seconds:.0f} ms, {needed / seconds / ceiling:.0%} of the matrix-product ceiling "
        f"of {ceiling / 1e9:.0f} GFLOP/s. Rank correlation with float64: "
        f"{spearmanr(quick(), costs(torch.float64, torch.float64)()).statistic:.3f}."
    )


def optimisers(bench):
    """Median best cost of 5 seeds: 30 shifted dimensions, 10,000 evaluations, default settings."""

    def rows():
        for name in OPTIMIZERS:
            yield [
                f"**{name}**",
                *problems.optimise(
                    lambda cost, seed, name=name: (
                        noctule.minimize(
                            cost, [(-BOUND, BOUND)] * DIMENSIONS, name, BUDGET, seed
                        ).fun,
                        BUDGET,
                    )
                ),
            ]
            yield from ([" ".join(peer), *bench.peer(*peer)] for peer in PEERS.get(name, []))

    table(["Optimiser", *problems.FUNCTIONS, "µs an evaluation"], rows())


def variants(bench):
    """The papers' optimisers beside their plain forms: median best cost of 30 seeds. A sign marks
    a variant that is better (+) or worse (-) by a Mann-Whitney test with Bonferroni's correction.
    """
    maps = ("gaussian-bat", "logistic-bat", "cubic-bat")
    pairs = [(name, "bat", form) for form in ("paper", "adaptive") for name in maps]
    pairs.append(("momentum-bbo", "bbo", ""))
    level = 0.05 / (len(pairs) * len(problems.FUNCTIONS))

    @cache
    def costs(name, form, function):
        def cost(x):
            return function(x - problems.SHIFT)

        options = load_recipe("vgg-elm-gba").search.options if form == "paper" else {}
        given = (cost, [(-BOUND, BOUND)] * DIMENSIONS, name, BUDGET)
        return [noctule.minimize(*given, seed, options=options).fun for seed in range(30)]

    def row(name, plain, form):
        cells = []
        for function in problems.FUNCTIONS.values():
            ours, theirs = costs(name, form, function), costs(plain, form, function)
            sign = " +" if np.median(ours) < np.median(theirs) else " -"
            cells.append(
                f"{np.median(ours):.3g}{sign * int(mannwhitneyu(ours, theirs)[1] < level)}"
            )
        return [name, form, *cells]

    plain = [(name, name, form) for _, name, form in pairs] + [("random", "random", "")]
    table(
        ["Optimiser", "Form", *problems.FUNCTIONS],
        (row(*each) for each in dict.fromkeys(plain + pairs)),
    )


def estimators(bench):
    """Five-fold accuracy with default settings; then fits of 100,000 x 100 as whole processes."""
    names = (
        "ELMClassifier",
        "KernelELMClassifier",
        "SwarmELMClassifier",
        "TunedKernelELMClassifier",
    )
    results = {
        name: problems.held_out_accuracies(getattr(noctule, name)()) for name in names
    } | bench.peer("accuracy")
    table(
        ["Estimator", "breast cancer", "wine", "digits"],
        ([name, *(f"{a:.1f}" for a in each)] for name, each in results.items()),
    )
    script = (
        "import noctule; from benchmarks.problems import tabular; "
        "noctule.{}().fit(*tabular(100_000, 100))"
    )
    table(
        ["Estimator", "Seconds", "Peak GB"],
        ([name, *bench.process("-c", script.format(name))] for name in names[:2]),
    )


def descriptors(bench):
    """Milliseconds for one image of 256 x 256."""
    image = problems.picture()
    ours = [
        least_seconds(lambda: pseudo_zernike(image, 10), 20),
        least_seconds(lambda: spatial_fuzzy_c_means(image, 4), 20),
    ]
    names = ["Moments of order 10; mahotas", "csFCM with 4 clusters; scikit-fuzzy's plain c-means"]
    table(
        ["Work; peer", "Noctule", "Peer", "Ratio"],
        (
            [name, 1000 * a, 1000 * b, b / a]
            for name, a, b in zip(names, ours, bench.peer("descriptors"), strict=True)
        ),
    )


BENCHMARKS = [fitness, optimisers, variants, estimators, descriptors]
