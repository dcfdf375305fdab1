"""A synthetic study in which any input may hold any kind of target."""

import numpy as np
from support import QUICK, save, texture

PATIENTS = 150
SETTINGS = {**QUICK, "precision": "float32", "least_steps": 10, "epochs": 2}
TASKS = {
    "classification": {},
    "ordinal": {"label_column": "grade", "task": "ordinal"},
    "regression": {"label_column": "volume"},
    "multilabel": {"label_column": ["above", "far"]},
    "survival": {"label_column": "died", "time_column": "months"},
}
TARGET_COLUMNS = ("label", "grade", "volume", "above", "far", "died", "months")


def picture(seed, severity):
    """A texture with a bright square, whose side grows with a severity from 0 to 1."""
    pixels, side = texture(seed), round(6 + 30 * severity)
    top, left = np.random.default_rng(seed).integers(2, 62 - side, 2)
    pixels[top : top + side, left : left + side] = 255
    return pixels


def targets(severity, random):
    """Every kind of target, as a noisy function of the severity."""
    value = severity + random.normal(0, 0.05)
    event, leaving = 60 * np.exp(-4 * severity + random.normal(0, 0.3)), random.uniform(0, 60)
    return {
        "label": "ill" if value > 0.5 else "well",
        "grade": int(np.clip(4 * value, 0, 3)),
        "volume": round(100 + 50 * value, 2),
        "above": int(value > 0.4),
        "far": "" if random.random() < 0.2 else int(value > 0.75),
        "died": int(event <= leaving),
        "months": round(min(event, leaving), 1),
    }


def write_study(folder, seed=0, patients=PATIENTS):
    """Return rows in which `path` and `marker` hold the targets, and `other` and `noise` do not."""
    random, rows = np.random.default_rng(seed), []
    for number, (severity, unrelated) in enumerate(random.random((patients, 2))):
        rows.append(
            {
                "path": save(folder / f"a{number}.png", picture([seed, number, 0], severity)),
                "other": save(folder / f"b{number}.png", picture([seed, number, 1], unrelated)),
                "patient": f"{seed}-{number:03}",
                **targets(severity, random),
                "marker": round(10 * severity + random.normal(0, 0.3), 2),
                "noise": round(random.normal(), 2),
                "part": "abc"[number % 3],
            }
        )
    return rows


def skill(summary):
    """Any task's result on the scale of an AUC, on which guessing gives 0.5."""
    for key in ("quadratic_kappa", "r2"):
        if key in summary:
            return (1 + summary[key]["value"]) / 2
    return summary.get("auc", summary.get("concordance"))["value"]
