"""The three classification papers, their ablations and their controls."""

SEARCHES = ("ga", "pso", "aco")


def rbebt(bench):
    """RBEBT beside fine-tuning for the same 4 epochs, at 96 pixels."""
    recipes = [
        "rbebt",
        "rbebt:classifier=network",
        "rbebt:optimizer=none",
        "rbebt:optimizer=random",
        "finetune",
    ]
    for data in ("tumour-folders", "tumour-types"):
        bench.compare(f"rbebt-{data}", bench.data / data, recipes, set={"size": 96, "epochs": 4})


def ms_paper(bench):
    """The MS recipe on ms-slices: the whole command's time, and then each ablation."""
    data = bench.data / "ms-slices"
    seconds, _ = bench.command(
        "train", data, "--recipe", "ms-sfla-kelm", "--out", bench.scratch / "ms", "--overwrite"
    )
    print(f"\nThe whole command takes {seconds:.0f} s.")
    changes = [
        "selection.optimizer=none,tuning.optimizer=none",
        "selection.optimizer=random,tuning.optimizer=random",
        *(
            f"{step}.optimizer={name}"
            for step in ("selection", "tuning")
            for name in ("none", *SEARCHES)
        ),
        *(f"size={size}" for size in (32, 64, 128)),
        *(f"feature_share={share}" for share in (0.25, 0.75)),
        *(f'descriptors=["{name}"]' for name in ("glcm", "lbp", "hog")),
        *(f"kernel={name}" for name in ("linear", "polynomial", "rbf")),
    ]
    bench.compare(
        "ms-paper", data, ["ms-sfla-kelm", *(f"ms-sfla-kelm:{change}" for change in changes)]
    )


def _covid(bench, network, **options):
    recipes = ["bcnnc:optimizer=none", "bcnnc", "mfbcnnc", "bcnnc:optimizer=random"]
    bench.compare(f"covid-{network}", bench.data / "chest-xray", recipes, **options)


def covid_lenet(bench):
    """LeNet-5 on chest-xray: stock, BBO, momentum BBO and random search."""
    _covid(bench, "lenet5")


def covid_large(bench):
    """ResNet-18 and VGG-16 on chest-xray, cut to fit 2 cores: 32 pixels, 2 folds, 8 candidates."""
    small = {
        "size": 32,
        "epochs": 3,
        "trial_epochs": 1,
        "evaluations": 8,
        "population": 4,
        "learning_rate": 0.0003,
    }
    for network in ("resnet18", "vgg16"):
        _covid(bench, network, folds=2, set={"network": network, **small})


BENCHMARKS = [rbebt, ms_paper, covid_lenet, covid_large]
