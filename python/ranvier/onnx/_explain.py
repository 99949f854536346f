"""Where the nodes of an ONNX model run."""

from __future__ import annotations

import json
import tempfile
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ranvier.onnx._session import Model, Partitions, Precision, create_session

if TYPE_CHECKING:
    from onnxruntime import SessionOptions

# The fastest is reported. The first also plans and packs, and any may be interrupted.
_RUNS = 4


@dataclass(frozen=True)
class Node:
    """One of Ranvier's operators after fusing, its time, and the least that the machine allows."""

    node: str
    operator: str
    kernel: str
    # Its options, and its tensors' shapes and layouts.
    problem: str
    seconds: float
    limit_seconds: float


@dataclass(frozen=True)
class Partition:
    """A subgraph that Ranvier runs. `nodes` counts the model's nodes in it."""

    name: str
    nodes: int
    profile: list[Node]


@dataclass(frozen=True)
class Left:
    """A node that ONNX Runtime runs, and why."""

    node: str
    operator: str
    reason: str


@dataclass(frozen=True)
class Explanation:
    """How a model is shared between Ranvier and ONNX Runtime. Print it."""

    partitions: list[Partition]
    left: list[Left]

    @property
    def nodes(self) -> list[Node]:
        """The timed operators of all the partitions. Empty unless the model was run."""
        return [node for partition in self.partitions for node in partition.profile]

    def costliest(self, count: int = 10) -> list[Node]:
        """Return the slowest operators, the slowest first."""
        return sorted(self.nodes, key=lambda node: node.seconds, reverse=True)[:count]

    def lines(self, count: int = 10) -> list[str]:
        """Return a summary, with a table of the `count` slowest operators."""
        taken = sum(partition.nodes for partition in self.partitions)
        plural = "" if len(self.partitions) == 1 else "s"
        lines = [
            f"Ranvier runs {taken} of {taken + len(self.left)} nodes, "
            f"in {len(self.partitions)} partition{plural}."
        ]
        reasons = Counter((each.operator, each.reason) for each in self.left)
        lines += [
            f"Left to ONNX Runtime: {times} x {operator}: {reason}"
            for (operator, reason), times in reasons.most_common()
        ]
        if total := sum(node.seconds for node in self.nodes):
            lines += ["", *_table(self.costliest(count), total)]
        return lines

    def __str__(self) -> str:
        return "\n".join(self.lines())


def explain(
    model: Model,
    inputs: Mapping[str, object] | None = None,
    options: SessionOptions | None = None,
    *,
    partitions: Partitions = "worthwhile",
    precision: Precision = "full",
) -> Explanation:
    """Say what Ranvier takes of a model. With `inputs`, also run it and time each operator."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.json")
        profile = "0" if inputs is None else "1"
        session = create_session(
            model, options, partitions, precision, report=str(path), profile=profile
        )
        if inputs is None:
            return _read(path)
        runs = []
        for _ in range(_RUNS):
            session.run(None, dict(inputs))
            runs.append(_read(path))
    return min(runs, key=lambda run: sum(node.seconds for node in run.nodes))


def _read(path: Path) -> Explanation:
    report = json.loads(path.read_bytes())
    return Explanation(
        [
            Partition(each["name"], each["nodes"], [Node(**node) for node in each["profile"]])
            for each in report["partitions"]
        ],
        [Left(**each) for each in report["left"]],
    )


def _table(nodes: list[Node], total: float) -> list[str]:
    operator_width = max(len("operator"), *(len(node.operator) for node in nodes))
    kernel_width = max(len("kernel"), *(len(node.kernel) for node in nodes))
    row = f"{{:>9}}  {{:>6}}  {{:>8}}  {{:{operator_width}}}  {{:{kernel_width}}}  {{}}".format
    return [row("ms", "share", "of limit", "operator", "kernel", "node")] + [
        row(
            f"{node.seconds * 1e3:.3f}",
            f"{node.seconds / total:.1%}",
            f"{node.limit_seconds / node.seconds:.0%}" if node.seconds else "",
            node.operator,
            node.kernel,
            node.node,
        )
        for node in nodes
    ]
