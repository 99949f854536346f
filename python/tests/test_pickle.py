"""Pickled layers: between instruction sets, and from earlier releases."""

import copy
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import run_python

import ranvier as rv

# Written once, by version 1 of the format. Never write it again: add a file for a new version.
FIXTURE = Path(__file__).parent / "data" / "layers_v1.pickle"

random = np.random.default_rng(0)
UINT8 = rv.Quantization("uint8", 0.02, 128)


def normal(*shape):
    return random.standard_normal(shape, np.float32)


def integers(*shape, dtype="int8"):
    return random.integers(0, 100, shape).astype(dtype)


def recurrent(name, **options):
    module = getattr(torch.nn, name)(5, 19, **options)
    options.pop("proj_size", None)
    return getattr(rv, name)(list(module.parameters()), **options)


def layers():
    """Each kind of layer, with the arguments of a call."""
    for rank in (1, 2, 3):
        kernel, image = (3,) * rank, (2, 6, *(5,) * rank)
        for stem, shape in [("Conv", (20, 3, *kernel)), ("ConvTranspose", (6, 10, *kernel))]:
            options = {"padding": [(0, 1)] * rank, "groups": np.int64(2), "activation": "relu"}
            layer = getattr(rv, f"{stem}{rank}d")(normal(*shape), normal(20), **options)
            yield layer, {"input": normal(*image)}
            layer = getattr(rv, f"Quantized{stem}{rank}d")(
                integers(*shape),
                integers(20, dtype="int32"),
                input_quantization=UINT8,
                weight_scale=0.01,
                **options,
            )
            yield layer, {"input": integers(*image, dtype="uint8")}
    winograd = rv.Conv2d(normal(32, 32, 3, 3), padding="same", algorithm="winograd")
    yield winograd, {"input": normal(1, 32, 12, 12)}
    steps = {"epilogue": [rv.Activation("elu", 0.5), "mul"], "residual": True}
    arrays = {"input": normal(3, 7), "operands": [normal(37)], "residual": normal(3, 37)}
    yield rv.Linear(normal(37, 7), normal(37), **steps), arrays
    yield rv.Linear(normal(37, 7).astype("f2")), {"input": normal(3, 7).astype("f2")}
    packed = integers(9, 16, dtype="uint8"), normal(9, 2), normal(9, 2), normal(9)
    yield rv.WeightOnlyLinear(*packed, bits=4, group_size=16), {"input": normal(3, 32)}
    scales = {"weight_scale": abs(normal(37)) + 0.1, "weight_zero_point": 3}
    arrays = {"input": integers(3, 7), "input_scale": 0.1, "residual": integers(3, 37, dtype="u1")}
    fused = {"residual": UINT8, "output_quantization": rv.Quantization("int8", 64)}
    yield rv.QuantizedLinear(integers(37, 7), normal(37), **scales, **fused), arrays
    sequence = {"input": normal(4, 2, 5)}
    yield recurrent("LSTM", num_layers=2, bidirectional=True, proj_size=3), sequence
    yield recurrent("GRU", batch_first=True), sequence
    yield recurrent("RNN", nonlinearity="relu", bias=False), sequence


def result_of(layer, arguments):
    result = layer(**arguments)
    return result[0] if isinstance(result, tuple) else result


def assert_close(actual, expected):
    assert actual.dtype == expected.dtype
    tolerance = {"float32": 1e-5, "float16": 1e-3}.get(actual.dtype.name, 0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * abs(expected).max())


def test_every_kind_is_covered():
    bases = rv._core.Layer, rv._core.RecurrentLayer
    kinds = {
        each for each in vars(rv).values() if isinstance(each, type) and issubclass(each, bases)
    }
    assert {type(layer) for layer, _ in layers()} == kinds


def test_copies_give_the_same_bits_and_hold_no_more():
    for layer, arguments in layers():
        before, stored = layer.nbytes, pickle.dumps(layer, protocol=0)
        assert layer.nbytes == before
        expected = result_of(layer, arguments)
        assert pickle.dumps(layer, protocol=0) == stored  # No derived form is in it.
        for twin in pickle.loads(stored), copy.deepcopy(layer):
            assert type(twin) is type(layer)
            assert twin.nbytes == before
            np.testing.assert_array_equal(result_of(twin, arguments), expected)


def test_between_instruction_sets(tmp_path):
    cases, path = list(layers()), tmp_path / "layers"
    path.write_bytes(pickle.dumps(cases))
    code = f"""
import pathlib, pickle
path = pathlib.Path({str(path)!r})
cases = pickle.loads(path.read_bytes())
path.write_bytes(pickle.dumps([(layer, layer(**arguments)) for layer, arguments in cases]))
"""
    done = run_python(code, RANVIER_MAX_ISA=rv.supported_isas()[0])
    assert done.returncode == 0, done.stderr
    for (layer, arguments), (back, theirs) in zip(
        cases, pickle.loads(path.read_bytes()), strict=True
    ):
        expected = result_of(layer, arguments)
        assert_close(theirs[0] if isinstance(theirs, tuple) else theirs, expected)
        np.testing.assert_array_equal(result_of(back, arguments), expected)


@pytest.mark.parametrize(
    ("dtype", "precision"), [(torch.bfloat16, "full"), (torch.float32, "bfloat16")]
)
def test_narrow_weights(any_isa, dtype, precision):
    x, w, b = (torch.randn(shape).to(dtype) for shape in [(50, 64), (48, 64), (48,)])
    layer = rv.Linear(w, b, precision=precision)
    stored = pickle.dumps(layer)
    assert torch.equal(pickle.loads(stored)(x), layer(x))
    rv.set_max_isa(rv.supported_isas()[0])
    w, b = w.double(), b.double()
    error = pickle.loads(stored)(x) - F.linear(x.double(), w, b)
    assert (error.abs() <= 2**-7 * F.linear(x.double().abs(), w.abs(), b.abs())).all()


def test_a_recurrent_layer_in_bfloat16():
    layer = rv.LSTM(list(torch.nn.LSTM(5, 19).bfloat16().parameters()))
    x = torch.randn(4, 2, 5).bfloat16()
    assert torch.equal(copy.deepcopy(layer)(x)[0], layer(x)[0])


class Named(rv.Linear):
    def __init__(self, name):
        super().__init__(np.eye(3, dtype="f"))
        self.name = name


def test_a_subclass_keeps_its_attributes():
    twin, x = pickle.loads(pickle.dumps(Named("head"))), normal(2, 3)
    assert twin.name == "head"
    np.testing.assert_array_equal(twin(x), x)


def test_options_are_those_of_when_it_was_made():
    stride, x = [1], normal(1, 1, 8)
    layer = rv.Conv1d(normal(1, 1, 3), stride=stride)
    stride[0] = 2
    np.testing.assert_array_equal(copy.deepcopy(layer)(x), layer(x))


def test_steps_and_functions():
    for value in rv.Activation("clip", -1, 0.3), rv.Accumulate(0.5), UINT8:
        assert repr(pickle.loads(pickle.dumps(value))) == repr(value)
    for name, function in vars(rv).items():
        if callable(function) and not name.startswith("_"):
            assert pickle.loads(pickle.dumps(function)) is function, name


def test_a_pickle_names_only_what_is_public():
    stored = pickle.dumps([layer for layer, _ in layers()], protocol=3)
    names = [name for code, name, _ in pickletools.genops(stored) if code.name == "GLOBAL"]
    assert {name.split()[0] for name in names} == {"ranvier"}


def test_version_1_opens():
    for layer, arguments, expected in pickle.loads(FIXTURE.read_bytes()):
        arrays = {name: np.array(*array) for name, array in arguments.items()}
        assert_close(result_of(layer, arrays), np.array(*expected))


def test_a_later_version_and_missing_bytes_are_refused():
    state = rv.Linear(normal(2, 3)).__reduce__()[2]
    with pytest.raises(ValueError, match="Linear: the pickle has version 2"):
        rv.Linear.__new__(rv.Linear).__setstate__(state | {"version": 2})
    state["tensors"]["weight"]["data"] = b"short"
    with pytest.raises(ValueError, match=r"has 5 bytes, but .* needs 24"):
        rv.Linear.__new__(rv.Linear).__setstate__(state)
