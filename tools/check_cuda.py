"""Test a build's CUDA back end: as far as can be without a GPU, and then on one if there is one.

Every step runs even if an earlier one fails. This needs only Python's standard library.
"""

import argparse
import ctypes
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import cuda_spills

ROOT = Path(__file__).resolve().parent.parent

# GoogleTest filters.
SUITE = (
    "Cuda*:Conv*:Winograd.*:Matmul.*:Elementwise.*:Map.*:Norm*:Softmax.*:Reduce.*:Pool.*"
    ":Reorder.*:Cast.*:Float16*"
)
# Each of these takes up to 35 GB, so they run in turn.
HUGE = "CudaHuge.*:*FarApart"
# The sanitizer makes launches wait, and is too slow for the largest tensors.
UNSANITIZED = f"CudaStream.*:CudaGraph.*:{HUGE}:*HundredsOfLongOnes*"
SHARED_MEMORY = (
    "CudaFamily.TwoRuns*/kernels:Cuda.GroupNorm*:Cuda.AnUnusualRow*"
    ":CudaRows.OfAWarpOrABlock/*_float32:CudaRows.SoMany*_float16"
)

TALLY = re.compile(r"^GPU plans of (\w+): (\d+)$", re.MULTILINE)
TROUBLE = re.compile(r"^(\[  FAILED  \] .* ms\)|FAILED .*|ERROR .*|=+ \w+ SUMMARY: [1-9].*)$", re.M)

Faults = list[str]
T = TypeVar("T")


def has_gpu() -> bool:
    """Ask the driver, so that a back end that overlooks a GPU cannot excuse itself."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return (
        not (driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))) and count.value > 0
    )


@dataclass(frozen=True)
class Steps:
    """Each public method is a step, and returns its faults."""

    build: Path
    python_program: str
    logs: Path
    jobs: int

    def spills(self) -> Faults:
        """No kernel spills, on either architecture."""
        sources = sorted((ROOT / "src/backends/cuda").rglob("*.cu"))
        count, faults = cuda_spills.check(sources, self.build / "tests/ptxas")
        print(f"  {count} kernels, each for {' and '.join(cuda_spills.ARCHITECTURES)}")
        return faults

    def planning(self) -> Faults:
        """Launches are planned well, and the back end loads."""
        devices = [str(self._tests), "--gtest_filter=Devices.*"]
        launches = [self.build / "tests/ranvier_cuda_launch_tests"]
        return self._run("launches", launches, 60) + self._run("devices", devices, 60)

    def suite(self) -> Faults:
        """The conformance suite and the GPU's own tests, at full size."""
        faults = self._run_shards("suite", f"{SUITE}-CudaGraph.*:{HUGE}", 90, 2 * self.jobs)
        faults += self._run_shards("huge", HUGE, 90, 1)
        # With a process for each test, what they capture is the first call of all.
        faults += self._run_shards("graphs", "CudaGraph.*", 40, 6)
        return faults + self._check_tally("suite")

    def memcheck(self) -> Faults:
        """The same under compute-sanitizer, with a share of the random cases."""
        tests = f"{SUITE}-{UNSANITIZED}"
        faults = self._sanitize("memcheck", tests, 150, 30, "--padding=64")
        return faults + self._check_tally("memcheck")

    def racecheck(self) -> Faults:
        """The kernels that share memory within a block."""
        return self._sanitize("racecheck", SHARED_MEMORY, 60, 50)

    def python(self) -> Faults:
        """The Python package on PyTorch's and CuPy's tensors."""
        # Without these the tests would skip, and so pass.
        ready = (
            "import ranvier, torch\n"
            "assert torch.cuda.is_available(), 'this PyTorch has no CUDA'\n"
            "assert 'cuda:0' in ranvier.available_devices(), 'Ranvier sees no GPU'"
        )
        if faults := self._run("python-ready", [self.python_program, "-c", ready], 60):
            return faults
        pytest = [self.python_program, "-m", "pytest", "-p", "no:cacheprovider"]
        return self._in_parallel(
            lambda file: self._run(f"python-{file.stem}", [*pytest, file], 150),
            sorted(ROOT.glob("python/tests/test_cuda*.py")),
        )

    def benchmark(self) -> Faults:
        """Speed beside PyTorch."""
        faults = self._run("benchmark", [self.python_program, ROOT / "tools/time_cuda.py"], 240)
        print(self._read("benchmark"))
        return faults

    @property
    def _tests(self) -> Path:
        return self.build / "tests/ranvier_tests"

    def _read(self, name: str) -> str:
        return (self.logs / f"{name}.log").read_text(encoding="utf-8", errors="replace")

    def _run(
        self,
        name: str,
        command: Sequence[str | Path],
        seconds: float,
        variables: Mapping[str, object] | None = None,
    ) -> Faults:
        """Run a command into the log `name`."""
        given = {"PYTHONPATH": self.build / "python", **(variables or {})}
        environment = os.environ | {key: str(value) for key, value in given.items()}
        path = self.logs / f"{name}.log"
        if not shutil.which(command[0]):
            path.write_text("")
            return [f"{command[0]} is missing"]
        with path.open("w") as log:
            process = subprocess.Popen(
                command, stdout=log, stderr=log, env=environment, cwd=ROOT, start_new_session=True
            )
            try:
                if process.wait(seconds) == 0:
                    return []
                ending = f"ended with status {process.returncode}"
            except subprocess.TimeoutExpired:
                ending = f"was stopped after {seconds:.0f} s"
            finally:
                if process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL)  # The sanitizer's child too.
                    process.wait()
        text = self._read(name)
        details = TROUBLE.findall(text)[:20] or text.splitlines()[-3:]
        return ["\n    ".join([f"{path} {ending}", *(line[:200] for line in details)])]

    def _in_parallel(self, work: Callable[[T], Faults], items: Sequence[T]) -> Faults:
        with ThreadPoolExecutor(self.jobs) as pool:
            return [fault for faults in pool.map(work, items) for fault in faults]

    def _run_shards(
        self,
        name: str,
        tests: str,
        seconds: float,
        shards: int,
        launcher: Sequence[str] = (),
        percent: int = 100,
    ) -> Faults:
        """Run C++ tests on the GPU alone. A kernel's fault spoils the rest of its shard."""
        for old in self.logs.glob(f"{name}-*.log"):
            old.unlink()
        variables = {
            "RANVIER_TEST_DEVICE": "cuda",
            "RANVIER_TEST_PERCENT": percent,
            "RANVIER_NUM_THREADS": 1,
            "GTEST_TOTAL_SHARDS": shards,
        }
        command = [*launcher, str(self._tests), f"--gtest_filter={tests}"]
        return self._in_parallel(
            lambda shard: self._run(
                f"{name}-{shard}", command, seconds, variables | {"GTEST_SHARD_INDEX": shard}
            ),
            range(shards),
        )

    def _sanitize(
        self, tool: str, tests: str, seconds: float, percent: int, *options: str
    ) -> Faults:
        # Some tests make calls fail on purpose, and cuDNN probes with calls that fail.
        launcher = ["compute-sanitizer", f"--tool={tool}", "--report-api-errors=no"]
        launcher += ["--require-cuda-init=no", "--error-exitcode=1", "--print-limit=5", *options]
        return self._run_shards(tool, tests, seconds, self.jobs, launcher, percent)

    def _check_tally(self, name: str) -> Faults:
        """Expect every operator that the back end has to have run."""
        plans: Counter[str] = Counter()
        for log in self.logs.glob(f"{name}-*.log"):
            for operator, count in TALLY.findall(self._read(log.stem)):
                plans[operator] += int(count)
        print(f"  {plans.total()} plans of {len(+plans)} operators ran")
        idle = [operator for operator, count in plans.items() if count == 0]
        return [f"no plan of {', '.join(idle) or 'any operator'} ran"] if idle or not plans else []


WITHOUT_GPU = ("spills", "planning")
WITH_GPU = ("suite", "memcheck", "racecheck", "python", "benchmark")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build with the tests and the Python package")
    parser.add_argument("--python", default=sys.executable, help="one with a PyTorch for CUDA")
    parser.add_argument("--logs", type=Path, help="the folder for logs (default: BUILD/cuda-logs)")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--steps", nargs="+", choices=WITHOUT_GPU + WITH_GPU, help="only these")
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    logs = (arguments.logs or build / "cuda-logs").resolve()
    logs.mkdir(parents=True, exist_ok=True)
    steps = Steps(build, arguments.python, logs, arguments.jobs)

    gpu = has_gpu()
    failed = []
    for name in arguments.steps or WITHOUT_GPU + (WITH_GPU if gpu else ()):
        step = getattr(steps, name)
        print(f"{name}: {step.__doc__}", flush=True)
        start = time.monotonic()
        faults = step()
        for fault in dict.fromkeys(faults):
            print(f"  {fault}")
        print(f"  {'FAILED' if faults else 'passed'} in {time.monotonic() - start:.0f} s")
        if faults:
            failed.append(name)
    if not gpu:
        print("There is no GPU here: the CUDA kernels were compiled, but they DID NOT RUN.")
    sys.exit(f"These steps failed: {', '.join(failed)}" if failed else None)


if __name__ == "__main__":
    main()
