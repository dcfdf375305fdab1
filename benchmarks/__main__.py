"""Run benchmarks and print Markdown tables: python -m benchmarks [NAME...] --data DIR."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks import (
    classification,
    copies,
    doors,
    kinds,
    lesions,
    library,
    ms_paper,
    outlines,
    papers,
    reviewing,
    scale,
    studies,
    tenfold,
    validation,
)
from benchmarks.bench import Bench

BENCHMARKS = {
    function.__name__.replace("_", "-"): function
    for module in (
        classification,
        studies,
        library,
        papers,
        ms_paper,
        outlines,
        lesions,
        reviewing,
        validation,
        kinds,
        copies,
        scale,
        tenfold,
        doors,
    )
    for function in module.BENCHMARKS
}


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        epilog="\n".join(f"{name:20}{function.__doc__}" for name, function in BENCHMARKS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all, which takes hours")
    parser.add_argument("--data", type=Path, default="data", help="the folder of the data sets")
    parser.add_argument(
        "--peers", default=".venv-peers/bin/python", help="a Python that has the peers"
    )
    parser.add_argument(
        "--radiomics", default=".venv-radiomics/bin/python", help="one that has pyradiomics"
    )
    parser.add_argument(
        "--keep", type=Path, help="a folder for the runs; finished ones are not repeated"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - BENCHMARKS.keys():
        parser.error(f"no benchmark {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(
            arguments.data.resolve(),
            arguments.peers,
            arguments.radiomics,
            (arguments.keep or Path(scratch)).resolve(),
            Path(scratch),
        )
        os.environ["NOCTULE_CACHE"] = str(bench.work / "cache")
        for name in arguments.names or BENCHMARKS:
            print(f"\n## {name}\n\n{' '.join(BENCHMARKS[name].__doc__.split())}", flush=True)
            BENCHMARKS[name](bench)


if __name__ == "__main__":
    main()
