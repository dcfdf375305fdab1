"""What would reveal a leak from held-out patients."""

import numpy as np
import pytest
from support import (
    BRIEF,
    BRIEF_FINDERS,
    QUICK,
    changed_sheet,
    read_sheet,
    save,
    texture,
    write_sheet,
    write_squares,
)

import noctule
from noctule.cohort.case import Target
from noctule.cohort.phantoms import write_lesions
from noctule.features import store
from noctule.foundation import workers
from noctule.options import FoldOptions, Layout
from noctule.recipes.catalogue import load_recipe
from noctule.tasks.classification.task import ClassPredictor
from noctule.tasks.segmentation.predictor import LesionPredictor

pytestmark = pytest.mark.usefixtures("tiny_weights")


def at_chance(result):
    estimate = result.metrics["cross_validation"]["balanced_accuracy"]
    return estimate["low"] < 0.5 and estimate["value"] < 0.65


def test_shuffled_labels_score_at_chance(squares, tmp_path):
    labels = np.random.default_rng(0).permutation(["clear", "spot"] * 24)
    sheet = changed_sheet(
        squares, tmp_path / "labels.csv", lambda index, row: {"label": labels[index]}
    )
    assert at_chance(noctule.train(sheet, tmp_path / "run", set=QUICK, folds=3))


def test_random_labels_on_near_identical_slices_score_at_chance_only_by_patient(tmp_path):
    random, rows = np.random.default_rng(0), []
    for number in range(120):
        patient = number // 4
        save(
            tmp_path / f"{number}.png",
            (texture(patient) + random.normal(0, 12, (64, 64))).clip(0, 255).astype(np.uint8),
        )
        rows.append({"path": f"{number}.png", "label": patient % 2, "patient": patient})
    assert at_chance(
        noctule.train(write_sheet(tmp_path / "a.csv", rows), tmp_path / "a", set=QUICK, folds=3)
    )
    # The same scans without their patients show that a leak would have been seen.
    leaky = write_sheet(tmp_path / "b.csv", [{**row, "patient": ""} for row in rows])
    assert not at_chance(noctule.train(leaky, tmp_path / "b", set=QUICK, folds=3))


@pytest.mark.parametrize("recipe", BRIEF)
def test_held_out_labels_change_no_held_out_prediction(recipe, squares, tmp_path):
    def ward_a(name, change):
        sheet = changed_sheet(squares, tmp_path / f"{name}.csv", change)
        result = noctule.train(
            sheet, tmp_path / name, recipe=recipe, set=BRIEF[recipe], split_by="ward"
        )
        return [
            (row["predicted"], row["p_spot"]) for row in result.predictions if row["fold"] == "a"
        ]

    before = ward_a("true", lambda index, row: {})
    assert len(before) == 16
    assert (
        ward_a(
            "changed", lambda index, row: {"label": "spot"} if row["ward"] == "a" and index else {}
        )
        == before
    )


GEOMETRY = ("box", "spacing", "channels", "is_ct", "is_blank")


@pytest.mark.usefixtures("tiny_weights")
@pytest.mark.parametrize("recipe", BRIEF_FINDERS)
def test_held_out_masks_reach_no_detection(recipe, tmp_path, monkeypatch):
    data, kind, given = write_lesions(tmp_path, 6), type(load_recipe(recipe)), set()
    detect = kind.detect
    low = {"outline": -3, "threshold": -3} if recipe == "segment" else {}  # it has hardly learnt

    def watched(self, state, features, *others):
        given.update(name for name in features if not name.startswith("kinds/"))
        return detect(self, state, features, *others)

    def first_half(name, mask):
        def change(index, row):
            wrong = mask if index < 3 else None
            return {"half": index // 3, "mask": tmp_path / (wrong or row["mask"])}

        sheet = changed_sheet(data, tmp_path / f"{name}.csv", change)
        options = {"recipe": recipe, "set": BRIEF_FINDERS[recipe] | low, "split_by": "half"}
        result = noctule.train(sheet, tmp_path / name, **options)
        return [row for row in read_sheet(result.folder / "lesions.csv") if row["fold"] == "0"]

    monkeypatch.setattr(kind, "detect", watched)
    assert first_half("true", None) == first_half("changed", "5-mask.nii.gz") != []
    assert given <= {"points", "features", "rings", "image0", "tokens", "tokens.scale", *GEOMETRY}


@pytest.mark.parametrize("recipe", ["probe", "microbleeds"])
def test_every_command_predicts_on_one_path_that_has_no_target(recipe, tmp_path, monkeypatch):
    write = write_squares if recipe in BRIEF else write_lesions
    data, other = write(tmp_path / "a", 6), write(tmp_path / "b", 2, seed=1)
    kind, given = ClassPredictor if recipe in BRIEF else LesionPredictor, []
    predict = kind.predict

    def watched(self, cases, features):
        given.extend(cases)
        assert not any({"label", "matches", "truth"} & {*each} for each in features or ())
        return predict(self, cases, features)

    monkeypatch.setattr(kind, "predict", watched)
    settings = (BRIEF | BRIEF_FINDERS)[recipe]
    run = noctule.train(data, tmp_path / "run", recipe=recipe, set=settings, folds=2)
    scored = noctule.evaluate(run, other, tmp_path / "scored", same_patients=False).predictions
    new = noctule.predict(run, other, tmp_path / "new").predictions
    assert len(given) == len(run.predictions) + 2 * len(new)
    assert {case.target for case in given} == {Target()}
    for one, same in zip(scored, new, strict=True):
        shared = one.keys() & same.keys()
        assert {c: one[c] for c in shared} == pytest.approx({c: same[c] for c in shared}, abs=1e-3)


def test_one_seed_gives_one_result_whatever_the_workers_and_memory(
    run, squares, tmp_path, monkeypatch
):
    monkeypatch.setattr(workers, "MAX_WORKERS", 1)
    monkeypatch.setattr(store, "MEMORY_BYTES", 0)
    monkeypatch.setenv("NOCTULE_CACHE_GB", "0")
    again, other = (
        noctule.train(squares, tmp_path / str(seed), set=QUICK, folds=3, seed=seed)
        for seed in (0, 1)
    )
    assert again.predictions == run.predictions != other.predictions


def test_test_rows_are_only_scored_and_extra_rows_only_teach(squares, tmp_path):
    def train(name, test_label):
        def change(index, row):
            if index >= 40 or index == 0:  # row 0's patient has another scan in training
                return {"split": "Test", "label": test_label or row["label"]}
            return {"split": "extra" if index >= 32 else "train"}

        return noctule.train(
            changed_sheet(squares, tmp_path / f"{name}.csv", change),
            tmp_path / name,
            set=QUICK,
            folds=3,
        )

    true, changed = train("true", None), train("changed", "spot")
    assert [row["fold"] == "test" for row in true.predictions] == [False] * 31 + [True] * 8
    assert len(true.metrics["audit"]["test_overlap"]) == 1
    assert true.metrics["test"]["count"] == 8
    assert [row["p_spot"] for row in true.predictions] == [
        row["p_spot"] for row in changed.predictions
    ]


def test_a_held_out_patient_is_in_no_training_row(squares, tmp_path):
    from noctule.cohort.cohort import load_cohort
    from noctule.validation.folds import plan_folds

    def change(index, row):  # patients now span sites, and some have an extra row
        return {"site": "abc"[index % 3], "split": "extra" if index % 8 == 1 else "train"}

    cohort = load_cohort(changed_sheet(squares, tmp_path / "labels.csv", change), Layout())
    patients = np.array([case.patient for case in cohort.cases])
    for split_by in (None, "site"):
        plan = plan_folds(cohort, cohort.labels, FoldOptions(repeats=2, split_by=split_by))
        assert sum(len(fold.held_out) for fold in plan) == 2 * 42
        assert not any(set(patients[fold.train]) & set(patients[fold.held_out]) for fold in plan)
