import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import ranvier as rv
from ranvier._command import main
from ranvier._command._difference import difference


def save(path, graph, opset=17, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> g {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in weights.items())
    onnx.save(model, path)
    return path


@pytest.fixture
def images(tmp_path):
    graph = "(float[n, 3, h, w] x) => (float[n, 8, ?, ?] y) { t = Conv(x, k) y = Relu(t) }"
    return save(tmp_path / "images.onnx", graph, k=np.ones((8, 3, 3, 3), np.float32))


@pytest.fixture
def text(tmp_path):
    graph = """(int64[batch, seq] input_ids, int64[batch, seq] token_type_ids,
                bool[batch, "past + seq"] attention_mask) => (float[batch, seq] y) {
        words = Gather(vocabulary, input_ids) types = Gather(kinds, token_type_ids)
        y = Where(attention_mask, words, types) }"""
    tables = {"vocabulary": np.arange(50, dtype=np.float32), "kinds": np.ones(1, np.float32)}
    return save(tmp_path / "text.onnx", graph, **tables)


@pytest.fixture
def compare(capfd):
    def run(*arguments):
        status = main(["compare", *map(str, arguments), "--seconds=0", "--threads=1", "--json"])
        out, error = capfd.readouterr()
        if status == 0:
            return json.loads(out, parse_constant=pytest.fail)
        assert (status, out, error.count("\n")) == (1, "", 1), error
        return error

    return run


def shapes(report):
    return [each["shape"] for each in report["inputs"].values()]


def test_report(compare, images):
    report = compare(images)
    assert shapes(report) == [[1, 3, 224, 224]]
    assert report["largest_difference"] < 1e-5 * report["outputs"]["y"]["largest_value"]
    assert report["speedup"] == report["onnxruntime_seconds"] / report["ranvier_seconds"]
    assert [each["nodes"] for each in report["partitions"]] == [2]
    assert any("conv" in each["operator"] for each in report["partitions"][0]["profile"])
    assert report["left"] == []


def test_text_names_what_is_left_and_escapes_control_characters(tmp_path, capfd):
    path = save(tmp_path / "m.onnx", "(float[2, 3, 3] x) => (float[2] y) { y = Det(x) }")
    model = onnx.load(path)
    model.graph.input[0].name = model.graph.node[0].input[0] = "é{0}%s\x1b[2J\n"
    onnx.save(model, path)
    assert main(["compare", str(path), "--seconds=0"]) == 0
    out = capfd.readouterr().out
    assert r"Input é{0}%s\x1b[2J\n: float32 [2, 3, 3], generated" in out
    assert "Left to ONNX Runtime: 1 x Det" in out


def test_sizes(compare, images, text):
    assert shapes(compare(images, "--dim", "n=2", "--dim", "w=9")) == [[2, 3, 224, 9]]
    assert shapes(compare(images, "--shape", "2x3x5x6")) == [[2, 3, 5, 6]]
    assert shapes(compare(text)) == [[1, 128]] * 3
    assert shapes(compare(text, "--shape", "input_ids=2,5")) == [[2, 5]] * 3
    assert "no dynamic size is named 'm'; the model has 'n'," in compare(images, "--dim", "m=2")
    assert "has the shape [n, 3, h, w], not [1, 4, 5, 5]" in compare(images, "--shape", "1,4,5,5")
    assert "has n=1, not 2" in compare(images, "--shape", "1,3,5,5", "--dim", "n=2")
    assert "cannot run the model on x [1, 3, 224, 1]" in compare(images, "--dim", "w=1")


def test_input_files(compare, images, text, tmp_path):
    npy, npz = tmp_path / "a=b.npy", tmp_path / "inputs.npz"
    np.save(npy, np.full((1, 3, 4, 4), 2, ">f8", order="F"))
    for argument in (npy, f"x={npy}"):
        assert compare(images, "-i", argument)["outputs"]["y"]["largest_value"] == 2 * 27
    ids = np.array([[3, 41, 7]], np.int32)
    for write in (lambda: np.savez(npz, ids), lambda: np.savez_compressed(npz, input_ids=ids)):
        write()
        report = compare(text, "-i", npz)
        assert (shapes(report), report["outputs"]["y"]["largest_value"]) == ([[1, 3]] * 3, 41)


def test_bad_input_files(compare, text, tmp_path):
    npy, npz = tmp_path / "x.npy", tmp_path / "x.npz"
    assert "x.npy: No such file" in compare(text, "-i", npy)
    np.save(npy, np.array([[0.5]]))
    assert "'input_ids' is int64, which cannot hold this float64" in compare(text, "-i", npy)
    assert "no input is named 'ids'" in compare(text, "-i", f"ids={npy}")
    np.save(npy, np.array([[99]]))
    assert "out of data bounds" in compare(text, "-i", npy)
    np.savez(npz, ids=np.array([[1]]))
    assert "x.npz: no input is named 'ids'; the model has 'input_ids'," in compare(text, "-i", npz)
    for path in (npy, npz):
        whole = path.read_bytes()
        for size in (8, 40, len(whole) - 1):
            path.write_bytes(whole[:size])
            assert f"{path.name}: the file is truncated or damaged" in compare(text, "-i", path)
    npy.write_text("1,2,3\n")
    assert "x.npy: not an .npy or .npz file" in compare(text, "-i", npy)


def test_bad_model_files(compare, images, tmp_path):
    whole, path = images.read_bytes(), tmp_path / "bad.onnx"
    assert compare(path) == f"ranvier: {path}: No such file or directory\n"
    assert "Is a directory" in compare(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    assert "a pipe, but" in compare(tmp_path / "pipe")
    (tmp_path / "\udcff").write_bytes(whole)
    assert "needs a path in UTF-8" in compare(tmp_path / "\udcff")
    causes = {
        b"": "the file is empty",
        whole[:2]: "the model is truncated or damaged",
        whole[:-6]: "the model is truncated or damaged",
        whole[: len(whole) // 2]: "the model is truncated or damaged",
        b"hello\n": "not an ONNX model",
        b"<!DOCTYPE html>": "not an ONNX model, but a web page or XML",
    }
    for content, cause in causes.items():
        path.write_bytes(content)
        assert compare(path) == f"ranvier: {path}: {cause}\n"


def test_weights_that_are_also_inputs(compare, tmp_path):
    graph = "(float[2] x, float[2] w) => (float[2] y) { y = Mul(x, w) }"
    path = save(tmp_path / "m.onnx", graph, w=np.ones(2, np.float32))
    report = compare(path)
    assert (list(report["inputs"]), report["replaceable_weights"]) == (["x"], 1)
    np.savez(tmp_path / "both.npz", x=[2, 3], w=[5, 7])
    assert compare(path, "-i", tmp_path / "both.npz")["outputs"]["y"]["largest_value"] == 21


def test_external_data(compare, images):
    stored = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    onnx.save(onnx.load(images), images, **stored)
    assert compare(images)["left"] == []
    images.with_name("weights.bin").unlink()
    assert "weights.bin" in compare(images)


def test_differences():
    special = np.array([np.nan, np.inf, -2], np.float32)
    assert difference(special + np.float32(0.5), special).largest_difference == 0.5
    assert difference(special, special).largest_value == 2
    assert "2 of 3 values" in difference(special[::-1], special).mismatch
    assert "1 of 3 values" in difference(-np.abs(special), special).mismatch
    assert difference(special[:2], special).largest_difference is None
    assert difference(np.int64(2**62 + 1), np.int64(2**62)).largest_difference == 1
    assert difference(np.int8(-128), np.int8(127)).largest_difference == 255
    assert difference([{"a": 1.0}, {"a": 4.0}], [{"a": 1.0}] * 2).largest_difference == 3
    assert difference(np.array(["a"], object), np.array(["b"], object)).mismatch


def test_info():
    command = [sys.executable, "-m", "ranvier", "info", "--json"]
    report = json.loads(subprocess.check_output(command))
    assert (report["isa"], report["backends"]) == (rv.get_isa(), rv.available_backends())
    assert report["versions"]["numpy"] == np.__version__
    assert report["provider_library"] == rv.onnx.library_path()
