"""Starting without masks, and scoring masks that no model of ours made."""

import shutil

import nibabel
import numpy as np
import pytest
from scipy import ndimage
from support import BRIEF_FINDERS, read_sheet, write_sheet

import noctule
from noctule import InputError
from noctule.api import demo
from noctule.cohort.phantoms import write_lesions
from noctule.reviewing.actions import Action
from noctule.reviewing.session import Session

SMALL = {"set": BRIEF_FINDERS["microbleeds"], "folds": 2}


def test_synthetic_lesions_alone_find_real_ones_and_claim_no_accuracy(tmp_path):
    write_lesions(tmp_path / "made", 6)
    hidden = shutil.ignore_patterns("*mask*", "*.csv")
    scans = shutil.copytree(tmp_path / "made", tmp_path / "scans", ignore=hidden)
    run = noctule.train(
        scans, tmp_path / "run", unlabelled=True, folds=2, set={"network_steps": 30}
    )
    assert "its accuracy is unknown" in repr(run)
    assert not {"cross_validation", "dice", "true_count"} & {*run.metrics, *run.predictions[0]}
    assert "95%" not in noctule.report(run).read_text("utf-8").split("</style>")[1]
    found = [r for r in read_sheet(run.folder / "lesions.csv") if r["detected"] == "1"]
    masks = {str(n): nibabel.load(tmp_path / f"made/{n}-mask.nii.gz").dataobj for n in range(6)}
    hits = sum(masks[r["path"][-8]][*(int(r[axis]) for axis in "ijk")] for r in found)
    assert hits >= 8
    assert len(found) < 200
    assert len(Session(run.folder).worklist()["cases"]) == 6
    other = write_lesions(tmp_path / "other", 2, seed=3)
    assert "Cross-validat" not in repr(noctule.evaluate(run, other, tmp_path / "scored"))
    for options, message in (({"recipe": "ms-lesions"}, "synthetic"), ({"repeats": 2}, "no use")):
        with pytest.raises(InputError, match=message):
            noctule.train(scans, tmp_path / "refused", unlabelled=True, **options)


def test_without_masks_every_scan_gets_candidates_and_no_mask_passes_for_a_scan(tmp_path):
    rows = read_sheet(write_lesions(tmp_path, 6))
    splits = ["train", "train", "train", "extra", "test", "test"]
    rows = [{"path": tmp_path / r["path"], "split": s} for r, s in zip(rows, splits, strict=True)]
    run = noctule.train(rows, tmp_path / "run", unlabelled=True, **SMALL)
    assert [row["fold"] == "test" for row in run.predictions] == [False] * 4 + [True] * 2
    mask = {"path": tmp_path / "1-mask.nii.gz", "split": "train"}
    for data, message in ((rows[:3], "single patient"), ([*rows, mask], "it is a mask")):
        with pytest.raises(InputError, match=message):
            noctule.train(data, tmp_path / message, unlabelled=True, **SMALL)


def test_score_compares_a_second_readers_masks(tmp_path):
    rows, dice = read_sheet(write_lesions(tmp_path, 4)), []
    for number, row in enumerate(rows):
        mask = nibabel.load(tmp_path / row["mask"])
        truth = mask.get_fdata() > 0
        second = ndimage.binary_dilation(truth) & (ndimage.label(truth)[0] < 9)
        second[40, 3, 3] = True
        dice += [2 * (truth & second).sum() / (truth.sum() + second.sum())] if number else []
        turned = nibabel.Nifti1Image(np.uint8(second), mask.affine)
        nibabel.save(turned.as_reoriented([[1, -1], [0, 1], [2, 1]]), tmp_path / f"b{number}.nii")
        row["Reader B"] = f"b{number}.nii"
    sheet = write_sheet(tmp_path / "two.csv", rows)
    run = noctule.score(sheet, tmp_path / "out", predicted_column="reader_b")
    summary, page = run.metrics["external"], run.report.read_text("utf-8")
    assert summary["dice"]["value"] == pytest.approx(np.mean(dice))
    assert summary["false_positives_per_scan"]["value"] == 1
    assert not any(words in page for words in ("held-out", "FROC", "U-Net", "saved model"))
    session = Session(run.folder)
    for version, step in enumerate(("decide-rest", "finish")):
        session.act(1, Action(do=step, version=version))
    assert "Another reader or tool proposed" in noctule.check(run.folder / "reviewed").problems[0]
    with pytest.raises(InputError, match="Reader B"):
        noctule.score(sheet, tmp_path / "other", predicted_column="mask")
    for value, classes, message in ((0.2, None, "probabilities"), (3, "1=a", "as in 3=a")):
        nibabel.save(nibabel.Nifti1Image(value * truth * 1.0, mask.affine), tmp_path / "b3.nii")
        with pytest.raises(InputError, match=message):
            noctule.score(sheet, tmp_path / "no", predicted_column="Reader B", mask_classes=classes)
    with pytest.raises(InputError, match="row 2, Reader B"):
        noctule.score(
            write_sheet(sheet, [rows[0] | {"Reader B": ""}, *rows[1:]]),
            tmp_path / "other",
            predicted_column="Reader B",
        )


def test_the_demo_can_end_in_a_review(tmp_path, monkeypatch):
    opened = []
    monkeypatch.setattr(demo, "FAINT", {})
    monkeypatch.setattr(demo, "train", lambda *a, **k: noctule.train(*a, **k | SMALL))
    monkeypatch.setattr(demo, "review", lambda folder, **_: opened.append(Session(folder)))
    noctule.demo(tmp_path, review=True)
    assert sum(each.cells["lesion_count"] for each in opened[0].cases) > 8
