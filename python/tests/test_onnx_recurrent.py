"""LSTM, GRU and RNN in the ONNX Runtime provider, against the runtime alone."""

import itertools

import numpy as np
import pytest
import torch
from onnx import helper
from onnx_support import check, fused_operators, model_of

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
FEATURES, UNITS = 5, 7


def case(op, *, bias=True, states=True, fixed=True, extra=None, **attributes):
    """A model of one node, and its inputs at several sizes."""
    random = np.random.default_rng(GATES[op])
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    rows = GATES[op] * UNITS
    shapes = {"W": (rows, FEATURES), "R": (rows, UNITS)} | ({"B": (2 * rows,)} if bias else {})
    weights = {
        name: 0.4 * random.standard_normal((directions, *shape), np.float32)
        for name, shape in shapes.items()
    }
    kept = ["h", "c"] if op == "LSTM" else ["h"]

    def feed(steps, batch):
        inputs = {"X": random.standard_normal((steps, batch, FEATURES), np.float32)}
        for name in kept if states else []:
            inputs[name] = random.standard_normal((directions, batch, UNITS), np.float32)
        return inputs | ({} if fixed else weights) | (extra(steps, batch) if extra else {})

    feeds = [feed(6, 3), feed(1, 1), feed(17, 2)]
    names = ["X", "W", "R", "B", "lengths", *kept, *(["P"] if op == "LSTM" else [])]
    outputs = ["Y", *(f"last_{name}" for name in kept)]
    attributes = ({"linear_before_reset": 1} if op == "GRU" else {}) | attributes
    node = helper.make_node(
        op,
        [name if name in feeds[0] | weights else "" for name in names],
        outputs,
        hidden_size=UNITS,
        **attributes,
    )
    model = model_of([node], feeds[0], outputs, weights if fixed else {}, dynamic=True)
    return model, *feeds


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("op", GATES)
def test_matches_the_runtime(op, direction):
    for bias, states, fixed in itertools.product([False, True], repeat=3):
        check(*case(op, bias=bias, states=states, fixed=fixed, direction=direction))


def test_activations_by_name():
    check(*case("RNN", activations=["Relu", "Relu"], direction="bidirectional"))
    check(*case("LSTM", activations=["Sigmoid", "Tanh", "Tanh"]))


@pytest.mark.parametrize("op", GATES)
def test_only_the_last_state(op):
    model, *feeds = case(op, direction="bidirectional")
    model.graph.node[0].output[0] = ""
    del model.graph.output[0]
    check(model, *feeds)


def test_no_steps():
    model, feed, *_ = case("LSTM")
    del model.graph.output[2]  # The runtime leaves that memory as it finds it.
    check(model, feed | {"X": feed["X"][:0]})


@pytest.mark.parametrize(
    ("op", "settings"),
    [
        ("GRU", {"linear_before_reset": 0}),
        ("LSTM", {"clip": 0.5}),
        ("LSTM", {"input_forget": 1}),
        ("LSTM", {"activations": ["Sigmoid", "Relu", "Tanh"]}),
        ("LSTM", {"extra": lambda steps, batch: {"P": np.ones((1, 3 * UNITS), np.float32)}}),
        ("RNN", {"activations": ["Relu", "Tanh"], "direction": "bidirectional"}),
        ("GRU", {"extra": lambda steps, batch: {"lengths": np.ones(batch, np.int32)}}),
    ],
)
def test_other_cells_are_left_to_the_runtime(op, settings):
    check(*case(op, **settings), left=[op])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [torch.nn.LSTM, torch.nn.GRU, torch.nn.RNN])
def test_a_stack_from_pytorch(kind, tmp_path):
    torch.manual_seed(0)
    module = kind(FEATURES, UNITS, num_layers=2, bidirectional=True, batch_first=True)
    path = tmp_path / "stack.onnx"
    sizes = {"x": {0: "batch", 1: "steps"}}
    example = (torch.zeros(1, 3, FEATURES),)
    torch.onnx.export(module, example, path, input_names=["x"], dynamic_axes=sizes, dynamo=False)
    feeds = [{"x": torch.randn(batch, 9 - batch, FEATURES).numpy()} for batch in (1, 4)]
    assert len(check(path, *feeds).partitions) == 1
    assert fused_operators(path, feeds[1]).count(kind.__name__.lower()) == 2
