"""Which scans `predict` withholds."""

from itertools import batched
from statistics import fmean

import numpy as np
import torch

import noctule
from benchmarks.bench import read_rows, table
from noctule.features.cache import open_cache
from noctule.features.extraction import FeatureLoader
from noctule.features.kinds import KINDS, appearance_features, kind_features
from noctule.foundation.checkpoint import nest
from noctule.foundation.hardware import choose_hardware
from noctule.networks.runtime import Runtime, Weights
from noctule.recipes.catalogue import load_recipe
from noctule.scans.views import prepare_views
from noctule.validation.kinds import KindJudge, fit_kinds

MAX_SCANS = 640
# The data set, its column of paths, the kind of scan, and its column of sites.
IMAGES = [
    ("tumour-types", "path", "T1", ""),
    ("ms-slices", "path", "FLAIR", "source"),
    ("microbleed-slices", "path", "T2*", ""),
    ("chest-xray", "path", "chest", ""),
    ("knee-grade", "path", "knee", ""),
    ("breast-ultrasound", "path", "breast", "site"),
    ("fundus-findings", "path", "fundus", ""),
]
VOLUMES = [
    ("ms-flair", "path", "FLAIR", "source"),
    ("ms-flair-t1", "t1", "T1", ""),
    ("microbleeds", "path", "T2*", "cohort"),
    ("lung-nodules", "path", "lung CT", ""),
]


def kinds(bench):
    """The share of scans that are withheld. Each set trains five times without a fifth of its
    patients, and once without each site. The other kinds are the other sets of the same table."""
    for title, sets, recipe in (
        ("Images, with the default's network", IMAGES, load_recipe("default")),
        ("Images, without a network", IMAGES, None),
        ("Volumes", VOLUMES, None),
    ):
        described = {kind: _described(bench, data, path, recipe) for data, path, kind, _ in sets}
        header = [title, "Held-out patients", "Other kinds", "The hardest", "A site left out"]
        table(header, (_row(described, kind, site) for _, _, kind, site in sets))


def _row(described, kind, site):
    rows, features = described[kind]
    patients = np.unique([row["patient"] for row in rows], return_inverse=True)[1]

    def withheld(trained, *tested):
        own = [features[row] for row in np.flatnonzero(trained)]
        judge = KindJudge(nest(**{KINDS: fit_kinds(own, torch.from_numpy(patients[trained]))}), ())
        held = [features[row] for row in np.flatnonzero(~trained)]
        return [[bool(judge(each).other_kind) for each in part] for part in (held, *tested)]

    others = {name: described[name][1] for name in described if name != kind}
    folds = [withheld(patients % 5 != fold, *others.values()) for fold in range(5)]
    own, *rest = (np.concatenate(parts) for parts in zip(*folds, strict=True))
    shares = dict(zip(others, map(np.mean, rest), strict=True))
    sites, hardest = np.array([row.get(site, "") for row in rows]), min(shares, key=shares.get)
    by_site = {name: withheld(sites != name)[0] for name in np.unique(sites) if name}
    return [
        kind,
        f"{own.sum()} of {len(own)}",
        f"{fmean(shares.values()):.1%}",
        f"{hardest} {shares[hardest]:.0%}" if shares[hardest] < 0.995 else "",
        ", ".join(f"{name} {sum(each)} of {len(each)}" for name, each in by_site.items()),
    ]


def _described(bench, data, column, recipe):
    rows = read_rows(bench.data / data / "labels.csv")
    rows = rows[:: -(-len(rows) // MAX_SCANS)]
    runtime = Runtime(choose_hardware("auto"), Weights())

    def describe(batch):
        scans = [noctule.read_scan(bench.data / data / row[column]) for row in batch]
        found = [kind_features(scan, 0, has_network=bool(recipe)) for scan in scans]
        if recipe:
            loader = FeatureLoader(recipe.extractor(runtime), runtime.hardware, cache)
            loaded = loader.load([prepare_views(scan, recipe.view) for scan in scans])
            for own, features in zip(found, loaded, strict=True):
                own |= appearance_features(recipe.late_tokens(features), 0)
        return [nest(**{KINDS: own}) for own in found]

    with open_cache() as cache:
        return rows, [each for part in runtime.map(describe, batched(rows, 8)) for each in part]


BENCHMARKS = [kinds]
