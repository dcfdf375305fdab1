"""Charts that several tasks share."""

import math

from noctule.foundation.types import Array
from noctule.reporting.blocks import Chart, Series

MAX_POINTS = 1000  # in a scatter plot
AGREEMENT = 1.96  # standard deviations, for Bland and Altman's limits


def scatter(x: Array, y: Array) -> Series:
    """Return the points of a scatter plot, or an even sample of them if there are many."""
    step = math.ceil(len(x) / MAX_POINTS)
    return Series("", x[::step].tolist(), y[::step].tolist(), "dots")


def bland_altman(truth: Array, predicted: Array, title: str = "Bland-Altman") -> Chart:
    """Plot each difference against its mean, with the bias and the limits of agreement."""
    means, errors = (truth + predicted) / 2, predicted - truth
    reach = AGREEMENT * errors.std(ddof=1) if len(errors) > 1 else 0
    ends = [float(means.min()), float(means.max())]
    lines = (Series("", ends, [float(errors.mean() + k * reach)] * 2, "guide") for k in (-1, 0, 1))
    return Chart(
        title,
        "Mean of predicted and true",
        "Predicted minus true",
        [scatter(means, errors), *lines],
        note="The lines are the bias and the 95% limits of agreement.",
    )
