"""Check in ptxas's reports that no CUDA kernel spills registers to memory."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

ARCHITECTURES = ("sm_80", "sm_90")

KERNEL = re.compile(r"Compiling entry function '(\S+)' for '(sm_\d+)\w*'")
# Functions that are not inlined have such a line too.
PROPERTIES = re.compile(
    r"Function properties for (\S+)\s+\d+ bytes stack frame, (\d+) bytes spill stores, "
    r"(\d+) bytes spill loads"
)


def read_report(text: str) -> tuple[set[str], list[str]]:
    """Return the kernels in one source's report, and what is wrong with them."""
    compiled: defaultdict[str, set[str]] = defaultdict(set)
    for kernel, architecture in KERNEL.findall(text):
        compiled[kernel].add(architecture)
    faults = []
    described: defaultdict[str, int] = defaultdict(int)
    for function, stores, loads in PROPERTIES.findall(text):
        described[function] += 1
        if int(stores) or int(loads):
            faults.append(f"{function} spills {stores} bytes, and loads {loads} again")
    for kernel, architectures in compiled.items():
        if missing := [each for each in ARCHITECTURES if each not in architectures]:
            faults.append(f"{kernel} was not compiled for {' or '.join(missing)}")
        if described[kernel] < len(architectures):
            faults.append(f"the report does not say whether {kernel} spills")
    if not compiled:
        faults.append("the report names no kernel")
    return set(compiled), faults


def check(sources: Iterable[Path], reports: Path) -> tuple[int, list[str]]:
    """Return how many kernels the sources have, and every fault. `reports` is a folder."""
    count = 0
    faults = []
    for source in sources:
        report = reports / f"{source.stem}.txt"
        if not report.is_file():
            faults.append(f"{source.name}: {report} is missing, so the file must be compiled again")
            continue
        kernels, found = read_report(report.read_text(encoding="utf-8"))
        count += len(kernels)
        faults += [f"{source.name}: {fault}" for fault in found]
    return count, faults if count or faults else ["there are no CUDA sources"]
