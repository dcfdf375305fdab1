import numpy as np
import pytest
from pydicom.uid import generate_uid
from support import save, save_dicom, save_series, texture, write_sheet

import noctule
from noctule.cohort.cohort import load_cohort
from noctule.options import Layout


def cohort_of(folder, paths, **layout):
    for seed, path in enumerate(paths):
        save(folder / path, texture(seed))
    return load_cohort(folder, Layout(**layout))


def test_class_folders_under_train_and_test_with_stray_files(tmp_path):
    for stray in (
        ".DS_Store",
        "Train/yes/._1.png",
        "Train/yes/Thumbs.db",
        "Train/notes.txt",
        "__MACOSX/a/1.png",
    ):
        (tmp_path / stray).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / stray).write_bytes(b"junk")
    cohort = cohort_of(
        tmp_path,
        ["Train/no/1.png", "Train/yes/1.png", "Train/yes/2.png", "test/YES/1.png", "val/no/1.png"],
    )
    assert [(case.split, case.target.label) for case in cohort.cases] == [
        ("train", "no"),
        ("train", "yes"),
        ("train", "yes"),
        ("test", "yes"),
        ("train", "no"),
    ]
    assert noctule.check(tmp_path).passed_over == {"files that are not scans": 1}


@pytest.mark.parametrize(
    ("paths", "layout", "patients"),
    [
        (
            ["a/ann/1.png", "a/ann/2.png", "a/bob/1.png", "b/Ann/1.png"],
            {},
            ["ann", "ann", "bob", "ann"],
        ),
        (
            ["a/sub-01_x.png", "a/sub-01_y.png", "b/sub-02_x.png"],
            {},
            ["sub-01", "sub-01", "sub-02"],
        ),
        (
            ["a/P7-1.png", "a/P7-2.png", "b/P8-1.png"],
            {"patient_pattern": r"P(\d+)-"},
            ["7", "7", "8"],
        ),
        (["a/images/1.png", "a/images/2.png", "b/pictures/1.png"], {}, ["", "", ""]),
    ],
)
def test_patients_from_paths(tmp_path, paths, layout, patients):
    assert [case.patient for case in cohort_of(tmp_path, paths, **layout).cases] == patients


@pytest.mark.parametrize(
    ("ids", "patients"), [("AABB", "AABB"), ("XXXX", "ppqq"), ("1234", "ppqq")]
)
def test_dicom_ids_count_unless_an_anonymiser_made_them_useless(tmp_path, ids, patients):
    for seed, (name, folder) in enumerate(zip(ids, "ppqq", strict=True)):
        save_dicom(tmp_path / f"ill/{folder}/{seed}", texture(seed), PatientID=name)
    assert "".join(case.patient for case in load_cohort(tmp_path, Layout()).cases) == patients


def test_a_series_is_one_case_unless_it_was_labelled_slice_by_slice(tmp_path):
    volume, series = np.dstack([texture(seed) for seed in range(4)]), generate_uid()
    save_series(tmp_path / "yes/p1", volume, SeriesInstanceUID=series)
    save_series(tmp_path / "no/p2", volume[::-1])
    assert noctule.check(tmp_path).sizes == {"64 x 64 x 4": 2}
    save_series(tmp_path / "no/p1", volume, heights=[8, 10, 12, 14], SeriesInstanceUID=series)
    assert noctule.check(tmp_path).sizes == {"64 x 64": 12}


def test_a_pattern_must_match_every_path(tmp_path):
    with pytest.raises(noctule.InputError, match=r"b/x\.png"):
        cohort_of(tmp_path, ["a/P1.png", "b/x.png"], patient_pattern=r"P\d")


def test_a_folder_without_classes_says_what_would_work(tmp_path):
    with pytest.raises(noctule.InputError, match="no class folders"):
        cohort_of(tmp_path, ["1.png"])


def test_a_column_of_row_numbers_does_not_hide_dicom_patients(tmp_path):
    rows = [
        {
            "Case No": n,
            "path": save_dicom(tmp_path / f"{n}", texture(n), PatientID=f"P{n // 2}"),
            "label": "a",
        }
        for n in range(4)
    ]
    assert load_cohort(write_sheet(tmp_path / "labels.csv", rows), Layout()).groups.tolist() == [
        0,
        0,
        1,
        1,
    ]


@pytest.mark.parametrize(
    "row",
    [
        lambda part: {"path": f"{part}/a/1.png"},
        lambda part: {"path": f"{part[1]}.png", "set": part},
    ],
)
def test_a_sheet_keeps_a_published_split(tmp_path, row):
    rows = [row(part) | {"label": "a"} for part in ("train", "test")]
    write_sheet(tmp_path / "labels.csv", rows)
    assert [case.split for case in cohort_of(tmp_path, [each["path"] for each in rows]).cases] == [
        "train",
        "test",
    ]


def test_stray_sheets_give_way_to_class_folders_unless_they_know_the_patients(tmp_path):
    (tmp_path / "metadata.csv").write_text("FILE NAME,SIZE\n1,64\n")
    (tmp_path / "predictions.csv").write_text("path,label,predicted\na/1.png,a,b\n")
    assert cohort_of(tmp_path, ["a/1.png", "b/1.png"]).classes == ("a", "b")
    (tmp_path / "metadata.csv").write_text("file,patient\na/1.png,7\n")
    with pytest.raises(noctule.InputError, match="no column of labels"):
        load_cohort(tmp_path, Layout())


def test_masks_in_class_folders_are_no_scans(tmp_path):
    scans = ["a/1.png", "a/no_mask.png", "b/images/1.png"]
    cohort = cohort_of(tmp_path, [*scans, "a/1_mask.png", "a/1_mask_1.png", "b/masks/1.png"])
    assert [case.path for case in cohort.cases] == scans
    assert "Left out as masks in class folders" in " ".join(noctule.check(tmp_path).problems)


def test_a_series_beside_a_listed_one_is_accounted_for(tmp_path):
    volume = np.dstack([texture(seed) for seed in range(4)])
    for number in (3, 4):
        save_series(tmp_path / "s", volume, prefix=str(number), SeriesNumber=number)
    write_sheet(tmp_path / "labels.csv", [{"path": "s#3", "label": "a"}])
    unlisted = noctule.check(tmp_path).passed_over_files
    assert unlisted == {"scans that the sheet does not list": [f"{tmp_path.as_posix()}/s#4"]}


def test_a_hot_pixel_does_not_hide_a_copy(tmp_path):
    pixels = texture(0, (128, 128)).astype(np.uint16)
    pixels[5, 5] = 65535
    for name in "ab":
        save(tmp_path / f"{name}/1.png", pixels)
    assert len(noctule.check(tmp_path).conflicting_duplicates) == 1
