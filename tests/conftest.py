import os
import signal

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores Ctrl-C, and children inherit that
os.environ["OMP_NUM_THREADS"] = "1"  # tests run side by side, and so do the processes that they start
for variable in [name for name in os.environ if name.startswith("SCOREFIELD_")]:
    del os.environ[variable]

import pytest
import torch
from hypothesis import settings

import scorefield
from tests.theories import CRITICAL

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", "error::scorefield.kernels.on_gpu.SlowPathWarning")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="session")
def model():
    return scorefield.train(CRITICAL, updates=400, seed=1, device="cpu")


@pytest.fixture(scope="session")
def model_file(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    model.save(path)
    return path


@pytest.fixture(scope="session")
def ensemble_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("ensemble") / "hmc.h5"
    scorefield.run_hmc(CRITICAL, 2001, seed=1, device="cpu", out=path)
    return path
