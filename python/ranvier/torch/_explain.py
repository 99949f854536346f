"""What a compiled model does on one call."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch._dynamo.utils import counters

from ranvier import _core
from ranvier.torch import _recording


@dataclass(frozen=True)
class Explanation:
    """Where one call ran. Print it."""

    result: Any
    # How many Ranvier graphs ran, and their operators after fusing.
    graphs: int
    nodes: list[_core.NodeProfile]
    # How often each operator was left to PyTorch, by its name and the reason.
    left: dict[tuple[str, str], int]
    pytorch_seconds: float
    # Where Dynamo ended a graph, or gave up on a function, and why.
    skipped: list[str]
    # How often each of Ranvier's functions ran on a GPU, such as "add+layer_norm". None is timed.
    on_gpu: dict[str, int]

    @property
    def ranvier_share(self) -> float:
        """The share of the compiled operators' time that was in Ranvier."""
        seconds = sum(node.seconds for node in self.nodes)
        return seconds / (seconds + self.pytorch_seconds) if seconds else 0

    def table(self) -> str:
        """Return each node's time, kernel and share of the machine's limit."""
        return _core.to_table(self.nodes)

    def save_trace(self, path: str | Path) -> None:
        """Write the nodes as a trace for Perfetto."""
        Path(path).write_text(_core.to_trace(self.nodes), encoding="utf-8")

    def __str__(self) -> str:
        lines = [f"Ranvier ran on a GPU: {count} x {name}" for name, count in self.on_gpu.items()]
        if self.graphs or not self.on_gpu:
            lines.append(
                f"Ranvier ran {len(self.nodes)} nodes in {self.graphs} graphs: "
                f"{self.ranvier_share:.1%} of the compiled operators' time."
            )
        if not self.graphs and not self.on_gpu and not self.left:
            lines.append(
                "No compiled code ran. For generate(), compile model.forward and not the model."
            )
        lines += [
            f"Left to PyTorch: {count} x {name}: {reason}"
            for (name, reason), count in self.left.items()
        ]
        lines += [f"Skipped by Dynamo: {reason}" for reason in self.skipped]
        return "\n".join(lines)


def explain(function: Callable[..., Any], /, *args: object, **kwargs: object) -> Explanation:
    """Call a compiled model, or any function that calls one, once, and say what ran where.

    A module that is not compiled is compiled first. Times are those of this call, so for a profile
    call the model once before.
    """
    if (
        isinstance(function, torch.nn.Module)
        and not hasattr(function.forward, "_torchdynamo_orig_callable")
        and function._compiled_call_impl is None
    ):
        function = torch.compile(function, backend="ranvier")
    recording = _recording.Recording()
    before = counters["unimplemented"] + counters["graph_break"]
    token = _recording.current.set(recording)
    try:
        result = function(*args, **kwargs)
    finally:
        _recording.current.reset(token)
    breaks = [each.partition("\n")[0] for each in recording.breaks]
    new = [
        each.partition("\n")[0]
        for each in counters["unimplemented"] + counters["graph_break"] - before
    ]
    skipped = breaks + [each for each in new if not any(known.endswith(each) for known in breaks)]
    return Explanation(
        result,
        recording.graphs,
        recording.nodes,
        dict(recording.left),
        recording.pytorch_seconds,
        list(dict.fromkeys(skipped)),
        dict(recording.on_gpu),
    )
