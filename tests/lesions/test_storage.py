"""The same head gives the same lesions however it is stored, and sizes that are true or absent."""

import highdicom
import nibabel
import numpy as np
import pydicom
import pytest
import tifffile
from support import (
    read_sheet,
    save,
    save_dicom,
    save_nifti,
    save_series,
    write_sheet,
)

import noctule
from noctule.cohort.phantoms import write_lesions
from noctule.scans.masks.files import read_mask
from noctule.tasks.segmentation import predictor

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SMALL = {
    "microbleeds": {"hidden_nodes": 100, "implants": 250, "network_steps": 20},
    "ms-lesions": {"hidden_nodes": 100},
}
RECIPES = [*SMALL]
AFFINE = np.diag([1.2, 1.2, 2, 1])


@pytest.fixture(scope="module", params=[(-0.75, (1.6, 2.4)), (0.7, (2, 5))], ids=["dark", "bright"])
def finder(request, tmp_path_factory):
    """A run, and a scan of whole numbers with lesions of its kind."""
    folder = tmp_path_factory.mktemp("finder")
    data, recipe = write_lesions(folder, 5, *request.param), RECIPES[request.param[0] > 0]
    run = noctule.train(data, folder / "run", recipe=recipe, set=SMALL[recipe], folds=2)
    return run, (1000 * nibabel.load(folder / "1.nii.gz").get_fdata()).round().astype(np.float32)


def detections(result, index, *names):
    rows = read_sheet(result.folder / "lesions.csv")
    path = result.predictions[index]["path"]
    return [[r[n] for n in names] for r in rows if r["path"] == path and r["detected"] == "1"]


@pytest.mark.parametrize("stripped", [False, True])
def test_offsets_and_borders_change_nothing_and_z_scores_are_refused(finder, stripped, tmp_path):
    run, values = finder
    brain = values > 90
    values = values * brain if stripped else values
    moved = AFFINE @ nibabel.affines.from_matvec(np.eye(3), [-5, -2, -1])
    forms = [
        (values, AFFINE),
        (values + 32768, AFFINE),
        (values - 1024, AFFINE),
        (np.pad(values, [(5, 3), (2, 9), (1, 0)], constant_values=-1024), moved),
        (np.pad(values + 4000, [(5, 3), (2, 9), (1, 0)]), moved),
        (np.where(values == 0, -1024, values), AFFINE),
        (np.where(brain, (values - values[brain].mean()) / values[brain].std(), 0), AFFINE),
    ]
    files = [save_nifti(tmp_path / f"{n}.nii", *form) for n, form in enumerate(forms)]
    result = noctule.predict(run, files, tmp_path / "out")
    plain, *others = (detections(result, n, "x_mm", "y_mm", "z_mm", "score") for n in range(6))
    assert len(plain) >= 2
    for each in others:
        np.testing.assert_allclose(np.array(each, float), np.array(plain, float), atol=1e-3)
    masks = [nibabel.load(result.folder / row["predicted_mask"]) for row in result.predictions[:4]]
    np.testing.assert_array_equal(masks[3].get_fdata()[5:-3, 2:-9, 1:], masks[0].get_fdata())
    assert "z-scored" in result.predictions[6]["error"]


def test_only_known_sizes_are_written_and_a_files_own_size_wins(finder, tmp_path):
    run, values = finder
    tilted = {"PixelSpacing": [1.2, 1.2], "ImageOrientationPatient": [1, 0, 0, 0, 0.96, -0.28]}
    tifffile.imwrite(tmp_path / "stack.tif", np.moveaxis(values, 2, 0))
    inputs = [
        save_series(tmp_path / "s", values.astype(np.int16), **tilted),
        tmp_path / "stack.tif",
    ]
    result = noctule.predict(run, inputs, tmp_path / "out", pixel_mm=1.3)
    series, stack = result
    assert series["lesion_volume_mm3"] == pytest.approx(series["voxels"] * 2.88 * 0.96, abs=1e-3)
    assert (series["voxel_mm"], stack["voxel_mm"]) == ("1.2 x 1.2 x 2", "1.3 x 1.3 x ?")
    assert stack["lesion_volume_mm3"] == "" != stack["voxels"] > 0
    assert {tuple(row) for row in detections(result, 1, "z_mm", "volume_mm3")} == {("", "")}
    assert "was not used for 1 scan" in repr(result)


def test_slices_have_areas_and_pixels_are_never_millimetres(tmp_path):
    rows = []
    for row in read_sheet(write_lesions(tmp_path, 5))[1:]:
        image, mask = (nibabel.load(tmp_path / row[key]).get_fdata() for key in ("path", "mask"))
        for k in np.argsort(-mask.sum((0, 1)))[:3]:
            pixels = (200 * image[..., k]).astype(np.uint8)
            path = save(tmp_path / f"{len(rows)}.png", pixels)
            rows.append(
                row | {"path": path, "mask": save(path.with_suffix(".bmp"), mask[..., k] > 0)}
            )
    run = noctule.train(
        write_sheet(tmp_path / "slices.csv", rows),
        tmp_path / "run",
        set=SMALL["microbleeds"],
        folds=2,
    )
    assert {row["lesion_volume_mm3"] for row in run.predictions} == {""}
    assert run.metrics["cross_validation"]["volume_error_mm3"]["value"] is None
    assert "mm³" not in run.report.read_text("utf-8")
    sized = save_dicom(tmp_path / "a.dcm", pixels, PixelSpacing=[0.5, 0.5], SliceThickness=3)
    picture, dicom = noctule.predict(run, [path, sized], tmp_path / "out", pixel_mm=2)
    assert (voxels := picture["voxels"]) == dicom["voxels"] > 0
    assert (picture["area_mm2"], picture["lesion_volume_mm3"]) == (4 * voxels, "")
    assert (dicom["area_mm2"], dicom["lesion_volume_mm3"]) == (0.25 * voxels, 0.75 * voxels)


def test_a_scan_that_is_nearly_all_padding_has_no_lesions(finder, tmp_path):
    values = np.full((40, 40, 10), -1024, np.int16)
    values[20, 20, 5] = 300
    file = save_nifti(tmp_path / "a.nii", values, AFFINE)
    (row,) = noctule.load(finder[0]).predict(file, answer_all=True)
    assert row["lesion_count"] == 0


def test_a_huge_volume_is_refused_from_its_header(finder, tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((600, 600, 600))
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(4))
    (row,) = noctule.load(finder[0]).predict(tmp_path / "a.nii")
    audit = noctule.check(write_sheet(tmp_path / "a.csv", [{"path": "a.nii", "mask": "m.nii"}]))
    for message in (row["error"], *audit.unreadable):
        assert "100,000,000 voxels a volume for a lesion finder" in message


@pytest.mark.parametrize(
    "tags",
    [
        lambda k: {"PatientSex": "Unknown", "PatientBirthDate": "00000000", "StudyTime": "25:61"},
        lambda k: {"PatientSex": "f", "PatientBirthDate": "19010229", "StudyDate": "2020-01-01"},
        lambda k: {"ImageOrientationPatient": [1, 0, 0, 0, 1, f"{1e-5 * (k % 3):.6f}"]},
        lambda k: {"SeriesInstanceUID": f"1.2.{k}"},
        lambda k: {"SpecificCharacterSet": "ISO_IR 192", "PatientName": "山田^太郎"},
        lambda k: {"ImagePositionPatient": [0, 0, 2 * k + 2 * max(0, k - 18)]},
    ],
)
def test_a_seg_is_written_for_untidy_series(finder, tags, tmp_path):
    run, values = finder
    series = save_series(
        tmp_path / "s", values.astype(np.int16), numbered=True, PixelSpacing=[1.2] * 2
    )
    for each in map(pydicom.dcmread, series.iterdir()):
        each.update(tags(each.InstanceNumber - 1))
        each.save_as(each.filename)
    (row,) = noctule.predict(run, series, tmp_path / "out", dicom_seg=True)
    assert row["error"] == ""
    written = nibabel.load(tmp_path / "out" / row["predicted_mask"]).get_fdata() > 0
    inside = read_mask(tmp_path / "out" / row["dicom_seg"], noctule.read_scan(series)).inside
    np.testing.assert_array_equal(inside[..., :18], written[..., :18])
    assert written.any()
    name = highdicom.seg.segread(tmp_path / "out" / row["dicom_seg"]).PatientName
    assert name == each.get("PatientName", "")


def test_a_seg_that_fails_costs_no_other_result(finder, tmp_path, monkeypatch):
    run, values = finder
    inputs = [
        save_series(tmp_path / n, values.astype(np.int16), PixelSpacing=[1.2] * 2) for n in "ab"
    ]
    write = predictor.to_dicom_seg
    monkeypatch.setattr(
        predictor, "to_dicom_seg", lambda s, *m: 1 / 0 if s.path.name == "a" else write(s, *m)
    )
    first, second = noctule.predict(run, inputs, tmp_path / "out", dicom_seg=True)
    assert "no DICOM SEG could be made" in first["error"]
    assert first["lesion_count"] == second["lesion_count"] > 0
    assert (tmp_path / "out" / second["dicom_seg"]).is_file()
