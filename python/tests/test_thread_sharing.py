"""Processes that share a host take only their part of it."""

import pytest
from support import run_python

UNSET = dict.fromkeys(["RANVIER_NUM_THREADS", "OMP_NUM_THREADS", "LOCAL_WORLD_SIZE"])

COUNT = """
import os

def threads_used(_=None):
    before = len(os.listdir("/proc/self/task"))
    rv.exp(np.zeros(2**22, "f"))
    return 1 + len(os.listdir("/proc/self/task")) - before
"""

LOADER = f"""
import sys
import numpy as np, torch, ranvier as rv
{COUNT}
def in_worker(**options):
    loader = torch.utils.data.DataLoader(
        [0], num_workers=1, collate_fn=threads_used, multiprocessing_context=sys.argv[1], **options
    )
    return next(iter(loader))

def two_for_torch(_):
    torch.set_num_threads(2)

rv.exp(np.zeros(1000, "f"))  # A spawned worker runs this too, before it knows what it is.
if __name__ == "__main__":
    default = rv.get_num_threads()
    print(in_worker(), rv.get_num_threads() == default)
    if sys.argv[1] == "fork":
        print(in_worker(worker_init_fn=two_for_torch))
        rv.set_num_threads(3)
        print(in_worker())
"""


def threads_used(code="", **environment):
    done = run_python(f"{COUNT}\n{code}\nprint(threads_used())", **UNSET | environment)
    assert done.returncode == 0, done.stderr
    return int(done.stdout)


@pytest.fixture(scope="module")
def cpus():
    return int(run_python("print(rv.get_num_threads())", **UNSET).stdout)


def test_ranks_share_the_cpus(cpus):
    assert threads_used(LOCAL_WORLD_SIZE=str(cpus + 1)) == 1
    assert threads_used(OMP_NUM_THREADS="1,4") == 1
    assert threads_used(OMP_NUM_THREADS="2", LOCAL_WORLD_SIZE="4096") == min(2, cpus)


def test_another_library_s_variable_adds_no_threads_and_no_error(cpus):
    code = "print(rv.get_num_threads())"
    for value in ("4096", "many"):
        assert run_python(code, **UNSET | {"OMP_NUM_THREADS": value}).stdout == f"{cpus}\n"


def test_ranvier_s_own_settings_decide():
    assert threads_used(OMP_NUM_THREADS="1", RANVIER_NUM_THREADS="3") == 3
    assert threads_used("rv.set_num_threads(3)", OMP_NUM_THREADS="1") == 3


@pytest.mark.parametrize(
    ("start", "expected"),
    [("fork", "1 True 2 3"), pytest.param("spawn", "1 True", marks=pytest.mark.slow)],
)
def test_a_data_loader_s_workers_follow_torch(tmp_path, start, expected):
    script = tmp_path / "loader.py"
    script.write_text(LOADER)
    code = f"import os, sys; os.execv(sys.executable, [sys.executable, {str(script)!r}, {start!r}])"
    done = run_python(code, **UNSET)
    assert done.stdout.split() == expected.split(), done.stderr
