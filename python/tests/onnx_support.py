"""Small ONNX models, and their results with and without Ranvier."""

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

import ranvier.onnx


def options(threads=1, **settings):
    result = ort.SessionOptions()
    result.intra_op_num_threads = threads
    result.log_severity_level = 4
    for name, value in settings.items():
        setattr(result, name, value)
    return result


def unoptimized():
    return options(graph_optimization_level=ort.GraphOptimizationLevel.ORT_DISABLE_ALL)


def describe(name, array, dynamic=False):
    shape = [None] * array.ndim if dynamic else array.shape
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)


def graph_of(nodes, inputs, outputs, constants=None, dynamic=False):
    """`inputs` and `constants` map names to arrays. The outputs' types are left to be inferred."""
    return helper.make_graph(
        nodes,
        "graph",
        [describe(name, array, dynamic) for name, array in inputs.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in (constants or {}).items()],
    )


def model_of(nodes, inputs, outputs, constants=None, dynamic=False, opset=21):
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    graph = graph_of(nodes, inputs, outputs, constants, dynamic)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def serialized(model):
    return model.SerializeToString() if isinstance(model, onnx.ModelProto) else model


def alone(model, inputs):
    return ort.InferenceSession(serialized(model), options()).run(None, inputs)


def assert_same(actual, expected, tolerance=1e-5):
    """Integers exactly, and floats within `tolerance` of the largest finite output."""
    for ours, theirs in zip(actual, expected, strict=True):
        if theirs.dtype.kind != "f":
            np.testing.assert_array_equal(ours, theirs, strict=True)
            continue
        bound = tolerance * np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=bound, strict=True)


def check(model, *feeds, tolerance=1e-5, left=(), partitions="worthwhile"):
    """Compare with the runtime alone on each feed, and check which operators are left to it."""
    model = serialized(model)
    report = ranvier.onnx.explain(model, options=options(), partitions=partitions)
    assert {each.operator for each in report.left} == set(left), str(report)
    session = ranvier.onnx.session(model, options(), partitions=partitions)
    plain = ort.InferenceSession(model, options())
    for inputs in feeds:
        assert_same(session.run(None, inputs), plain.run(None, inputs), tolerance)
    return report


def fused_operators(model, inputs):
    return [
        node.operator for node in ranvier.onnx.explain(serialized(model), inputs, options()).nodes
    ]
