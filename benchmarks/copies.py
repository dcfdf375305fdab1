"""Finding copies: how many are found, whether anyone is joined wrongly, and what it costs."""

import time
from unittest import mock

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

import noctule
from benchmarks.bench import table
from noctule.cohort import cohort, profiles
from noctule.cohort.cohort import load_cohort
from noctule.cohort.copies.fingerprints import fingerprint, recognise
from noctule.options import Layout

SMOOTH = Image.Resampling.BILINEAR
SETS = ("tumour-types", "chest-xray", "knee-grade", "fundus-findings")
COPIED = 400


def augment(image, random):
    """Every change at once, each of a random strength."""
    size = np.array(image.size)
    shift = tuple(random.uniform(-0.1, 0.1, 2) * size)
    image = image.rotate(random.uniform(-25, 25), SMOOTH, translate=shift)
    corner, cut = random.uniform(0, 0.15, (2, 2)) * size
    image = ImageOps.expand(image.crop((*corner, *(size - cut))), int(random.integers(30)))
    image = image.resize(tuple((image.size * random.uniform(0.8, 1.2, 2)).astype(int)), SMOOTH)
    gamma = np.exp(random.uniform(-0.4, 0.4))
    image = image.point(lambda value: 255 * (value / 255) ** gamma)
    image = ImageEnhance.Contrast(image).enhance(random.uniform(0.7, 1.3))
    return image.transpose(int(random.integers(7)))


def write_copies(bench, name, originals):
    """Rows for an augmented JPEG of each original."""
    random, rows = np.random.default_rng(0), []
    (bench.scratch / name).mkdir()
    for number, original in enumerate(originals):
        rows.append({"path": bench.scratch / name / f"{number}.jpg", "label": "a"})
        augment(Image.open(original).convert("L"), random).save(rows[-1]["path"], quality=85)
    return rows


def copies(bench):
    """Augmented copies of real images, hidden among the whole set without any ids."""

    def row(name):
        given = bench.rows(name)
        chosen = np.random.default_rng(0).permutation(len(given))[:COPIED]
        new = write_copies(bench, name, [given[row]["path"] for row in chosen])
        old = [{"path": each["path"], "label": "a"} for each in given]
        both = load_cohort(bench.sheet(name, old + new), Layout(patient_pattern=".+"))
        joined = np.mean(both.groups[chosen] == both.groups[len(old) :])
        seen = fingerprint(both, np.arange(len(old)))
        known = recognise(seen, load_cohort(bench.sheet(name, new), Layout()))[0].mean()
        patients = [each["patient"] for each in (*given, *(given[row] for row in chosen))]
        people = (sorted({patients[row] for row in rows}) for rows in both.copies)
        across = "; ".join(" and ".join(ids) for ids in people if len(ids) > 1)
        return [name, len(old), f"{joined:.1%}", f"{known:.1%}", across or "none"]

    table(["Data", "Images", "`check`", "`evaluate`", "Ids joined"], map(row, SETS))


def copies_cost(bench):
    """Seconds that the search for copies takes, and how `check` grows on augmented real images."""

    def seconds(work):
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    data = bench.data / "tumour-types"
    whole = min(seconds(lambda: noctule.check(data)) for _ in range(3))
    with mock.patch.object(profiles, "Miniature"), mock.patch.object(cohort, "find_copies") as find:
        find.return_value = []
        rest = min(seconds(lambda: noctule.check(data)) for _ in range(3))
    train = bench.command("train", data, "--out", bench.scratch / "cold", cold=True)[0]
    share = f"{(whole - rest) / (train - whole + rest):.1%}"
    table(["Copies in tumour-types", "Cold `train`", "Added"], [[whole - rest, train, share]])
    originals = [each["path"] for name in SETS for each in bench.rows(name)]
    rows = write_copies(bench, "many", [path for path in originals[:3000] for _ in range(10)])
    table(
        ["Images, ten of each picture", "`check`, s"],
        (
            [count, bench.command("check", bench.sheet("many", rows[:count]))[0]]
            for count in (3000, 30_000)
        ),
    )


BENCHMARKS = [copies, copies_cost]
