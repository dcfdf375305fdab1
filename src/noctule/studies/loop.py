"""The one fold loop."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from noctule.foundation.checkpoint import Checkpoint
from noctule.foundation.hardware import Mapper
from noctule.foundation.progress import Progress
from noctule.validation.folds import Fold

Report = Callable[[float], None]
FoldTask = Callable[[Fold, Report, Path | None], Checkpoint]
"""Fits one fold. It may report the share that is done, and keep steps in the given folder."""


def run_folds(
    plan: Sequence[Fold],
    task: FoldTask,
    checkpoints: Path,
    shelves: Path,
    spread: Mapper,
    progress: Progress,
    *,
    remote: bool,
    workers: int | None = None,
) -> list[Checkpoint]:
    """Each fold's result. Finished folds are kept in `checkpoints`, and rerun if damaged."""
    files = [checkpoints / f"fold-{index}.safetensors" for index in range(len(plan))]
    results = dict(enumerate(map(Checkpoint.load, files)))
    done = [float(result is not None) for result in results.values()]

    def advance(index: int, share: float) -> None:
        done[index] = share
        progress("Training", sum(done), len(plan))

    def keep(index: int, result: Checkpoint) -> None:
        result.save(files[index])
        results[index] = Checkpoint.read(files[index]).verified()  # as a resumed run would find it
        advance(index, 1)

    def here(index: int) -> None:
        keep(index, task(plan[index], partial(advance, index), shelves / f"fold-{index}"))

    def elsewhere(index: int) -> Checkpoint:
        return task(plan[index], lambda share: None, None)

    if any(done):
        progress(f"Resuming: {sum(done):.0f} of {len(plan)} fits were already finished.", 0, 0)
    progress("Training", sum(done), len(plan))
    pending = [index for index, result in results.items() if result is None]
    if remote:
        for result, index in zip(spread(elsewhere, pending, workers), pending, strict=True):
            keep(index, result)
    else:
        list(spread(here, pending, workers))
    return [result for result in results.values() if result is not None]
