import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from support import save, save_dicom, texture, write_sheet

import noctule
from noctule.cohort.cohort import load_cohort
from noctule.cohort.copies.fingerprints import fingerprint, recognise
from noctule.cohort.linking import DisjointSets
from noctule.cohort.phantoms import head
from noctule.options import Layout


def phantom(seed):
    return (255 * head((160, 160), np.random.default_rng(seed))[0]).astype(np.uint8)


@pytest.fixture
def copied(tmp_path):
    for seed in range(20):
        save(tmp_path / f"train/a/{seed}.png", phantom(seed))
    save(tmp_path / "train/b/exact.bmp", phantom(0))
    save(tmp_path / "train/a/recompressed.jpg", phantom(1), quality=60)
    save(
        tmp_path / "train/a/resized.png", np.asarray(Image.fromarray(phantom(2)).resize((120, 110)))
    )
    save(tmp_path / "test/a/flipped.png", phantom(3)[:, ::-1])
    save(tmp_path / "test/a/new.png", phantom(99))
    return tmp_path


def test_copies_are_found_and_lookalikes_are_not(copied):
    audit = noctule.check(copied)
    names = sorted(
        sorted(path.split("/")[-1].split(".")[0] for path in paths) for paths in audit.duplicates
    )
    assert names == [["0", "exact"], ["1", "recompressed"], ["2", "resized"], ["3", "flipped"]]
    assert audit.conflicting_duplicates == [["train/a/0.png", "train/b/exact.bmp"]]
    assert audit.test_overlap == ["test/a/flipped.png"]
    assert any("per image" in problem for problem in audit.problems)


def test_fingerprints_recognise_the_same_copies(copied):
    cohort = load_cohort(copied, Layout())
    originals = np.flatnonzero([case.source.path.stem.isdigit() for case in cohort.cases])
    pictured, _ = recognise(fingerprint(cohort, originals), cohort)
    assert [case.path for case, seen in zip(cohort.cases, pictured, strict=True) if not seen] == [
        "test/a/new.png"
    ]


def test_one_outline_with_other_noise_is_no_copy_but_a_picture_with_a_mark_burnt_in_is(tmp_path):
    disc = 150.0 * (np.hypot(*np.ogrid[-48:48, -48:48]) < 40) + 40
    for seed in range(6):
        noise = np.random.default_rng(seed).normal(0, 6, disc.shape)
        save(tmp_path / f"a/{seed}.png", (disc + noise).astype(np.uint8))
    marked = phantom(0)
    marked[60:68, 50:58] = 255
    save(tmp_path / "b/plain.png", phantom(0))
    save(tmp_path / "b/marked.png", marked)
    assert noctule.check(tmp_path).duplicates == [["b/marked.png", "b/plain.png"]]


def test_copies_join_patients_but_blank_slices_do_not(tmp_path):
    pictures = {
        "p": [texture(0), texture(0) * 0],
        "q": [texture(0), texture(1)],
        "r": [texture(2), texture(0) * 0],
    }
    for patient, both in pictures.items():
        for number, pixels in enumerate(both):
            save(tmp_path / f"a/{patient}/{number}.png", pixels)
    assert load_cohort(tmp_path, Layout()).groups.tolist() == [0, 0, 0, 0, 1, 1]


@given(st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), min_size=1, max_size=15))
def test_components_agree_with_scipy(links):
    graph = coo_array((np.ones(len(links)), tuple(zip(*links, strict=True))), shape=(12, 12))
    np.testing.assert_array_equal(
        DisjointSets(12, links).numbers(), connected_components(graph, directed=False)[1]
    )


@pytest.mark.parametrize(
    "cue", [None, "size", "bit depth", "border", "Manufacturer", "ward", "age"]
)
def test_each_kind_of_shortcut_is_found_and_none_is_invented(tmp_path, cue):
    random, rows = np.random.default_rng(0), []
    for number in range(60):
        ill = number % 3 == 0
        gives = {
            name: ill if name == cue else random.random() < 0.5
            for name in ("size", "bit depth", "border", "Manufacturer", "ward", "age")
        }
        pixels = texture(number, (64, 65 + number if gives["size"] else 64))
        pixels[:3] = pixels[-3:] = 250 if gives["border"] else 0
        save_dicom(
            tmp_path / f"{number}",
            pixels.astype(np.uint16 if gives["bit depth"] else np.uint8),
            Manufacturer="AB"[gives["Manufacturer"]],
        )
        rows.append(
            {
                "path": number,
                "label": ill,
                "patient": number,
                "ward": gives["ward"],
                "age": 30 + 30 * gives["age"] + random.integers(25),
            }
        )
    found = noctule.check(write_sheet(tmp_path / "labels.csv", rows)).shortcuts
    assert [cue in shortcut.cue for shortcut in found] == [True] * bool(cue)


def test_a_cue_that_only_identifies_patients_is_no_shortcut(tmp_path):
    for number in range(60):
        patient = number // 5
        save(
            tmp_path / f"{patient % 2}/{patient}/{number}.png", texture(number, (64, 64 + patient))
        )
    assert noctule.check(tmp_path).shortcuts == []
