"""Reading the other columns, finding shortcuts in them or the pictures, and weighting them out."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from sklearn.metrics import roc_auc_score, roc_curve
from support import save, save_dicom, texture

import noctule
from noctule.cohort.cohort import load_cohort
from noctule.cohort.phantoms import head
from noctule.cohort.shortcuts import Side, class_sides, find_confounds
from noctule.cohort.variables import read_variable, site_column
from noctule.options import Layout
from noctule.scans.marks import find_marks
from noctule.validation.overlap import find_overlap, overlap_weights

COUNT = 120


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """Patients of whom the ill are 25 years older. Nothing else follows the label."""
    folder, random = tmp_path_factory.mktemp("rows"), np.random.default_rng(0)
    return [
        {
            "path": save(folder / f"{n}.png", texture(n, (48, 48 + random.integers(4)))),
            "patient": f"p{n}",
            "label": ("well", "ill")[n % 2],
            "age": round(random.normal(45 + 25 * (n % 2), 12)),
            "sex": random.choice(["F", "f", "female", "M", "male"]),
            "weight": round(random.normal(75, 10), 1),
            "scanner": random.choice([*"abc"]),
        }
        for n in range(COUNT)
    ]


@pytest.mark.parametrize("cell", [50, "n/a", "", ">90", "fifty"])
def test_a_gap_in_age_is_found_whatever_one_cell_holds(rows, cell):
    (shortcut,) = noctule.check([rows[0] | {"age": cell}, *rows[1:]]).shortcuts
    assert shortcut.cue == "the column 'age'"
    false, found, _ = roc_curve([r["label"] == "ill" for r in rows], [r["age"] for r in rows])
    assert shortcut.found - shortcut.mistaken == pytest.approx(max(found - false), abs=0.04)


@pytest.mark.parametrize(
    ("target", "options"),
    [
        (lambda age: {"label": age / 3 + 0.1}, {}),
        (lambda age: {"label": min(age // 20, 3)}, {"task": "ordinal"}),
        (lambda age: {"a": int(age > 60), "b": age % 2}, {"label_column": ["a", "b"]}),
        (lambda age: {"label": 1, "months": 120 - age}, {"time_column": "months"}),
    ],
)
def test_every_kind_of_target_is_audited(rows, target, options):
    plain = [{key: row[key] for key in row if key != "label"} for row in rows]
    audit = noctule.check([row | target(row["age"]) for row in plain], **options)
    assert [each.cue for each in audit.shortcuts] == ["the column 'age'"]


@pytest.mark.parametrize(("patients", "classes"), [(12, 2), (20, 2), (24, 3), (40, 4)])
def test_random_labels_seldom_raise_a_shortcut(rows, patients, classes):
    random, raised = np.random.default_rng(0), 0
    people = np.sort(np.r_[np.arange(patients), random.integers(patients // 2, size=patients)])
    own = [rows[p] | {"path": rows[n]["path"]} for n, p in enumerate(people)]
    cohort = load_cohort(own, Layout())
    for _ in range(100):
        labels = random.permutation(np.arange(patients) % classes)[people]
        sides = [Side(str(k), (labels == k) * 1.0) for k in range(classes - (classes == 2))]
        raised += bool(find_confounds(cohort, sides))
    assert raised <= 5


def test_lettering_in_one_class_is_found_and_anatomy_is_no_lettering(tmp_path):
    random = np.random.default_rng(0)
    for number in range(40):
        picture = Image.fromarray(np.uint8(255 * head((160, 160), random)[0]))
        assert not len(find_marks(np.float32(picture)))
        if number % 2:
            ImageDraw.Draw(picture).text(random.integers(12, 110, 2).tolist(), "AP 3", fill=255)
        save(tmp_path / f"{'ab'[number % 2]}/{number}.jpg", np.asarray(picture), quality=85)
    assert [(each.cue[:9], each.label) for each in noctule.check(tmp_path).shortcuts] == [
        ("lettering", "b")
    ]


def test_under_the_weights_age_no_longer_helps(rows):
    cohort = load_cohort(rows, Layout())
    ill, ages = np.arange(COUNT) % 2, [row["age"] for row in rows]
    (confound,) = find_confounds(cohort, [Side("ill", ill * 1.0)])
    weights = find_overlap([confound], np.arange(COUNT), cohort.groups, 2).weights
    assert roc_auc_score(ill, ages) > 0.9
    assert roc_auc_score(ill, ages, sample_weight=weights) < 0.65
    apart = find_overlap([confound._replace(strata=ill)], np.arange(COUNT), cohort.groups, 2)
    assert (apart.inseparable, apart.weights.any()) == (["ill"], False)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), min_size=1, max_size=60))
def test_overlap_weights_give_each_level_the_same_weight_in_a_stratum(pairs):
    strata, levels = np.array(pairs).T
    weights = overlap_weights(strata, levels)
    for stratum in set(strata):
        totals = [weights[(strata == stratum) & (levels == k)].sum() for k in set(levels)]
        assert totals == pytest.approx([totals[0]] * len(totals))
        assert (totals[0] > 0) == (set(levels[strata == stratum]) == set(levels))


@pytest.mark.parametrize(
    "dates", [["2021-03-04", "2020-11-30"], ["4/3/21", "30/11/20"], ["20210304", "4 Mar 2021"]]
)
def test_dates_make_no_subgroups(dates):
    assert read_variable("when", dates * 10).subgroups == {}


@given(st.lists(st.floats(-1e6, 1e6, width=32), min_size=8, max_size=80, unique=True))
def test_bands_hold_every_number_once(numbers):
    bands = read_variable("x", [*map(repr, numbers), "n/a"]).subgroups
    assert (np.sum([*bands.values()], axis=0) == 1).all()
    assert len(bands) <= 5


def test_the_table_of_characteristics_joins_spellings(rows):
    table = noctule.check([rows[0] | {"age": "n/a"}, *rows[1:]]).characteristics["class"]
    ill = [row for row in rows if row["label"] == "ill"]
    assert (table["parts"], table["scans"]) == (["ill", "well"], [120, 60, 60])
    quartiles = np.percentile([row["age"] for row in ill], [25, 50, 75])
    assert table["numbers"]["age"][1] == {"quartiles": pytest.approx(quartiles), "unknown": 0}
    assert table["numbers"]["age"][2]["unknown"] == 1
    women, _ = table["categories"]["sex"].values()
    assert women[1] == sum(row["sex"][0] in "Ff" for row in ill)


def test_dicom_tags_give_age_sex_and_site(tmp_path):
    for n in range(16):
        tags = {"PatientAge": f"0{30 + n}Y", "PatientSex": "FM"[n % 2], "PatientID": f"id{n}x"}
        file = tmp_path / f"{'ab'[n // 2 % 2]}/{n}.dcm"
        save_dicom(file, texture(n), InstitutionName=("East", "West")[n // 8], **tags)
    table = noctule.check(tmp_path).characteristics["site (DICOM)"]
    assert table["parts"] == ["East", "West"]
    assert [each["quartiles"][1] for each in table["numbers"]["age (DICOM)"]] == [37.5, 33.5, 41.5]
    assert table["categories"]["sex (DICOM)"]["F"] == [8, 4, 4]


@pytest.mark.parametrize(
    ("heading", "cell", "in_headline"),
    [
        ("country", lambda ill, n: ("Italy", "Peru")[ill], [True]),
        ("seen", lambda ill, n: f"2020-{1 + 6 * ill + n % 5:02}-{1 + n % 28}", [True]),
        ("seen", lambda ill, n: f"{1 + n % 28}/{1 + n % 12}/{15 + 5 * ill}", [True]),
        ("dx", lambda ill, n: ("healthy", "tumour")[ill], [False]),
        ("image_no", lambda ill, n: 1000 * ill + n, []),
        ("Pt initials", lambda ill, n: ("AB", "CD")[ill], []),
    ],
)
def test_a_heading_tells_an_origin_from_a_finding_and_an_id(rows, heading, cell, in_headline):
    own = [row | {"age": 50, heading: cell(n % 2, n)} for n, row in enumerate(rows)]
    found = find_confounds(load_cohort(own, Layout()), [Side("ill", np.arange(COUNT) % 2.0)])
    assert [not each.is_finding for each in found] == in_headline


def test_one_usual_size_is_inseparable_from_other_sizes_on_both_sides_of_it(tmp_path):
    for n in range(60):
        save(tmp_path / f"{'ab'[n % 3 > 0]}/{n}.png", texture(n, (64, 64 if n % 3 else 35 + n)))
    cohort = load_cohort(tmp_path, Layout())
    found = find_confounds(cohort, class_sides(cohort))
    assert find_overlap(found, np.arange(60), cohort.groups, 2).inseparable == ["a"]


def test_a_hospital_comes_before_a_site_and_patients_numbers_are_no_sites(rows):
    def column(**cells):
        own = [row | {name: cell(n) for name, cell in cells.items()} for n, row in enumerate(rows)]
        return site_column(load_cohort(own[:24], Layout()).cases)

    assert column(site=lambda n: n % 3, hospital=lambda n: n % 2) == "hospital"
    assert column(hospital=lambda n: "", source=lambda n: n % 2) == "source"
    assert column(centre_id=lambda n: 500 + 7 * n) is None
    assert column(site=lambda n: ("St Mary", "St. Mary")[n % 2]) is None
