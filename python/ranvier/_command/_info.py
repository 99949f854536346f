"""`ranvier info`."""

import contextlib
import platform
import re
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import ranvier as rv

# The packages that Ranvier works with.
_PACKAGES = ("numpy", "onnxruntime", "torch", "paddlepaddle", "mxnet")


@dataclass(frozen=True)
class Info:
    """The machine, and what is installed on it."""

    cpu: str
    isa: str
    supported_isas: list[str]
    threads: int
    gpus: list[str]
    backends: list[str]
    provider_library: str | None
    versions: dict[str, str]

    def lines(self) -> list[str]:
        """Return the report for a terminal."""
        rows = {
            "CPU": self.cpu,
            "Instruction set": f"{self.isa} (of {', '.join(self.supported_isas)})",
            "Threads": self.threads,
            "GPUs": ", ".join(self.gpus) or "none",
            "Back ends": ", ".join(self.backends),
            "ONNX provider": self.provider_library or "not built",
            **self.versions,
        }
        return [f"{name:17}{value}" for name, value in rows.items()]


def info() -> Info:
    """Describe this installation."""
    versions = {"ranvier": rv.__version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    try:
        library = rv.onnx.library_path()
    except FileNotFoundError:
        library = None
    return Info(
        cpu=_cpu_name(),
        isa=rv.get_isa(),
        supported_isas=rv.supported_isas(),
        threads=rv.get_num_threads(),
        gpus=rv.available_devices()[1:],
        backends=rv.available_backends(),
        provider_library=library,
        versions=versions,
    )


def _cpu_name() -> str:
    # Linux gives no name for most Arm CPUs.
    with contextlib.suppress(OSError):
        text = Path("/proc/cpuinfo").read_text(encoding="utf-8")
        if name := re.search(r"^model name\s*: (.+)", text, re.MULTILINE):
            return name[1]
    return platform.machine()
