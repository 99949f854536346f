"""Random QDQ models in the ONNX Runtime provider, against their nodes run one by one."""

import numpy as np
import onnxruntime as ort
import pytest
from onnx.helper import make_node
from onnx_support import model_of, serialized, unoptimized

import ranvier.onnx


class RandomModel:
    """Its scales are powers of two and its sums are short, so any order of them gives the same
    bits. Each value has the shape (2, 4, 6, 6)."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants = [], {}
        self.grids = [self.grid() for _ in range(2)]
        self.values = [self.rounded("x")]
        for _ in range(10):
            value = self.step(self.values[-1] if self.random.random() < 0.7 else self.any_value())
            while self.random.random() < 0.4:
                value = self.exact_step(value)
            self.values.append(self.rounded(value))

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def any_value(self):
        return self.pick(*self.values)

    def node(self, op, *inputs, **attributes):
        names = []
        for each in inputs:
            names.append(each if isinstance(each, str) else f"c{len(self.constants)}")
            self.constants |= {} if isinstance(each, str) else {names[-1]: np.asarray(each)}
        self.nodes.append(make_node(op, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def grid(self):
        zero = self.pick(np.uint8(0), np.uint8(117), np.int8(0), np.int8(-9))
        return np.float32(self.pick(1 / 8, 1 / 16, 1 / 32)), zero

    def rounded(self, value):
        grid = self.pick(*self.grids)
        return self.node("DequantizeLinear", self.node("QuantizeLinear", value, *grid), *grid)

    def weights(self, *shape, axis=0):
        scale = (2.0 ** self.random.integers(-5, -3, shape[axis])).astype(np.float32)
        zero = self.pick(0, 1) * self.random.integers(-3, 3, shape[axis], np.int8)
        values = self.random.integers(-9, 9, shape, np.int8)
        return self.node("DequantizeLinear", values, scale, zero, axis=axis)

    def exact_step(self, x):
        node, pads = self.node, np.array([0, 0, 1, 0, 0, 0, -1, 0])
        return self.pick(
            lambda: node("Relu", x),
            lambda: node("Clip", x, np.float32(-1.3125), np.float32(2.25)),
            lambda: node(
                self.pick("Add", "Sub"), *self.pick((x, self.any_value()), (self.any_value(), x))
            ),
            lambda: node("Add", x, self.weights(4, 1, 1)),
            lambda: node(self.pick("Mul", "Div"), x, np.float32(self.pick(2, -0.5))),
            lambda: node("Transpose", x, perm=[0, 1, 3, 2]),
            lambda: node("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4),
            lambda: node("Pad", x, pads, np.float32(self.pick(0, 0.75))),
            lambda: node("Gather", x, np.array([3, 0, 0, 1]), axis=1),
            lambda: node("Slice", node("Concat", x, self.any_value(), axis=1), [2], [6], [1]),
        )()

    def step(self, x):
        node, weights = self.node, self.weights
        return self.pick(
            lambda: self.exact_step(x),
            lambda: node("Conv", x, weights(4, 4, 3, 3), weights(4), pads=[1] * 4),
            lambda: node("Conv", x, weights(4, 1, 3, 3), group=4, pads=[1] * 4),
            lambda: node("ConvTranspose", x, weights(4, 2, 1, 1, axis=self.pick(0, 1)), group=2),
            lambda: node("MatMul", x, weights(6, 6, axis=1)),
            lambda: node("MatMul", x, node("Transpose", weights(6, 6))),
            lambda: node(self.pick("MatMul", "Mul"), x, self.any_value()),
            lambda: node("Add", self.any_value(), x),
            lambda: node("Mul", x, node("GlobalMaxPool", self.any_value())),
            lambda: node("Mul", x, self.rounded(node("Relu", x))),
            lambda: node(
                "AveragePool",
                x,
                kernel_shape=[2, 2],
                pads=[1, 1, 0, 0],
                count_include_pad=self.pick(0, 1),
            ),
        )()


@pytest.mark.parametrize(
    "seeds", [range(40), pytest.param(range(40, 1000), marks=pytest.mark.slow)]
)
def test_random_models_give_the_bits_of_their_parts(seeds):
    x = {"x": 2 * np.random.default_rng(0).standard_normal((2, 4, 6, 6), np.float32)}
    for seed in seeds:
        drawn = RandomModel(seed)
        outputs = sorted({drawn.values[-1], drawn.any_value()})
        model = serialized(model_of(drawn.nodes, x, outputs, drawn.constants))
        expected = ort.InferenceSession(model, unoptimized()).run(None, x)
        ours = ranvier.onnx.session(model, unoptimized()).run(None, x)
        np.testing.assert_array_equal(ours, expected, f"seed {seed}")
