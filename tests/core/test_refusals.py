"""Work that would destroy its own input, or cannot fit into memory, is refused before it starts."""

import shutil

import numpy as np
import pytest
import torch

import scorefield
from scorefield import InputError, Theory, memory
from scorefield.errors import describe_out_of_memory
from tests.theories import CPU, CRITICAL

HUGE = Theory(shape=(1024, 1024), kappa=0.25, lambda_=0.022)
NEARBY = CRITICAL.model_copy(update={"kappa": 0.27})
WRITES_OVER_INPUT = {
    "sample": lambda model, _: scorefield.sample(scorefield.load_model(model), out=model, overwrite=True),
    "chain": lambda model, _: scorefield.run_chain(scorefield.load_model(model), out=model, overwrite=True),
    "link": lambda model, _: scorefield.sample(scorefield.load_model(model), out="link", overwrite=True),
    "init": lambda model, _: scorefield.train(NEARBY, init=model, out=model, overwrite=True),
    "data": lambda _, data: scorefield.train(CRITICAL, target="d-cvsi", ensemble=data, out=data, overwrite=True),
    "study": lambda _, data: scorefield.run_study(CRITICAL, target="d-cvsi", ensemble=data, out=".", overwrite=True),
    "warm study": lambda model, _: scorefield.run_study(NEARBY, init=model, out=".", overwrite=True),
    "csv": lambda _, data: scorefield.export_csv(scorefield.load_ensemble(data), data, overwrite=True),
    "pyerrors": lambda _, data: scorefield.export_pyerrors(scorefield.load_ensemble(data), data, overwrite=True),
}


@pytest.fixture
def inputs(model_file, ensemble_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link").symlink_to("model.safetensors")
    return shutil.copy(model_file, "model.safetensors"), shutil.copy(ensemble_file, "hmc.h5")


@pytest.mark.parametrize("call", WRITES_OVER_INPUT.values(), ids=WRITES_OVER_INPUT)
def test_no_call_writes_over_its_input(call, inputs, tmp_path):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match="is an input of this same run"):
        call(*inputs)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_model_may_be_trained_further_in_place(inputs):
    scorefield.train(CRITICAL, init=inputs[0], updates=2, out=inputs[0], overwrite=True, seed=1)
    assert scorefield.load_model(inputs[0]).training.init == CRITICAL


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: scorefield.run_hmc(HUGE, 4096, chains=4096, device="cpu"), "running 4,096 chains"),
        (lambda: scorefield.train(HUGE, channels=256, device="cpu"), "training with 256 channels"),
        (lambda: scorefield.run_study(HUGE, network="unet", device="cpu"), "training with 16 channels"),
        (lambda: scorefield.train(HUGE, channels=8, device="cpu"), "polishing with 8 channels"),
        (lambda: scorefield.run_hmc(HUGE.model_copy(update={"shape": (256,)}), 10**7), "10,000,000 configurations"),
    ],
)
def test_what_cannot_fit_into_memory_is_refused(call, cause, monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda _: 7.5e9)
    with pytest.raises(InputError, match=rf"{cause}.* needs about [\d,.]+ GB of memory, and 7.5 GB are available"):
        call()


@pytest.mark.parametrize(("line", "file"), [("0::/job/task", "memory.max"), ("4:memory:/job/task", "limit")])
def test_a_batch_jobs_limit_bounds_the_memory(line, file, tmp_path, monkeypatch):
    (tmp_path / "job" / "task").mkdir(parents=True)
    (tmp_path / "job" / "task" / file).write_text("max\n")
    (tmp_path / "job" / file).write_text("1000\n")
    (tmp_path / "groups").write_text(f"3:cpu:/\n{line}\n")
    assert memory.available_bytes(CPU) > 0
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "groups")
    monkeypatch.setattr(memory, "_LIMIT_FILES", {"": f"{tmp_path}{{}}/memory.max", "memory": f"{tmp_path}{{}}/limit"})
    assert memory.available_bytes(CPU) == 0


def test_running_out_of_memory_all_the_same_is_put_into_words():
    for allocate in (lambda: torch.empty(2**60, dtype=torch.uint8), lambda: np.empty(2**60, np.uint8)):
        with pytest.raises((MemoryError, RuntimeError)) as caught:
            allocate()
        assert describe_out_of_memory(caught.value).startswith("out of memory: use a smaller lattice")
    assert describe_out_of_memory(RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`"))
    assert describe_out_of_memory(RuntimeError("a fault in the program")) is None
