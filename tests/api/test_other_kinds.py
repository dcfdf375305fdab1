"""A scan of another kind than those in training gets no answer."""

import nibabel
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import read_sheet, save, save_dicom, save_nifti, texture, write_squares

import noctule
from noctule.cli import main
from noctule.cohort.phantoms import write_lesions
from noctule.features.kinds import KINDS, kind_features
from noctule.foundation.checkpoint import nest
from noctule.validation.kinds import KindJudge, _Distance, fit_kinds

STRIPES = np.uint8(np.indices((64, 64))[0] % 4 // 2 * 255)


def test_a_classifier_withholds_them_unless_it_is_told_to_answer(run, tmp_path, capsys):
    files = [save(tmp_path / "a.png", texture(999)), save(tmp_path / "b.png", 0 * STRIPES)]
    files.append(save(tmp_path / "c.png", STRIPES))
    arguments = ["predict", str(run.folder), *map(str, files), "--explain", "--out"]
    assert main([*arguments, str(tmp_path / "out")]) == 1
    assert "Predicted 1 of 3" in capsys.readouterr().out
    usual, blank, other = read_sheet(tmp_path / "out/predictions.csv")
    assert (usual["predicted"], usual["error"]) == ("clear", "")
    assert {row[n] for row in (blank, other) for n in ("predicted", "p_spot", "heat_map")} == {""}
    assert ("blank" in blank["error"], "body part" in other["error"]) == (True, True)
    assert main([*arguments, str(tmp_path / "all"), "--answer-all"]) == 0
    rows = read_sheet(tmp_path / "all/predictions.csv")
    assert all(row["predicted"] for row in rows)
    assert [bool(row["other_kind"]) for row in rows] == [False, True, True]
    assert "predicted" not in noctule.load(run).predict(files[1])[0]


def test_evaluate_scores_them_and_counts_them(run, tmp_path):
    sheet = write_squares(tmp_path, 10, seed=5)
    save(tmp_path / "images/3.png", STRIPES)
    scored = noctule.evaluate(run, sheet, tmp_path / "out", same_patients=False)
    external = scored.metrics["external"]
    assert (external["count"], external["other_kind"]) == (20, 1)
    assert "would have withheld 1" in repr(scored)


def test_a_finder_withholds_another_sequence_a_ct_and_other_voxels(finder_run, tmp_path):
    sheet = write_lesions(tmp_path, 6, seed=7)
    scan = nibabel.load(tmp_path / "1.nii.gz")
    values, affine = scan.get_fdata(), scan.affine
    others = {
        "another sequence": (np.where(values > 0.06, 0.9 - values, 0).clip(0), affine),
        "it is a CT": (np.where(values > 0.06, 100 * values, 100 * values - 1000), affine),
        "side of 12 mm": (values, affine * [10, 10, 10, 1]),
        "blank": (0 * values, affine),
    }
    files = [
        save_nifti(tmp_path / f"other/{n}.nii", *each) for n, each in enumerate(others.values())
    ]
    table = noctule.predict(finder_run, [*files, sheet], tmp_path / "out")
    for reason, row in zip(others, table, strict=False):
        assert reason in row["error"]
        assert row["lesion_count"] == row["predicted_mask"] == ""
    assert len(table.answered) == len([*table.folder.glob("predicted_masks/*")]) == 6
    assert {row["unfamiliar"] for row in table.answered} <= {0, 1}


def test_the_modality_of_a_file_counts_only_where_training_knew_it(tmp_path):
    def described(seed, **tags):
        scan = noctule.read_scan(save_dicom(tmp_path / "a.dcm", texture(seed), **tags))
        return nest(**{KINDS: kind_features(scan, 0, has_network=True)})

    def reason(trained, new):
        state = fit_kinds([described(n, Modality=trained) for n in range(3)], torch.arange(3))
        return KindJudge(nest(**{KINDS: state}), ())(described(9, Modality=new)).other_kind

    assert reason("CR", "DX") == reason("OT", "US") == reason("MR", "OT") == ""
    assert reason("CR", "US") == "its modality is ultrasound, and that of training was X-ray"


@given(st.integers(0, 999), st.sampled_from(["0-3.contrast", "0-2.appearance"]))
def test_distances_between_patients_are_those_of_leaving_each_out(seed, name):
    rows = torch.randn(12, 5, generator=torch.Generator().manual_seed(seed)).half()
    groups, distance = torch.arange(12) // 3, _Distance(rows, name)
    centred, ridge = distance.rows.numpy(), distance.ridge
    inputs = np.c_[centred, np.full(12, ridge**0.5)]
    for row, ours in enumerate(distance.between_patients(groups).tolist()):
        others = inputs[groups.numpy() != row // 3]
        squared = (
            ridge
            * inputs[row]
            @ np.linalg.solve(others.T @ others + ridge * np.eye(6), inputs[row])
        )
        if "contrast" in name:
            squared = np.square(others - inputs[row]).sum(1).min()
        assert ours == pytest.approx((squared / 5) ** 0.5, rel=1e-4)
