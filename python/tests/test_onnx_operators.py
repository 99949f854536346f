"""Seeded random nodes, with Ranvier and with ONNX Runtime alone."""

import numpy as np
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper
from onnx_support import assert_same, model_of, options

import ranvier.onnx

CASES = 30
TYPES = ("float32", "int32", "int64", "bool")


class Draw:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def int(self, low, high):
        return int(self.random.integers(low, high + 1))

    def ints(self, count, low, high):
        return [self.int(low, high) for _ in range(count)]

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def shape(self, least_rank=1, least_size=1):
        return self.ints(self.int(least_rank, 4), least_size, 5)

    def array(self, shape, dtype="float32"):
        values = np.asarray(self.random.normal(0, 3, shape))
        return np.asarray(values > 0 if dtype == "bool" else values.astype(dtype))

    def any_array(self, least_rank=1, least_size=1):
        return self.array(self.shape(least_rank, least_size), self.pick(*TYPES))

    def axis(self, rank):
        return self.int(-rank, rank - 1)

    def axes(self, rank, least=1):
        chosen = self.random.permutation(rank)[: self.int(least, rank)]
        return [int(each) - rank * self.int(0, 1) for each in chosen]

    def broadcast(self, shape):
        return [self.pick(1, size) for size in shape[self.int(0, len(shape)) :]]


def int64(values):
    return np.array(values, np.int64)


def node(op, *inputs, outputs=1, opset=21, **attributes):
    return op, inputs, outputs, opset, attributes


def window(draw, axes):
    kernel = draw.ints(axes, 1, 4)
    attributes = {"kernel_shape": kernel, "strides": draw.ints(axes, 1, 3)}
    if draw.int(0, 2):
        attributes["pads"] = [draw.int(0, size // 2) for size in kernel * 2]
        attributes["dilations"] = draw.ints(axes, 1, 2)
    else:
        attributes["auto_pad"] = draw.pick("VALID", "SAME_UPPER", "SAME_LOWER")
    return attributes


def conv(draw):
    axes, groups, inputs, filters = draw.int(1, 3), *draw.ints(3, 1, 4)
    attributes = window(draw, axes)
    x = draw.array([draw.int(0, 2), groups * inputs, *draw.ints(axes, 7, 9)])
    w = draw.array([groups * filters, inputs, *attributes["kernel_shape"]])
    bias = draw.pick(None, draw.array([groups * filters]))
    return node("Conv", x, w, bias, group=groups, **attributes)


def conv_transpose(draw):
    axes, groups, inputs, filters = draw.int(1, 3), *draw.ints(3, 1, 3)
    attributes, sizes = window(draw, axes), draw.ints(axes, 3, 6)
    if draw.int(0, 1):
        attributes["output_padding"] = [draw.int(0, each - 1) for each in attributes["strides"]]
    elif draw.int(0, 1):
        attributes["output_shape"] = list(
            np.multiply(sizes, attributes["strides"]) - draw.int(0, 1)
        )
    x = draw.array([2, groups * inputs, *sizes])
    w = draw.array([groups * inputs, filters, *attributes["kernel_shape"]])
    return node("ConvTranspose", x, w, draw.array([groups * filters]), group=groups, **attributes)


def pool(draw):
    axes = draw.int(1, 3)
    x, attributes = draw.array([2, 3, *draw.ints(axes, 7, 10)]), window(draw, axes)
    if draw.int(0, 1):
        return node("MaxPool", x, ceil_mode=draw.int(0, 1), **attributes)
    flags = {"ceil_mode": draw.int(0, 1), "count_include_pad": draw.int(0, 1)}
    return node("AveragePool", x, opset=draw.pick(19, 22), **flags, **attributes)


def global_pool(draw):
    x = draw.array(draw.ints(draw.int(3, 6), 1, 4))
    return node(draw.pick("GlobalAveragePool", "GlobalMaxPool"), x)


def resize(draw):
    x = draw.array([2, 3, *draw.ints(2, 2, 30)])
    mode = draw.pick("nearest", "nearest", "linear", "cubic")
    axes = [2, 3] if mode == "cubic" else draw.pick([2, 3], [2, 3], [1, 2])
    scales, sizes = np.ones(4, np.float32), int64(x.shape)
    scales[axes] = [draw.pick(0.5, 0.6, 0.7, 1, 1.3, 1.5, 2, 3) for _ in axes]
    sizes[axes] = draw.ints(2, 1, 50)
    if mode != "cubic" and draw.int(0, 5) == 0:
        return node("Resize", x, scales, mode=mode, opset=10)
    rules = ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners"]
    return node(
        "Resize",
        x,
        *draw.pick((None, scales), (None, None, sizes)),
        mode=mode,
        coordinate_transformation_mode=draw.pick("asymmetric", *rules),
        nearest_mode=draw.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
    )


def gemm(draw):
    (m, n, k), (trans_a, trans_b) = draw.ints(3, 0, 20), draw.ints(2, 0, 1)
    a, b = draw.array([k, m] if trans_a else [m, k]), draw.array([n, k] if trans_b else [k, n])
    c = draw.pick(None, draw.array(draw.broadcast([m, n])))
    scales = {"alpha": draw.pick(1.0, -0.3), "beta": draw.pick(1.0, 0.0, 2.5)}
    return node("Gemm", a, b, c, transA=trans_a, transB=trans_b, **scales)


def matmul(draw):
    batch, (m, n, k) = draw.ints(2, 1, 3), draw.ints(3, 1, 20)
    a = draw.array(draw.pick([k], [*draw.broadcast(batch), m, k]))
    return node("MatMul", a, draw.array(draw.pick([k], [k, n], [*draw.broadcast(batch), k, n])))


def fused_matmul(draw):
    names = ("transA", "transB", "transBatchA", "transBatchB")
    flags = dict(zip(names, draw.ints(4, 0, 1), strict=True))
    a, b = draw.array([3, 3, 3, 3]), draw.array([3, 3, 3, 3])
    return node("com.microsoft.FusedMatMul", a, b, alpha=0.5, **flags)


def fused_activations(draw):
    x, op = draw.array([3, 7]), draw.pick("BiasGelu", "FastGelu", "QuickGelu", "Gelu")
    return node(f"com.microsoft.{op}", x, *[draw.array([7])] * (op in ("BiasGelu", "FastGelu")))


def binary(draw):
    shape, dtype = draw.shape(0, 0), draw.pick(*TYPES[:3])
    a, b = (draw.array(draw.broadcast(shape), dtype) for _ in range(2))
    b[b == 0] = 7
    op = draw.pick("Add", "Sub", "Mul", "Div", "Min", "Max", "Less", "GreaterOrEqual", "Mod")
    fmod = {"fmod": int(dtype == "float32") or draw.int(0, 1)} if op == "Mod" else {}
    return node(op, a, b, **fmod)


def prelu(draw):
    shape = draw.shape(0)
    return node("PRelu", draw.array(shape), draw.array(draw.broadcast(shape)))


def clip(draw):
    x = draw.array(draw.shape(), draw.pick(*TYPES[:3]))
    return node("Clip", x, *(draw.pick(None, draw.array([], x.dtype)) for _ in range(2)))


def cast(draw):
    x = draw.pick(draw.any_array(0), int64([2**63 - 1, 2**31, -(2**40) - 3]))
    to = draw.pick(TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL)
    return node("Cast", x, to=to)


def slices(draw):
    x = draw.any_array(1, 0)
    axes = draw.axes(x.ndim)
    bounds = [[draw.pick(*draw.ints(4, -7, 7), 2**63 - 1, -(2**63)) for _ in axes] for _ in "ab"]
    steps = [draw.pick(1, 1, 2, -1, -3) for _ in axes]
    return node("Slice", x, *map(int64, (*bounds, axes, steps)))


def pad(draw):
    x = draw.array(draw.shape(1, 3), draw.pick(*TYPES[:3]))
    mode = draw.pick("constant", "reflect", "edge", "wrap")
    axes = draw.axes(x.ndim)
    pads = int64(draw.ints(2 * len(axes), -1 if mode != "reflect" else 0, draw.pick(2, 7)))
    return node("Pad", x, pads, draw.array([], x.dtype), int64(axes), mode=mode)


def reshapes(draw):
    x = draw.any_array(1, 0)
    return draw.pick(
        node("Reshape", x, int64([0, -1])),
        node("Reshape", x, int64([-1, x.shape[-1]])),
        node("Flatten", x, axis=draw.int(-x.ndim, x.ndim)),
        node("Squeeze", x),
        node("Unsqueeze", x, int64([-1, draw.int(0, x.ndim)])),
        node("Unsqueeze", x, axes=[0, 2], opset=11),
        node("Expand", x, int64([2, *draw.broadcast(x.shape), 1][-x.ndim - 1 :])),
        node("Tile", x, int64(draw.ints(x.ndim, 0, 2))),
        node("Shape", x, start=draw.int(-5, 5), end=draw.int(-5, 5)),
        node("Split", x, outputs=2, num_outputs=2, axis=draw.axis(x.ndim)),
        node("Concat", x, x[:1], x[:0], axis=0),
        node("Trilu", draw.array([2, 4, 3]), int64(draw.int(-4, 4)), upper=draw.int(0, 1)),
    )


def pixels(draw):
    x = draw.array([2, 4 * draw.int(1, 3), 4, 6])
    return draw.pick(
        node("SpaceToDepth", x, blocksize=2),
        node("DepthToSpace", x, blocksize=2, mode=draw.pick("DCR", "CRD")),
    )


def ranges(draw):
    dtype = draw.pick(*TYPES[:3])
    numbers = (*draw.ints(2, -9, 9), draw.pick(1, 2.5, -3))
    return node("Range", *(np.array(each).astype(dtype) for each in numbers))


def indexing(draw):
    x = draw.any_array()
    axis, depth = draw.axis(x.ndim), draw.int(1, x.ndim)

    def indices(shape, size):
        return int64(draw.random.integers(-size, size, shape))

    tuples = np.stack([indices([2, 3], size) for size in x.shape[:depth]], -1)
    one = tuples[:1, :1]
    return draw.pick(
        node("Gather", x, indices(draw.shape(0, 0)[:2], x.shape[axis]).astype(np.int32), axis=axis),
        node("GatherElements", x, indices(x.shape, x.shape[axis]), axis=axis),
        node("GatherND", x, tuples),
        node("ScatterND", x, one, draw.array([1, 1, *x.shape[depth:]], x.dtype)),
        node("ScatterElements", x, indices(x.shape, x.shape[axis]), x[::-1].copy(), axis=axis),
    )


def reductions(draw):
    op = draw.pick("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "LogSumExp", "SumSquare")
    x = draw.array(draw.shape(0), draw.pick(*TYPES[:3]) if op in "SumMaxMin" else "float32")
    flags = {"keepdims": draw.int(0, 1), "noop_with_empty_axes": draw.int(0, 1)}
    return node(f"Reduce{op}", x, int64(draw.axes(x.ndim, 0)), **flags)


def along_an_axis(draw):
    x = draw.array(draw.shape()).round()
    axis, (first, second) = draw.axis(x.ndim), draw.ints(2, 0, 1)
    return draw.pick(
        node(draw.pick("ArgMax", "ArgMin"), x, axis=axis, keepdims=first, select_last_index=second),
        node("CumSum", x, int64(axis), exclusive=first, reverse=second),
        node(draw.pick("Softmax", "LogSoftmax"), x, axis=axis, opset=draw.pick(11, 13)),
        node("LpNormalization", x, axis=axis, p=1 + first),
    )


def norms(draw):
    x = draw.array([2, 6, *draw.ints(2, 2, 4)])
    axis, channels = draw.axis(4), [draw.array([6]) for _ in range(3)]
    spanned = [draw.array(draw.pick(x.shape[axis:], draw.broadcast(x.shape[axis:]))) for _ in "ab"]
    return draw.pick(
        node("BatchNormalization", x, *channels, channels[0] ** 2, opset=draw.pick(7, 15)),
        node("InstanceNormalization", x, *channels[:2]),
        node("LayerNormalization", x, *spanned, axis=axis),
        node("RMSNormalization", x, spanned[0], axis=axis, opset=23),
        node("LRN", x, size=draw.pick(1, 3, 5), alpha=0.1, beta=0.6, bias=2.0),
    )


def build(draw, op, arrays, outputs, opset, attributes):
    """Each array but the first is a constant or an input, by chance."""
    domain, _, op = op.rpartition(".")
    names = ["" if array is None else f"x{i}" for i, array in enumerate(arrays)]
    given = {name: array for name, array in zip(names, arrays, strict=True) if name}
    constants = {name: array for name, array in list(given.items())[1:] if draw.int(0, 1)}
    inputs = {name: array for name, array in given.items() if name not in constants}
    results = [f"y{i}" for i in range(outputs)]
    nodes = [helper.make_node(op, names, results, domain=domain, **attributes)]
    model = model_of(nodes, inputs, results, constants, draw.int(0, 1), opset)
    return model.SerializeToString(), inputs


KINDS = [
    *(conv, conv_transpose, pool, global_pool, resize, gemm, matmul, fused_matmul),
    *(fused_activations, binary, prelu, clip, cast, slices, pad, reshapes, pixels, ranges),
    *(indexing, reductions, along_an_axis, norms),
]


@pytest.mark.parametrize("kind", KINDS)
def test_random_nodes_match_the_runtime(kind):
    taken = 0
    for seed in range(CASES):
        draw = Draw(seed)
        case = kind(draw)
        model, inputs = build(draw, *case)
        try:
            expected = ort.InferenceSession(model, options()).run(None, inputs)
        except Exception:
            continue  # The runtime has no kernel for it, or finds it invalid.
        try:
            actual = ranvier.onnx.session(model, options()).run(None, inputs)
            assert_same(actual, expected, tolerance=2e-5)
        except Exception as error:
            error.add_note(f"seed {seed}: {case}")
            raise
        taken += len(ranvier.onnx.explain(model, options=options()).partitions)
    assert taken >= CASES // 2
