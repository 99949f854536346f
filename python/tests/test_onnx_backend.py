"""The onnx package's own test suite: what ONNX Runtime passes alone, it passes with Ranvier."""

import warnings
from collections import Counter

import numpy as np
import onnx
import onnxruntime as ort
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx_support import options

import ranvier.onnx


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


def passes(session, model, case):
    constants = {each.name for each in model.graph.initializer}
    names = [each.name for each in model.graph.input if each.name not in constants]
    for inputs, expected in case.data_sets:
        arrays = [np.asarray(each) if np.isscalar(each) else plain(each) for each in inputs]
        if not agree(
            session.run(None, dict(zip(names, arrays, strict=True))), list(expected), case
        ):
            return False
    return True


def passes_alone(model, case):
    try:
        return passes(ort.InferenceSession(model.SerializeToString(), options()), model, case)
    except Exception:
        return False


def test_every_operator_case():
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    counts, failures = Counter(), []
    for case in cases:
        counts["cases"] += 1
        if not passes_alone(case.model, case):
            continue
        counts["pass alone"] += 1
        data = case.model.SerializeToString()
        try:
            if not passes(
                ranvier.onnx.session(data, options(), partitions="all"), case.model, case
            ):
                failures.append(case.name)
        except Exception as error:
            failures.append(f"{case.name}: {error}")
        report = ranvier.onnx.explain(data, options=options())
        counts["wholly in Ranvier"] += bool(report.partitions) and not report.left
    print(dict(counts))
    assert not failures, "\n".join(failures)
    assert counts["wholly in Ranvier"] > 800
