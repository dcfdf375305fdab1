"""`embed`: one row of pretrained features for each case."""

import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import batched, chain
from pathlib import Path
from typing import Any

import numpy as np

from noctule.cohort.case import Case, input_name
from noctule.cohort.listing import Listing, list_inputs
from noctule.features.cache import FeatureCache, open_cache
from noctule.foundation.errors import InputError, count
from noctule.foundation.files import csv_line, write_atomically
from noctule.foundation.hardware import choose_hardware, explaining_gpu_memory
from noctule.foundation.progress import tracked
from noctule.foundation.types import Array, Row
from noctule.networks.runtime import Runtime, Weights
from noctule.options import EmbedOptions, Layout, SheetOptions, as_tuple, command, option_values
from noctule.recipes.catalogue import load_recipe
from noctule.recipes.classifiers.base import ClassifierRecipe
from noctule.scans.reading import UnreadableError, read_source, reading_workers
from noctule.tasks.cases.inputs import Inputs

SUFFIXES = (".csv", ".npz")


@dataclass(frozen=True, eq=False)
class Embedding:
    """The features of a finished `embed`. It can be passed wherever an array can.

    Attributes:
        features: float32, (cases, len(names)). They are NaN for a missing or unreadable image.
        errors: for each case, why it could not be read, or "".
    """

    paths: list[str]
    patients: list[str]
    names: list[str]
    features: Array
    errors: list[str]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.features, dtype, copy=copy)

    def __len__(self) -> int:
        return len(self.paths)

    def __repr__(self) -> str:
        failed = [
            f"{p}: {error}" for p, error in zip(self.paths, self.errors, strict=True) if error
        ]
        size = f"{count(len(self.names), 'feature')} of {count(len(self) - len(failed), 'case')}"
        return "\n".join([f"Computed {size}.", *failed[:10]])


@command(EmbedOptions)
@explaining_gpu_memory()
def embed(options: EmbedOptions) -> Embedding:
    """Compute the recipe's features, which use no label, and write them to `out` if it is given."""
    recipe = load_recipe(options.recipe, options.set)
    file = Path(options.out).expanduser() if options.out else None
    if not isinstance(recipe, ClassifierRecipe) or options.clinical:
        raise InputError(
            "embed gives the features of whole images and regions. Use a recipe such as "
            "'default', without --clinical."
        )
    layout = Layout(**option_values(options, SheetOptions))
    listed = list_inputs(as_tuple(options.inputs), layout, volumes=True)
    if file:
        _require_writable(file, listed, overwrite=options.overwrite)
    cases = listed.cases
    runtime = Runtime(choose_hardware(options.device, recipe.precision), Weights())
    recipe.find_weights(runtime)
    inputs = Inputs(recipe, runtime, _metadata(listed), tells_kinds=False)
    size = 1 if 3 in inputs.dimensions else runtime.hardware.batch_size
    workers = reading_workers([source for case in cases for source in case.sources])
    with open_cache() as cache:
        rows = runtime.map(partial(_rows, inputs, cache), batched(cases, size), workers)
        done = list(tracked(chain.from_iterable(rows), "Features", len(cases), options.progress))
    found = {name: len(each) for vectors, _ in done for name, each in vectors.items()}
    prefixes = [branch.prefix for branch in inputs.branches]
    in_order = sorted(found, key=lambda name: prefixes.index(name[: name.find("/") + 1]))
    widths = {name: found[name] for name in in_order}
    features = np.full((len(cases), sum(widths.values())), np.nan, np.float32)
    for row, (vectors, _) in zip(features, done, strict=True):
        for name, end in zip(widths, np.cumsum([*widths.values()]), strict=True):
            row[end - widths[name] : end] = vectors.get(name, np.nan)
    names = [f"{name}.{index}" for name, width in widths.items() for index in range(width)]
    paths, patients = [case.path for case in cases], [case.patient for case in cases]
    embedding = Embedding(paths, patients, names, features, [error for _, error in done])
    if file:
        write_atomically(file, _encode(embedding, file.suffix.lower()))
    return embedding


def _require_writable(file: Path, listed: Listing, *, overwrite: bool) -> None:
    if file.suffix.lower() not in SUFFIXES:
        raise InputError(f"--out is {file}. Give a file name that ends in .csv or .npz.")
    if file.exists() and any(each.is_file() and file.samefile(each) for each in listed.files()):
        raise InputError(f"{file} is an input of this command. Give --out another file name.")
    if file.is_dir() or (file.exists() and not overwrite):
        raise InputError(f"{file} exists. Give --out another file name, or add --overwrite.")


def _metadata(listed: Listing) -> Row:
    """Describe the inputs as a model would, judging by the first readable scan of each column."""
    scans = []
    for index in range(len(listed.headings.get("path", [""]))):
        for case in (case for case in listed.cases if input_name(index) in case.inputs):
            with suppress(UnreadableError):
                scans.append(
                    read_source(case.inputs[input_name(index)]).with_pixel_size(case.pixel_mm)
                )
                break
        else:
            raise InputError("No scan could be read in some column of paths. Run `noctule check`.")
    first, *others = (scan.pixels.ndim for scan in scans)
    in_mm = bool(scans[0].spacing) or any(case.pixel_mm for case in listed.cases)
    return {
        "columns": listed.headings,
        "dimensions": first,
        "other_dimensions": others,
        "regions_in_mm": in_mm,
    }


def _rows(
    inputs: Inputs, cache: FeatureCache | None, cases: Sequence[Case]
) -> list[tuple[dict[str, Array], str]]:
    """Return each case's vectors by name, and its error."""
    rows = []
    for features in inputs.load(cases, cache, pad=True):
        vectors: dict[str, Array] = {}
        if isinstance(features, UnreadableError):
            rows.append((vectors, features.reason))
            continue
        for branch in (branch for branch in inputs.branches if branch.own(features)):
            own = branch.model.embedding(branch.own(features))
            vectors |= {branch.prefix + name: each.numpy().copy() for name, each in own.items()}
        rows.append((vectors, ""))
    return rows


def _encode(embedding: Embedding, suffix: str) -> bytes | str:
    if suffix == ".npz":
        arrays: Row = {name: np.array(value) for name, value in vars(embedding).items()}
        np.savez(buffer := io.BytesIO(), **arrays)
        return buffer.getvalue()
    lines = [
        csv_line(
            ["path", "patient", *embedding.names, *(["error"] if any(embedding.errors) else [])]
        )
    ]
    form = ",%.6g" * len(embedding.names)
    for row, numbers in enumerate(embedding.features):
        start = csv_line([embedding.paths[row], embedding.patients[row]]).removesuffix("\r\n")
        end = csv_line(["", embedding.errors[row]]) if any(embedding.errors) else "\r\n"
        lines.append(start + (form % tuple(numbers.tolist())).replace("nan", "") + end)
    return "".join(lines)
