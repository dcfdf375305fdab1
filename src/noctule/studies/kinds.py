"""The kind of study or predictor that a recipe needs, and the recipe that a cohort needs."""

from collections import Counter
from collections.abc import Mapping
from inspect import signature
from typing import Any

from noctule.cohort.cohort import Cohort
from noctule.foundation.checkpoint import Checkpoint
from noctule.foundation.errors import InputError, listing
from noctule.foundation.types import Array
from noctule.networks.runtime import Runtime
from noctule.recipes.base import Recipe
from noctule.recipes.classifiers.base import ClassifierRecipe
from noctule.recipes.finders.base import FinderRecipe
from noctule.studies.labels.prediction import ClassPredictor, find_class
from noctule.studies.labels.study import ClassificationStudy
from noctule.studies.masks.marks import are_dark, are_small, lesion_strata
from noctule.studies.masks.prediction import LesionPredictor, require_dimensions
from noctule.studies.masks.study import LesionStudy
from noctule.studies.study import Predictor, Study
from noctule.validation.folds import plan_folds


def make_study(
    recipe: Recipe,
    cohort: Cohort,
    runtime: Runtime,
    positive: str | None,
    model: Checkpoint | None = None,
) -> Study:
    """A study that trains the recipe, or that evaluates `model`."""
    if isinstance(recipe, FinderRecipe):
        return _lesion_study(recipe, cohort, runtime, positive, model)
    assert isinstance(recipe, ClassifierRecipe)
    if unlabelled := [case.path for case in cohort.cases if not case.target.label]:
        raise listing(
            f"The recipe {recipe.recipe!r} is a classifier. These scans have no label:",
            unlabelled[:10],
        )
    dimensions = Counter(len(profile.shape) for profile in cohort.profiles).most_common(1)[0][0]
    facts: Mapping[str, Any] = (
        model.metadata if model else {"classes": cohort.classes, "dimensions": dimensions}
    )
    positive = find_class(positive, facts["classes"]) or facts.get("positive")
    return ClassificationStudy(
        recipe, cohort, runtime, facts["classes"], facts["dimensions"], positive
    )


def make_predictor(
    recipe: Recipe, model: Checkpoint, runtime: Runtime, options: Mapping[str, Any]
) -> Predictor:
    """`options` are those of `predict` that shape the answers; None and False mean "not given"."""
    kind: Any = LesionPredictor if isinstance(recipe, FinderRecipe) else ClassPredictor
    given = {
        name: value for name, value in options.items() if value is not None and value is not False
    }
    for name in given.keys() - signature(kind).parameters.keys():
        raise InputError(
            f"--{name} does not apply to a model of the recipe {recipe.recipe!r}. Leave it out."
        )
    predictor: Predictor = kind(recipe, model, runtime.local, **given)
    return predictor


def choose_recipe(
    cohort: Cohort, design: Mapping[str, Any]
) -> tuple[str, dict[str, str], list[str]]:
    """The recipe when the user names none, its changed settings, and what to tell them."""
    if not any(case.target.mask for case in cohort.cases):
        return "default", {}, []
    if cohort.classes:
        raise InputError(
            "The sheet has both labels and masks. Name a recipe: --recipe default classifies, and "
            "--recipe microbleeds or --recipe ms-lesions finds lesions."
        )
    # Every fold must make the same choice from its own training rows, or held-out ones would have
    # had a say.
    strata = lesion_strata(cohort)
    plan = plan_folds(cohort, strata, **design)
    choices = {_suited(cohort, fold.train) for fold in plan if strata[fold.train].any()}
    if len(choices) > 1:
        options = " or ".join(
            f"--recipe {name} --set polarity={polarity}" for name, polarity in sorted(choices)
        )
        raise InputError(
            "The lesions differ too much between patients to choose a recipe for you. Add "
            f"{options}."
        )
    name, polarity = choices.pop() if choices else ("microbleeds", "dark")
    size = "nearly all within 10 mm" if name == "microbleeds" else "of many sizes"
    return (
        name,
        {"polarity": polarity},
        [f"Chose the recipe {name!r}: the training lesions are {polarity} and {size}."],
    )


def _suited(cohort: Cohort, rows: Array) -> tuple[str, str]:
    if not are_dark(cohort, rows):
        return "ms-lesions", "bright"
    return "microbleeds" if are_small(cohort, rows) else "ms-lesions", "dark"


def _lesion_study(
    recipe: FinderRecipe,
    cohort: Cohort,
    runtime: Runtime,
    positive: str | None,
    model: Checkpoint | None,
) -> LesionStudy:
    if unmarked := [case.path for case in cohort.cases if not case.target.mask]:
        raise listing(
            f"The recipe {recipe.recipe!r} finds lesions. These scans have no mask:", unmarked[:10]
        )
    if positive is not None:
        raise InputError("--positive names a class, and a lesion finder has none. Leave it out.")
    pairs = list(zip(cohort.cases, cohort.profiles, strict=True))
    unsized = [case.path for case, profile in pairs if not profile.spacing]
    in_pixels = model.metadata["in_pixels"] if model else len(unsized) == len(pairs)
    if unsized and not in_pixels:
        raise listing(
            "Lesions are judged in mm. Give these scans' pixel size in a column pixel_mm:", unsized
        )
    for case, profile in pairs if model else ():
        require_dimensions(case, len(profile.shape), model.metadata["trained_on"] if model else ())
    return LesionStudy(recipe, cohort, runtime, in_pixels)
