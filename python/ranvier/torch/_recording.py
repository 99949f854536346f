"""What compiled code reports while `explain` runs it."""

import contextvars
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import fx

from ranvier import _core


@dataclass
class Recording:
    """The graphs that ran, and what ran beside them."""

    graphs: int = 0
    nodes: list[_core.NodeProfile] = field(default_factory=list)
    # By the operator's name and the reason.
    left: Counter[tuple[str, str]] = field(default_factory=Counter)
    on_gpu: Counter[str] = field(default_factory=Counter)
    pytorch_seconds: float = 0
    breaks: list[str] = field(default_factory=list)
    _began: float = field(default_factory=time.perf_counter)

    def run_graph(self, graph: _core.Graph, arguments: tuple[Any, ...]) -> None:
        """Run a Ranvier graph, and keep its profile."""
        start = time.perf_counter() - self._began
        for node in graph.profile(*arguments):
            node.start_seconds += start
            self.nodes.append(node)
        self.graphs += 1


current: contextvars.ContextVar[Recording | None] = contextvars.ContextVar(
    "recording", default=None
)


class _Recorder(fx.Interpreter):
    """Runs a graph a node at a time, to time those that are PyTorch's."""

    def __init__(self, module: fx.GraphModule, recording: Recording) -> None:
        super().__init__(module)
        self.recording = recording

    def run_node(self, n: fx.Node) -> Any:
        start = time.perf_counter()
        result = super().run_node(n)
        if "left" in n.meta:
            self.recording.pytorch_seconds += time.perf_counter() - start
            self.recording.left[n.meta["left"]] += 1
        elif "on_gpu" in n.meta:
            self.recording.on_gpu[n.meta["on_gpu"]] += 1
        return result


def run(module: fx.GraphModule, inputs: Sequence[object]) -> Any:
    """Run a rewritten graph, and report on it if `explain` is listening."""
    if (recording := current.get()) is None:
        return module.forward(*inputs)
    return _Recorder(module, recording).run(*inputs)
