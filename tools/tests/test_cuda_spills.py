import os
import shutil
import subprocess
from pathlib import Path

import pytest

from cuda_spills import check

LAUNCHER = Path(__file__).parent.parent / "keep_ptxas_report.sh"
NVCC = shutil.which(os.environ.get("CUDACXX") or "nvcc")

# Every value is live until the last is loaded, and 1024 threads leave 64 registers for each.
KERNEL = """
extern "C" __global__ void __launch_bounds__(1024) reverse(volatile float* data) {
  float held[COUNT];
  for (int i = 0; i < COUNT; ++i) held[i] = data[i];
  for (int i = 0; i < COUNT; ++i) data[i] = held[COUNT - 1 - i];
}
""".replace("  for", '  _Pragma("unroll") for')


def entry(architecture, spilled=0):
    return (
        f"ptxas info    : Compiling entry function 'k' for '{architecture}'\n"
        "ptxas info    : Function properties for k\n"
        f"    8 bytes stack frame, {spilled} bytes spill stores, {spilled} bytes spill loads\n"
    )


@pytest.mark.parametrize(
    ("report", "fault"),
    [
        (entry("sm_80") + entry("sm_90", 12), "k spills 12 bytes"),
        (entry("sm_80"), "not compiled for sm_90"),
        (entry("sm_80") + entry("sm_90").replace("spill stores", "moved"), "does not say"),
        ("", "names no kernel"),
        (None, "is missing"),
    ],
)
def test_faults(tmp_path, report, fault):
    if report is not None:
        (tmp_path / "rows.txt").write_text(report)
    _, (found,) = check([Path("rows.cu")], tmp_path)
    assert found.startswith("rows.cu")
    assert fault in found


def test_no_sources_is_a_fault(tmp_path):
    assert check([], tmp_path) == (0, ["there are no CUDA sources"])


@pytest.mark.skipif(NVCC is None, reason="needs nvcc")
@pytest.mark.parametrize(("count", "spills"), [(4, 0), (100, 2)])
def test_the_compiler_s_own_report(tmp_path, count, spills):
    source = tmp_path / "reverse.cu"
    source.write_text(KERNEL)
    targets = [f"-gencode=arch=compute_{each},code=sm_{each}" for each in (80, 90)]
    command = [LAUNCHER, tmp_path, NVCC, f"-DCOUNT={count}", "-fatbin", *targets, source]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert not result.stderr
    kernels, faults = check([source], tmp_path)
    assert kernels == 1
    assert len(faults) == spills
    assert all("reverse spills" in fault for fault in faults)


def test_the_launcher_passes_on_a_failure(tmp_path):
    compiler = ["sh", "-c", "echo 'error: no' >&2; exit 3", "rows.cu"]
    result = subprocess.run([LAUNCHER, tmp_path, *compiler], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (3, "error: no\n")
