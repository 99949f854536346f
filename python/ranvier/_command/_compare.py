"""`ranvier compare`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import ranvier as rv
from ranvier._command import _inputs
from ranvier._command._causes import one_line, read_start, why_unloadable
from ranvier._command._difference import Difference, difference, worst
from ranvier._command._inputs import Feed, Input, Shape
from ranvier._command._timing import time_in_turns
from ranvier.onnx import Explanation, Left, Partition
from ranvier.onnx._session import Partitions, import_runtime

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, SessionOptions

# A model does not tell the size of its vocabulary, so indices get smaller until it takes them.
_VOCABULARIES = (1000, 20, 2)
_FATAL_ONLY = 4


@dataclass(frozen=True)
class Fed:
    """An input as the model got it."""

    dtype: str
    shape: Shape
    generated: bool

    def __str__(self) -> str:
        return f"{self.dtype} {list(self.shape)}, {'generated' if self.generated else 'read'}"


@dataclass(frozen=True)
class Comparison:
    """The report. Its fields are the keys of `--json`."""

    model: str
    threads: int
    inputs: dict[str, Fed]
    outputs: dict[str, Difference]
    largest_difference: float | None
    onnxruntime_seconds: float
    ranvier_seconds: float
    speedup: float
    partitions: list[Partition]
    left: list[Left]
    replaceable_weights: int
    top: int

    def lines(self) -> list[str]:
        """Return the report for a terminal."""
        replaceable = (
            f"{self.replaceable_weights} weights are also listed as inputs, "
            "so neither side can fold or pack them ahead."
        )
        return [
            *(f"Input {name}: {fed}" for name, fed in self.inputs.items()),
            *([replaceable] if self.replaceable_weights else []),
            "",
            f"Largest difference  {worst(list(self.outputs.values()))}",
            *(f"  {name}: {each}" for name, each in self.outputs.items() if len(self.outputs) > 1),
            f"ONNX Runtime alone  {self.onnxruntime_seconds * 1e3:.3f} ms",
            f"With Ranvier        {self.ranvier_seconds * 1e3:.3f} ms, "
            f"{self.speedup:.2f}x the speed",
            f"Threads             {self.threads}",
            "",
            *Explanation(self.partitions, self.left).lines(self.top),
        ]


def compare(
    *,
    model: str,
    files: Sequence[str],
    dims: Sequence[tuple[str, int]],
    shapes: Sequence[tuple[str, Shape]],
    threads: int | None,
    seconds: float,
    top: int,
    partitions: Partitions,
) -> Comparison:
    """Run `model` with and without Ranvier."""
    start = read_start(model)
    threads = threads or rv.get_num_threads()
    options = _options(threads)
    try:
        alone = import_runtime().InferenceSession(
            model, options, providers=["CPUExecutionProvider"], enable_fallback=False
        )
    except Exception as error:  # The runtime's errors have no base class of their own.
        raise ValueError(f"{model}: {why_unloadable(model, start, error)}") from None

    inputs = {each.name: Input.of(each) for each in alone.get_inputs()}
    overridable = {each.name: Input.of(each) for each in alone.get_overridable_initializers()}
    given = _inputs.read(inputs | overridable, files)
    inputs |= {name: each for name, each in overridable.items() if name in given}
    chosen = _inputs.choose_shapes(inputs, given, dims, shapes)
    feed, expected = _first_run(alone, inputs, chosen, given)

    with _blaming(f"{model}: it runs in ONNX Runtime alone, but not with Ranvier"):
        explanation = rv.onnx.explain(model, feed, options, partitions=partitions)
        ours = rv.onnx.session(model, options, partitions=partitions)
        actual = ours.run(None, feed)
        runs = [partial(session.run, None, feed) for session in (alone, ours)]
        their_time, our_time = time_in_turns(runs, seconds)

    differences = list(map(difference, actual, expected))
    return Comparison(
        model=model,
        threads=threads,
        inputs={name: Fed(x.dtype.name, x.shape, name not in given) for name, x in feed.items()},
        outputs=dict(zip((each.name for each in alone.get_outputs()), differences, strict=True)),
        largest_difference=worst(differences).largest_difference,
        onnxruntime_seconds=their_time,
        ranvier_seconds=our_time,
        speedup=their_time / our_time,
        partitions=explanation.partitions,
        left=explanation.left,
        replaceable_weights=len(overridable),
        top=top,
    )


def _options(threads: int) -> SessionOptions:
    runtime = import_runtime()
    # Errors arrive as exceptions as well.
    runtime.set_default_logger_severity(_FATAL_ONLY)
    options = runtime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = threads
    # One session's idle threads would spin through the other's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def _first_run(
    session: InferenceSession, inputs: dict[str, Input], shapes: dict[str, Shape], given: Feed
) -> tuple[Feed, list[Any]]:
    """Complete the inputs so that the runtime takes them. Return them and its results."""
    missing = [
        each
        for each in inputs.values()
        if each.name not in given and not each.type.startswith("optional")
    ]
    for vocabulary in _VOCABULARIES:
        made = {each.name: _inputs.make_up(each, shapes[each.name], vocabulary) for each in missing}
        feed = given | made
        try:
            return feed, session.run(None, feed)
        except Exception as error:
            cause = one_line(error)
    fed = ", ".join(f"{name} {list(array.shape)}" for name, array in feed.items())
    advice = " (generated; see --dim, --shape and --input)" if missing else ""
    raise ValueError(f"ONNX Runtime cannot run the model on {fed or 'no inputs'}{advice}: {cause}")


@contextmanager
def _blaming(subject: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise ValueError(f"{subject}: {one_line(error)}") from None
