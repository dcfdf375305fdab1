"""Classifying new scans with a saved model."""

import math
from collections.abc import Iterator, Sequence

from noctule.cohort.case import Case, spelling_key
from noctule.features.extraction import Described, FeatureLoader
from noctule.foundation.checkpoint import Checkpoint
from noctule.foundation.errors import InputError, unknown
from noctule.foundation.types import Array, Row
from noctule.foundation.workers import batches
from noctule.networks.runtime import Runtime
from noctule.recipes.classifiers.base import ClassifierRecipe
from noctule.scans.drawing import encode_picture, with_heat
from noctule.scans.reading import reading_workers
from noctule.scans.views import Views
from noctule.studies.classifier import Classifier, Predictions
from noctule.studies.study import Answer, Predictor, failure, identify, output_name


class ClassPredictor(Predictor):
    """With `sensitivity`, a scan is called `positive` from a threshold on its probability."""

    def __init__(
        self,
        recipe: ClassifierRecipe,
        model: Checkpoint,
        runtime: Runtime,
        *,
        explain: bool = False,
        sensitivity: float | None = None,
        positive: str | None = None,
    ) -> None:
        self.classes, dimensions = model.metadata["classes"], model.metadata["dimensions"]
        self.positive = find_class(positive, self.classes) or model.metadata["positive"]
        self.threshold = None if sensitivity is None else self._threshold(model, sensitivity)
        if explain and not recipe.explains:
            raise InputError(
                f"The recipe {recipe.recipe!r} has no network, so it draws no heat maps."
            )
        self.explain = explain
        self.extractor = FeatureLoader(
            recipe.view, recipe.extractor(runtime), dimensions, runtime.hardware
        )
        self.classifier = Classifier(
            recipe, model.state, runtime, explain=explain or dimensions == 3
        )
        columns = ["path", "patient", *prediction_columns(self.classes, dimensions), "unfamiliar"]
        if self.threshold is not None:
            columns.append("threshold")
        if explain:
            columns.append("heat_map")
        self.columns = {"predictions.csv": [*columns, "error"]}

    def answers(self, cases: Sequence[Case], runtime: Runtime) -> Iterator[Answer]:
        together = max(16, runtime.hardware.batch_size) if self.extractor.dimensions == 2 else 1
        workers = reading_workers([case.source for case in cases])
        for answers in runtime.map(self._answers, batches(enumerate(cases), together), workers):
            yield from answers

    def _answers(self, batch: Sequence[tuple[int, Case]]) -> list[Answer]:
        results = self.extractor.load_batch([case.source for _, case in batch])
        readable = [each.features for each in results if isinstance(each, Described)]
        predictions = iter(self.classifier.predict(readable).each() if readable else ())
        return [
            self._answer(number, case, result, next(predictions))
            if isinstance(result, Described)
            else failure(case, result)
            for (number, case), result in zip(batch, results, strict=True)
        ]

    def _answer(
        self, number: int, case: Case, described: Described, prediction: Predictions
    ) -> Answer:
        row = identify(case) | prediction_cells(prediction, self.classes, described.slices)
        if self.threshold is not None:
            other = next(name for name in self.classes if name != self.positive)
            row["predicted"] = (
                self.positive if row[f"p_{self.positive}"] >= self.threshold else other
            )
            row["threshold"] = self.threshold
        files = {}
        if self.explain and isinstance(views := self.extractor.views(case.source), Views):
            row["heat_map"] = f"heat_maps/{output_name(number, case)}.png"
            picture = with_heat(views.images[int(prediction.views[0])], prediction.heat.numpy())
            files[row["heat_map"]] = encode_picture(picture, "PNG")
        return Answer({"predictions.csv": [row]}, files)

    def _threshold(self, model: Checkpoint, sensitivity: float) -> float:
        if not 0 < sensitivity < 1:
            raise InputError(
                f"--sensitivity is {sensitivity}; give a share between 0 and 1, such as 0.95."
            )
        if len(self.classes) != 2:
            raise InputError(f"--sensitivity needs two classes; the model has {len(self.classes)}.")
        if self.positive is None:
            raise InputError(f"--sensitivity needs --positive: {' or '.join(self.classes)}.")
        held_out = model.state[f"out_of_fold/{self.classes.index(self.positive)}"]
        # A new scan falls below the k-th lowest of n with a chance of k / (n + 1).
        rank = math.floor((1 - sensitivity) * (len(held_out) + 1) + 1e-9)
        if rank < 1:
            most = math.floor(1000 * len(held_out) / (len(held_out) + 1)) / 1000
            raise InputError(
                f"Training had {len(held_out)} {self.positive!r} scans, too few to promise a "
                f"sensitivity of {sensitivity}. Ask for at most {most}."
            )
        return round(float(held_out[rank - 1]), 6)


def find_class(name: str | None, classes: Sequence[str]) -> str | None:
    """The class that a user means, in its own spelling."""
    if name is None:
        return None
    for known in classes:
        if spelling_key(known) == spelling_key(str(name)):
            return known
    raise unknown("class", str(name), classes)


def prediction_columns(classes: Sequence[str], dimensions: int) -> list[str]:
    """The headings of a prediction."""
    columns = ["predicted", *(f"p_{name}" for name in classes)]
    return [*columns, "deciding_slices"] if dimensions == 3 else columns


def prediction_cells(prediction: Predictions, classes: Sequence[str], slices: Array) -> Row:
    """The cells of one scan's prediction."""
    probabilities = prediction.probabilities.tolist()
    return {
        "predicted": classes[int(prediction.balanced.argmax())],
        **{
            f"p_{name}": round(value, 6) for name, value in zip(classes, probabilities, strict=True)
        },
        "deciding_slices": " ".join(
            str(slices[view]) for view in prediction.views.tolist() if view >= 0
        ),
        "unfamiliar": int(prediction.novelty > 1),
    }
