"""What a session asks of the provider: borders, control flow, weights, threads and errors."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto
from onnx.helper import make_node, make_tensor_value_info
from onnx_support import alone, assert_same, check, describe, graph_of, model_of, options
from support import run_python

import ranvier.onnx

random = np.random.default_rng(0)


def floats(*shape):
    return random.normal(size=shape).astype(np.float32)


def int64(values):
    return np.array(values, np.int64)


def blocks(between=None, count=3):
    """Convolutions on images of any size, each followed by `between`."""
    nodes, weights, x = [], {}, "x"
    for i in range(count):
        weights[f"w{i}"] = floats(8, 8, 3, 3) / 8
        nodes.append(make_node("Conv", [x, f"w{i}"], [f"c{i}"], f"conv{i}", pads=[1] * 4))
        nodes.append(make_node("Relu", [f"c{i}"], [x := f"r{i}"]))
        if between:
            nodes.append(make_node(between, [x], [x := f"b{i}"]))
    return model_of(nodes, {"x": floats(1, 8, 4, 4)}, [x], weights, dynamic=True)


def images(*sides):
    return [{"x": floats(1 + side % 2, 8, side, 9)} for side in sides]


def test_a_model_of_any_sizes_is_one_partition():
    assert len(check(blocks(), *images(5, 12, 5, 1)).partitions) == 1


def test_what_ranvier_lacks_stays_in_the_runtime():
    report = check(blocks("Atan"), *images(5, 6), left=["Atan"])
    assert [partition.nodes for partition in report.partitions] == [2, 2, 2]


def test_a_partition_that_would_not_pay_is_declined_unless_it_is_the_whole_model():
    x = {"x": floats(4)}
    nodes = [make_node("Relu", ["x"], ["r"]), make_node("Atan", ["r"], ["y"])]
    check(model_of(nodes, x, ["y"]), x, left=["Relu", "Atan"])
    check(model_of(nodes, x, ["y"]), x, left=["Atan"], partitions="all")
    check(model_of(nodes[:1], x, ["r"]), x)


@pytest.mark.parametrize("seed", range(20))
def test_tangled_borders(seed):
    """Nodes of both kinds read any earlier values, which could tie partitions into a cycle."""
    draw = np.random.default_rng(seed)
    nodes, values = [], ["x"]
    for i in range(25):
        op = draw.choice(["Add", "MatMul", "Tanh", "Atan", "Softmax"])
        inputs = draw.choice(values[-6:], 2 if op in ("Add", "MatMul") else 1)
        nodes.append(make_node(op, inputs, [f"v{i}"]))
        values.append(f"v{i}")
    x = {"x": floats(4, 4) / 2}
    model = model_of(nodes, x, values[-3:]).SerializeToString()
    for partitions in ("worthwhile", "all"):
        session = ranvier.onnx.session(model, options(), partitions=partitions)
        assert_same(session.run(None, x), alone(model, x), tolerance=1e-4)
    left = ranvier.onnx.explain(model, partitions="all").left
    assert {each.operator for each in left} <= {"Atan"}


def test_sizes_follow_the_values_of_a_small_input():
    nodes = [
        make_node("Mul", ["n", "two"], ["end"]),
        make_node("Slice", ["x", "n", "end"], ["part"]),
        make_node("MatMul", ["part", "w"], ["y"]),
    ]
    feeds = [{"x": floats(9, 4), "n": int64([n])} for n in (1, 3, 0, 1)]
    check(model_of(nodes, feeds[0], ["y"], {"two": int64([2]), "w": floats(4, 3)}), *feeds)


def test_a_size_from_large_data_is_computed_between_partitions():
    nodes = [
        make_node("MatMul", ["x", "w"], ["scores"]),
        make_node("ArgMax", ["scores"], ["end"], keepdims=1),
        make_node("Slice", ["w", "zero", "end"], ["part"]),
        make_node("MatMul", ["part", "x"], ["y"]),
    ]
    feeds = [{"x": floats(100)} for _ in range(4)]
    model = model_of(nodes, feeds[0], ["y"], {"w": floats(100, 100), "zero": int64([0])})
    assert len(check(model, *feeds, left=["ArgMax"]).partitions) == 2


def test_int32_wraps_around():
    nodes = [make_node("Mul", ["x", "x"], ["square"]), make_node("Div", ["square", "x"], ["y"])]
    x = {"x": np.array([3, 2**16 + 1, -(2**31) + 5], np.int32)}
    check(model_of(nodes, x, ["y", "square"]), x)


def test_outputs_that_are_inputs_constants_or_each_other():
    nodes = [
        make_node("Identity", ["x"], ["same"]),
        make_node("MatMul", ["x", "w"], ["y"]),
        make_node("Identity", ["y"], ["again"]),
        make_node("Shape", ["y"], ["shape"]),
    ]
    x = {"x": floats(3, 4)}
    outputs = ["same", "y", "again", "shape", "w"]
    check(model_of(nodes, x, outputs, {"w": floats(4, 40)}, dynamic=True), x)


def test_weights_that_nodes_and_the_runtime_share():
    nodes = [
        make_node("Gather", ["w", "tokens"], ["hidden"]),
        make_node("Gemm", ["hidden", "w"], ["y"], transB=1),
        make_node("Mul", ["w", "scale"], ["scaled"]),
        make_node("PRelu", ["scaled", "w"], ["z"]),
        make_node("TopK", ["w", "k"], ["top", "places"]),
    ]
    x = {"tokens": int64([3, -1]), "scale": floats(1), "k": int64([2])}
    model = model_of(nodes, x, ["y", "z", "top"], {"w": floats(70, 8)})
    check(model, x, left=["TopK"], partitions="all")


def test_a_caller_overrides_an_initializer():
    x, w = floats(3, 4), floats(4, 5)
    model = model_of([make_node("MatMul", ["x", "w"], ["y"])], {"x": x, "w": w}, ["y"], {"w": w})
    check(model, {"x": x}, {"x": x, "w": 2 * w}, {"x": x})


@pytest.mark.parametrize("offset", [0, 3])
def test_external_data_at_any_offset(tmp_path, offset):
    x, w = {"x": floats(3, 40)}, floats(40, 50)
    model = model_of([make_node("MatMul", ["x", "w"], ["y"])], x, ["y"], {"w": w})
    onnx.external_data_helper.set_external_data(
        model.graph.initializer[0], "w.bin", offset, w.nbytes
    )
    model.graph.initializer[0].ClearField("raw_data")
    (tmp_path / "w.bin").write_bytes(bytes(offset) + w.tobytes())
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert len(ranvier.onnx.explain(path).partitions) == 1
    assert_same(ranvier.onnx.session(path).run(None, x), [x["x"] @ w])


def test_a_misaligned_input():
    x = np.frombuffer(b"\0" + floats(1, 8, 5, 5).tobytes(), np.float32, offset=1)
    check(blocks(), {"x": x.reshape(1, 8, 5, 5)})


def branch(name, *nodes, constants=None):
    graph = graph_of(nodes, {}, [], constants)
    graph.output.append(make_tensor_value_info(name, TensorProto.FLOAT, None))
    return graph


def test_if_with_weights_from_outside():
    inner = branch("a", make_node("MatMul", ["h", "w"], ["a"]))
    own = branch("b", make_node("Gemm", ["h", "v", "bias"], ["b"]), constants={"v": floats(20, 20)})
    nodes = [
        make_node("MatMul", ["x", "w"], ["h"]),
        make_node("If", ["flag"], ["chosen"], then_branch=inner, else_branch=own),
        make_node("MatMul", ["chosen", "h"], ["y"]),
    ]
    feeds = [{"x": floats(20, 20), "flag": np.array(flag)} for flag in (True, False)]
    model = model_of(nodes, feeds[0], ["y"], {"w": floats(20, 20), "bias": floats(20)})
    assert len(check(model, *feeds, left=["If"]).partitions) == 4


def test_a_loop_whose_state_grows_with_weights_from_two_scopes_out():
    multiply = branch("a", make_node("MatMul", ["state", "w"], ["a"]))
    keep = branch("b", make_node("Neg", ["state"], ["b"]))
    steps = [
        make_node("Less", ["i", "three"], ["early"]),
        make_node("If", ["early"], ["moved"], then_branch=multiply, else_branch=keep),
        make_node("MatMul", ["moved", "w"], ["product"]),
        make_node("Concat", ["product", "x"], ["next"], axis=0),
        make_node("Identity", ["go"], ["go_on"]),
    ]
    body = graph_of(
        steps, {"i": int64(0), "go": np.array(True), "state": floats(1, 1)}, [], None, True
    )
    body.output.extend([describe("go_on", np.array(True)), describe("next", floats(1, 1), True)])
    feeds = [{"x": floats(2, 20), "count": int64(count)} for count in (5, 0, 1)]
    nodes = [make_node("Loop", ["count", "", "x"], ["y"], body=body)]
    model = model_of(nodes, feeds[0], ["y"], {"w": floats(20, 20) / 4, "three": int64(3)})
    check(model, *feeds, left=["Loop", "If"], partitions="all")


@pytest.mark.parametrize("threads", [0, 1, 3])
def test_runs_at_once_give_the_same_bits(threads):
    model, feeds = blocks().SerializeToString(), images(*range(40, 90))
    single = ranvier.onnx.session(model, options())
    session = ranvier.onnx.session(model, options(threads))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda inputs: session.run(None, inputs), feeds * 2))
    for inputs, result in zip(feeds * 2, results, strict=True):
        assert_same(result, single.run(None, inputs), tolerance=0)


def test_bad_inputs_are_errors_and_the_session_goes_on():
    session = ranvier.onnx.session(blocks().SerializeToString(), options())
    with pytest.raises(Exception, match=r"Conv node 'conv0'.*\(1, 7, 4, 4\)"):
        session.run(None, {"x": floats(1, 7, 4, 4)})
    assert session.run(None, {"x": floats(1, 8, 4, 4)})[0].shape == (1, 8, 4, 4)

    for op, index in (("Gather", [[9]]), ("GatherND", [[0, 4]])):
        x = {"x": floats(4, 4), "index": int64(index)}
        model = model_of([make_node(op, ["x", "index"], ["y"])], x, ["y"]).SerializeToString()
        with pytest.raises(Exception, match="index holds"):
            ranvier.onnx.session(model, options()).run(None, x)


@pytest.mark.parametrize(
    ("name", "value"), [("threads", "2x"), ("partitions", "some"), ("precision", "int8")]
)
def test_a_bad_option_is_named(name, value):
    ranvier.onnx.session(blocks().SerializeToString())  # It registers the library.
    settings = options()
    devices = [each for each in ort.get_ep_devices() if each.ep_name == ranvier.onnx.PROVIDER]
    settings.add_provider_for_devices(devices, {name: value})
    with pytest.raises(Exception, match=f"the option {name} is '{value}'"):
        ort.InferenceSession(blocks().SerializeToString(), settings, enable_fallback=False)


def test_it_starts_no_threads_of_its_own(tmp_path):
    x, weights = {"x": floats(500, 2000)}, {"w": floats(2000, 2000)}
    model = model_of([make_node("MatMul", ["x", "w"], ["y"])], x, ["y"], weights)
    onnx.save(model, tmp_path / "model.onnx")
    result = run_python(
        f"""
import os, onnxruntime as ort
options = ort.SessionOptions()
options.intra_op_num_threads = 1
rv.onnx.add_provider(options)
before = os.listdir("/proc/self/task")
session = ort.InferenceSession({str(tmp_path / "model.onnx")!r}, options)
session.run(None, {{"x": np.ones((500, 2000), np.float32)}})
print(session.get_providers()[0], os.listdir("/proc/self/task") == before)
""",
        RANVIER_NUM_THREADS="4",
    )
    assert result.stdout == "RanvierExecutionProvider True\n", result.stderr
