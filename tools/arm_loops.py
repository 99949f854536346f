"""Check the inner loops of the AArch64 kernels: their spills, and their speed in llvm-mca's models.

Nothing is run, so every figure is modelled, with all data in the first-level cache.
"""

import argparse
import json
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

# The multiply-adds of each instruction set that a core can start in a cycle.
PIPES = {
    "NEON": {"neoverse-n1": 2, "neoverse-v1": 4, "neoverse-v2": 4},
    "SVE": {"neoverse-v1": 2, "neoverse-v2": 4},
}
WITHOUT_I8MM = {"neoverse-n1"}
REQUIRED_SHARE = 0.9
PRODUCT_TILE = "FloatStep"
BYTE_TILES = (
    "WideningByteStep",
    "DotStep<true>",
    "DotStep<false>",
    "Matrix<true>",
    "Matrix<false>",
)
REQUIRED_FAMILIES = {("SVE", PRODUCT_TILE)} | {
    ("NEON", family) for family in (PRODUCT_TILE, "Depthwise3", *BYTE_TILES)
}
KERNELS = ("tile_broadcast", "tile_quad", "tile_lanewise", "tile_neon_bytes", "depthwise")

FUNCTION = re.compile(r"^[0-9a-f]+ <(.*)>:\n((?:.+\n)+)", re.MULTILINE)
INSTRUCTION = re.compile(r"^ *([0-9a-f]+):\s+([^<\n]*?)\s*(?:<.*|//.*)?$", re.MULTILINE)
BRANCH = re.compile(r"(b|b\.\w+|cbn?z|tbn?z)\s.*?0x([0-9a-f]+)$")
FMA = re.compile(r"fmla|fmad|smull2?\s+v|su?dot|u?smmla")
FMA_BY_ELEMENT = re.compile(r"(fmla|su?dot).*\]$")
I8MM = re.compile(r"sudot|u?smmla")
VECTOR_ON_STACK = re.compile(r"(ld|st)\w*\s+(\{ ?)?[qvz]\d.*\[(sp|x29)\b")
TILE = re.compile(r"run_tiles<.*?(\w+Step(?:<\w+>)?), (\d+), (\d+), (.*?)>\(")
MATRIX_TILE = re.compile(r"run_matrix_tiles<(\w+), (\d+)>")
STRIP = re.compile(r"run_strip<(\d+), (\d+), (\w+), (\w+)>")


Edges = dict[int, list[int]]


@dataclass(frozen=True)
class Loop:
    """A loop that multiplies, with no such loop inside it."""

    isa: str
    kernel: str
    path: tuple[str, ...]  # The instructions of the turn that multiplies most.
    spills: int  # Loads and stores of vectors on the stack, on any path.

    @property
    def fmas(self) -> int:
        """The multiply-adds of that turn."""
        return count(FMA, self.path)

    @property
    def by_element(self) -> int:
        """Those that take one factor from a lane."""
        return count(FMA_BY_ELEMENT, self.path)


def count(pattern: re.Pattern[str], instructions: Iterable[str]) -> int:
    return sum(pattern.match(each) is not None for each in instructions)


def reachable(starts: Iterable[int], edges: Edges, barrier: int = -1) -> set[int]:
    """Return the addresses that paths from `starts` reach without touching `barrier`."""
    seen = {barrier}
    pending = list(starts)
    while pending:
        if (address := pending.pop()) not in seen:
            seen.add(address)
            pending += edges[address]
    return seen - {barrier}


class Function:
    """Instructions by address, and the flow of control among them."""

    def __init__(self, listing: str) -> None:
        self.code = {int(address, 16): text for address, text in INSTRUCTION.findall(listing)}
        self.after: Edges = defaultdict(list)
        self.before: Edges = defaultdict(list)
        for address, text in self.code.items():
            branch = BRANCH.match(text)
            targets = [int(branch[2], 16)] if branch else []
            if text.split()[0] not in ("b", "ret"):
                targets.append(address + 4)
            for target in targets:
                self.after[address].append(target)
                self.before[target].append(address)

    def loops(self) -> Iterator[tuple[int, set[int]]]:
        """Yield each loop's head and all its addresses. Not every backward branch closes one."""
        entry = [min(self.code)]
        live = reachable(entry, self.after)
        for head in [address for address in self.code if len(self.before[address]) > 1]:
            behind_head = live - reachable(entry, self.after, head)
            if ends := behind_head.intersection(self.before[head]):
                yield head, reachable(ends, self.before, head) & live | {head}

    def busiest_path(self, head: int, loop: set[int]) -> tuple[str, ...]:
        """Return the shortest of the turns with the most multiply-adds."""
        dead_end = (-len(loop), 0, ())
        rests: dict[int, tuple[int, int, tuple[str, ...]]] = {head: (0, 0, ())}

        def best_from(address: int) -> tuple[int, int, tuple[str, ...]]:
            onward = loop.intersection(self.after[address])
            for target in onward:
                if target not in rests:
                    rests[target] = dead_end  # For a cycle within the loop.
                    rests[target] = best_from(target)
            fmas, brevity, path = max(rests[target] for target in onward)
            text = self.code[address]
            return fmas + count(FMA, [text]), brevity - 1, (text, *path)

        return best_from(head)[2]


def kernel_name(symbol: str) -> str | None:
    """Return a short name for a tile or a depthwise strip."""
    if tile := TILE.search(symbol):
        return f"{tile[1]} {tile[2]}x{tile[3]}" + ("" if "Whole" in tile[4] else " short")
    if matrix := MATRIX_TILE.search(symbol):
        return f"Matrix<{matrix[1]}> {matrix[2]} vectors"
    if strip := STRIP.search(symbol):
        width = strip[1] if strip[3] == "true" else "Any"
        return f"Depthwise{width} stride {strip[2]}" + ("" if strip[4] == "true" else " short")
    return None


def inner_loops(listing: str) -> Iterator[Loop]:
    """Yield the inner loops of the kernels in the output of llvm-objdump."""
    for symbol, body in FUNCTION.findall(listing):
        if (name := kernel_name(symbol)) is None:
            continue
        function = Function(body)
        fmas = {address for address, text in function.code.items() if FMA.match(text)}
        loops = {head: loop for head, loop in function.loops() if loop & fmas}
        for head, loop in loops.items():
            if not any(other < loop for other in loops.values()):
                spills = count(VECTOR_ON_STACK, (function.code[address] for address in loop))
                isa = "SVE" if "N_SVE" in symbol else "NEON"
                yield Loop(isa, name, function.busiest_path(head, loop), spills)


def output_of(*command: str | Path, given: str = "") -> str:
    return subprocess.run(
        command, input=given, text=True, stdout=subprocess.PIPE, check=True
    ).stdout


def share_of_pipes(loop: Loop, core: str, llvm: Path) -> float:
    """Return the share of the core's FMA pipes that the loop keeps busy."""
    source = "\n".join(
        re.sub(r"0x\w+$", "top", text) if BRANCH.match(text) else text for text in loop.path
    )
    options = ("-mtriple=aarch64", f"-mcpu={core}", "-iterations=300", "-json")
    report = json.loads(output_of(llvm / "llvm-mca", *options, given=f"top:\n{source}\n"))
    summary = report["CodeRegions"][0]["SummaryView"]
    cycles: float = summary["TotalCycles"] / summary["Iterations"]
    return loop.fmas / PIPES[loop.isa][core] / cycles


def report(loops: list[Loop], llvm: Path) -> Iterator[str]:
    """Print the main loop of each family of kernels, and yield what falls short."""
    families: dict[tuple[str, str], list[Loop]] = defaultdict(list)
    for loop in loops:
        families[loop.isa, loop.kernel.split()[0]].append(loop)
        if loop.spills:
            yield f"{loop.isa} {loop.kernel} moves {loop.spills} vectors to or from the stack"
    for isa, family in sorted(REQUIRED_FAMILIES - families.keys()):
        yield f"{isa} {family} was not found"

    print(f"{'':5}{'Loops':>5}{'Spills':>7}  {'Main loop':27}{'FMAs':>5}{'By element':>11}  Pipes")
    for (isa, family), members in sorted(families.items()):
        main = max(
            members, key=lambda each: ("short" not in each.kernel, each.fmas, -len(each.path))
        )
        lacking = WITHOUT_I8MM if count(I8MM, main.path) else set()
        cores = [core for core in PIPES[isa] if core not in lacking]
        shares = {core: share_of_pipes(main, core, llvm) for core in cores}
        print(
            f"{isa:5}{len(members):5}{sum(each.spills for each in members):7} ",
            f"{main.kernel:27}{main.fmas:5}{main.by_element:11} ",
            ", ".join(f"{core} {share:.0%}" for core, share in shares.items()),
        )
        if family == PRODUCT_TILE and min(shares.values()) < REQUIRED_SHARE:
            yield f"{isa} {main.kernel} uses under {REQUIRED_SHARE:.0%} of the pipes"


def main() -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build folder for AArch64")
    parser.add_argument("llvm", type=Path, help="the folder of llvm-objdump and llvm-mca")
    arguments = parser.parse_args()
    sys.setrecursionlimit(100_000)  # A path is followed one instruction at a time.
    objects = arguments.build / "src/CMakeFiles/ranvier_objects.dir/kernels"
    listing = output_of(
        arguments.llvm / "llvm-objdump",
        *("--disassemble", "--demangle", "--no-show-raw-insn", "--mattr=+sve,+dotprod,+i8mm"),
        *(objects / f"{kernel}.cc.o" for kernel in KERNELS),
    )
    if faults := list(report(list(inner_loops(listing)), arguments.llvm)):
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
