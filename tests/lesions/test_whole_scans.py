import highdicom
import nibabel
import numpy as np
import pydicom
import pytest
from PIL import Image
from scipy import ndimage
from support import (
    BRIEF_FINDERS,
    changed_sheet,
    read_sheet,
    save,
    save_nifti,
    save_series,
    write_sheet,
)

import noctule
from noctule import InputError
from noctule.cohort.phantoms import write_lesions
from noctule.tasks.segmentation.metrics import LesionResults, ScanScore

SMALL = BRIEF_FINDERS["microbleeds"]


@pytest.fixture(scope="module")
def bleeds(tmp_path_factory):
    return write_lesions(tmp_path_factory.mktemp("bleeds"))


@pytest.fixture(scope="module")
def finder(bleeds, tmp_path_factory):
    return noctule.train(bleeds, tmp_path_factory.mktemp("finder"), folds=2, set=SMALL)


@pytest.fixture(scope="module")
def plaques(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plaques")
    return noctule.train(
        write_lesions(folder, change=0.7, radii=(2, 5)),
        folder / "run",
        folds=2,
        set={"hidden_nodes": 100},
        recipe="ms-lesions",
    )


def detections(folder):
    return [row for row in read_sheet(folder / "lesions.csv") if row["detected"] == "1"]


def test_the_recipe_is_chosen_from_the_lesions_and_works(finder, plaques):
    assert finder.metrics["recipe"] == "microbleeds"
    assert finder.metrics["cross_validation"]["f1"]["value"] > 0.8
    assert plaques.metrics["cross_validation"]["dice"]["value"] > 0.75
    assert "Chose the recipe 'microbleeds'" in repr(finder)
    assert finder.metrics["cross_validation"]["sensitivity"]["low"] < 0.95
    assert "candidates >" in finder.predictions[0]["stages"]


def test_the_files_alone_reproduce_the_figures(finder, bleeds):
    found = false = total = 0
    for row, given in zip(
        read_sheet(finder.folder / "predictions.csv"), read_sheet(bleeds), strict=True
    ):
        truth = nibabel.load(bleeds.parent / given["mask"])
        mask = nibabel.load(finder.folder / row["predicted_mask"])
        np.testing.assert_array_equal(mask.affine, truth.affine)
        assert float(row["lesion_volume_mm3"]) == pytest.approx(
            mask.get_fdata().sum() * 1.2 * 1.2 * 2, abs=0.01
        )
        numbers, count = ndimage.label(truth.get_fdata(), np.ones((3, 3, 3)))
        marked, hits = nibabel.affines.apply_affine(truth.affine, np.argwhere(numbers)), []
        for lesion in (each for each in detections(finder.folder) if each["path"] == row["path"]):
            assert mask.dataobj[int(lesion["i"]), int(lesion["j"]), int(lesion["k"])] == 1
            distances = np.linalg.norm(
                marked - [float(lesion[f"{axis}_mm"]) for axis in "xyz"], axis=1
            )
            hits.append(
                numbers[numbers > 0][distances.argmin()] if count and distances.min() <= 3 else 0
            )
        assert len(hits) == int(row["lesion_count"])
        found, false, total = found + len(set(hits) - {0}), false + hits.count(0), total + count
    assert finder.metrics["cross_validation"]["f1"]["value"] == pytest.approx(
        2 * found / (found + false + total)
    )
    assert len(read_sheet(finder.folder / "lesions.csv")) > 10 * found


@pytest.mark.parametrize("kind", ["finder", "plaques"])
def test_another_orientation_gives_the_same_lesions_in_the_world(kind, request, tmp_path):
    source = (
        write_lesions(
            tmp_path, 2, *((-0.75,) if kind == "finder" else (0.7, (2, 5))), seed=1
        ).parent
        / "1.nii.gz"
    )
    nibabel.save(
        nibabel.load(source).as_reoriented([[2, -1], [0, 1], [1, -1]]), tmp_path / "turned.nii"
    )
    rows = noctule.predict(
        request.getfixturevalue(kind), [source, tmp_path / "turned.nii"], tmp_path / "out"
    ).predictions
    plain, turned = (
        [
            [each[key] for key in ("x_mm", "y_mm", "z_mm", "volume_mm3", "score")]
            for each in detections(tmp_path / "out")
            if each["path"] == row["path"]
        ]
        for row in rows
    )
    assert len(plain) >= 2
    np.testing.assert_allclose(np.array(turned, float), np.array(plain, float), atol=2e-3)
    masks = [
        nibabel.as_closest_canonical(nibabel.load(tmp_path / "out" / row["predicted_mask"]))
        for row in rows
    ]
    np.testing.assert_array_equal(*(mask.get_fdata() for mask in masks))


@pytest.mark.parametrize("kind", ["finder", "plaques"])
def test_a_blank_scan_gives_an_empty_result_that_explains_itself(kind, request, tmp_path):
    blank = save_nifti(tmp_path / "blank.nii", np.zeros((30, 30, 8), np.int16), np.eye(4))
    (row,) = noctule.load(request.getfixturevalue(kind)).predict(blank, answer_all=True)
    assert (row["lesion_count"], row["stages"][:12]) == (0, "0 candidates")


def test_lesions_in_a_series_come_back_as_a_dicom_seg(finder, bleeds, tmp_path):
    volume = (1000 * nibabel.load(bleeds.parent / "1.nii.gz").get_fdata()).astype(np.uint16)
    series = save_series(tmp_path / "series", volume, PixelSpacing=[1.2, 1.2])
    (row,) = noctule.predict(finder, series, tmp_path / "out", dicom_seg=True)
    slices = sorted(
        map(pydicom.dcmread, series.iterdir()), key=lambda each: each.ImagePositionPatient[2]
    )
    read_back = highdicom.seg.segread(
        tmp_path / "out" / row["dicom_seg"]
    ).get_pixels_by_source_instance([each.SOPInstanceUID for each in slices])
    mask = np.moveaxis(read_back[..., 0], 0, 2)
    np.testing.assert_array_equal(
        mask, nibabel.load(tmp_path / "out" / row["predicted_mask"]).get_fdata()
    )
    assert nibabel.load(bleeds.parent / "1-mask.nii.gz").get_fdata()[mask > 0].mean() > 0.6


def test_slices_need_their_pixel_size_and_come_back_as_pictures(bleeds, tmp_path):
    rows = []
    for row in read_sheet(bleeds):
        image, mask = (
            nibabel.load(bleeds.parent / row[name]).get_fdata() for name in ("path", "mask")
        )
        for index in np.argsort(-mask.sum((0, 1)))[:3]:
            paths = {
                name: save(
                    tmp_path / f"{len(rows)}{name}.png",
                    (200 * values[:, :, index]).astype(np.uint8),
                )
                for name, values in (("path", image), ("mask", mask))
            }
            rows.append({**row, **paths, "pixel_mm": 1.2})
    result = noctule.train(
        write_sheet(tmp_path / "labels.csv", rows), tmp_path / "run", folds=2, set=SMALL
    )
    assert result.metrics["cross_validation"]["f1"]["value"] > 0.7
    assert Image.open(result.folder / result.predictions[0]["predicted_mask"]).size == (64, 72)
    assert "pixel size is unknown" in noctule.load(result).predict(rows[4]["path"])[0]["error"]
    assert (
        noctule.predict(result, rows[4]["path"], tmp_path / "out", pixel_mm=1.2).predictions[0][
            "lesion_count"
        ]
        > 0
    )
    assert {row["k"] for row in detections(tmp_path / "out")} == {"0"}


def test_evaluate_and_compare_take_lesion_finders(finder, bleeds, tmp_path):
    other = write_lesions(tmp_path / "other", patients=3, seed=2)
    assert (
        noctule.evaluate(finder, other, tmp_path / "a", same_patients=False).metrics["external"][
            "f1"
        ]["value"]
        > 0.7
    )
    result = noctule.compare(
        other,
        tmp_path / "b",
        recipe=["microbleeds", "microbleeds:implants=0"],
        folds=2,
        set=SMALL,
        repeats=2,
    )
    assert result.metrics["measure"]["key"] == "f1"


def test_labels_and_masks_together_need_a_named_recipe(bleeds, tmp_path):
    sheet = changed_sheet(
        bleeds,
        tmp_path / "labels.csv",
        lambda index, row: {"label": index % 2, "mask": bleeds.parent / row["mask"]},
    )
    with pytest.raises(InputError, match="both labels and masks"):
        noctule.train(sheet, tmp_path / "run")


def test_the_paper_recipe_reports_patches_and_scores_a_region(tmp_path):
    result = noctule.train(
        write_lesions(tmp_path, patients=5),
        tmp_path / "run",
        recipe="vgg-elm-gba",
        folds=2,
        set=BRIEF_FINDERS["vgg-elm-gba"],
    )
    assert result.metrics["cross_validation"]["patch_accuracy"]["value"] > 0.8
    (row,) = noctule.predict(
        result, tmp_path / "1.nii.gz", tmp_path / "out", region="30:34,20:25,12:13"
    )
    assert row["stages"].startswith("20 candidates")
    assert all(
        30 <= int(each["i"]) < 34 and each["k"] == "12"
        for each in read_sheet(tmp_path / "out/lesions.csv")
    )


def test_predicting_on_a_labelled_folder_leaves_out_its_masks(finder, tmp_path):
    write_lesions(tmp_path, patients=2)
    (tmp_path / "new.nii.gz").write_bytes((tmp_path / "1.nii.gz").read_bytes())
    assert [row["patient"] for row in noctule.load(finder).predict(tmp_path)] == ["p0", "p1", ""]


def test_masks_given_as_scans_are_refused_in_one_message(finder, bleeds, tmp_path):
    files = [bleeds.parent / name for name in ("1-mask.nii.gz", "1.nii.gz", "2-mask.nii.gz")]
    result = noctule.predict(finder, files, tmp_path)
    assert [bool(row["error"]) for row in result] == [True, False, True]
    assert "1-mask.nii.gz and 1 more: it holds only 0 and 1, so it is a mask" in repr(result)


def test_check_counts_lesions_and_foresees_too_few_patients(tmp_path):
    audit = noctule.check(write_lesions(tmp_path, patients=3))
    assert audit.lesions == {"marked": 6, "empty": 1}
    assert audit.read_from == "labels.csv (path: 'path', mask: 'mask', patient: 'patient')"
    assert audit.problems == ["The cohort has only 3 patients, too few for 5 folds."]


def test_no_false_positive_in_a_few_scans_is_no_certainty():
    one = np.ones(1)
    perfect = ScanScore(one, one > 0, one.astype(int), 1, 8, 8, 8)
    rate = LesionResults([perfect] * 4, np.arange(4)).summarise(1, 0)["false_positives_per_scan"]
    assert rate["value"] == rate["low"] == 0 < 0.5 <= rate["high"]
