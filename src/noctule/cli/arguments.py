"""The command line's grammar. It loads nothing heavy, so that `--help` answers at once.

An option that is not given is not passed on, so every default lives in the Python function.
"""

from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction

from noctule.foundation.version import VERSION

DATA = "a label sheet, a folder that holds one, or a folder of class folders"
MODEL = "a run's folder, or its model file"
ENCODING = "a sheet's encoding, such as gbk or shift_jis (default: detected)"
COLUMNS = ("path", "label", "mask", "patient", "split")


def build_parser() -> ArgumentParser:
    """The parser of every command."""
    parser = ArgumentParser(
        prog="noctule",
        description="From labelled scans to a validated model. For research, not diagnosis.",
        epilog="Start with: noctule demo",
    )
    parser.add_argument("--version", action="version", version=f"noctule {VERSION}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str, **positional: str) -> ArgumentParser:
        added = commands.add_parser(
            name, help=summary, description=summary, argument_default=SUPPRESS
        )
        for argument, text in positional.items():
            added.add_argument(argument, metavar=argument.upper(), help=text)
        return added

    demo = command("demo", "Train on synthetic scans, to see what you get.")
    _output(demo, "the folder to write (default: noctule-demo)", required=False)

    check = command(
        "check", "Audit a data set: counts, unreadable files, copies and shortcuts.", data=DATA
    )
    check.add_argument("--json", action="store_true", help="print every finding as JSON")
    _layout(check)

    train = command(
        "train", "Cross-validate by patient, fit a final model and write a report.", data=DATA
    )
    train.add_argument(
        "--recipe", metavar="NAME|FILE.toml", help="the method (default: chosen from the data)"
    )
    _training(train)

    predict = command("predict", "Apply a model to new scans.", model=MODEL)
    predict.add_argument(
        "inputs", metavar="INPUT", nargs="+", help="scans, folders or sheets of paths"
    )
    _output(predict)
    predict.add_argument(
        "--explain", action="store_true", help="also write a heat map of each scan"
    )
    predict.add_argument(
        "--sensitivity",
        type=float,
        metavar="SHARE",
        help="for two classes: use the threshold that reaches it",
    )
    predict.add_argument(
        "--dicom-seg", action="store_true", help="also write lesions in DICOM series as DICOM SEG"
    )
    predict.add_argument(
        "--region",
        metavar="I0:I1,J0:J1,K0:K1",
        help="vgg-elm recipes: score every window in this box",
    )
    predict.add_argument(
        "--pixel-mm",
        type=float,
        metavar="MM",
        help="for a lesion finder: the pixel size of scans whose files state none",
    )
    _running(predict, cluster=True)
    predict.add_argument("--path-column", metavar="NAME", help="a sheet's heading for the path")
    predict.add_argument(
        "--patient-column", metavar="NAME", help="a sheet's heading for the patient"
    )
    predict.add_argument("--encoding", metavar="NAME", help=ENCODING)

    evaluate = command("evaluate", "Score a model on another cohort.", model=MODEL, data=DATA)
    _output(evaluate)
    evaluate.add_argument(
        "--same-patients",
        action=BooleanOptionalAction,
        help="whether ids that occurred in training are the same people",
    )
    _running(evaluate, cluster=False)
    _layout(evaluate)

    compare = command(
        "compare", "Run several recipes on the same folds, and test their differences.", data=DATA
    )
    compare.add_argument(
        "--recipe",
        action="append",
        required=True,
        metavar="NAME[:KEY=VALUE,...]",
        help="give it for each; the first is the reference",
    )
    compare.add_argument(
        "--controls",
        action="store_true",
        help="add no search and random search for each recipe that searches",
    )
    _training(compare)

    export = command("export", "Write an image classifier as one ONNX file.", model=MODEL)
    export.add_argument("--onnx", required=True, metavar="FILE", help="the file to write")
    export.add_argument("--overwrite", action="store_true", help="replace that file")

    recipes = command("recipes", "List the recipes, or print one's settings.")
    recipes.add_argument("name", metavar="NAME", nargs="?", help="the recipe to print as TOML")

    cache = command("cache", "Show the feature cache, or empty it.")
    cache.add_argument("--clear", action="store_true", help="remove every entry")
    return parser


def _output(
    parser: ArgumentParser, text: str = "the folder to write", *, required: bool = True
) -> None:
    parser.add_argument("--out", required=required, metavar="DIR", help=text)
    parser.add_argument(
        "--overwrite", action="store_true", help="write there although it is not empty"
    )


def _training(parser: ArgumentParser) -> None:
    _output(parser, "the folder to write; an unfinished run there resumes")
    parser.add_argument(
        "--set",
        action="append",
        metavar="KEY=VALUE",
        help="change a setting; see `noctule recipes NAME`",
    )
    parser.add_argument("--folds", type=int, metavar="N", help="folds of patients (default: 5)")
    parser.add_argument(
        "--repeats", type=int, metavar="N", help="repeat with other folds (default: 1)"
    )
    parser.add_argument(
        "--split-by", metavar="COLUMN", help="leave out one value of this column at a time"
    )
    parser.add_argument(
        "--seed", type=int, metavar="N", help="one seed gives one result (default: 0)"
    )
    parser.add_argument("--title", metavar="TEXT", help="the report's heading")
    _running(parser, cluster=True)
    _layout(parser)


def _running(parser: ArgumentParser, *, cluster: bool) -> None:
    parser.add_argument("--positive", metavar="CLASS", help="the class that sensitivity refers to")
    parser.add_argument("--device", help="auto (the default), cpu, cuda, cuda:N or mps")
    if cluster:
        parser.add_argument(
            "--scheduler", metavar="ADDRESS", help="spread the work over this Dask cluster"
        )


def _layout(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("if your data is laid out differently")
    for role in COLUMNS:
        group.add_argument(
            f"--{role}-column", metavar="NAME", help=f"the sheet's heading for the {role}"
        )
    group.add_argument(
        "--patient-pattern",
        metavar="REGEX",
        help="take the patient from each path: its first group",
    )
    group.add_argument("--encoding", metavar="NAME", help=ENCODING)
