"""The `noctule` command: arguments, progress bars and exit status. Only this layer prints."""

import errno
import gc
import io
import os
import sys
import warnings
from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction
from collections.abc import Sequence
from dataclasses import MISSING, Field
from typing import Any, NoReturn, get_args

from noctule.cli.commands import COMMANDS
from noctule.foundation.errors import InputError, printable
from noctule.foundation.version import VERSION
from noctule.options import Help, documented

BAD_INPUT = 2
INTERRUPTED = 130


def run() -> NoReturn:
    """Run the command as a whole process.

    torch and timm create a million objects that last. Collecting garbage among them while they
    load, and freeing them one by one at exit, would take a third of a short command's time.
    """
    gc.set_threshold(20_000)
    gc.disable()  # until the command's modules are loaded
    os._exit(main())


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Return 0 if done, 1 if some inputs failed, and 2 for bad input or usage."""
    options = vars(build_parser().parse_args(argv))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a console may lack a label's letters
    try:
        with warnings.catch_warnings():
            # Libraries warn of every quirk of a file. We report those that matter ourselves.
            warnings.filterwarnings("ignore", module=r"pydicom|PIL|nibabel|torch|distributed")
            status = COMMANDS[options.pop("command")][1](**options)
        print(end="", flush=True)
    except InputError as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        return BAD_INPUT
    except (KeyboardInterrupt, RuntimeError) as error:
        # If Ctrl-C lands inside one of threading's locks, it surfaces as a RuntimeError.
        if KeyboardInterrupt not in (type(error), type(error.__context__)):
            raise
        print("\nInterrupted. Run the same command again to resume.", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:  # as in `noctule check --json | head`
        return 0
    except OSError as error:
        advice = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Fix that"
        print(f"Error: {error}. {advice}, and run the same command again.", file=sys.stderr)
        return BAD_INPUT
    return status


def build_parser() -> ArgumentParser:
    """Derive the parser from each command's options."""
    parser = ArgumentParser(
        prog="noctule",
        description="From labelled scans to a validated model. For research, not diagnosis.",
        epilog="Start with: noctule demo",
    )
    parser.add_argument("--version", action="version", version=f"noctule {VERSION}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (options, _) in COMMANDS.items():
        # An option that is not given is not passed on, so its class supplies the default.
        command = commands.add_parser(
            name, help=options.__doc__, description=options.__doc__, argument_default=SUPPRESS
        )
        for option, about in documented(options):
            _add_option(command, option, about)
    return parser


def _add_option(parser: ArgumentParser, option: Field[Any], about: Help) -> None:
    kind, is_required = get_args(option.type)[0], option.default is MISSING
    flag = f"--{option.name.replace('_', '-')}"
    if about.positional:
        number: Any = "+" if about.many else None if is_required else "?"
        parser.add_argument(option.name, metavar=about.value, nargs=number, help=about.text)
    elif not about.value:
        action = "store_true" if kind is bool else BooleanOptionalAction
        parser.add_argument(flag, action=action, help=about.text)
    else:
        has_default = not is_required and option.default not in (None, ())
        parser.add_argument(
            flag,
            action="append" if about.many else "store",
            type=next((each for each in (int, float) if each in (kind, *get_args(kind))), str),
            required=is_required,
            metavar=about.value,
            help=f"{about.text} The default is {option.default}." if has_default else about.text,
        )
