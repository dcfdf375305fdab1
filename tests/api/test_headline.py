"""The first sentence gives the figure to expect, and the report has what reviewers ask for."""

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, recall_score
from support import BRIEF, read_sheet, save, texture, write_squares

import noctule
from noctule import InputError

pytestmark = pytest.mark.usefixtures("tiny_weights")
PROBE = {"recipe": "probe", "set": BRIEF["probe"]}


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """A third of the patients have a square, which is too faint to be found every time."""
    folder, random, rows = tmp_path_factory.mktemp("faint"), np.random.default_rng(0), []
    for number in range(90):
        pixels, is_ill = texture([3, number]), number % 3 == 0
        pixels[20:44, 20:44] += np.uint8(random.uniform(0, 70) * is_ill)
        rows.append(
            {
                "path": save(folder / f"{number}.png", pixels),
                "patient": f"p{number}",
                "label": "ill" if is_ill else "healthy",
                "age": random.integers(20, 90),
                "sex": random.choice(["F", "female", "M"]),
                "seen": f"2020-0{1 + number % 4}-01",
                "Hospital": ("East", "east ", "West", "West")[number % 4],
            }
        )
    return rows


@pytest.fixture(scope="module")
def sited(rows, tiny_weights, tmp_path_factory):
    return noctule.train(rows, tmp_path_factory.mktemp("sited"), folds=2, **PROBE)


def test_each_site_is_left_out_unasked_as_split_by_would(sited, rows, tmp_path):
    asked = noctule.train(rows, tmp_path, split_by="hospital", **PROBE)
    table = read_sheet(sited.folder / "predictions_by_site.csv")
    assert [float(r["p_ill"]) for r in table] == [r["p_ill"] for r in asked.predictions]
    score = balanced_accuracy_score(*([r[n] for r in table] for n in ("label", "predicted")))
    assert sited.metrics["by_site"]["balanced_accuracy"]["value"] == pytest.approx(score)
    pooled = sited.metrics["cross_validation"]["balanced_accuracy"]["value"]
    first = sited.summary().headline[0]
    assert all(words in first for words in (f"{pooled:.1%}", f"{score:.1%}", "each of 2 sites"))
    assert "by_site" not in asked.metrics


def test_sites_can_be_named_grouped_or_skipped(rows, tmp_path):
    def train(name, site, **options):
        changed = [row | {"Hospital": "", "town": site(n, row)} for n, row in enumerate(rows)]
        return noctule.train(
            changed, tmp_path / name, folds=2, site_column="town", **PROBE, **options
        )

    many = train("many", lambda n, row: f"t{n % 10}" if n else "n/a")
    assert [many.metrics["by_site"][key] for key in ("fits", "count")] == [6, 89]
    assert "lacks 1 scan whose site is unknown" in repr(many)
    assert "are one site" in repr(train("typo", lambda n, row: ("St Mary", "St Marys")[n % 2]))
    assert "by_site" not in train("tiny", lambda n, row: "abc"[(n > 83) + (n > 86)]).metrics
    apart = train("apart", lambda n, row: row["label"])
    assert "no result by 'town'" in repr(apart)
    assert "cannot be told apart from their source" in apart.summary().headline[0]
    assert apart.metrics["without_shortcuts"]["inseparable"] == ["ill"]
    with pytest.raises(InputError, match="Hospital"):
        noctule.train(rows, tmp_path / "none", site_column="hopital", **PROBE)


def test_a_model_that_learnt_only_a_shortcut_is_at_chance_in_the_first_sentence(rows, tmp_path):
    random, marked = np.random.default_rng(1), []
    for number in range(150):
        is_ill, pixels = number % 2, texture([4, number])
        if is_framed := random.random() < (0.85 if is_ill else 0.15):
            pixels = np.pad(pixels, 6, constant_values=255)
        path = save(tmp_path / f"{number}.png", pixels)
        marked.append({"path": path, "patient": number, "label": is_ill, "framed": is_framed})
    run = noctule.train(marked, tmp_path / "run", folds=2, **PROBE)
    fair = run.metrics["without_shortcuts"]["balanced_accuracy"]
    assert run.metrics["cross_validation"]["balanced_accuracy"]["value"] > 0.75
    assert fair["low"] < 0.5 < fair["high"]
    assert f"cannot help, balanced accuracy was {fair['value']:.1%}" in run.summary().headline[0]


def test_the_report_has_what_the_checklists_ask_for(sited):
    page, main = sited.report.read_text("utf-8"), sited.metrics["cross_validation"]
    titles = ["Flow of scans", "Characteristics by Hospital", "Decision curve", "By age"]
    assert all(page.count(title) > 1 for title in titles)  # also in the checklist
    assert list(main["by_column"]) == ["age", "sex", "Hospital"]
    assert len(main["by_column"]["sex"]) == 2
    assert "Only the authors can answer this" in page
    assert f"called from a probability of {main['shares']['ill']:.0%}" in repr(sited)
    assert main["shares"]["ill"] == pytest.approx(1 / 3, abs=0.02)


def test_evaluate_validates_the_threshold_that_predict_uses(run, tmp_path):
    sheet = write_squares(tmp_path, 10, seed=5)
    for number in range(2, 20, 4):  # these lose their square
        save(tmp_path / f"images/{number}.png", texture([6, number]))
    scored = noctule.evaluate(run, sheet, tmp_path / "a", sensitivity=0.1, same_patients=False)
    plain = noctule.evaluate(run, sheet, tmp_path / "b", same_patients=False)
    predicted = noctule.predict(run, sheet, tmp_path / "c", sensitivity=0.1)
    called = [row["predicted"] for row in scored.predictions]
    assert [row["predicted"] for row in predicted] == called
    assert [row["predicted"] for row in plain.predictions] != called
    external, labels = scored.metrics["external"], [row["label"] for row in scored.predictions]
    assert external["threshold"] == predicted.predictions[0]["threshold"]
    recall = recall_score(labels, called, pos_label="spot")
    assert external["per_class"]["spot"]["sensitivity"]["value"] == recall
    assert "set in training for a sensitivity of 10.0%" in repr(scored)


def test_only_a_model_above_chance_accuses_a_label(run, tmp_path):
    sheet = write_squares(tmp_path, 10, seed=5)
    rows = [row | {"path": tmp_path / row["path"]} for row in read_sheet(sheet)]

    def accused(wrong):
        other = {"spot": "clear", "clear": "spot"}
        changed = [r | {"label": other[r["label"]]} if n < wrong else r for n, r in enumerate(rows)]
        scored = noctule.evaluate(run, changed, tmp_path / str(wrong), same_patients=False)
        is_shown = "Likely label errors" in scored.report.read_text("utf-8")
        return len(scored.metrics["external"]["likely_label_errors"]), is_shown

    alone = noctule.evaluate(run, rows[2:4] + rows[6:8], tmp_path / "one", same_patients=False)
    assert "guessing would give 100%" in repr(alone)
    assert accused(12) == (0, False)
    assert accused(1) == (1, True)
