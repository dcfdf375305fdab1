"""The `noctule` command: arguments, progress bars and exit status. Only this layer prints."""

import errno
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from noctule.cli.arguments import build_parser
from noctule.foundation.errors import InputError
from noctule.foundation.writing import printable

BAD_INPUT = 2
INTERRUPTED = 130


def run() -> NoReturn:
    """The whole process."""
    # torch and timm make a million lasting objects. Searching those for cycles, while they load
    # and again at the exit, would take a third of a short command.
    gc.set_threshold(20_000)
    status = main()
    gc.freeze()
    sys.exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Returns 0 if done, 1 if some inputs failed, 2 for bad input or usage."""
    options = vars(build_parser().parse_args(argv))
    from noctule.cli import commands

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a console may lack a label's letters
    try:
        with warnings.catch_warnings():
            # Libraries remark on every quirk of a file; what matters becomes an error or a finding.
            warnings.filterwarnings("ignore", module=r"pydicom|PIL|nibabel|torch|distributed")
            status: int = getattr(commands, options.pop("command"))(**options)
    except InputError as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("\nInterrupted. Run the same command again to resume.", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:  # as in `noctule check --json | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        advice = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Fix that"
        print(f"Error: {error}. {advice}, and run the same command again.", file=sys.stderr)
        return BAD_INPUT
    return status
