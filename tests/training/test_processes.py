"""Fits among threads, forked workers and job schedulers. The GPUs here are mocks."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest
import torch

import morrow
from morrow._training import devices
from morrow._training.run import World, process_group
from morrow.models import Informer, PatchTST

pytestmark = pytest.mark.filterwarnings("ignore::morrow.MorrowWarning")

TORCHRUN = {"TORCHELASTIC_RUN_ID": "none", "RANK": "1", "LOCAL_RANK": "1", "WORLD_SIZE": "2"}


def test_fits_in_threads_equal_the_same_fits_alone(tmp_path):
    sales, city = morrow.example("sales"), morrow.example("city").isel(time=slice(400))
    table = {"data": sales, "horizon": 7, "target": "sales"}
    jobs = [
        (morrow.fit, {**table, "model": PatchTST(preset="authors", batch_size=4)}),
        (morrow.fit, {**table, "model": Informer(batch_size=4), "context": 28}),
        (morrow.pretrain, {**table, "model": PatchTST(batch_size=4)}),
        (morrow.pretrain, {"data": city, "horizon": 2, "model": morrow.models.UniST(batch_size=2)}),
    ]

    def saved(number):
        verb, options = jobs[number]
        verb(**options, steps=4, seed=number, progress=False, output=tmp_path / str(number))
        return (tmp_path / str(number)).read_bytes()

    before = torch.get_rng_state()
    alone = [saved(number) for number in range(len(jobs))]
    with ThreadPoolExecutor(len(jobs)) as pool:
        together = list(pool.map(saved, range(len(jobs))))
    assert [ours == theirs for ours, theirs in zip(alone, together, strict=True)] == [True] * len(jobs)
    assert torch.equal(torch.get_rng_state(), before)


FORKING = """
import multiprocessing, threading, torch

def work(model):
    import morrow
    model = model or morrow.fit(morrow.example(), 7, target="sales", model="lagnet", steps=2, device="cpu")
    assert model.forecast()["mean"].notna().sum() == 21
    return model

def in_a_fork(model):
    worker = multiprocessing.get_context("fork").Process(target=work, args=[model])
    worker.start()
    worker.join()
    assert worker.exitcode == 0

torch.set_num_threads(2)
torch.ones(1_000_000).exp()
in_a_fork(None)  # before Morrow is imported
model = work(None)

def stay_in_a_step():
    from morrow._training.devices import private_randomness
    with private_randomness(0, torch.device("cpu")):
        meeting.wait()
        meeting.wait()

meeting = threading.Barrier(2)
threading.Thread(target=stay_in_a_step, daemon=True).start()
meeting.wait()
in_a_fork(None)
in_a_fork(model)
meeting.wait()
assert torch.get_num_threads() == 2
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
def test_a_forked_worker_fits_and_forecasts_after_its_parent_used_two_threads():
    with subprocess.Popen([sys.executable, "-c", FORKING], start_new_session=True) as parent:
        try:
            assert parent.wait(timeout=240) == 0
        finally:
            if parent.poll() is None:
                os.killpg(parent.pid, signal.SIGKILL)


def test_a_schedulers_ranks_are_ignored(tmp_path, monkeypatch):
    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE"):
        monkeypatch.setenv(name, TORCHRUN[name])
    options = {"target": "sales", "model": "lagnet", "steps": 2, "progress": False}
    morrow.fit(morrow.example(), 7, output=tmp_path / "m", **options)
    assert len(morrow.load(tmp_path / "m").forecast()) == 21
    assert World.launched() == World()


@pytest.fixture
def cuda(monkeypatch):
    """Two GPUs."""
    mock = Mock(**{"is_available.return_value": True, "device_count.return_value": 2})
    for name in ("is_available", "device_count", "set_device"):
        monkeypatch.setattr(torch.cuda, name, getattr(mock, name))
    return mock


@pytest.mark.parametrize(
    ("gpu", "nccl", "backends"),
    [(False, True, "cpu:gloo"), (True, True, "cpu:gloo,cuda:nccl"), (True, False, "cpu:gloo,cuda:gloo")],
)
def test_processes_can_always_talk_through_the_cpu(monkeypatch, cuda, gpu, nccl, backends):
    cuda.is_available.return_value = gpu
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: nccl)
    for name in ("init_process_group", "destroy_process_group", "new_group"):
        monkeypatch.setattr(torch.distributed, name, Mock())
    process_group.__wrapped__()
    torch.distributed.init_process_group.assert_called_once_with(backends)


def test_only_under_torchrun_is_a_gpu_made_the_current_one(monkeypatch, cuda):
    assert devices.resolve("auto") == torch.device("cuda:0")
    cuda.set_device.assert_not_called()
    for name, value in TORCHRUN.items():
        monkeypatch.setenv(name, value)
    assert devices.resolve("auto", World.launched()) == torch.device("cuda:1")
    cuda.set_device.assert_called_once_with(1)


def test_a_fork_of_a_process_that_opened_a_gpu_is_told_to_spawn(monkeypatch, cuda):
    monkeypatch.setattr(torch.cuda, "_is_in_bad_fork", lambda: True)
    with pytest.raises(morrow.MorrowError, match="spawn"):
        devices.resolve("auto")


@pytest.mark.parametrize(
    ("device", "triton", "compiled"), [("cuda", True, True), ("cuda", False, False), ("cpu", True, False)]
)
def test_only_a_gpu_with_triton_compiles(monkeypatch, device, triton, compiled):
    monkeypatch.setattr(devices, "has_triton", lambda: triton)
    assert devices.can_compile(torch.device(device)) == compiled
