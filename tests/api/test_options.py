"""The command line and the Python functions come from one declaration."""

import inspect
import shlex

import numpy as np
import pytest

import noctule
from noctule.cli import build_parser
from noctule.cli.commands import COMMANDS
from noctule.options import Command, FoldOptions, command_line, documented

VALUES = {"N": 3, "SHARE": 0.9, "MM": 0.5}


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() & {*noctule.__all__}))
def test_every_keyword_is_an_option_and_survives_the_command_line(name):
    kind, function = COMMANDS[name][0], getattr(noctule, name)
    given = {}
    for option, about in documented(kind):
        value = VALUES.get(about.value, "a b;$x") if about.value else True
        given[option.name] = [value, "c"] if about.many else value
    assert given.keys() - {"json"} == inspect.signature(function).parameters.keys() - {
        "progress",
        "ready",
    }
    assert issubclass(kind, Command) == ("progress" in inspect.signature(function).parameters)
    assert all(f"{option}: " in function.__doc__ for option in given.keys() - {"json"})
    for unrepeated in ("split_by", "no_sites", "overwrite", "device", "scheduler", "title"):
        given.pop(unrepeated, None)
    words = shlex.split(command_line(name, kind(**given)))[1:]
    assert vars(build_parser().parse_args(words)) == {"command": name, **given}


def test_a_misspelt_keyword_is_refused():
    with pytest.raises(TypeError, match="patient_colum"):
        noctule.check("scans", patient_colum="id")


def test_a_seed_from_numpy_is_the_same_seed():
    assert repr(FoldOptions(seed=np.int64(3))) == repr(FoldOptions(seed=3))
