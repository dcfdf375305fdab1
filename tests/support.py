"""Small synthetic data and quick settings for the tests."""

import csv
import subprocess
import sys

import nibabel
import numpy as np
import pydicom
from PIL import Image
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid
from scipy.ndimage import gaussian_filter

TINY_VIT, TINY_RESNET = "test_vit.r160_in1k", "test_resnet.r160_in1k"
QUICK = {
    "view.size": 64,
    "backbones": [
        {"name": TINY_VIT, "layout": [1], "spread": [0, 2], "peaks": [0], "attention": [0]}
    ],
    "least_steps": 30,
    "evaluations": 16,
}
QUICK_NETWORK = {"view.size": 48, "backbone": TINY_RESNET, "epochs": 8, "learning_rate": 0.01}
# Each kind of recipe, with just enough work to take every step.
BRIEF = {
    "default": QUICK,
    "probe": {"backbone": TINY_RESNET, "size": 48},
    "finetune": {**QUICK_NETWORK, "epochs": 1},
    "rbebt": {**QUICK_NETWORK, "epochs": 1, "evaluations": 20, "hidden_nodes": 20},
    "ms-sfla-kelm": {
        "size": 32,
        "retinex_radii": [0.3, 1.0],
        "clusters": 4,
        "calibration_folds": 2,
        "selection.evaluations": 22,
        "tuning.evaluations": 14,
        "tuning.population": 10,
        "tuning.options.memeplexes": 2,
    },
    "mfbcnnc": {"size": 32, "epochs": 1, "trial_epochs": 1, "evaluations": 6, "population": 4},
}
QUICK_SEGMENT = {"backbone": TINY_VIT, "size": 64, "layers": [1], "slices": 3, "steps": 60}
BRIEF_FINDERS = {
    "segment": QUICK_SEGMENT | {"steps": 4},
    "microbleeds": {"hidden_nodes": 100, "implants": 100, "candidates": 200, "network_steps": 6},
    "ms-lesions": {"hidden_nodes": 100, "polarity": "dark"},
    "vgg-elm-gba": {
        "input_size": 32,
        "candidates": 24,
        "patches": 16,
        "hidden_nodes": 40,
        "finder_nodes": 60,
        "implants": 6,
        "evaluations": 20,
    },
}


def flags(settings):
    """`--set` arguments for the command."""
    import tomli_w

    def text(value):
        if isinstance(value, list) and isinstance(value[0], dict):
            return "[{" + ",".join(f"{k}={text(v)}" for k, v in value[0].items()) + "}]"
        return tomli_w.dumps({"v": value})[4:].replace("\n", "")

    return [f"--set={key}={text(value)}" for key, value in settings.items()]


def command(*arguments, **options):
    """Run `noctule` as a real process."""
    return subprocess.run(
        [sys.executable, "-m", "noctule", *map(str, arguments)],
        capture_output=True,
        text=True,
        **options,
    )


def texture(seed, shape=(64, 64)):
    """A uint8 picture that is like no other seed's."""
    field = gaussian_filter(np.random.default_rng(seed).normal(size=shape), min(shape) / 32)
    return (110 + 25 * field / field.std()).clip(0, 255).astype(np.uint8)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def write_sheet(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def read_sheet(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def changed_sheet(sheet, path, change):
    """A copy of a sheet elsewhere. `change(index, row)` gives new cells, or None to drop it."""
    rows = [{**row, "path": sheet.parent / row["path"]} for row in read_sheet(sheet)]
    changes = [change(index, row) for index, row in enumerate(rows)]
    return write_sheet(
        path, [row | cells for row, cells in zip(rows, changes, strict=True) if cells is not None]
    )


def write_squares(folder, patients=24, seed=0):
    random, rows = np.random.default_rng(seed), []
    for number in range(2 * patients):
        pixels, patient = texture([seed, number]), number // 2
        if patient % 2:
            top, left = random.integers(8, 40, 2)
            pixels[top : top + 16, left : left + 16] = 255
        save(folder / f"images/{number}.png", pixels)
        rows.append(
            {
                "path": f"images/{number}.png",
                "label": ("clear", "spot")[patient % 2],
                "patient": f"{patient:03}",
                "ward": "abc"[patient % 3],
            }
        )
    return write_sheet(folder / "labels.csv", rows)


def save_nifti(path, values, affine):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(values, affine), path)
    return path


def save_dicom(path, pixels, photometric="MONOCHROME2", **tags):
    dataset = pydicom.Dataset()
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.SOPClassUID, dataset.SOPInstanceUID = CTImageStorage, generate_uid()
    if pixels is not None:
        dataset.set_pixel_data(np.ascontiguousarray(pixels), photometric, 8 * pixels.itemsize)
    dataset.update({"Modality": "MR", **tags})
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def save_series(folder, volume, heights=None, prefix="", numbered=False, **tags):
    """The slices of a (row, column, slice) volume, under names that give no clue to their order."""
    tags = {
        "SeriesInstanceUID": generate_uid(),
        "SeriesNumber": 1,
        "PixelSpacing": [0.5, 0.8],
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        **tags,
    }
    names = np.random.default_rng(0).permutation(volume.shape[2])
    for index, height in enumerate(heights or range(0, 2 * volume.shape[2], 2)):
        save_dicom(
            folder / f"{prefix}IM{names[index]}",
            volume[:, :, index],
            ImagePositionPatient=[10, 20, height],
            InstanceNumber=index + 1 if numbered else None,
            **tags,
        )
    return folder


def dicom_item(**tags):
    item = pydicom.Dataset()
    item.update(tags)
    return item


def save_segmentation(path, series, segments, kind="BINARY"):
    """A DICOM SEG of boolean (row, column, slice) masks by name, without its empty frames."""
    from highdicom import UID, seg
    from pydicom.sr.codedict import codes

    blank = ("PatientName", "PatientBirthDate", "PatientSex", "StudyID", "StudyDate", "StudyTime")
    slices = sorted(map(pydicom.dcmread, series.iterdir()), key=lambda s: s.ImagePositionPatient[2])
    for each in slices:
        each.update(dict.fromkeys((*blank, "AccessionNumber", "PatientID"), ""))
        each.update({"StudyInstanceUID": "1.2", "SliceThickness": each.get("SliceThickness", 2)})
    lesion = codes.SCT.Lesion
    described = [
        seg.SegmentDescription(number, name, lesion, lesion, "MANUAL")
        for number, name in enumerate(segments, 1)
    ]
    frames = np.moveaxis(np.stack(list(segments.values()), axis=-1), 2, 0).astype(np.uint8)
    seg.Segmentation(slices, frames, kind, described, UID(), 9, UID(), 1, *"xx11").save_as(path)
    return path
