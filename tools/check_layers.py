"""Check that each folder includes only what the architecture lets it see."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Each may include itself and those before it.
LAYERS = (
    "include",
    "src/core",
    "src/runtime",
    "src/kernels",
    "src/loops",
    "src/ops",
    "src/backends",
    "src/dispatch",
    "src/graph",
)
# Each may include itself and the public API.
CLIENTS = ("src/c", "python", "integrations", "bench", "examples")

SUFFIXES = (".h", ".c", ".cc", ".cuh", ".cu")
SIMD_LAYER = "src/kernels"
SIMD_HEADER = re.compile(r"hwy/.*|\w*intrin\.h|arm_\w+\.h")
INCLUDE = re.compile(r'\s*#\s*include\s*["<](.+?)[">]')


def folder_of(path: Path, root: Path) -> str | None:
    """Return the layer or client that holds `path`."""
    return next((name for name in LAYERS + CLIENTS if path.is_relative_to(root / name)), None)


def may_include(source: str, target: str | None) -> bool:
    """Say whether a file in folder `source` may include one in folder `target`."""
    if source in CLIENTS:
        return target in (source, LAYERS[0])
    return target in LAYERS[: LAYERS.index(source) + 1]


def includes(path: Path, root: Path) -> Iterator[tuple[int, str, Path | None]]:
    """Yield each include's line, name and, if it is one of ours, file."""
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1):
        if match := INCLUDE.match(line):
            places = (base / match[1] for base in (path.parent, root / "src", root / "include"))
            yield number, match[1], next((p.resolve() for p in places if p.is_file()), None)


def sees_simd(path: Path, root: Path, visited: frozenset[Path] = frozenset()) -> bool:
    """Say whether `path` includes Highway or intrinsics, itself or through our headers."""
    return path not in visited and any(
        sees_simd(target, root, visited | {path}) if target else SIMD_HEADER.fullmatch(name)
        for _, name, target in includes(path, root)
    )


def violations(path: Path, root: Path) -> Iterator[str]:
    """Yield a message for each include of `path` that breaks a rule."""
    source = folder_of(path, root)
    if source is None:
        yield f"{path.relative_to(root)}: its folder is in no layer"
        return
    for number, name, target in includes(path, root):
        place = f"{path.relative_to(root)}:{number}"
        if target and not may_include(source, folder_of(target, root)):
            yield f"{place}: {source} may not include {name}"
        elif source != SIMD_LAYER and (
            sees_simd(target, root) if target else SIMD_HEADER.fullmatch(name)
        ):
            yield f"{place}: {name} brings in SIMD code, which only {SIMD_LAYER} may see"


def check(root: Path) -> list[str]:
    """Return every violation in the checkout at `root`."""
    tops = sorted({name.partition("/")[0] for name in LAYERS + CLIENTS})
    files = (p for top in tops for p in sorted((root / top).rglob("*")) if p.suffix in SUFFIXES)
    return [message for path in files for message in violations(path, root)]


if __name__ == "__main__":
    sys.exit("\n".join(check(Path(__file__).resolve().parent.parent)) or None)
