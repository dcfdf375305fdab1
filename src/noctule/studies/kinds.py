"""The kind of study or predictor that a recipe needs."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from noctule.cohort.cohort import Cohort
from noctule.foundation.bundle import Bundle
from noctule.foundation.errors import InputError
from noctule.networks.runtime import Runtime
from noctule.recipes.recipe import LabelRecipe, Recipe
from noctule.studies.class_prediction import ClassPredictor, find_class
from noctule.studies.classification import ClassificationStudy
from noctule.studies.study import Predictor, Study


def make_study(
    recipe: Recipe,
    cohort: Cohort,
    runtime: Runtime,
    positive: str | None,
    model: Bundle | None = None,
) -> Study:
    """A study that trains the recipe, or that evaluates `model`."""
    assert isinstance(recipe, LabelRecipe)
    if not all(case.label for case in cohort.cases):
        raise InputError(
            f"The recipe {recipe.recipe!r} is a classifier, and needs a label for every scan."
        )
    dimensions = Counter(len(profile.shape) for profile in cohort.profiles).most_common(1)[0][0]
    facts = model.facts if model else {"classes": cohort.classes, "dimensions": dimensions}
    positive = find_class(positive, facts["classes"]) or facts.get("positive")
    return ClassificationStudy(
        recipe, cohort, runtime, facts["classes"], facts["dimensions"], positive
    )


def make_predictor(
    recipe: Recipe, model: Bundle, runtime: Runtime, options: Mapping[str, Any]
) -> Predictor:
    """`options` are those of `predict` that shape the answers."""
    assert isinstance(recipe, LabelRecipe)
    return ClassPredictor(
        recipe, model, runtime, **{k: v for k, v in options.items() if k != "dicom_seg"}
    )


def choose_recipe(cohort: Cohort) -> tuple[str, list[str]]:
    """The recipe for a cohort when the user names none, and what to tell them of the choice."""
    return "default", []
