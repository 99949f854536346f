"""The `ranvier` command."""

import argparse
import dataclasses
import json
import math
import os
import sys
from collections.abc import Sequence
from typing import get_args

import ranvier as rv
from ranvier._command._compare import Comparison, compare
from ranvier._command._info import Info, info
from ranvier.onnx._session import Partitions


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    options = vars(_parser().parse_args(arguments))
    command, as_json = options.pop("command"), options.pop("json")
    try:
        report: Comparison | Info = command(**options)
    except (ValueError, OSError, ImportError, MemoryError) as error:
        print(_printable(f"ranvier: {error}"), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    if as_json:
        text = json.dumps(dataclasses.asdict(report), indent=2, allow_nan=False)
    else:
        text = "\n".join(map(_printable, report.lines()))
    try:
        print(text, flush=True)
    except BrokenPipeError:
        # The reader has seen enough. Python would try once more to flush when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def _printable(line: str) -> str:
    """Escape what a name in a user's file could do to a terminal, or what that cannot show."""
    line = "".join(each if each.isprintable() else repr(each)[1:-1] for each in line)
    encoding = sys.stdout.encoding or "utf-8"
    return line.encode(encoding, "backslashreplace").decode(encoding)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ranvier", description="Neural networks on CPUs.")
    parser.add_argument("--version", action="version", version=f"ranvier {rv.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    about = "run an ONNX model with and without Ranvier, and compare results and times"
    comparing = commands.add_parser("compare", help=about, description=about)
    comparing.set_defaults(command=compare)
    add = comparing.add_argument
    add("model", help="an .onnx file")
    add(
        "-i",
        "--input",
        dest="files",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="an .npy or .npz file; the inputs that no file gives are made up",
    )
    add(
        "--dim",
        dest="dims",
        type=_named_size,
        action="append",
        default=[],
        metavar="NAME=SIZE",
        help="a dynamic size, by its name in the model, such as batch_size=8",
    )
    add(
        "--shape",
        dest="shapes",
        type=_named_shape,
        action="append",
        default=[],
        metavar="[NAME=]SHAPE",
        help="an input's whole shape, such as images=1,3,640,640",
    )
    add("--threads", type=_count, metavar="N", help="for both sides (default: every usable CPU)")
    add("--seconds", type=_seconds, default=2, help="how long to time for (default: 2)")
    add("--top", type=_count, default=10, metavar="N", help="nodes to list (default: 10)")
    add(
        "--partitions",
        choices=get_args(Partitions),
        default="worthwhile",
        help="which subgraphs Ranvier takes (default: worthwhile)",
    )

    about = "print the CPU, instruction set, threads, back ends and versions"
    informing = commands.add_parser("info", help=about, description=about)
    informing.set_defaults(command=info)

    for each in (comparing, informing):
        each.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


def _count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**31:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)


def _seconds(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number, 0 or above, not {text!r}")


def _named_size(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or not size.strip().isdecimal():
        raise argparse.ArgumentTypeError(f"expected the likes of batch_size=8, not {text!r}")
    return name, _size(size)


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, shape = text.rpartition("=")
    sizes = shape.strip("[]() ").replace("x", " ").replace(",", " ").split()
    if not all(size.isdecimal() for size in sizes):
        raise argparse.ArgumentTypeError(f"expected the likes of x=1,3,224,224, not {text!r}")
    return name, tuple(map(_size, sizes))


def _size(digits: str) -> int:
    if int(digits) >= 2**31:
        raise argparse.ArgumentTypeError(f"the size {digits} is too large")
    return int(digits)
