"""The multiple sclerosis paper: its segmentation, its ablations and its controls."""

from statistics import fmean

import nibabel
import numpy as np
from PIL import Image

import noctule
from benchmarks.bench import table
from noctule.features.bright_regions import REGION
from noctule.recipes.catalogue import load_recipe
from noctule.scans.views import prepare_views, resize

RECIPE = "ms-sfla-kelm"
SEARCHES = ("ga", "pso", "aco")
FIRST = {"retinex_radii": [0.06, 0.3, 1.0], "clusters": 4, "region_clusters": 1}
WHOLE_IMAGE = FIRST | {"brain": False}


def marked_slices(bench):
    """Rows and masks of slices of ms-flair that have no lesion, or 30 pixels or more of them."""
    rows, masks = [], []
    for row in bench.rows("ms-flair"):
        image, mask = (nibabel.load(row[key]).get_fdata() for key in ("path", "mask"))
        for index in np.linspace(0.25 * image.shape[2], 0.85 * image.shape[2], 12).astype(int):
            path, marked = bench.scratch / f"slice-{len(rows)}.tif", np.rot90(mask[:, :, index] > 0)
            if marked.sum() >= 30 or not marked.any():
                Image.fromarray(np.rot90(image[:, :, index]).astype(np.float32)).save(path)
                label = "lesion" if marked.any() else "clear"
                rows.append({"path": path, "label": label, "patient": row["patient"]})
                masks.append(marked)
    return rows, masks


def ms_regions(bench):
    """The region of interest beside the experts' masks, as means over slices with lesions."""
    slices = [(row, mask) for row, mask in zip(*marked_slices(bench), strict=True) if mask.any()]
    print(f"\n{len(slices)} slices.")

    def overlaps(recipe, row, mask):
        image = prepare_views(noctule.read_scan(row["path"]), recipe.view).images[0]
        truth = resize(mask.astype(np.float32), recipe.view.size) > 0.5
        for region in (each[REGION] > 0 for each in recipe.segmented(image)):
            hits = (region & truth).sum()
            yield 2 * hits / (region.sum() + truth.sum()), hits / truth.sum(), hits / region.sum()

    def rows():
        recipe = load_recipe(RECIPE, {"trim": False})
        means = np.mean([[*overlaps(recipe, *each)] for each in slices], axis=0)
        for settings, own in zip(recipe.segmentations, means.tolist(), strict=True):
            yield [*settings, *own]

    table(["Brain", "Radii", "Clusters", "Kept", "Dice", "Sensitivity", "Precision"], rows())


def ms_paper(bench):
    """The recipe and its controls on ms-slices, with seeds 0 to 2."""
    variants = {
        "default": {},
        **{
            name: {"selection.optimizer": name, "tuning.optimizer": name}
            for name in ("none", "random")
        },
        "whole image": WHOLE_IMAGE,
        "whole brain": FIRST | {"brain": True, "region_clusters": 4},
    }

    def row(name):
        options = {"recipe": RECIPE, "set": variants[name]}
        data = bench.data / "ms-slices"
        runs = [bench.run("train", f"ms-{name}-{n}", data, seed=n, **options) for n in range(3)]
        parts = [run["cross_validation"] for run in runs]
        values = [100 * each["balanced_accuracy"]["value"] for each in parts]
        return [
            name,
            f"{fmean(values):.1f} ({', '.join(f'{value:.1f}' for value in values)})",
            fmean(each["auc"]["value"] for each in parts),
            fmean(each["calibration_error"] for each in parts),
            sum(runs[0]["seconds"].values()),
        ]

    table(["", "Balanced accuracy", "AUC", "Calibration error", "Seconds"], map(row, variants))


def ms_ablations(bench):
    """Each of the paper's ablations on ms-slices."""
    changes = [
        *(
            f"{step}.optimizer={name}"
            for step in ("selection", "tuning")
            for name in ("none", *SEARCHES)
        ),
        *(f"size={size}" for size in (32, 64, 128)),
        *(f"feature_share={share}" for share in (0.25, 0.75)),
        *(f"descriptors={name}" for name in ("glcm", "lbp", "hog")),
        *(f"kernel={name}" for name in ("linear", "polynomial", "rbf")),
    ]
    recipes = [RECIPE, *(f"{RECIPE}:{change}" for change in changes)]
    bench.compare("ms-ablations", bench.data / "ms-slices", recipes)


BENCHMARKS = [ms_regions, ms_paper, ms_ablations]
