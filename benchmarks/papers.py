"""The two papers that train networks, with their ablations and controls."""

from benchmarks.bench import table
from noctule.reporting.blocks import with_interval

BACKBONES = ("resnet50.a1_in1k", "mobilenetv2_100.ra_in1k", "vgg16.tv_in1k")
SEARCHES = ("none", "bbo", "momentum-bbo", "random")


def rbebt(bench):
    """RBEBT and its controls: tumour-folders at its own 224 pixels, and tumour-types at 96."""
    changes = ("classifier=network", "optimizer=none", "optimizer=random")
    recipes = ["rbebt", *(f"rbebt:{change}" for change in changes)]
    for data, size in (("tumour-folders", 224), ("tumour-types", 96)):
        bench.compare(f"rbebt-{data}", bench.data / data, recipes, set={"size": size})


def rbebt_backbones(bench):
    """RBEBT's other backbones on tumour-folders at 96 pixels, with two learning rates."""
    recipes = ["rbebt", *(f"rbebt:backbone={name}" for name in BACKBONES)]
    data, settings = bench.data / "tumour-folders", {"size": 96}
    bench.compare("rbebt-backbones", data, recipes, set=settings)
    # VGG-16 is left out, because it takes three times as long as all the others.
    settings |= {"learning_rate": 0.002}
    bench.compare("rbebt-backbones-higher-rate", data, recipes[:-1], set=settings)


def covid_lenet(bench):
    """LeNet-5 on chest-xray: stock, BBO, momentum BBO and random search."""
    recipes = ["bcnnc:optimizer=none", "bcnnc", "mfbcnnc", "bcnnc:optimizer=random"]
    bench.compare("covid-lenet5", bench.data / "chest-xray", recipes)


def _covid_large(bench, network, **settings):
    settings |= {"network": network, "population": 4, "learning_rate": 0.0003}
    work, key, done = bench.work / f"covid-{network}", "balanced_accuracy", []
    work.mkdir(parents=True, exist_ok=True)

    def row(optimizer):
        options = {"folds": 2, "no_sites": True, "set": settings | {"optimizer": optimizer}}
        done.append(bench.two_folds(bench.pneumonia(), "bcnnc", work, **options)[1])
        gain = done[-1].difference(done[0], key, 2, len(SEARCHES) - 1, 0)
        return [
            optimizer,
            *(with_interval(e, "{:.1%}") for e in (done[-1].estimates(0)[key], gain)),
        ]

    table(["Search", "Balanced accuracy", "Gain"], map(row, SEARCHES))


def covid_resnet(bench):
    """ResNet-18 on normal against pneumonia: 128 pixels, 2 folds, 16 candidates."""
    _covid_large(bench, "resnet18", size=128, evaluations=16, epochs=4, trial_epochs=2)


def covid_vgg(bench):
    """The same for VGG-16: 64 pixels, 2 folds, 8 candidates."""
    _covid_large(bench, "vgg16", size=64, evaluations=8, epochs=3, trial_epochs=1)


BENCHMARKS = [rbebt, rbebt_backbones, covid_lenet, covid_resnet, covid_vgg]
