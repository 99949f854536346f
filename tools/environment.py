"""Install a list of conda-forge packages into a folder, with no conda client."""

import argparse
import asyncio
from pathlib import Path

import rattler


async def install(specs: list[str], prefix: Path) -> None:
    """Solve `specs` for this machine and link the result into `prefix`."""
    records = await rattler.solve(
        ["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect()
    )
    print(f"Installing {len(records)} packages into {prefix}", flush=True)
    await rattler.install(records, prefix.resolve(), show_progress=False)


def main() -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", type=Path, help="a file with one package on each line")
    parser.add_argument("prefix", type=Path, help="the folder to install into")
    arguments = parser.parse_args()
    lines = arguments.packages.read_text(encoding="utf-8").splitlines()
    specs = [spec for line in lines if (spec := line.partition("#")[0].strip())]
    asyncio.run(install(specs, arguments.prefix))


if __name__ == "__main__":
    main()
