"""Test how patients are identified. The true patient of row `n` is `n // EACH`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components
from support import QUICK, save, save_dicom, texture, write_sheet

import noctule
from noctule import InputError
from noctule.cli import main
from noctule.cohort.cohort import load_cohort
from noctule.options import Layout

PEOPLE, EACH = 12, 4
ROWS = range(PEOPLE * EACH)
SURNAMES = "Abe Bauer Chen Diaz Eze Fischer Gupta Haddad Ito Jones Kim Lopez".split()  # noqa: SIM905


def fields(n):
    """Return the template fields of row `n`, such as person `p`, visit `v`, label `c`, site `s`."""
    p = n // EACH
    return {"n": n, "p": p, "v": n % EACH, "c": "ab"[p % 2], "s": p % 3, "name": SURNAMES[p]} | {
        "year": 2010 + n % 7,
        "view": ("front", "side", "top", "back")[n % EACH],
        "town": ("Bonn", "Lyon", "Oslo")[p % 3],
        "half": n // 2,
        "zeros": ("", "_", " 00", "-0")[n % EACH],
    }


def in_folders(folder, template, **layout):
    for n in ROWS:
        save(folder / template.format(**fields(n)), texture(n, (24, 24)))
    return load_cohort(folder, Layout(**layout))


def with_sheet(folder, path="{n}.png", tags=None, layout=None, **columns):
    rows = []
    for n in ROWS:
        row = {
            k: v.format(**fields(n)) for k, v in {"path": path, "label": "{c}", **columns}.items()
        }
        if tags:
            own = {name: value.format(**fields(n)) for name, value in tags.items()}
            save_dicom(folder / row["path"], texture(n, (24, 24)), **own)
        else:
            save(folder / row["path"], texture(n, (24, 24)))
        rows.append(row)
    return load_cohort(write_sheet(folder / "labels.csv", rows), Layout(**layout or {}))


def assert_true_people(cohort):
    assert not cohort.patients.doubt
    truth = [int(case.source.path.stem.rpartition("_")[2]) // EACH for case in cohort.cases]
    assert len({*zip(truth, cohort.groups, strict=True)}) == len({*cohort.groups}) == PEOPLE
    assert len({case.patient for case in cohort.cases}) >= PEOPLE


@pytest.mark.parametrize(
    "template",
    [
        "{c}/{name}/{n}.png",
        "{c}/{year}/P{p}/{n}.png",
        "{c}/{year}/{name}/{n}.png",
        "{c}/{name}/{year}/{n}.png",
        "{c}/{name}/{year}-03-1{v}/{n}.png",
        "{c}/{name}/visit {v}/T1/{n}.png",
        "{c}/{name}/{view}/{n}.png",
        "{c}/{name}/1.2.840.{n}/{n}.png",
        "{c}/images/{name}/{n}.png",
        "{c}/site{s}/{p:03}/{n}.png",
        "{c}/Hospital {town}/{name}/{n}.png",
        "{c}/{town}/patient {p}/{n}.png",
        "{c}/{town}/P{p}/{n}.png",
        "{c}/T1/{name}/{n}.png",
        "{c}/{name}_visit{v}/{n}.png",
        "{c}/{name}_{year}-03-1{v}/{n}.png",
        "{c}/{name} {view}/{n}.png",
        "{c}/MS{p:03}_{v}/{n}.png",
        "{c}/P{p}-followup{v}/{n}.png",
        "{c}/20{p:02}/{n}.png",
        "{c}/OAS300{p:02}_MR_d0{v}29/{n}.png",
        "{c}/{year}-03-1{v}_{name}/{n}.png",
        "{c}/visit{v}_{name}/{n}.png",
        "{c}/{name} {v} Mar {year}/{n}.png",
        "{c}/{name} ({v})/{n}.png",
        "{c}/MS{p:03}V{v}/{n}.png",
        "{c}/{year}-01/{name}/{n}.png",
        "{c}/CT{p:03}/{n}.png",
        "{c}/study_{p:04}/{n}.png",
        "{c}/0{s}-{p:03}/{n}.png",
        "{c}/p1{s}/p1{s}{p:04}/s{n}/{n}.png",
        "{c}/img_P{p:03}_{n}.png",
        "{c}/patient{zeros}{p}_{n}.png",
        "{c}/sub-{name}_ses-{v}_{n}.png",
        "{c}/person{p}_{n}.png",
        "{c}/P{p:02}_{n}.png",
    ],
)
def test_a_person_is_found_at_any_depth(tmp_path, template):
    assert_true_people(in_folders(tmp_path, template))


@pytest.mark.parametrize(
    "template",
    [
        "{c}/{town}/{name}/{n}.png",
        "{c}/{view}/{n}.png",
        "{c}/{year}/{n}.png",
        "{c}/{name} {view} {v}/{n}.png",
    ],
)
def test_real_doubt_stops_and_names_the_option_that_settles_it(tmp_path, template):
    in_folders(tmp_path / "d", template)
    with pytest.raises(InputError, match=r"may be patients.*--patient-column.*--patient-pattern"):
        noctule.train(tmp_path / "d", tmp_path / "run")
    assert "may be patients" in noctule.check(tmp_path / "d").problems[0]
    assert len({*load_cohort(tmp_path / "d", Layout(patient_pattern=".+")).groups}) == len(ROWS)


@pytest.mark.parametrize("template", ["{c}/T{v}/{n}.png", "{c}/site{s}/P{n}.png"])
def test_sequences_sites_and_camera_numbers_are_no_patients(tmp_path, template):
    cohort = in_folders(tmp_path, template.replace("T{v}", "T1_{v}"))
    assert (cohort.patients.origin, cohort.patients.doubt) == ("", "")


@pytest.mark.parametrize(
    "given",
    [
        {"case_id": "C{n}", "path": "sub-{p}/{n}.png"},
        {"case_id": "C{n}", "path": "scans/{name}/{n}.png"},
        {"case_id": "C{n}", "MRN": "{p}"},
        {"case_id": "C{half}", "path": "{name}/{n}.png"},
        {"patient": "{n}", "tags": {"PatientID": "X{p}"}},
        {"patient": "{n}", "tags": {"PatientID": "{n}", "StudyInstanceUID": "1.{p}"}},
        {"patient": "V{half}", "tags": {"PatientID": "X{p}"}},
        {"case": "{n}", "tags": {"PatientID": "{p}"}, "layout": {"patient_column": "case"}},
        {"Subject": "{half}", "Participant ID": "{p}"},
        {"Study ID": "S{p}"},
        {"Patienten-Nr.": "{p}"},
        {"ID": "{p}"},
        {"id": "{n}", "Patient MRN": "{p}"},
        {"deid_patient_id": "{p}"},
        {"N° patient": "{p}"},
        {"case_submitter_id": "{p}"},
        {"tags": {"PatientID": "{n}", "OtherPatientIDs": "{p}"}},
        {"path": "{name}/{view}/{n}.png"},
        {"tags": {"PatientID": "Anonymous", "PatientName": "{name}^A"}},
        # Values that name a site, a trial or a visit number must not merge patients.
        {"patient": "{p}", "path": "{town}/{n}.png"},
        {"patient": "{p}", "Study ID": "{v}"},
        {"patient": "{p}", "tags": {"PatientID": "{town}"}},
        {"patient": "{p}", "tags": {"PatientID": "1", "StudyInstanceUID": "1.2"}},
        {"patient": "{p}", "MRN": "n/a", "Name": "Anonymous"},
        {"case_id": "{p}", "pT": "{v}", "First name": "{town}", "scanner_id": "{s}"},
        {"patient": "{p}", "path": "{year}-01-01/{n}.png"},
    ],
    ids=str,
)
def test_the_evidence_is_joined(tmp_path, given):
    assert_true_people(with_sheet(tmp_path, **given))


def test_ids_that_contradict_each_other_stop_until_one_is_named(tmp_path):
    given = {"case_id": "{n}", "tags": {"PatientID": "{town}"}}
    doubt = with_sheet(tmp_path, **given).patients.doubt
    assert "DICOM PatientID, the scans belong to only 3" in doubt
    settled = with_sheet(tmp_path, **given, layout={"patient_column": "case_id"}).patients
    assert (settled.doubt, len({*settled.people}), len(settled.notes)) == ("", len(ROWS), 1)


def test_names_join_scans_but_stay_out_of_every_output(tmp_path, tiny_weights, capsys):
    columns = {"Patient name": "{name}, Test", "Accession": "A{n}", "Surname": "{name}"}
    cohort = with_sheet(tmp_path, tags={"PatientName": "Test^{name}"}, **columns)
    assert_true_people(cohort)
    messages = []
    noctule.train(
        tmp_path, tmp_path / "run", set=QUICK, folds=2, progress=lambda *a: messages.append(a[0])
    )
    main(["check", str(tmp_path / "labels.csv"), "--json"])
    assert any("Patients are taken from the column 'Accession', the names" in m for m in messages)
    written = [file.read_bytes().lower() for file in (tmp_path / "run").iterdir()]
    for content in (*written, capsys.readouterr().out.lower().encode()):
        assert not any(name in content for name in (b"fischer", b"haddad"))


def test_one_person_under_two_ids_keeps_both_and_is_pointed_out(tmp_path):
    cohort = with_sheet(tmp_path, patient="V{half}", tags={"PatientID": "X{p}"})
    assert [case.patient for case in cohort.cases[:4]] == ["V0", "V0", "V1", "V1"]
    audit = noctule.check(tmp_path)
    assert (audit.patients, audit.patients_from) == (12, "the column 'patient' and DICOM PatientID")
    assert "12 patients under several ids, such as V0 and V1" in audit.problems[0]


def test_a_person_with_very_many_visits_stays_whole(tmp_path):
    ids = ["ill"] * 28 + [f"X{n // 2}" for n in range(20)]
    rows = [
        {
            "path": save(tmp_path / f"{n}.png", texture(n)),
            "label": "a",
            "subject": n // 2,
            "MRN": mrn,
        }
        for n, mrn in enumerate(ids)
    ]
    groups = load_cohort(write_sheet(tmp_path / "labels.csv", rows), Layout()).groups
    assert np.bincount(groups).tolist() == [28] + [2] * 10


def test_row_numbers_neither_settle_a_doubt_nor_make_patients_known(tmp_path):
    assert with_sheet(tmp_path, "{town}/{name}/{n}.png", ID="{n}").patients.doubt
    with_sheet(tmp_path, ID="{n}", tags={"StudyInstanceUID": "1.{n}"}, Wer="W{p}")
    problem = noctule.check(tmp_path).problems[0]
    assert problem.startswith("No patient is known")
    assert problem.endswith("Perhaps --patient-column 'Wer' is right.")


def test_a_pattern_is_suggested_for_ids_in_file_names_and_works(tmp_path):
    in_folders(tmp_path, "{c}/CNV-10{p}-{v}.png")
    pattern = noctule.check(tmp_path).problems[0].split("'")[-2]
    assert len({*load_cohort(tmp_path, Layout(patient_pattern=pattern)).groups}) == PEOPLE


def test_an_option_switches_off_hints(tmp_path):
    given = {"path": "{name}/{n}.png", "patient": "{n}"}
    assert len({*with_sheet(tmp_path, **given).groups}) == PEOPLE
    assert len({*with_sheet(tmp_path, **given, layout={"patient_column": "patient"}).groups}) == 48


def test_a_column_of_names_gives_way_to_one_of_ids(tmp_path):
    cohort = with_sheet(tmp_path, Patient="{name}, Jo", MRN="M{p}")
    assert {case.patient for case in cohort.cases} == {f"M{p}" for p in range(PEOPLE)}


def test_a_column_option_is_not_ignored_for_class_folders(tmp_path):
    with pytest.raises(InputError, match="--patient-column is for a label sheet"):
        in_folders(tmp_path, "{c}/{n}.png", patient_column="who")


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    return [save(folder / f"{n}.png", texture(n, (16, 16))) for n in range(16)]


@given(st.lists(st.tuples(st.integers(1, 40), st.integers(1, 60)), min_size=16, max_size=16))
def test_groups_are_the_components_of_all_ids_or_the_user_is_told(pictures, ids):
    rows = [
        {"path": path, "label": "a", "patient": one, "MRN": other}
        for path, (one, other) in zip(pictures, ids, strict=True)
    ]
    cohort = load_cohort(write_sheet(pictures[0].with_name("sheet.csv"), rows), Layout())
    ids = np.array(ids)[:, : 1 if len({other for _, other in ids}) == 1 else 2]
    expected = connected_components((ids[:, None] == ids).any(axis=2))[1]
    assert cohort.patients.notes or cohort.patients.doubt or (cohort.groups == expected).all()
