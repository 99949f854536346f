import gc

import pytest
import torch
from hypothesis import HealthCheck, settings

import ranvier as rv

settings.register_profile(
    "quick",
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    # The fixtures only choose a setting, which holds for all of a test's examples.
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.register_profile(
    "thorough", settings.get_profile("quick"), max_examples=1000, derandomize=False
)
settings.load_profile("quick")

# PyTorch's idle threads spin, and it only computes small references here.
torch.set_num_threads(1)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The imports leave so many objects that each full pass over them takes a third of a second."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True)
def restore_settings():
    torch.manual_seed(0)
    saved = {
        rv.set_num_threads: rv.get_num_threads(),
        rv.set_max_isa: rv.get_isa(),
        rv.set_backend: rv.get_backend(),
        rv.set_tuning: rv.get_tuning(),
        rv.set_algorithm: rv.get_algorithm(),
        rv.set_cache_bytes: rv.get_cache_bytes(),
        rv.set_verbose: rv.get_verbose(),
    }
    yield
    for setter, value in saved.items():
        setter(value)


# These add only products of narrow types to the level below them.
EXTENSIONS = {"avx2_vnni", "avx512_vnni", "amx", "neon_dot", "neon_i8mm"}


def hold_to(isa):
    rv.set_max_isa(isa)
    assert rv.get_isa() == isa


@pytest.fixture(params=[isa for isa in rv.supported_isas() if isa not in EXTENSIONS])
def isa(request):
    hold_to(request.param)


@pytest.fixture(params=rv.supported_isas())
def any_isa(request):
    hold_to(request.param)
