"""What Windows and small or unsupported GPUs demand, as far as Linux on a CPU can show it."""

import _thread
import shutil
import signal
import threading
import time
from pathlib import Path

import pytest
import torch
from support import BRIEF

import noctule
from noctule import InputError
from noctule.foundation import hardware
from noctule.foundation.hardware import choose_hardware
from noctule.foundation.workers import in_parallel, stop_if_abandoned
from noctule.recipes.classifiers.probe import RECIPE as Probe

PROBE = {"recipe": "probe", "set": BRIEF["probe"], "folds": 2}


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="it reads Linux's /proc")
def test_no_file_is_mapped_or_open_when_it_is_removed(squares, tiny_weights, tmp_path, monkeypatch):
    def in_use(path):
        opened = (str(link.resolve()) for link in Path("/proc/self/fd").iterdir())
        return str(path) in Path("/proc/self/maps").read_text() + " ".join(opened)

    removed, remove = [], shutil.rmtree
    monkeypatch.setattr(
        shutil, "rmtree", lambda path, **o: removed.append(in_use(path)) or remove(path, **o)
    )
    model = noctule.load(noctule.train(squares, tmp_path, **PROBE))
    assert removed == [False, False]
    assert model.classes
    assert not in_use(tmp_path / "model.safetensors")


def test_ctrl_c_is_noticed_although_it_wakes_no_waiting_thread():
    # Like Windows, `interrupt_main` only leaves a note for the main thread.
    def task(_):
        time.sleep(0.05)
        _thread.interrupt_main()
        for _ in range(2000):
            time.sleep(0.01)
            stop_if_abandoned()
        finished.append(True)

    finished = []
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores Ctrl-C
    with pytest.raises(KeyboardInterrupt):
        list(in_parallel(task, [0]))
    assert not finished


@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs a GPU that fails")
def test_a_gpu_that_torch_cannot_use_gives_way_to_the_cpu(run, squares, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(InputError, match=r"cannot use the GPU.*--device cpu"):
        choose_hardware("cuda")
    trained = noctule.train(squares, tmp_path / "run", **PROBE)
    assert trained.metrics["hardware"].startswith("CPU")
    for result in (trained, noctule.predict(run, squares, tmp_path / "out")):
        assert "so the CPU was used" in repr(result)


def test_the_first_use_of_a_gpu_is_by_one_thread_alone(monkeypatch):
    inside, most, eigh = [], [], torch.linalg.eigh

    def slow_first_call(matrix):
        inside.append(1)
        time.sleep(0.05)
        most.append(len(inside))
        return eigh(matrix)

    hardware._probe_device.cache_clear()
    monkeypatch.setattr(torch.linalg, "eigh", slow_first_call)
    assert list(in_parallel(hardware.gpu_error, ["cpu"] * 4, 4)) == [""] * 4
    assert most == [1]


@pytest.mark.parametrize("room", [1, 3])
def test_fewer_tasks_run_at_once_when_memory_runs_out(room):
    memory = threading.Semaphore(room)

    def task(item):
        if not memory.acquire(blocking=False):
            raise torch.OutOfMemoryError
        time.sleep(0.02)
        memory.release()
        return item

    assert list(choose_hardware("cpu").map(task, range(20), 6)) == list(range(20))


def test_too_little_memory_for_one_fold_is_a_message(squares, tiny_weights, tmp_path, monkeypatch):
    def fit(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Probe, "fit", fit)
    with pytest.raises(InputError, match=r"too little free memory.*--device cpu"):
        noctule.train(squares, tmp_path, **PROBE)
