"""Reading, and growth to large inputs."""

from functools import partial
from itertools import chain

import nibabel
import numpy as np
from PIL import Image

import noctule
from benchmarks import plain
from benchmarks.bench import score, table
from benchmarks.problems import least_seconds
from noctule.cohort.phantoms import head, lesion, write_lesions, write_phantoms


def reading(bench):
    """`check` beside just decoding the same files on one core, in seconds."""
    sets = {name: bench.data / name for name in ("tumour-folders", "chest-xray")}
    random = np.random.default_rng(0)
    for count, side, kind in ((3000, 256, "jpg"), (30_000, 256, "jpg"), (60, 2000, "png")):
        sets[f"{count:,} textures, {side} px {kind.upper()}"] = folder = (
            bench.scratch / f"check-{count}"
        )
        for label in range(2):
            (folder / f"{label}").mkdir(parents=True)
        for number in range(count):
            texture = Image.fromarray(random.integers(256, size=(48, 48), dtype=np.uint8))
            texture.resize((side, side)).save(
                folder / f"{number % 2}/{number}.{kind}", quality=90, compress_level=1
            )

    def row(name, folder):
        files = [file for file in folder.rglob("*.*") if file.suffix != ".csv"]
        repeats = 3 if len(files) < 10_000 else 1
        decoding = least_seconds(lambda: plain.decode(files), repeats)
        ours = least_seconds(lambda: noctule.check(folder), repeats)
        return [name, decoding, ours, ours / decoding, bench.command("check", folder)[0]]

    table(
        ["Data", "Decoding", "`noctule.check`", "Ratio", "Whole command"],
        (row(*each) for each in sets.items()),
    )


def volumes(bench):
    """Classifying head phantoms of 160 x 128 x 72; half have one lesion of 5 mm radius."""
    random, rows, affine = np.random.default_rng(0), [], np.diag([1.4, 1.4, 2.2, 1])
    for patient in range(300):
        values, deep = head((160, 128, 72), random)
        if patient % 2:
            values += 0.3 * np.exp(-(lesion(deep, 3, random) ** 4))
        values += 0.02 * random.standard_normal(values.shape, np.float32)
        file = bench.scratch / f"{patient}.nii"
        nibabel.save(nibabel.Nifti1Image((1000 * abs(values)).astype(np.int16), affine), file)
        rows.append({"path": file, "label": patient % 2, "patient": patient})

    def row(count):
        name = f"volumes-{count}"
        arguments = (bench.sheet(name, rows[:count]), "--out", bench.work / name, "--overwrite")
        measured = bench.command("train", *arguments, cold=True)
        return [count, *measured, score(bench.run("train", name))]

    table(["Volumes", "train, s", "Peak GB", "Balanced accuracy"], map(row, (30, 300)))


def growth(bench):
    """`train` with a cold cache, and `predict`, at the usual size and at ten times that."""

    def rows(name, usual, write, *options):
        for count in (usual, 10 * usual):
            folder = bench.scratch / f"{name}-{count}"
            data, model = write(folder, count), bench.scratch / f"{name}-{usual}/run"
            training = bench.command("train", data, "--out", folder / "run", *options, cold=True)
            predicting = bench.command("predict", model, data, "--out", folder / "predicted")
            report = (folder / "run/report.html").stat().st_size / 1e6
            yield [f"{count:,} {name}", *training, report, *predicting]

    shape = (256, 256, 48)
    bleeds = partial(write_lesions, shape=shape)
    plaques = partial(write_lesions, shape=shape, change=0.5, radii=(2, 6))
    table(
        ["Phantoms", "train, s", "Peak GB", "Report, MB", "predict, s", "Peak GB"],
        chain(
            rows("volumes, microbleeds", 12, bleeds, "--recipe", "microbleeds"),
            rows("volumes, ms-lesions", 12, plaques, "--recipe", "ms-lesions"),
            rows("images", 1000, lambda folder, count: write_phantoms(folder, count // 2)),
        ),
    )


BENCHMARKS = [reading, volumes, growth]
