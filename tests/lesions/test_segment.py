"""The recipe `segment`, on shapes that are no brain."""

import nibabel
import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.distance import pdist
from support import (
    QUICK_SEGMENT,
    read_sheet,
    save,
    save_nifti,
    save_segmentation,
    save_series,
    texture,
)

import noctule
from noctule import InputError, Scan
from noctule.networks import muon, unet
from noctule.recipes.segmenter import inference, training
from noctule.scans.masks.classes import parse_classes
from noctule.scans.masks.files import read_mask
from noctule.scans.scan import source_in_memory

pytestmark = pytest.mark.usefixtures("tiny_weights")
SHAPE, AFFINE = (40, 36, 14), np.diag([1.0, 1, 2.5, 1])
CLASSES = {"path_column": ["ct", "mr"], "mask_classes": "7=rim, 300=core"}


def tumour(folder, number, present=True):
    """A CT shows a tumour, and only an MR on another grid shows its core. 9 marks another thing."""
    random = np.random.default_rng(number)
    offsets = np.indices(SHAPE).T * [1, 1, 2.5] - random.uniform(13, 22, 3)
    distance = np.linalg.norm(offsets, axis=-1).T + 99 * (not present)
    mask = np.select([distance < random.uniform(4, 7), distance < random.uniform(9, 12)], [300, 7])
    ct, mr = (texture([number, k], SHAPE) - 110.0 for k in (0, 1))
    ct = np.where(np.indices(SHAPE)[0] < 3, -1000, 30 + ct / 3 + 60 * (mask > 0))
    mr = np.pad(500 + mr + 400 * (mask == 300), [(5, 0), (0, 0), (0, 0)])[::-1]
    mask[0, 0, 0], mirror = 9, np.diag([-1.0, 1, 1, 1]) + 39 * np.eye(4, k=3)
    return {
        "ct": save_nifti(folder / f"{number}-ct.nii", ct.astype(np.int16), AFFINE),
        "mr": save_nifti(folder / f"{number}-mr.nii", mr.astype(np.int16), AFFINE @ mirror),
        "mask": save_nifti(folder / f"{number}-mask.nii", mask.astype(np.int16), AFFINE),
    }


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tumours")
    return [tumour(folder, number, present=number > 1) for number in range(10)]


@pytest.fixture(scope="module")
def run(rows, tmp_path_factory, tiny_weights):
    out = tmp_path_factory.mktemp("run")
    return noctule.train(rows, out, folds=2, set=QUICK_SEGMENT, **CLASSES)


def pictures(folder, count=12):
    """Colour pictures of many sizes, whose object differs from the rest only in its hue."""
    for number in range(count):
        side, random = 80 + 10 * number, np.random.default_rng(number)
        mask = np.hypot(*(np.indices((side, side)).T / side - random.uniform(0.3, 0.7, 2)).T) < 0.2
        pixels = texture(number, (side, side))[..., None] + np.where(
            mask[..., None], [50, -25, 0], [-50, 25, 0]
        )
        yield {
            "path": save(folder / f"{number}.png", pixels.clip(0, 255).astype(np.uint8)),
            "mask": save(folder / f"m{number}.png", mask),
        }


def test_it_outlines_each_class_in_the_users_own_values(run, rows):
    summary = run.metrics["cross_validation"]
    assert run.metrics["recipe"] == "segment"
    assert summary["dice"]["value"] > 0.85
    assert min(each["dice"]["value"] for each in summary["per_class"].values()) > 0.65
    assert summary["left_empty"]["low"] < summary["left_empty"]["value"] == 1
    assert "values 9 count as background" in repr(run)
    ours, truth = (
        nibabel.load(path).get_fdata()
        for path in (run.folder / run.predictions[5]["predicted_mask"], rows[5]["mask"])
    )
    assert np.unique(ours).tolist() == [0, 7, 300]
    dice = 2 * ((ours == 300) & (truth == 300)).sum() / ((ours == 300).sum() + (truth == 300).sum())
    assert run.predictions[5]["dice_core"] == pytest.approx(dice, abs=1e-4)
    assert run.predictions[5]["volume_mm3_rim"] == pytest.approx(2.5 * (ours == 7).sum())
    lesion = read_sheet(run.folder / "lesions.csv")[-1]
    assert (lesion["id"], lesion["class"]) == ("1", "rim")
    last = nibabel.load(run.folder / run.predictions[-1]["predicted_mask"]).get_fdata()
    longest = pdist(np.argwhere(last) * np.diag(AFFINE)[:3]).max()
    assert float(lesion["diameter_mm"]) == pytest.approx(longest + 1, abs=0.01)


def test_one_object_is_reported_without_talk_of_lesions(run):
    page = run.report.read_text("utf-8")
    assert "mean Dice for all classes together" in repr(run)
    assert all(title in page for title in ("Each class", "By size", "Bland-Altman"))
    assert not any(title in page for title in ("Lesion F1", "FROC", "False positives"))


def test_a_flipped_and_permuted_volume_gives_the_same_mask(run, rows, tmp_path):
    turn = [[2, -1], [0, 1], [1, -1]]
    nibabel.save(nibabel.load(rows[4]["ct"]).as_reoriented(turn), tmp_path / "turned.nii")
    plain, turned = noctule.load(run).predict(rows[4], rows[4] | {"ct": tmp_path / "turned.nii"})
    np.testing.assert_array_equal(nibabel.apply_orientation(plain.mask, turn), turned.mask)
    assert plain.mask.any()


def test_tiles_give_what_whole_slices_give(run, rows, monkeypatch):
    model = noctule.load(run)
    (whole,) = model.predict(rows[4])
    monkeypatch.setattr(inference, "TILE", 16)
    # Another shape of input may round differently, which can tip a voxel on the outline.
    assert (model.predict(rows[4])[0].mask != whole.mask).sum() < 0.01 * whole["voxels"]


def test_a_missing_sequence_is_handled_or_refused_by_name(run, rows, tmp_path):
    mr = noctule.read_scan(rows[4]["mr"])
    far = Scan(mr.pixels, mr.affine + 200 * np.eye(4, k=3))
    blank = Scan(np.zeros(SHAPE), AFFINE)
    changes = [{"mr": ""}, {"ct": ""}, {"mr": far}, {"ct": blank}]
    result = noctule.predict(run, [rows[4] | each for each in changes], tmp_path, answer_all=True)
    without, first, apart, empty = result
    assert without["voxels"] > 0 == empty["voxels"]
    assert "'mr' is blank for 1 case" in repr(result)
    assert "its cell in 'ct' is blank" in first["error"]
    assert "hardly overlaps" in apart["error"]


def test_an_offset_changes_nothing_and_a_mask_or_a_size_in_metres_is_refused(run, rows):
    ct, mr = (noctule.read_scan(rows[4][name]) for name in ("ct", "mr"))
    tissue, mask = mr.pixels[:40], noctule.read_scan(rows[4]["mask"]).pixels
    changes = [{"mr": Scan(each, mr.affine)} for each in (tissue, 2 * tissue + 1000)]
    changes.append({"ct": Scan(ct.pixels, AFFINE * [1e-3, 1e-3, 1e-3, 1]), "mr": ""})
    changes.append({"ct": Scan(mask * (mask != 9), AFFINE)})
    with pytest.warns(UserWarning, match="'mr' is blank"):
        plain, offset, small, marks = noctule.load(run).predict(
            [rows[4] | c for c in changes], answer_all=True
        )
    assert offset["voxels_core"] == pytest.approx(plain["voxels_core"], abs=5)
    assert "voxel size" in small["error"]
    assert "only 0, 7 and 300, so it is a mask" in marks["error"]


def test_classes_are_the_values_as_they_are_stored(tmp_path):
    labels, scan = np.zeros((20, 20), np.uint8), Scan(np.zeros((20, 20)))
    labels[4:15, 4:15], labels[5:14, 5:14] = 1, 2
    for number, values in enumerate(([1, 2, 3], [0, 128, 255], [9, 1, 2])):
        stored, classes = np.uint8(values)[labels], {"wall": values[1:2], "lumen": values[2:]}
        path = save(tmp_path / f"{number}.png", stored)
        for given in (None, source_in_memory(stored, "mask").scan):
            np.testing.assert_array_equal(read_mask(path, scan, given, classes).classes, labels)
    with pytest.raises(InputError, match="holds colours"):
        read_mask(save(path, 255 * np.eye(3, dtype=np.uint8)[labels]), scan, classes=classes)


def test_evaluate_remembers_the_classes(run, tmp_path):
    new = [tumour(tmp_path, number) for number in range(20, 23)]
    external = noctule.evaluate(run, new, tmp_path / "out").metrics["external"]
    assert external["per_class"]["core"]["dice"]["value"] > 0.65
    with pytest.raises(InputError, match="classes are rim and core"):
        noctule.evaluate(run, new, tmp_path / "other", mask_classes={7: "edge"})


def test_a_comparison_gives_each_class_and_names_a_tie(rows, tmp_path):
    recipes = ["segment:threshold=99", "segment:threshold=98"]
    options = {"set": QUICK_SEGMENT | {"steps": 1}, "folds": 2, **CLASSES}
    run = noctule.compare(rows[2:6], tmp_path / "run", recipe=recipes, **options)
    assert "Mean Dice was the same with every recipe: 0.00" in repr(run)
    assert all(title in run.report.read_text("utf-8") for title in ("Volume bias", "Dice: core"))
    with pytest.raises(InputError, match="NAME:KEY=VALUE"):
        noctule.compare(rows, tmp_path / "other", recipe=["segment", "ms-lesions"], **options)


def test_colour_pictures_of_any_size_are_outlined(tmp_path):
    rows = [*pictures(tmp_path)]
    run = noctule.train(
        rows, tmp_path / "run", folds=2, set=QUICK_SEGMENT | {"steps": 40, "outline": 0}
    )
    assert run.metrics["cross_validation"]["dice"]["value"] > 0.9
    assert Image.open(run.folder / run.predictions[3]["predicted_mask"]).size == (110, 110)
    lesion = read_sheet(run.folder / "lesions.csv")[0]
    assert (lesion["diameter_mm"], float(lesion["diameter_pixels"])) == (
        "",
        pytest.approx(32, abs=4),
    )


def test_training_resumes_within_a_network_and_needs_no_scan_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "ROUND_STEPS", 2)
    rows, options = [*pictures(tmp_path, 4)], {"folds": 2, "set": QUICK_SEGMENT | {"steps": 6}}
    unbroken, rounds = noctule.train(rows, tmp_path / "unbroken", **options), []

    def stop(stage, done, total):
        if stage == "Training" and done >= 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        noctule.train(rows, tmp_path / "run", progress=stop, **options)
    monkeypatch.setattr(training, "KEPT_BYTES", 0)
    monkeypatch.setattr(
        training, "train_steps", lambda *a: rounds.append(1) or unet.train_steps(*a)
    )
    resumed = noctule.train(rows, tmp_path / "run", **options)
    assert 0 < len(rounds) <= 7
    before, after = (noctule.load(each).state for each in (unbroken, resumed))
    assert all(torch.equal(before[name], after[name]) for name in before if "seen" not in name)


def test_many_large_scans_take_turns_and_are_each_resampled_once(tmp_path, monkeypatch):
    loaded, load = [], training.Trainer._scan
    monkeypatch.setattr(training, "ROUND_STEPS", 1)
    monkeypatch.setattr(training, "ROUND_VOXELS", 1)
    monkeypatch.setattr(
        training.Trainer,
        "_scan",
        lambda self, row: loaded.append((len(self.training.samples), row)) or load(self, row),
    )
    noctule.train(
        [*pictures(tmp_path, 6)], tmp_path / "run", folds=2, set=QUICK_SEGMENT | {"steps": 3}
    )
    assert sorted(row for scans, row in loaded if scans == 6) == [*range(6)]


@pytest.mark.parametrize(
    ("chosen", "options", "message"),
    [
        (
            slice(2, 6),
            {"mask_classes": "7=rim,2=core"},
            "class 'core'. The masks hold 300, 7 and 9",
        ),
        (slice(0, 3), {"mask_classes": "9=dot,7=rim"}, "'rim' is marked in only 1 patient"),
        (slice(2, 6), {"mask_classes": "1=a,2=b"}, "No mask has any of the classes a and b"),
        (slice(2, 6), {"mask_classes": "7:a 300:b"}, "as in 1=necrosis"),
        (slice(2, 6), {"mask_classes": "rim"}, "as in 1=necrosis"),
        (slice(2, 6), {"mask_classes": "7=rim,7=core"}, "value 7 twice"),
        (
            slice(2, 6),
            {"set": "steps=0"},
            "steps = 0: it should be greater .* or it should be 'auto'",
        ),
        (slice(2, 6), {"recipe": "ms-lesions"}, "Use the recipe 'segment'"),
    ],
)
def test_what_cannot_be_learnt_says_what_would_work(rows, chosen, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        noctule.train(rows[chosen], tmp_path, folds=2, **CLASSES | options)


def test_a_training_scan_in_metres_is_named(rows, tmp_path):
    small = AFFINE * [1e-3, 1e-3, 1e-3, 1]
    odd = {
        name: save_nifti(tmp_path / f"{name}.nii", noctule.read_scan(rows[5][name]).pixels, small)
        for name in ("ct", "mask")
    }
    with pytest.raises(InputError, match=r"(?s)about 1 mm.*ct\.nii: 0\.001 mm"):
        noctule.train([*rows[2:5], odd], tmp_path / "run", folds=2, path_column="ct")


def test_masks_that_are_all_empty_are_refused(tmp_path):
    rows = [{"path": texture(number), "mask": np.zeros((64, 64))} for number in range(4)]
    with pytest.raises(InputError, match="Every training mask is empty"):
        noctule.train(rows, tmp_path, folds=2)


def test_named_segments_become_classes_by_their_names(tmp_path):
    series = save_series(tmp_path / "s", texture(0, (16, 16, 4)), FrameOfReferenceUID="1.3")
    labels = np.zeros((16, 16, 4), np.uint8)
    labels[3:6, 3:6, 1], labels[8:11, 8:12, 2] = 3, 2
    path = save_segmentation(
        tmp_path / "seg.dcm", series, {"Oedema": labels == 3, "core": labels == 2}
    )
    scan, classes = noctule.read_scan(series), parse_classes("1=cyst;2=core; 3=oedema,4=Oedema")
    assert classes == {"cyst": [1], "core": [2], "oedema": [3, 4]}
    np.testing.assert_array_equal(read_mask(path, scan, classes=classes).classes, labels)
    with pytest.raises(InputError, match="its segments are Oedema, core"):
        read_mask(path, scan, classes={"tumour": [1]})


def test_the_optimiser_orthogonalises_as_the_plain_iteration_does():
    matrix = torch.randn(8, 30, generator=torch.Generator().manual_seed(0))
    (left, values, right), (a, b, c) = (
        torch.linalg.svd(matrix / matrix.norm(), False),
        muon.NEWTON_SCHULZ,
    )
    for _ in range(5):
        values = a * values + b * values**3 + c * values**5
    torch.testing.assert_close(muon.orthogonalise(matrix), left * values @ right, atol=1e-3, rtol=0)
