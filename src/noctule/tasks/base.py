"""What the runner needs from a task."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

from torch import nn

from noctule.cohort.case import Case
from noctule.cohort.cohort import Cohort
from noctule.cohort.profiles import Profile
from noctule.features.cache import FeatureCache
from noctule.features.extraction import Features
from noctule.foundation.checkpoint import Checkpoint, State
from noctule.foundation.errors import InputError, count
from noctule.foundation.types import Row
from noctule.networks.runtime import Runtime
from noctule.options import FoldOptions, OutputOptions, option_values
from noctule.recipes.base import Recipe, Sample, Training
from noctule.scans.reading import UnreadableError
from noctule.tasks import target_kind
from noctule.tasks.evaluation import Evaluation
from noctule.tasks.prediction import Prediction
from noctule.validation.folds import Fold
from noctule.validation.kinds import OTHER_KIND, KindJudge, Verdict

RecipeChoice = tuple[str, Mapping[str, Any], list[str]]
"""A recipe's name, its changed settings, and sentences that tell the user why."""


@dataclass(frozen=True, eq=False)
class Task(ABC):
    """One kind of target, together with a recipe for it.

    A task holds no case, so that it can be sent to a cluster and serve any cohort.

    Attributes:
        metadata: JSON values that the model keeps, such as the classes.
    """

    recipe: Recipe
    runtime: Runtime
    metadata: Mapping[str, Any]

    predictor_type: ClassVar[type[Predictor]]
    evaluation_type: ClassVar[type[Evaluation]]
    roles: ClassVar[tuple[str, ...]]  # of the sheet's columns that a model uses and remembers
    working_copies: ClassVar[int] = 1  # of a scan, in memory while it is prepared or predicted

    @property
    def name(self) -> str:
        """The name of the task's folder."""
        return self.__module__.split(".")[-2]

    @property
    def tables(self) -> Mapping[str, list[str]]:
        """The columns of any further CSV files, by their names."""
        return {}

    # Before training.

    @classmethod
    @abstractmethod
    def choose_recipe(cls, cohort: Cohort, options: FoldOptions) -> RecipeChoice:
        """Choose the recipe if the user names none. No held-out patient may affect the choice."""

    @classmethod
    @abstractmethod
    def metadata_of(cls, cohort: Cohort) -> Row:
        """Return what a model that is trained on this cohort must know about its inputs."""

    def accept(self, cohort: Cohort) -> Cohort:
        """Return the cohort with its inputs and targets read, or raise InputError."""
        cohort = target_kind(self.name).read(cohort, self.metadata)
        self.check_scans(cohort)
        return replace(cohort, cases=self.read_inputs(cohort.cases))

    @abstractmethod
    def check_scans(self, cohort: Cohort) -> None:
        """Raise InputError if the recipe cannot take the cohort's scans."""

    def read_inputs(self, cases: Sequence[Case]) -> Sequence[Case]:
        """Return the cases with their typed inputs in plain form, or raise InputError."""
        return cases

    def input_notes(self, cases: Sequence[Case], state: State) -> Iterator[str]:
        """Yield sentences on inputs of new cases that a fitted model cannot use."""
        return iter(())

    @abstractmethod
    def split(self, cohort: Cohort, options: FoldOptions) -> list[Fold]:
        """Plan stratified folds, and raise InputError if one has too little to learn from."""

    @abstractmethod
    def require_learnable(self, cohort: Cohort, plan: list[Fold]) -> None:
        """Raise InputError if some fold has too little to learn from."""

    def with_positive(self, name: str | None) -> Self:
        """Return this task with the positive class that the user named, if any."""
        if name is not None:
            raise InputError("--positive names a class, and this model has none. Leave it out.")
        return self

    # Training and scoring.

    @property
    def batch_size(self) -> int:
        """How many cases `prepare` is given at once."""
        return 1

    @abstractmethod
    def prepare(
        self, cases: Sequence[tuple[Case, Profile]], cache: FeatureCache | None
    ) -> list[Sample]:
        """Compute each case's features and targets, without looking at any other case."""

    @abstractmethod
    def fit_memory(self, cases: int) -> int:
        """Estimate the bytes that one fit needs, which limits how many run at once."""

    def expected_seconds(self, training: Training) -> float | None:
        """Estimate how long `fit` will take on one core, if the recipe is a slow one."""
        return None

    @abstractmethod
    def fit(self, training: Training, *, final: bool) -> Checkpoint:
        """Return a model's state, with notes for the report. The `final` model is saved."""

    @abstractmethod
    def score(self, prediction: Prediction, targets: Features, state: State) -> Prediction:
        """Add the truth to a finished prediction, as cells and as arrays for the `Evaluation`."""

    @abstractmethod
    def describe(self, cohort: Cohort) -> Row:
        """Return the task's own entries of metrics.json.

        They include `measure`, the main metric's name, and `methods`, sentences for a paper.
        """

    def exportable(self, state: State) -> Exportable:
        """Return the model as one network from pixels to outputs, or raise InputError."""
        raise InputError(
            f"The recipe {self.recipe.recipe!r} cannot be exported, because it searches whole "
            "scans outside any network."
        )


class OtherKindError(Exception):
    """A case is not answered, for the reason given."""

    def prediction(self) -> Prediction:
        return Prediction(
            {"error": f"no answer, since {self}. To get one anyway, add --answer-all"}
        )


class Predictor(ABC):
    """A fitted model that is ready for cases. It is never given their targets.

    Cross-validation, `evaluate` and `predict` all use it. If `scored` is set, each prediction also
    gets the arrays that metrics and figures need.
    """

    takes: ClassVar[tuple[str, ...]] = ()  # the names of the `OutputOptions` that apply
    batch_size = 1

    def __init__(self, task: Task, state: State, options: OutputOptions, *, scored: bool) -> None:
        for name, value in option_values(options, OutputOptions).items():
            if name not in (*self.takes, "answer_all") and value != getattr(OutputOptions, name):
                raise InputError(
                    f"--{name.replace('_', '-')} does not apply to a model of the recipe "
                    f"{task.recipe.recipe!r}. Leave it out."
                )
        # Only these options, since others such as the progress bar cannot be sent to a cluster.
        self.options, self.scored = OutputOptions(**option_values(options, OutputOptions)), scored
        self.judge = KindJudge(state, task.metadata["columns"].get("path", ()))

    def judged(self, features: Features) -> Verdict:
        """Judge a case's kind. Raise OtherKindError if that leaves it without an answer."""
        verdict = self.judge(features)
        if verdict.other_kind and not self.answers_all:
            raise OtherKindError(verdict.other_kind)
        return verdict

    @property
    def answers_all(self) -> bool:
        return self.scored or self.options.answer_all

    def kind_cells(self, verdict: Verdict) -> Row:
        """Return the cell that says why a scan that was answered is of another kind."""
        is_fold = self.scored and not self.judge.state
        return {OTHER_KIND: verdict.other_kind} if self.answers_all and not is_fold else {}

    @property
    @abstractmethod
    def columns(self) -> list[str]:
        """The columns that its predictions fill in predictions.csv."""

    @abstractmethod
    def predict(
        self, cases: Sequence[Case], features: Sequence[Features] | None
    ) -> Sequence[Prediction | UnreadableError]:
        """Predict a batch of cases. Their features are extracted here, unless they are given."""

    @abstractmethod
    def caption(self, cells: Row) -> str:
        """Return a prediction in a few words, for its `picture`."""

    def model_notes(self) -> Iterator[str]:
        """Yield sentences on what the model cannot do."""
        if not self.judge.state:
            yield (
                "This model is too old to recognise scans of another kind, except blank ones. "
                "Train it again to have those withheld."
            )

    def notes(self, cases: Sequence[Case], rows: Sequence[Row]) -> Iterator[str]:
        """Yield sentences on anything in the finished rows that the user should know of."""
        yield from self.model_notes()
        if others := sum(bool(row.get(OTHER_KIND)) for row in rows):
            yield f"The result means nothing for {count(others, 'scan')} (column {OTHER_KIND})."
        if new := sum(row.get("unfamiliar") == 1 and not row.get(OTHER_KIND) for row in rows):
            yield (
                f"Check the result of {count(new, 'scan')} unlike those in training, perhaps from "
                "another scanner (column unfamiliar)."
            )


class Exportable(NamedTuple):
    """A network that takes (n, 3, size, size) pixels from 0 to 255, and what to record with it."""

    network: nn.Module
    size: int
    outputs: list[str]
    metadata: Mapping[str, str]
