"""Reading, start-up, and growth to large inputs. All but `reading` and `doors` use phantoms."""

import nibabel
import numpy as np
from PIL import Image

import noctule
from benchmarks.bench import score, table
from benchmarks.problems import least_seconds
from noctule.cohort.phantoms import head, lesion, write_phantoms

BARE_TIMM = """
import sys, numpy, timm, torch
from PIL import Image
image = Image.open(sys.argv[1]).convert("RGB").resize((224, 224))
x = torch.tensor(numpy.array(image)).permute(2, 0, 1)[None] / 255
with torch.no_grad():
    timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=224).eval()(x)
    timm.create_model("resnet18.tv_in1k", pretrained=True).eval()(x)
"""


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
        decoding = least_seconds(
            lambda: [np.asarray(Image.open(file)).shape for file in files], repeats
        )
        ours = least_seconds(lambda: noctule.check(folder), repeats)
        return [name, decoding, ours, ours / decoding, bench.command("check", folder)[0]]

    table(
        ["Data", "Decoding", "`noctule.check`", "Ratio", "Whole command"],
        (row(*each) for each in sets.items()),
    )


def doors(bench):
    """Small jobs as whole processes, in seconds; the least of three."""
    run, image = bench.model("tumour-types")[0], bench.rows("tumour-types")[0]["path"]
    jobs = {
        "noctule --help": ["-m", "noctule", "--help"],
        "noctule recipes": ["-m", "noctule", "recipes"],
        "noctule predict, one image": [
            "-m",
            "noctule",
            "predict",
            run,
            image,
            "--out",
            bench.scratch / "one",
            "--overwrite",
        ],
        "A bare timm script with the same backbones": ["-c", BARE_TIMM, image],
    }
    table(
        ["Job", "Seconds"],
        ([name, min(bench.process(*job)[0] for _ in range(3))] for name, job in jobs.items()),
    )
    model = noctule.load(run)
    print(
        f"\nOne image through a loaded model: {least_seconds(lambda: model.predict(image)):.2f} s."
    )


def volumes(bench):
    """100 head phantoms of 160 x 128 x 72; half have one lesion of 5 mm radius."""
    random, rows = np.random.default_rng(0), []
    for patient in range(100):
        values, deep = head((160, 128, 72), random)
        if patient % 2:
            values += 0.3 * np.exp(-(lesion(deep, 3, random) ** 4))
        values += 0.02 * random.standard_normal(values.shape, np.float32)
        rows.append(
            {"path": bench.scratch / f"{patient}.nii", "label": patient % 2, "patient": patient}
        )
        nibabel.save(
            nibabel.Nifti1Image((1000 * abs(values)).astype(np.int16), np.diag([1.4, 1.4, 2.2, 1])),
            rows[-1]["path"],
        )
    seconds, peak = bench.command(
        "train",
        bench.sheet("volumes", rows),
        "--out",
        bench.work / "volumes",
        "--overwrite",
        cold=True,
    )
    table(
        ["Minutes", "Peak GB", "Balanced accuracy"],
        [[seconds / 60, peak, score(bench.run("train", "volumes"))]],
    )


def growth(bench):
    """`train` and `predict` on 1,000 and on 10,000 distinct phantoms."""

    def row(count):
        data = write_phantoms(bench.scratch / f"growth-{count}", count // 2, 2)
        run = bench.scratch / f"run-{count}"
        training = bench.command("train", data, "--out", run, cold=True)
        predicting = bench.command(
            "predict", bench.scratch / "run-1000", data, "--out", bench.scratch / f"out-{count}"
        )
        return [count, *training, (run / "report.html").stat().st_size / 1e6, *predicting]

    table(
        ["Images", "train, s", "Peak GB", "Report, MB", "predict, s", "Peak GB"],
        map(row, (1000, 10_000)),
    )


BENCHMARKS = [reading, doors, volumes, growth]
