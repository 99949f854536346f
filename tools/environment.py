"""Install conda-forge packages into a folder, with no conda client."""

import argparse
import asyncio
import os
from pathlib import Path

import rattler


async def install(specs: list[str], prefix: Path, platform: rattler.Platform) -> None:
    """Make `prefix` hold `specs`. What it holds already keeps its version where it can."""
    installed = [rattler.PrefixRecord.from_path(path) for path in prefix.glob("conda-meta/*.json")]
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        platforms=[platform, rattler.Platform("noarch")],
        locked_packages=installed,
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    print(f"Installing {len(records)} packages into {prefix}", flush=True)
    await rattler.install(records, prefix.resolve(), platform=platform, show_progress=False)


def read_specs(path: Path) -> list[str]:
    """Return the packages in a list, without its comments."""
    lines = path.read_text(encoding="utf-8").splitlines()
    return [spec for line in lines if (spec := line.partition("#")[0].strip())]


def main() -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path, help="the folder to install into")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--file", type=Path, help="a list with one package on each line")
    source.add_argument("--package", help="one package, such as 'libhwy >=1.2'")
    parser.add_argument(
        "--platform", type=rattler.Platform, default=rattler.Platform.current(), help="for headers"
    )
    arguments = parser.parse_args()
    specs = read_specs(arguments.file) if arguments.file else [arguments.package]
    asyncio.run(install(specs, arguments.prefix, arguments.platform))
    # Rattler's threads cannot be stopped, and sometimes crash an interpreter that is shutting down:
    # https://github.com/PyO3/pyo3-async-runtimes/issues/40
    os._exit(0)


if __name__ == "__main__":
    main()
