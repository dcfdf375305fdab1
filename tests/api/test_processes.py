"""The command as real processes: exit status, interruption, a shared cache and a cluster."""

import json
import os
import resource
import signal
import socket
import subprocess
import sys
import threading
import time

import pytest
from support import BRIEF, BRIEF_FINDERS, QUICK, command, flags, read_sheet

import noctule
from noctule import InputError
from noctule.cli import main
from noctule.cohort.phantoms import write_lesions
from noctule.elm import kernels
from noctule.features import store
from noctule.foundation import cluster


def start(*arguments, **options):
    return subprocess.Popen(
        [sys.executable, "-m", *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def wait_for(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def training(squares, out):
    return ["train", squares, "--out", out, "--folds", 3, *flags(QUICK)]


def same_predictions(folder, run):
    return read_sheet(folder / "predictions.csv") == read_sheet(run.folder / "predictions.csv")


@pytest.mark.parametrize(
    "arguments", [["--help"], ["recipes"], ["recipes", "default"], ["check", "."]]
)
def test_quick_commands_load_no_heavy_library(arguments, squares):
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "noctule", *arguments],
        capture_output=True,
        text=True,
        cwd=squares.parent,
    )
    loaded = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert process.returncode == 0
    assert "noctule.cli" in loaded
    assert not loaded & {"torch", "timm", "sklearn", "SimpleITK"}
    assert "scipy" not in loaded or arguments[0] == "check"


def test_exit_status_and_streams(run, squares, tmp_path, capsys):
    assert main(["check", str(squares), "--json"]) == 0
    audit = json.loads(capsys.readouterr().out)
    assert (audit["images"], audit["patients"], audit["classes"]) == (
        48,
        24,
        {"clear": 24, "spot": 24},
    )
    assert audit["duplicates"] == audit["shortcuts"] == audit["problems"] == []
    assert (
        main(
            [
                "predict",
                str(run.folder),
                str(squares),
                "absent\x1b[2J.png",
                "--out",
                str(tmp_path / "a"),
            ]
        )
        == 1
    )
    assert "absent?[2J.png: there is no such file" in capsys.readouterr().out
    assert main(["train", str(tmp_path / "absent"), "--out", str(tmp_path / "b")]) == 2
    output = capsys.readouterr()
    assert (output.out, output.err[:6]) == ("", "Error:")


@pytest.mark.parametrize("kind", [signal.SIGKILL, signal.SIGINT])
def test_an_interrupted_run_resumes_to_the_same_result(kind, run, squares, tmp_path, monkeypatch):
    process = start(
        "noctule",
        *training(squares, tmp_path),
        "--repeats",
        4,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    wait_for(lambda: len([*tmp_path.rglob("fold-*.safetensors")]) >= 2)
    process.send_signal(kind)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode in (-signal.SIGKILL, 130)
    assert not (tmp_path / "model.safetensors").exists()
    with pytest.raises(InputError, match=r"unfinished work\. Run the same"):
        noctule.load(tmp_path)
    with pytest.raises(InputError, match="unfinished run with other data or settings"):
        noctule.train(squares, tmp_path, set=QUICK, folds=3, seed=1)
    reports = []
    resumed = noctule.train(
        squares,
        tmp_path,
        set=QUICK,
        folds=3,
        repeats=4,
        progress=lambda *report: reports.append(report),
    )
    assert any(stage.startswith("Resuming") for stage, _, _ in reports)
    assert next(done for stage, done, _ in reports if stage == "Training") >= 2
    assert [{**row, "repeat": 1} for row in run.predictions] == resumed.predictions[:48]


def test_ctrl_c_inside_a_lock_is_still_an_interruption(squares, monkeypatch, capsys):
    def interrupted(future):
        with (lock := threading.Lock()):
            lock.release()  # as Condition.wait does, just before its `try`
            raise KeyboardInterrupt

    monkeypatch.setattr("noctule.foundation.workers._wait_for_result", interrupted)
    assert main(["check", str(squares)]) == 130
    assert "Interrupted." in capsys.readouterr().err


def test_a_killed_search_goes_on_from_its_last_generation(squares, tmp_path, monkeypatch):
    settings = {"size": 32, "selection.evaluations": 300, "tuning.optimizer": "none"}
    settings |= {
        "brain": True,
        "retinex_radii": [1.0],
        "clusters": 4,
        "region_clusters": 1,
        "calibration_folds": 2,
    }
    options = {"recipe": "ms-sfla-kelm", "set": settings, "folds": 2}
    arguments = ["--out", tmp_path / "a", "--recipe", "ms-sfla-kelm", "--folds", 2]
    process = start("noctule", "train", squares, *arguments, *flags(settings))

    def evaluated():
        journals = tmp_path.glob("a/*/steps/*/[!.]*")
        lines = [line for file in journals for line in file.read_text().splitlines(True)]
        return sum(
            len(json.loads(line.rpartition(" ")[0])) for line in lines if line.endswith("\n")
        )

    wait_for(lambda: evaluated() > 200)
    process.send_signal(signal.SIGSTOP)
    with pytest.raises(InputError, match="Another command is writing"):
        noctule.train(squares, tmp_path / "a", **options)
    process.kill()
    process.communicate()
    saved, fits, solve = evaluated(), [], kernels.kernel_readout
    monkeypatch.setattr(kernels, "kernel_readout", lambda *given: fits.append(1) or solve(*given))
    resumed = noctule.train(squares, tmp_path / "a", **options)
    # Three fits search three times each, and also score the segmentation and the kernel once.
    assert len(fits) == 9 * 302 - saved
    unbroken = noctule.train(squares, tmp_path / "b", **options)
    assert resumed.predictions == unbroken.predictions
    assert resumed.metrics["fits"] == unbroken.metrics["fits"]


def test_a_full_disk_leaves_no_half_written_file(run, squares, tmp_path):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    process = command(
        *training(squares, tmp_path),
        preexec_fn=small_disk,
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert (process.returncode, "Traceback" in process.stderr) == (2, False)
    assert not [*tmp_path.rglob("*.partial"), *tmp_path.glob("[!.]*")]
    noctule.train(squares, tmp_path, set=QUICK, folds=3)
    assert same_predictions(tmp_path, run)


def test_two_runs_share_a_cold_cache_which_has_a_limit(run, squares, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("NOCTULE_CACHE", str(tmp_path / "cache"))
    read, unread = (start("noctule", *training(squares, tmp_path / name)) for name in "ab")
    unread.stdout.close()  # a run must finish although nobody reads its output
    unread.stderr.close()
    assert read.communicate()
    assert read.returncode == 0
    unread.wait()
    assert same_predictions(tmp_path / "a", run)
    assert same_predictions(tmp_path / "b", run)
    entries = sorted((tmp_path / "cache").rglob("*.features"))
    entries[0].write_bytes(b"damaged")
    abandoned, live = (entries[0].with_name(f".{name}.partial") for name in "ab")
    abandoned.touch()
    live.touch()
    os.utime(abandoned, (0, 0))
    monkeypatch.setenv("NOCTULE_CACHE_GB", f"{10.5 * entries[1].stat().st_size / 1e9:.9f}")
    noctule.train(squares, tmp_path / "c", set=QUICK, folds=3)
    assert same_predictions(tmp_path / "c", run)
    assert (abandoned.exists(), live.exists()) == (False, True)
    for arguments, left in ((["cache"], 10), (["cache", "--clear"], 0)):
        main(arguments)
        assert f"features of {left} scans" in capsys.readouterr().out


@pytest.fixture
def dask(tmp_path, tiny_weights):
    """A scheduler's address on loopback, and its process followed by two workers'."""
    file = tmp_path / "scheduler.json"
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    shared = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        file,
    ]
    roles = [["scheduler", "--port", "0"], *[["worker", "--nthreads", "1", "--no-nanny"]] * 2]
    processes = [
        subprocess.Popen([sys.executable, "-m", "dask", *role, *shared], cwd=tmp_path, **quiet)
        for role in roles
    ]
    try:
        wait_for(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        with cluster.connect(address) as connected:
            connected.client.wait_for_workers(2, timeout=60)
        yield address, processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_gives_the_local_result_even_if_a_worker_dies(
    dask, run, squares, tmp_path, monkeypatch
):
    address, (scheduler, *workers) = dask
    monkeypatch.setenv("NOCTULE_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(squares.parent)
    monkeypatch.setattr(store, "MEMORY_BYTES", 100_000)  # most features are then sent from disk
    search = {
        "recipe": "bcnnc",
        "folds": 2,
        "set": {"size": 32, "epochs": 1, "trial_epochs": 1, "evaluations": 4, "population": 4},
    }
    assert (
        noctule.train(".", tmp_path / "there", scheduler=address, **search).predictions
        == noctule.train(".", tmp_path / "here", **search).predictions
    )

    def kill_one(stage, done, total):
        if stage == "Training" and done == 1:
            workers[0].kill()

    noctule.train(".", tmp_path / "run", set=QUICK, folds=3, scheduler=address, progress=kill_one)
    assert workers[0].poll() is not None
    assert same_predictions(tmp_path / "run", run)
    assert (
        noctule.predict(run, "images", tmp_path / "a", scheduler=address).predictions
        == noctule.predict(run, "images", tmp_path / "b").predictions
    )
    with cluster.connect(address) as connected, pytest.raises(InputError, match="cannot see"):
        connected.require_files([squares.relative_to(squares.parent)])

    def kill_scheduler(stage, done, total):
        if stage == "Training" and done == 1:
            scheduler.kill()

    options = {"set": QUICK, "folds": 3}
    with pytest.raises(InputError, match="scheduler has stopped answering"):
        noctule.train(".", tmp_path / "cut", scheduler=address, progress=kill_scheduler, **options)
    assert noctule.train(".", tmp_path / "cut", **options).predictions == run.predictions


def test_lesion_finders_and_trained_networks_work_on_a_cluster(
    dask, squares, tmp_path, monkeypatch
):
    monkeypatch.setenv("NOCTULE_CACHE_GB", "0")
    lesions = write_lesions(tmp_path, 4, shape=(48, 44, 12))
    for recipe, data in (("microbleeds", lesions), ("segment", lesions), ("finetune", squares)):
        options = {"recipe": recipe, "set": (BRIEF | BRIEF_FINDERS)[recipe], "folds": 2}
        rows = []
        for name, scheduler in (("here", None), ("there", dask[0])):
            run = noctule.train(data, tmp_path / recipe / name, scheduler=scheduler, **options)
            predicted = noctule.predict(run, data, run.folder / "new", scheduler=scheduler)
            rows.append([*run.predictions, *predicted])
        assert rows[0] == rows[1]


def test_a_scheduler_that_does_not_answer(squares, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 1)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="No Dask scheduler answers"):
            noctule.train(squares, tmp_path, scheduler=f"tcp://127.0.0.1:{silent.getsockname()[1]}")
