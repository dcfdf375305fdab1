"""Regions, several images and clinical columns, from the sheet to a prediction."""

import numpy as np
import pytest
import torch
from studies import SETTINGS, skill, write_study
from support import save, save_nifti, texture

import noctule
from noctule import InputError
from noctule.tasks.ordinal.task import Ordinal

pytestmark = pytest.mark.usefixtures("tiny_weights")
TWO_AND_CLINICAL = {"path_column": ["path", "other"], "clinical": ["marker", "sex"]}


def train(rows, out, **options):
    return noctule.train(rows, out, set=SETTINGS, folds=3, **options)


def chances(rows, name="p_ill"):
    return [row[name] for row in rows]


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    rows = write_study(tmp_path_factory.mktemp("study"), patients=60)
    return [
        row | {"sex": ("female", "male")[number % 2], "other": row["other"] if number % 5 else ""}
        for number, row in enumerate(rows)
    ]


@pytest.fixture(scope="module")
def run(rows, tmp_path_factory, tiny_weights):
    return train(rows, tmp_path_factory.mktemp("run"), **TWO_AND_CLINICAL)


@pytest.fixture(scope="module")
def lesions(tmp_path_factory):
    """Each image has a bright and a dark lesion of one size, so only the region tells the label."""
    folder, rows = tmp_path_factory.mktemp("lesions"), []
    for number in range(24):
        pixels, places = texture(number), np.random.default_rng(number).permutation([8, 40])
        for label, left, level in zip(("bright", "dark"), places, (250, 5), strict=True):
            mask = np.zeros_like(pixels)
            mask[number + 4 : number + 18, left : left + 14] = 255
            pixels[mask > 0] = level
            region = save(folder / f"{number}-{label}.png", mask)
            rows.append({"path": folder / f"{number}.png", "outline": region, "label": label})
        save(folder / f"{number}.png", pixels)
    return rows


@pytest.fixture(scope="module")
def region_run(lesions, tmp_path_factory, tiny_weights):
    return train(lesions, tmp_path_factory.mktemp("regions"), roi_column="outline")


def test_regions_of_one_image_get_their_own_answers_and_share_a_fold(region_run):
    summary, rows = region_run.metrics["cross_validation"], region_run.predictions
    assert skill(summary) == skill(summary["inputs"]["The crop alone"]) == 1
    assert skill(summary["inputs"]["The whole image alone"]) == pytest.approx(0.5, abs=0.02)
    assert [row["fold"] for row in rows[::2]] == [row["fold"] for row in rows[1::2]]
    assert region_run.metrics["audit"]["conflicting_duplicates"] == []


def test_a_region_model_takes_arrays_and_names_what_it_lacks(region_run, lesions, tmp_path):
    model, row = noctule.load(region_run), lesions[0]
    image, mask = (noctule.read_scan(row[name]).pixels for name in ("path", "outline"))
    given = [row, {"path": image, "outline": mask > 0}, {"path": image, "outline": 0 * mask}]
    from_files, from_arrays, empty = model.predict(given)
    assert from_arrays["p_bright"] == pytest.approx(from_files["p_bright"], abs=1e-4)
    assert "the region is empty" in empty["error"]
    with pytest.raises(InputError, match="columns 'outline'"):
        model.predict(row["path"])
    with pytest.raises(InputError, match="more than a single image"):
        noctule.export(region_run, tmp_path / "model.onnx")


def test_an_empty_region_names_its_row_and_column(lesions, tmp_path):
    blank = save(tmp_path / "blank.png", np.zeros((64, 64), np.uint8))
    rows = [*lesions[:2], lesions[2] | {"outline": blank}, *lesions[3:]]
    with pytest.raises(InputError, match=r"the region is empty.*row 3, outline"):
        train(rows, tmp_path / "run", roi_column="outline")


def test_a_mask_beside_a_label_is_never_ignored_silently(lesions, tmp_path):
    rows = [row | {"mask": row["outline"]} for row in lesions]
    with pytest.raises(InputError, match="--roi-column mask"):
        noctule.train(rows, tmp_path)
    run = train(rows, tmp_path, task="classification")
    assert "unused by the model: outline and mask" in repr(run)


def test_a_volume_is_judged_in_millimetres_on_any_grid(tmp_path):
    """Both classes have the same numbers of voxels, and the second sequence has another grid."""
    rows = []
    for number in range(18):
        mm, volume = 1 + number % 2, texture(number, (24, 24, 24)).astype(np.int16)
        mask = np.zeros_like(volume)
        mask[8:14, 8:15, 9 : 14 + number // 6] = 1
        affine, coarse = np.diag([mm, mm, mm, 1.0]), np.diag([2 * mm, 2 * mm, 2 * mm, 1.0])
        rows.append(
            {
                "t1": save_nifti(tmp_path / f"a{number}.nii", volume + 90 * mask, affine),
                "t2": save_nifti(tmp_path / f"b{number}.nii", volume[::2, ::-2, ::2], coarse),
                "mask": save_nifti(tmp_path / f"m{number}.nii", mask, affine),
                "label": ("small", "large")[number % 2],
            }
        )
    run = train(rows, tmp_path / "run", path_column=["t1", "t2"], roi_column="mask")
    inputs = run.metrics["cross_validation"]["inputs"]
    assert skill(inputs["Size, shape and texture alone"]) > 0.9
    assert "t2 alone" in inputs
    predicted = noctule.predict(run, rows[:2], tmp_path / "out", explain=True)
    assert [row["predicted"] for row in predicted] == ["small", "large"]
    assert all((predicted.folder / row["heat_map"]).is_file() for row in predicted)
    mask, t2 = (noctule.read_scan(rows[0][name]) for name in ("mask", "t2"))
    mirror = np.diag([-1.0, 1, 1, 1]) + 23 * np.eye(4, k=3)
    flipped = {"mask": noctule.Scan(mask.pixels[::-1] + 1, mask.affine @ mirror)}
    far = {"t2": noctule.Scan(t2.pixels, t2.affine + 200 * np.eye(4, k=3))}
    same, outside = noctule.load(run).predict(rows[0] | flipped, rows[0] | far)
    assert same["p_large"] == pytest.approx(predicted.predictions[0]["p_large"], abs=1e-4)
    assert "the region lies outside it" in outside["error"]


def test_the_report_compares_the_inputs_and_names_unused_columns(run):
    titles = list(run.metrics["cross_validation"]["inputs"])
    assert titles[:4] == ["Images alone", "Clinical columns alone", "path alone", "other alone"]
    assert "What each input contributes" in run.report.read_text("utf-8")
    assert "unused by the model: grade, volume" in repr(run)


def test_a_case_may_lack_any_image_but_not_all(run, rows):
    model = noctule.load(run)
    with pytest.warns(UserWarning, match="'path' is blank for 1 case"):
        (only_second,) = model.predict(rows[1] | {"path": ""})
    assert "lost.png" in model.predict(rows[1] | {"other": "lost.png"})[0]["error"]
    assert only_second["path"] == str(rows[1]["other"])
    assert 0 < only_second["p_ill"] < 1
    with pytest.raises(InputError, match=r"row 1, path and other: the cell is blank"):
        model.predict(rows[1] | {"path": "", "other": "n/a"})


def test_clinical_values_as_people_type_them_give_the_same_model(run, rows, tmp_path):
    def typed(number, row):
        marker = f"{row['marker']}".replace(".", ",") + " ng/ml" * (number % 3 == 0)
        return row | {"marker": marker, "sex": (row["sex"][0].upper(), row["sex"])[number % 3 > 0]}

    messy = [typed(number, row) | {"noise": number} for number, row in enumerate(rows)]
    again = train(messy, tmp_path, **TWO_AND_CLINICAL)
    assert chances(again.predictions) == chances(run.predictions)


def test_unknown_clinical_values_are_imputed_and_new_categories_are_named(run, rows, tmp_path):
    cells = [{"marker": "", "sex": ""}, {"marker": "n/a", "sex": "other"}, {"marker": ">9"}]
    result = noctule.predict(run, [rows[1] | each for each in (*cells, {"marker": 9})], tmp_path)
    blank, unknown, bound, nine = chances(result)
    assert blank == unknown != bound == nine
    assert "In 'sex', 'other' did not occur in training" in repr(result)
    with pytest.warns(UserWarning, match="In 'marker', '999' did not occur"):
        noctule.load(run).predict(rows[1] | {"marker": 999})


def test_bad_clinical_input_names_its_row_and_column(run, rows, tmp_path):
    with pytest.raises(InputError, match="row 8, marker: 'high' is not a number"):
        train([*rows[:7], rows[7] | {"marker": "high"}, *rows[8:]], tmp_path, clinical="marker")
    without = [{key: row[key] for key in row if key != "marker"} for row in rows]
    with pytest.raises(InputError, match="'marker'"):
        noctule.predict(run, without, tmp_path)
    with pytest.raises(InputError, match="--clinical names the column 'label', which --label"):
        train(rows, tmp_path, label_column="label", clinical="label")
    with pytest.raises(InputError, match="no column of labels"):
        train(rows, tmp_path, clinical="label")


def test_a_case_without_its_informative_image_gets_a_wider_interval(rows, tmp_path):
    run = train(rows, tmp_path / "run", path_column=["path", "other"], label_column="volume")
    new = write_study(tmp_path, seed=1, patients=40)
    lacking = noctule.evaluate(run, [row | {"path": ""} for row in new], tmp_path / "out")
    assert lacking.metrics["external"]["coverage"]["value"] > 0.8
    renamed = [{"label": row["noise"], "path": row["path"], "other": ""} for row in new]
    with pytest.raises(InputError, match="The model predicts 'volume'"):
        noctule.evaluate(run, renamed, tmp_path / "renamed")


def test_a_grade_or_a_stage_that_only_held_out_rows_have_changes_nothing(rows, tmp_path):
    staged = [row | {"stage": min(3, int(abs(row["marker"])) // 3)} for row in rows]
    changed = [staged[0] | {"grade": 1.5, "stage": "2a"}, *staged[1:]]
    options = {"label_column": "grade", "task": "ordinal", "clinical": "stage", "set": SETTINGS}
    before, after = (
        noctule.train(each, tmp_path / name, split_by="part", **options).predictions[3::3]
        for name, each in (("before", staged), ("after", changed))
    )
    assert chances(before, "predicted") == chances(after, "predicted")
    np.testing.assert_allclose(chances(before, "p_1"), chances(after, "p_1"), atol=1e-3)


def test_a_grade_beyond_those_of_training_is_never_predicted():
    task = Ordinal(None, None, {"classes": [*"01234"]})
    grades = np.resize([1.0, 2, 3], (30, 1))
    scores = grades - 2 + np.random.default_rng(0).normal(0, 0.2, (30, 1))
    calibration = task.calibrate(scores, grades, np.arange(30), grades)
    predicted = task.outputs(calibration, torch.tensor([[-9.0], [0], [9]]))["predicted"]
    assert predicted.tolist() == [1, 2, 3]


def test_too_few_patients_for_several_inputs_are_refused(rows, tmp_path):
    few = [row | {"label": "ab"[number % 2]} for number, row in enumerate(rows[:6])]
    with pytest.raises(InputError, match="needs those of 4 patients"):
        noctule.train(few, tmp_path, clinical="marker", set=SETTINGS, folds=2)
