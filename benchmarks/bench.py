"""What every benchmark needs."""

import csv
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import noctule
from noctule.api.train import PlannedRun
from noctule.cli.commands import COMMANDS
from noctule.cohort.cohort import load_cohort
from noctule.options import TrainOptions, command_line
from noctule.recipes.catalogue import load_recipe
from noctule.reporting.blocks import with_interval


@dataclass(frozen=True)
class Bench:
    data: Path
    peers: str
    radiomics: str
    work: Path
    scratch: Path

    def run(self, workflow, name, *arguments, **options):
        """The metrics of a workflow's run in the work folder."""
        file = self.work / name / "metrics.json"
        if not file.exists():
            if workflow == "train":
                options.setdefault("no_sites", True)
            getattr(noctule, workflow)(*arguments, self.work / name, overwrite=True, **options)
        return json.loads(file.read_bytes())

    def model(self, data, seed=0):
        """The folder and metrics of the default recipe on a data set."""
        return self.work / f"{data}-{seed}", self.run(
            "train", f"{data}-{seed}", self.data / data, seed=seed
        )

    def peer(self, *arguments, python=None):
        """The answer of a function in peers.py."""
        command = [python or self.peers, "-m", "benchmarks.peers", json.dumps(arguments)]
        return json.loads(subprocess.check_output(command, text=True).splitlines()[-1])

    def empty_cache(self):
        """The environment variable of a new feature cache."""
        return {"NOCTULE_CACHE": tempfile.mkdtemp(dir=self.scratch)}

    def process(self, *arguments, cold=False):
        """Seconds and peak gigabytes of a Python process."""
        cache = self.empty_cache() if cold else {}
        started = time.perf_counter()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)], env=os.environ | cache, **quiet
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError(f"failed: {arguments}")
        per_gigabyte = 1e9 if sys.platform == "darwin" else 1e6
        return time.perf_counter() - started, usage.ru_maxrss / per_gigabyte

    def command(self, *arguments, cold=False):
        """The same for `noctule`."""
        return self.process("-m", "noctule", *arguments, cold=cold)

    def rows(self, data):
        """A data set's sheet, with whole paths."""
        rows = read_rows(self.data / data / "labels.csv")
        return [
            row | {key: self.data / data / row[key] for key in row.keys() & {"path", "mask"}}
            for row in rows
        ]

    def sheet(self, name, rows):
        """Write rows as a label sheet."""
        with (self.scratch / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list({key: None for row in rows for key in row}))
            writer.writeheader()
            writer.writerows(rows)
        return self.scratch / f"{name}.csv"

    def pneumonia(self):
        """The sheet of chest-xray without its COVID-19 images, which come from another source."""
        rows = [row for row in self.rows("chest-xray") if row["label"] != "covid19"]
        return self.sheet("pneumonia", rows)

    def two_folds(self, data, recipe, work=None, **options):
        """A planned run, and the evaluation of its first two folds, without a final model.

        Calls with the same `work` folder share their trained networks.
        """
        options = TrainOptions(data=data, out=self.scratch, **options)
        recipe = load_recipe(recipe, options.set)
        planned = PlannedRun.of(recipe, load_cohort(data, options), options, None)
        task, work = planned.runner.task, work or Path(tempfile.mkdtemp(dir=self.scratch))
        result = planned.runner.cross_validate(planned.cohort, planned.plan[1:3], work)
        return planned, task.evaluation_type(task, [*result.test, *result.out_of_fold])

    def compare(self, name, data, recipes, **options):
        """Run a comparison and print its table."""
        from noctule.runs.results import report_of

        metrics = self.run("compare", name, data, recipe=recipes, **options)
        for each in report_of(metrics).tables():
            print(f"\n{name}")
            table(each.header, each.rows)
        return metrics


def command_words(workflow, *arguments, **options):
    """The arguments of `noctule` that mean the same as this Python call."""
    return shlex.split(command_line(workflow, COMMANDS[workflow][0](*arguments, **options)))[1:]


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def table(header, rows):
    """Print each row as it comes."""
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print(f"| {' | '.join(map(_cell, row))} |", flush=True)


def _cell(value):
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def score(metrics, key="balanced_accuracy", form="{:.1%}", section="cross_validation"):
    return with_interval(metrics[section][key], form)
