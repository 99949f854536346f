import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from support import arrays, assert_within, float64

import ranvier as rv

pytestmark = pytest.mark.usefixtures("isa")

# No step here has a slope above 2, which bounds how an error grows.
UNARY = {
    "relu": F.relu,
    "relu6": F.relu6,
    "tanh": torch.tanh,
    "silu": F.silu,
    rv.Activation("linear", 2, -1): lambda y: 2 * y - 1,
    rv.Activation("leaky_relu", 0.25): lambda y: F.leaky_relu(y, 0.25),
    rv.Activation("clip", beta=0.5): lambda y: y.clamp(max=0.5),
}
ACCUMULATE = {"accumulate": 1, rv.Accumulate(-0.5): -0.5}

# The function, its layer, PyTorch's function, and the shapes of the inputs.
OPERATORS = {
    "conv2d": (rv.conv2d, rv.Conv2d, F.conv2d, [(2, 16, 10, 11), (19, 16, 3, 3), (19,)]),
    "linear": (rv.linear, rv.Linear, F.linear, [(2, 7, 20), (35, 20), (35,)]),
    "elementwise": (rv.elementwise, None, torch.clone, [(3, 5, 37)]),
}


@pytest.mark.parametrize("operator", OPERATORS)
@given(
    data=st.data(),
    epilogue=st.lists(st.sampled_from(["add", "mul", *ACCUMULATE, *UNARY]), max_size=4),
    has_residual=st.booleans(),
    activation=st.none() | st.sampled_from(list(UNARY)),
)
def test_steps_run_in_order(operator, data, epilogue, has_residual, activation):
    function, layer_type, reference, shapes = OPERATORS[operator]
    inputs = [data.draw(arrays(shape)) for shape in shapes]
    expected = reference(*map(float64, inputs))
    bound = 1e-5 * expected.abs().max()
    out = data.draw(arrays(expected.shape))
    old, operands = out.copy(), []

    for step in [*epilogue, *["add"] * has_residual, *filter(None, [activation])]:
        if step in UNARY:
            expected, bound = UNARY[step](expected), 2 * bound
        elif step in ACCUMULATE:
            expected = expected + ACCUMULATE[step] * float64(old)
        else:
            shape = [data.draw(st.sampled_from([size, 1])) for size in out.shape]
            operands.append(data.draw(arrays(shape[data.draw(st.integers(0, out.ndim)) :])))
            operand = float64(operands[-1])
            expected = expected + operand if step == "add" else expected * operand
            bound = bound if step == "add" else bound * operand.abs()
        bound = bound + 1e-6 * expected.abs()

    steps = {"epilogue": epilogue, "activation": activation}
    residual = operands.pop() if has_residual else None
    tensors = {"operands": operands, "residual": residual, "out": out}
    assert_within(function(*inputs, **steps, **tensors), expected, bound)
    if layer_type:
        out[...] = old
        layer = layer_type(*inputs[1:], **steps, residual=has_residual)
        assert_within(layer(inputs[0], **tensors), expected, bound)


def test_the_residual_may_be_the_output():
    x, w, y = torch.randn(1, 32, 12, 12), torch.randn(32, 32, 3, 3), torch.randn(1, 32, 12, 12)
    layer = rv.Conv2d(w, padding=1, residual=True, activation="relu")
    expected = F.relu(F.conv2d(float64(x), float64(w), padding=1) + y)
    assert_within(layer(x, residual=y), expected, 1e-5 * expected.max())
    assert_within(layer(x, residual=y, out=y), expected, 1e-5 * expected.max())
