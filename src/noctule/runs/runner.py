"""The one runner behind `train`, `compare`, `evaluate` and `predict`."""

import hashlib
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched, chain
from pathlib import Path
from typing import Any

import numpy as np
import torch

from noctule.cohort.case import Case, Target
from noctule.cohort.cohort import Cohort, all_images
from noctule.features.cache import open_cache
from noctule.features.extraction import Features
from noctule.features.kinds import KINDS
from noctule.features.store import FeatureStore, open_store
from noctule.foundation.checkpoint import Checkpoint, State, nest, unnest
from noctule.foundation.cluster import Cluster
from noctule.foundation.errors import InputError, count
from noctule.foundation.files import code_checksum
from noctule.foundation.progress import Progress, silent, tracked
from noctule.foundation.types import Array, Row
from noctule.foundation.workers import worker_count
from noctule.networks.runtime import Runtime
from noctule.options import OutputOptions
from noctule.recipes.base import Sample, Training
from noctule.scans.reading import UnreadableError, reading_workers
from noctule.scans.scan import Source
from noctule.tasks.base import Predictor, Task
from noctule.tasks.evaluation import HeldOutCase
from noctule.tasks.prediction import Prediction, pack_predictions, unpack_predictions
from noctule.validation.folds import BY_SITE, FINAL, Fold
from noctule.validation.kinds import fit_kinds


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """What `Runner.cross_validate` returns.

    Attributes:
        state: the final model's state.
        out_of_fold, test: the predictions of the folds' models, and those of the final model.
        by_site: the predictions of the models that left out sites.
        fits: the notes of each fit, for the report.
        seconds: the time that the features and the training took.
    """

    state: State
    out_of_fold: list[HeldOutCase]
    test: list[HeldOutCase]
    by_site: list[HeldOutCase]
    fits: list[Row]
    seconds: dict[str, float]


@dataclass(frozen=True, eq=False)
class Runner:
    """Runs a task on this computer's cores, or on a cluster."""

    task: Task
    cluster: Cluster | None = None
    progress: Progress = silent

    @property
    def runtime(self) -> Runtime:
        """The task's runtime, with the cluster."""
        return replace(self.task.runtime, cluster=self.cluster)

    def reachable(self, cases: Sequence[Case]) -> Sequence[Case]:
        """Return the cases with paths that the workers can open, after confirming that they can."""
        if self.cluster is None:
            return cases
        cases = list(map(_with_absolute_paths, cases))
        self.cluster.require_files([s.path for case in cases for s in case.sources if not s.scan])
        return cases

    def identity(self, cohort: Cohort, plan: Sequence[Fold]) -> str:
        """Return a digest of everything that affects the result of a fold."""
        task = self.task
        cases = [(c.id, [*c.inputs], c.clinical, c.target.values) for c in cohort.cases]
        images = all_images(cohort.profiles)[1]
        scans = [(p.digest, p.affine, p.spacing, p.mask, p.region, p.tags) for p in images]
        folds = [(fold.train.tolist(), fold.held_out.tolist(), fold.seed) for fold in plan]
        data = (cases, cohort.groups.tolist(), scans, folds)
        text = repr((code_checksum(), task.name, task.metadata, task.recipe, task.runtime, data))
        return hashlib.sha256(text.encode(errors="replace")).hexdigest()

    def cross_validate(self, cohort: Cohort, plan: Sequence[Fold], work: Path) -> CrossValidation:
        """Fit every fold and predict its held-out cases. Checkpoints are kept under `work`."""
        started = time.perf_counter()
        with open_store(work) as store:
            samples = self._prepare(cohort, range(len(cohort.cases)), store)
            prepared = time.perf_counter()
            results = self._fit_folds(cohort, samples, plan, work)
        seconds = {"features": prepared - started, "training": time.perf_counter() - prepared}
        parts: dict[int, dict[int, HeldOutCase]] = defaultdict(dict)
        fits = []
        for fold, result in zip(plan, results, strict=True):
            if not result.metadata:  # a site without which the recipe could not learn
                continue
            packed = unnest(result.state, "predictions"), result.metadata["predictions"]
            for row, prediction in zip(fold.held_out, unpack_predictions(*packed), strict=True):
                if fold.repeat > 1:
                    prediction = prediction.in_subfolder(f"repeat-{fold.repeat}")
                parts[fold.repeat][row] = HeldOutCase(
                    cohort.cases[row], cohort.groups[row], prediction, fold.name, fold.repeat
                )
            if fold.repeat != BY_SITE:
                fits.append({"repeat": fold.repeat, "fold": fold.name, **result.metadata["notes"]})
        ordered = {repeat: [own[row] for row in sorted(own)] for repeat, own in parts.items()}
        test, by_site = ordered.pop(FINAL, []), ordered.pop(BY_SITE, [])
        out_of_fold, state = [*chain(*ordered.values())], unnest(results[0].state, "model")
        return CrossValidation(state, out_of_fold, test, by_site, fits, seconds)

    def evaluate(
        self, predictor: Predictor, state: State, cohort: Cohort, rows: Array, work: Path
    ) -> list[HeldOutCase]:
        """Predict these rows with a saved model, and score them."""
        cases = [cohort.cases[row] for row in rows]
        with open_store(work) as store:
            samples = self._prepare(cohort, rows.tolist(), store)
            predictions = _predict_and_score(
                self.task, predictor, state, cases, samples, self._mapper(cases)
            )
        return [
            HeldOutCase(case, group, prediction, "external", FINAL)
            for case, group, prediction in zip(cases, cohort.groups[rows], predictions, strict=True)
        ]

    def predict(self, predictor: Predictor, cases: Sequence[Case]) -> Iterator[Prediction]:
        """Predict new cases in order, in constant memory. One that fails gets an `error` cell."""
        results = _predict(predictor, cases, None, self._mapper(cases))
        for result in tracked(results, "Predicting", len(cases), self.progress):
            yield result if isinstance(result, Prediction) else Prediction({"error": result.reason})

    def _mapper(self, cases: Sequence[Case]) -> Callable[..., Iterator[Any]]:
        """Return a parallel `map` that reads no more of these cases at once than fit in memory."""
        sources = [source for case in cases for source in case.sources]
        return partial(self.runtime.map, workers=reading_workers(sources, self.task.working_copies))

    def _prepare(self, cohort: Cohort, rows: Sequence[int], store: FeatureStore) -> list[Sample]:
        cases = [(cohort.cases[row], cohort.profiles[row]) for row in rows]
        with open_cache() as cache:
            prepare = partial(self.task.prepare, cache=cache)
            prepared = self._mapper(cohort.cases)(prepare, batched(cases, self.task.batch_size))
            return [
                Sample(store.keep(each.features), store.keep(each.targets), each.stratum)
                for each in tracked(
                    chain.from_iterable(prepared), "Features", len(rows), self.progress
                )
            ]

    def _fit_folds(
        self, cohort: Cohort, samples: Sequence[Sample], plan: Sequence[Fold], work: Path
    ) -> list[Checkpoint]:
        """Run the one fold loop. A fold is skipped if it has an undamaged checkpoint."""
        is_remote = self.cluster is not None and not self.task.recipe.distributes_itself
        runtime = self.task.runtime if is_remote else self.runtime
        fitter = _FoldFitter(self.task, runtime, cohort.cases, cohort.groups, samples)
        folder = work / self.identity(cohort, plan)[:16]
        files = [folder / f"fold-{index}.safetensors" for index in range(len(plan))]
        results = list(map(Checkpoint.load, files))
        done = [float(result is not None) for result in results]
        pending = [index for index, result in enumerate(results) if result is None]

        def advance(index: int, share: float) -> None:
            done[index] = share
            self.progress("Training", sum(done), len(plan))

        def keep(index: int, result: Checkpoint) -> None:
            result.save(files[index])
            results[index] = Checkpoint.read(files[index]).verified()  # as a resumed run would
            advance(index, 1)

        def fit_here(index: int) -> None:
            steps = work / "steps" / f"fold-{index}"
            keep(index, fitter(plan[index], partial(advance, index), steps))

        workers = worker_count(self.task.fit_memory(len(samples)))
        self._announce(fitter.training(plan[0]), len(plan), len(pending), workers)
        if is_remote:
            fitted = self.runtime.map(fitter, [plan[index] for index in pending], workers)
            for result, index in zip(fitted, pending, strict=True):
                keep(index, result)
        else:
            list(self.task.runtime.map(fit_here, pending, workers))
        return [result for result in results if result is not None]

    def _announce(self, training: Training, fits: int, pending: int, workers: int) -> None:
        # It is timed on one core, since that is how a fold runs.
        (seconds,) = self.task.runtime.map(self.task.expected_seconds, [training])
        if seconds and pending:
            minutes = math.ceil(seconds * math.ceil(pending / workers) / 60)
            self.progress(f"Training will take roughly {count(minutes, 'minute')}.", 0, 0)
        if pending < fits:
            self.progress(f"Resuming: {fits - pending} of {fits} fits were already finished.", 0, 0)
        self.progress("Training", fits - pending, fits)


@dataclass(frozen=True, eq=False)
class _FoldFitter:
    """Fits one fold and predicts its held-out cases, here or on a cluster's worker."""

    task: Task
    runtime: Runtime
    cases: Sequence[Case]
    groups: Array
    samples: Sequence[Sample]

    def training(self, fold: Fold) -> Training:
        # Groups are renumbered, so that not even the gaps reveal anything of the held-out rows.
        groups = torch.from_numpy(np.unique(self.groups[fold.train], return_inverse=True)[1])
        return Training([self.samples[row] for row in fold.train], groups, fold.seed, self.runtime)

    def __call__(
        self,
        fold: Fold,
        progress: Callable[[float], None] = lambda share: None,
        checkpoints: Path | None = None,
    ) -> Checkpoint:
        training = replace(self.training(fold), progress=progress, checkpoints=checkpoints)
        try:
            model = self.task.fit(training, final=fold.repeat == FINAL)
        except InputError:
            if fold.repeat != BY_SITE:
                raise
            return Checkpoint({})  # nobody asked for this fit, so it must not stop the run
        kinds = fit_kinds(training.features, training.groups) if fold.repeat == FINAL else {}
        model = replace(model, state={**model.state, **nest(**{KINDS: kinds})})
        cases = [self.cases[row] for row in fold.held_out]
        samples = [self.samples[row] for row in fold.held_out]
        predictions = []
        if cases:
            predictor = self.task.predictor_type(
                self.task, model.state, OutputOptions(), scored=True
            )
            predictions = _predict_and_score(self.task, predictor, model.state, cases, samples, map)
        tensors, entries = pack_predictions(predictions)
        state = nest(predictions=tensors, model=model.state if fold.repeat == FINAL else {})
        return Checkpoint(state, {"notes": model.metadata, "predictions": entries})


def _predict(
    predictor: Predictor,
    cases: Sequence[Case],
    features: Sequence[Features] | None,
    mapper: Callable[..., Iterator[Any]],
) -> Iterator[Prediction | UnreadableError]:
    """Predict in batches. Every prediction goes through here, where the targets are removed."""
    size = predictor.batch_size
    inputs = [replace(case, target=Target(), columns={}) for case in cases]
    jobs = (
        (inputs[start : start + size], features and features[start : start + size])
        for start in range(0, len(cases), size)
    )
    return chain.from_iterable(mapper(lambda job: predictor.predict(*job), jobs))


def _predict_and_score(
    task: Task,
    predictor: Predictor,
    state: State,
    cases: Sequence[Case],
    samples: Sequence[Sample],
    mapper: Callable[..., Iterator[Any]],
) -> list[Prediction]:
    scored = []
    results = _predict(predictor, cases, [sample.features for sample in samples], mapper)
    for result, sample in zip(results, samples, strict=True):
        if isinstance(result, UnreadableError):  # the file has changed since the audit
            raise result
        scored.append(task.score(result, sample.targets, state))
    return scored


def _with_absolute_paths(case: Case) -> Case:
    def absolute(source: Source) -> Source:
        slices = tuple(map(Path.absolute, source.slices))
        return replace(source, path=source.path.absolute(), slices=slices)

    inputs = {name: absolute(source) for name, source in case.inputs.items()}
    case = replace(case, inputs=inputs, region=case.region and absolute(case.region))
    return case.with_target(mask=case.target.mask and absolute(case.target.mask))
