"""The onnx package's own test suite: what ONNX Runtime passes alone, it passes with Ranvier."""

import json
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import DATA_DIR, load_model_tests
from onnx_support import check, options

from ranvier.onnx._session import create_session


def plain(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def agree(actual, expected, case):
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(
            agree(ours, theirs, case) for ours, theirs in zip(actual, expected, strict=True)
        )
    actual, expected = np.asarray(actual), np.asarray(plain(expected))
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return False
    if expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    return np.allclose(actual, expected, case.rtol, case.atol, equal_nan=True)


def passes(session, case):
    names = [each.name for each in session.get_inputs()]
    for inputs, expected in case.data_sets:
        arrays = [np.asarray(each) if np.isscalar(each) else plain(each) for each in inputs]
        if not agree(
            session.run(None, dict(zip(names, arrays, strict=True))), list(expected), case
        ):
            return False
    return True


def passes_alone(model, case):
    try:
        return passes(ort.InferenceSession(model, options()), case)
    except Exception:
        return False


def tensors(folder, kind):
    return [onnx.load_tensor(path) for path in sorted(folder.glob(f"{kind}_*.pb"))]


def all_cases():
    with warnings.catch_warnings(action="ignore"):
        yield from load_model_tests(kind="node")
    for case in load_model_tests(kind="simple"):
        folder = Path(case.model_dir)
        case.model = onnx.load(folder / "model.onnx")
        case.data_sets = [
            (tensors(each, "input"), tensors(each, "output")) for each in folder.glob("test_data_*")
        ]
        yield case


def test_operators_and_small_models(tmp_path):
    counts, failures, path = Counter(), [], tmp_path / "report.json"
    for case in all_cases():
        counts["cases"] += 1
        model = case.model.SerializeToString()
        if not passes_alone(model, case):
            continue
        counts["pass alone"] += 1
        try:
            # `explain` would make each session a second time.
            session = create_session(model, options(), "all", "full", report=str(path))
            report = json.loads(path.read_bytes())
            counts["wholly in Ranvier"] += bool(report["partitions"]) and not report["left"]
            if not passes(session, case):
                failures.append(case.name)
        except Exception as error:
            failures.append(f"{case.name}: {error}")
    print(dict(counts))
    assert not failures, "\n".join(failures)
    assert counts["wholly in Ranvier"] > counts["pass alone"] / 2


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(Path(DATA_DIR).glob("light/*.onnx")), ids=lambda p: p.stem)
def test_real_models(path):
    (image,) = ort.InferenceSession(path, options()).get_inputs()
    x = np.random.default_rng(0).random(image.shape, np.float32)
    assert len(check(path, {image.name: x}, tolerance=1e-4).partitions) == 1
