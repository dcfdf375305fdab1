"""The two papers that train networks, with their ablations and controls."""

BACKBONES = ("resnet50.a1_in1k", "mobilenetv2_100.ra_in1k", "vgg16.tv_in1k")
COVID = ["bcnnc:optimizer=none", "bcnnc", "mfbcnnc", "bcnnc:optimizer=random"]


def rbebt(bench):
    """RBEBT and its controls: tumour-folders at its own 224 pixels, and tumour-types at 96."""
    changes = ("classifier=network", "optimizer=none", "optimizer=random")
    recipes = ["rbebt", *(f"rbebt:{change}" for change in changes)]
    for data, size in (("tumour-folders", 224), ("tumour-types", 96)):
        bench.compare(f"rbebt-{data}", bench.data / data, recipes, set={"size": size})


def rbebt_backbones(bench):
    """RBEBT's other backbones on tumour-folders, at 96 pixels."""
    recipes = ["rbebt", *(f"rbebt:backbone={name}" for name in BACKBONES)]
    bench.compare("rbebt-backbones", bench.data / "tumour-folders", recipes, set={"size": 96})


def covid_lenet(bench):
    """LeNet-5 on normal against pneumonia: stock, BBO, momentum BBO and random search."""
    bench.compare("covid-lenet5", bench.pneumonia(), COVID)


def _covid_large(bench, network, **settings):
    settings |= {"network": network, "epochs": 4, "trial_epochs": 2, "learning_rate": 0.0003}
    bench.compare(f"covid-{network}", bench.pneumonia(), COVID, folds=2, set=settings)


def covid_resnet(bench):
    """The same for ResNet-18, cut to fit 2 cores: 128 pixels, 2 folds, 16 candidates."""
    _covid_large(bench, "resnet18", size=128, evaluations=16, population=4)


def covid_vgg(bench):
    """The same for VGG-16: 64 pixels, 2 folds, 8 candidates."""
    _covid_large(bench, "vgg16", size=64, evaluations=8, population=4)


BENCHMARKS = [rbebt, rbebt_backbones, covid_lenet, covid_resnet, covid_vgg]
