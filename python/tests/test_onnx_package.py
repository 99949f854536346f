import subprocess
import sys

import numpy as np
import onnxruntime as ort
import pytest
from onnx import helper
from onnx_support import model_of, options

import ranvier as rv

X = np.array([-1, 2], np.float32)
NODES = [helper.make_node("Relu", ["x"], ["y"])]
MODEL = model_of(NODES, {"x": X}, ["y"]).SerializeToString()


@pytest.mark.parametrize("names_plugins", [True, False], ids=["current", "as in 1.24"])
def test_options_are_used_and_left_as_they_were(names_plugins, tmp_path, monkeypatch):
    if not names_plugins:
        monkeypatch.setattr(ort, "get_available_providers", lambda: ["CPUExecutionProvider"])
    shared = options(enable_profiling=True, profile_file_prefix=str(tmp_path / "profile"))
    shared.add_free_dimension_override_by_name("n", 2)
    model = model_of(NODES, {"x": X}, ["y"])
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    for _ in range(2):
        session = rv.onnx.session(model.SerializeToString(), shared)
        assert type(session) is ort.InferenceSession
        assert session.get_providers()[0] == rv.onnx.PROVIDER
        assert session.get_inputs()[0].shape == [2]
        assert session.run(None, {"x": X})[0].tolist() == [0, 2]
        assert session.end_profiling()
    assert all(path.stat().st_size for path in tmp_path.iterdir())
    assert ort.InferenceSession(MODEL, shared).get_providers() == ["CPUExecutionProvider"]


def test_add_provider():
    mine = options()
    rv.onnx.add_provider(mine)
    assert ort.InferenceSession(MODEL, mine).get_providers()[0] == rv.onnx.PROVIDER
    with pytest.raises(ValueError, match="already has providers"):
        rv.onnx.session(MODEL, mine)


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"partitions must be one of .*, not 'some'"):
        rv.onnx.session(MODEL, partitions="some")
    with pytest.raises(TypeError, match="options must be"):
        rv.onnx.session(MODEL, {"threads": 1})


def test_a_missing_or_old_runtime(monkeypatch):
    monkeypatch.setattr(ort, "__version__", "1.9.1")
    with pytest.raises(ImportError, match=r"onnxruntime 1\.9\.1 is too old: pip install"):
        rv.onnx.session(MODEL)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ImportError, match="onnxruntime is missing: pip install"):
        rv.onnx.session(MODEL)


def test_the_first_use_imports_the_runtime_and_may_be_from_many_threads():
    script = f"""
import sys
from concurrent.futures import ThreadPoolExecutor
import ranvier as rv
assert "onnxruntime" not in sys.modules
for session in ThreadPoolExecutor(4).map(rv.onnx.session, [{MODEL!r}] * 4):
    assert session.get_providers()[0] == rv.onnx.PROVIDER
"""
    subprocess.run([sys.executable, "-c", script], check=True)
