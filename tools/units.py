"""Print the units that a build compiles some source files in. A file may be its own unit."""

import argparse
import json
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a folder with compile_commands.json")
    parser.add_argument("sources", type=Path, nargs="+")
    arguments = parser.parse_args()
    commands = json.loads((arguments.build / "compile_commands.json").read_bytes())
    units = [Path(each["file"]) for each in commands if "/Unity/" in each["file"]]
    holders = {
        Path(line.split('"')[1]).resolve(): unit
        for unit in units
        for line in unit.read_text(encoding="utf-8").splitlines()
        if line.startswith('#include "')
    }
    found = {holders.get(source.resolve(), source) for source in arguments.sources}
    print(*sorted(found), sep="\n")


if __name__ == "__main__":
    main()
