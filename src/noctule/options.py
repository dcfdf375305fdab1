"""The options of every command, declared once.

The Python functions, the command line and its help are all derived from these classes. This module
loads nothing heavy, so that `noctule --help` answers at once.
"""

import inspect
import json
import os
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, Field, dataclass, fields
from functools import wraps
from numbers import Integral
from typing import TYPE_CHECKING, Annotated, Any, Union, get_args, get_origin

from noctule.foundation.errors import InputError
from noctule.foundation.progress import Progress, silent
from noctule.foundation.types import PathLike

if TYPE_CHECKING:
    from noctule.runs.model import Model

DEFAULT_FOLDS = 5
MAX_REPEATS = 100
TASKS = "classification, ordinal, regression, multilabel, survival or segmentation"
# A report's command leaves these out, since they do not change the figures.
NOT_REPEATED = ("overwrite", "device", "scheduler", "title")

Names = str | Sequence[str] | None
Changes = Mapping[str, Any] | Iterable[str]
"""Settings by dotted key, as `{"view.size": 280}` or `["view.size=280"]`."""


@dataclass(eq=False)
class Help:
    """How a field appears on the command line.

    Attributes:
        value: the placeholder for its value. A switch has none.
        positional: whether it is given without a flag.
        many: whether it takes several values, which arrive as a list.
    """

    text: str
    value: str = ""
    positional: bool = False
    many: bool = False


Data = Annotated[
    PathLike | Any,  # or a pandas or Polars frame
    Help("A label sheet, a folder that holds one, or a folder of class folders.", "DATA", True),
]
Saved = Annotated[
    Union[PathLike, "Model"], Help("A run's folder, or its model file.", "MODEL", positional=True)
]
TaskName = Annotated[str | None, Help(f"What to predict: {TASKS}.", "TASK")]
Inputs = Annotated[
    PathLike | Iterable[PathLike] | Any,  # or frames, arrays and scans
    Help("Scans, folders of scans, or sheets of paths.", "INPUT", positional=True, many=True),
]
Out = Annotated[PathLike, Help("The folder to write.", "DIR")]
Set = Annotated[
    Changes, Help("Change a setting. `noctule recipes NAME` lists them.", "KEY=VALUE", many=True)
]
Device = Annotated[str, Help("One of auto, cpu, cuda, cuda:N and mps.", "DEVICE")]
Overwrite = Annotated[bool, Help("Replace earlier results of the same names.")]
Sensitivity = Annotated[
    float | None,
    Help("For two classes, use the threshold that had this sensitivity in training.", "SHARE"),
]
Scheduler = Annotated[str | None, Help("Spread the work over this Dask cluster.", "ADDRESS")]


@dataclass(eq=False, kw_only=True)
class Command:
    """`progress` is called with the name of a stage, the amount done and the total."""

    progress: Progress = silent


@dataclass(eq=False, kw_only=True)
class SheetOptions:
    """Which columns of a sheet hold the inputs. A model remembers those that it was trained on."""

    path_column: Annotated[
        Names,
        Help("The heading of the scans' paths. Repeat it for several images.", "NAME", many=True),
    ] = ()
    roi_column: Annotated[
        str | None, Help("The heading of masks that say which region is meant.", "NAME")
    ] = None
    clinical: Annotated[
        Names, Help("A column that the model may use. Repeat it for each.", "NAME", many=True)
    ] = ()
    patient_column: Annotated[str | None, Help("The heading of the patient ids.", "NAME")] = None
    encoding: Annotated[
        str | None, Help("The sheet's encoding, such as gbk. By default it is detected.", "NAME")
    ] = None


@dataclass(eq=False, kw_only=True)
class Layout(SheetOptions):
    """How to read labelled data that does not use the usual headings."""

    label_column: Annotated[
        Names, Help("The heading of the labels. Repeat it for several findings.", "NAME", many=True)
    ] = ()
    time_column: Annotated[
        str | None,
        Help("The heading of the time to an event. The label is then the event.", "NAME"),
    ] = None
    mask_column: Annotated[str | None, Help("The heading of the masks' paths.", "NAME")] = None
    mask_classes: Annotated[
        str | Mapping[int, str] | None,
        Help("The masks' values that are classes. By default any value marks.", "1=NAME,2=NAME"),
    ] = None
    split_column: Annotated[
        str | None, Help("The heading of the column that says train or test.", "NAME")
    ] = None
    patient_pattern: Annotated[
        str | None, Help("Take the patient from each path, as this pattern's first group.", "REGEX")
    ] = None

    def headings(self, role: str) -> tuple[str, ...]:
        """Return the headings that the user gave for a role such as "path"."""
        return tuple(map(str, as_tuple(getattr(self, option_of(role), None))))


@dataclass(eq=False, kw_only=True)
class FoldOptions:
    """How patients are split into folds."""

    folds: Annotated[int, Help("The number of folds of patients.", "N")] = DEFAULT_FOLDS
    repeats: Annotated[int, Help("How many times to run, each time with other folds.", "N")] = 1
    split_by: Annotated[
        str | None, Help("Leave out one value of this column at a time, instead.", "COLUMN")
    ] = None
    seed: Annotated[int, Help("The same seed gives the same result.", "N")] = 0

    def __post_init__(self) -> None:
        for name, least in (("folds", 2), ("repeats", 1), ("seed", 0)):
            value = getattr(self, name)
            if not isinstance(value, Integral) or int(value) < least:
                raise InputError(f"--{name} is {value!r}. Give a whole number of {least} or more.")
            setattr(self, name, int(value))  # NumPy's integers would give other seeds
        if self.repeats > MAX_REPEATS:
            raise InputError(f"--repeats is {self.repeats}. Give at most {MAX_REPEATS}.")
        if self.split_by and self.folds != DEFAULT_FOLDS:
            raise InputError("--split-by sets the folds itself. Leave out --folds.")

    @property
    def random_folds(self) -> int | None:
        """The number of folds that patients are dealt into, or None if a column sets the folds."""
        return None if self.split_by else self.folds


@dataclass(eq=False, kw_only=True)
class RunOptions(Command):
    """The options of every command that runs a model."""

    positive: Annotated[str | None, Help("The class that sensitivity refers to.", "CLASS")] = None
    device: Device = "auto"
    overwrite: Overwrite = False


@dataclass(eq=False)
class FitOptions(FoldOptions, RunOptions, Layout):
    """The options that `train` and `compare` share."""

    data: Data
    out: Annotated[PathLike, Help("The folder to write. An unfinished run there resumes.", "DIR")]
    _: KW_ONLY
    set: Set = ()
    task: TaskName = None
    title: Annotated[str | None, Help("The heading of the report.", "TEXT")] = None
    scheduler: Scheduler = None


@dataclass(eq=False, kw_only=True)
class OutputOptions:
    """The options that change a prediction. Each task takes some of them."""

    explain: Annotated[bool, Help("For a classifier, also write a heat map of each scan.")] = False
    sensitivity: Sensitivity = None
    answer_all: Annotated[
        bool, Help("Also answer for scans of another kind than those in training.")
    ] = False
    dicom_seg: Annotated[bool, Help("Also write a DICOM series' lesions as a DICOM SEG.")] = False
    region: Annotated[
        str | None,
        Help("For the vgg-elm recipes, score every window in this box.", "I0:I1,J0:J1,K0:K1"),
    ] = None
    pixel_mm: Annotated[
        float | None, Help("For a lesion finder, the pixel size of files that state none.", "MM")
    ] = None


@dataclass(eq=False)
class DemoOptions(Command):
    """Train on synthetic scans, to see what you get."""

    out: Out = "noctule-demo"
    _: KW_ONLY
    review: Annotated[bool, Help("Find lesions instead, and end in a review of them.")] = False
    overwrite: Overwrite = False


@dataclass(eq=False)
class CheckOptions(Command, Layout):
    """Audit a data set: counts, unreadable files, copies and shortcuts."""

    data: Data
    _: KW_ONLY
    task: TaskName = None


@dataclass(eq=False, kw_only=True)
class TrainOptions(FitOptions):
    """Cross-validate by patient, fit a final model and write a report."""

    recipe: Annotated[
        PathLike | None,
        Help("The method. By default it is chosen from the data.", "NAME|FILE.toml"),
    ] = None
    site_column: Annotated[
        str | None, Help("The heading of the sites, each of which is also left out.", "NAME")
    ] = None
    no_sites: Annotated[bool, Help("Save the time of leaving out each site.")] = False
    unlabelled: Annotated[
        bool, Help("Start a microbleed finder without masks, and propose candidates to review.")
    ] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.site_column and self.no_sites:
            raise InputError("--site-column has no use with --no-sites. Leave one of them out.")


@dataclass(eq=False, kw_only=True)
class CompareOptions(FitOptions):
    """Run several recipes on the same folds, and test their differences."""

    recipe: Annotated[
        Sequence[PathLike],
        Help("Give this for each recipe, the reference first.", "NAME[:KEY=VALUE,...]", many=True),
    ]
    controls: Annotated[
        bool, Help("For each recipe that searches, also run no search and random search.")
    ] = False


@dataclass(eq=False)
class PredictOptions(OutputOptions, RunOptions, SheetOptions):
    """Apply a model to new scans."""

    model: Saved
    inputs: Inputs
    out: Out
    _: KW_ONLY
    scheduler: Scheduler = None


@dataclass(eq=False)
class EvaluateOptions(RunOptions, Layout):
    """Score a model on another cohort."""

    model: Saved
    data: Data
    out: Out
    _: KW_ONLY
    sensitivity: Sensitivity = None
    same_patients: Annotated[
        bool | None, Help("Whether ids that also occurred in training are the same people.")
    ] = None


@dataclass(eq=False)
class ScoreOptions(Command, Layout):
    """Compare other masks with a sheet's, such as a second reader's or another tool's."""

    data: Data
    out: Out
    _: KW_ONLY
    predicted_column: Annotated[str, Help("The heading of the masks to score.", "NAME")]
    overwrite: Overwrite = False


@dataclass(eq=False)
class EmbedOptions(Command, SheetOptions):
    """Write one row of pretrained features for each case, for use in other software."""

    inputs: Inputs
    out: Annotated[PathLike | None, Help("The file to write, ending in .csv or .npz.", "FILE")] = (
        None
    )
    _: KW_ONLY
    recipe: Annotated[PathLike, Help("Whose features to compute.", "NAME|FILE.toml")] = "default"
    set: Set = ()
    device: Device = "auto"
    overwrite: Overwrite = False


@dataclass(eq=False)
class ReportOptions(Command):
    """Draw report.html again from a run's folder. The scans are not needed."""

    run: Annotated[
        PathLike, Help("The folder that train, evaluate or compare wrote.", "RUN", positional=True)
    ]


@dataclass(eq=False)
class ReviewOptions(Command):
    """Confirm and correct a run's predictions, on a local page in the browser."""

    run: Annotated[
        PathLike, Help("The folder that train, predict or evaluate wrote.", "DIR", positional=True)
    ]
    _: KW_ONLY
    port: Annotated[int, Help("The port to listen on. 0 means any free one.", "N")] = 0
    no_browser: Annotated[bool, Help("Only print the address, and open no browser.")] = False
    ready: Callable[[str], None] = print


@dataclass(eq=False)
class ExportOptions:
    """Write an image classifier as one ONNX file."""

    model: Saved
    onnx: Annotated[PathLike, Help("The file to write.", "FILE")]
    _: KW_ONLY
    overwrite: Overwrite = False


def command[**Keywords, Options, Result](
    options: Callable[Keywords, Options],
) -> Callable[[Callable[[Options], Result]], Callable[Keywords, Result]]:
    """Turn a function of one options object into a function that takes each option by itself."""

    def decorate(function: Callable[[Options], Result]) -> Callable[Keywords, Result]:
        @wraps(function)
        def call(*arguments: Keywords.args, **keywords: Keywords.kwargs) -> Result:
            return function(with_tuples(options(*arguments, **keywords)))

        described = "".join(f"\n    {f.name}: {about.text}" for f, about in documented(options))
        call.__doc__ = f"{inspect.getdoc(function)}\n\nArgs:{described}"
        signature = inspect.signature(options)
        bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
        call.__signature__ = inspect.Signature(bare)  # type: ignore[attr-defined]
        return call

    return decorate


def as_tuple(value: Any) -> tuple[Any, ...]:
    """Return an option's values. A path, a mapping, a data frame or an image is a single value."""
    is_one = isinstance(value, str | os.PathLike | Mapping) or len(getattr(value, "shape", ())) > 1
    if value is None:
        return ()
    return (value,) if is_one or not isinstance(value, Iterable) else tuple(value)


def option_of(role: str) -> str:
    """Return the name of the option that chooses the columns of a role."""
    return role if role == "clinical" else f"{role}_column"


def with_tuples[Options](options: Options) -> Options:
    """Make a tuple of each option that takes several values. Settings may stay a mapping."""
    for option, about in documented(type(options)):
        value = getattr(options, option.name)
        if about.many and not (option.name == "set" and isinstance(value, Mapping)):
            setattr(options, option.name, as_tuple(value))
    return options


def documented(options: Any) -> list[tuple[Field[Any], Help]]:
    """Return the fields that the command line has, with the command's own ones first."""
    by_name = {each.name: each for each in fields(options) if get_origin(each.type) is Annotated}
    names = (name for part in options.__mro__ for name in inspect.get_annotations(part))
    return [(by_name[name], get_args(by_name[name].type)[1]) for name in names if name in by_name]


def option_values(options: object, part: Any) -> dict[str, Any]:
    """Return the values of the options that one of its base classes declares."""
    return {each.name: getattr(options, each.name) for each in fields(part)}


def command_line(name: str, options: object) -> str:
    """Return a shell command that repeats a call. Every value is quoted."""
    arguments, flags = [], []
    for option, about in documented(type(options)):
        value, flag = getattr(options, option.name), option.name.replace("_", "-")
        is_default = not about.positional and value == option.default and option.name != "seed"
        if is_default or option.name in NOT_REPEATED:
            continue
        if isinstance(value, Mapping):
            value = [f"{key}={json.dumps(each, ensure_ascii=False)}" for key, each in value.items()]
            value = value if about.many else ",".join(value)
        for each in as_tuple(value) if about.many else [value]:
            is_text = isinstance(each, str | os.PathLike)
            text = os.fspath(each) if is_text else about.value if about.positional else str(each)
            if about.positional:
                arguments.append(text)
            elif not about.value:
                flags.append(f"--{flag}" if each else f"--no-{flag}")
            else:
                flags += [f"--{flag}={text}"] if text.startswith("-") else [f"--{flag}", text]
    return shlex.join(["noctule", name, *arguments, *flags])
