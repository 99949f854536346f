"""What compiled code reports while `explain` runs it."""

import contextvars
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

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
