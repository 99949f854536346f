"""What holds for other devices' arrays with no GPU. None of their memory may be read."""

import ctypes
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from support import run_python

import ranvier as rv

CUDA, ROCM = 2, 10
without_gpu = pytest.mark.skipif(
    len(rv.available_devices()) > 1, reason="a GPU would take the pretended array for real"
)


class Elsewhere:
    """Claims to be on another device."""

    def __init__(self, device_type=CUDA, index=0):
        self.device = (device_type, index)
        self.streams = []

    def __dlpack__(self, stream=None, **options):
        self.streams.append(stream)
        capsule = np.ones((3, 3), np.float32).__dlpack__()
        pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )(capsule, b"dltensor")
        # The device follows the data pointer.
        (ctypes.c_int32 * 2).from_address(pointer + 8)[:] = self.device
        return capsule


@pytest.fixture
def pretended(monkeypatch):
    """A type that passes for CuPy's array."""

    class Array(Elsewhere):
        pass

    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=Array))
    return Array


def test_importing_loads_nothing_of_cuda():
    done = run_python("rv.relu(np.ones(3, np.float32)); print(open('/proc/self/maps').read())")
    assert "libranvier" in done.stdout
    assert "libranvier_cuda" not in done.stdout
    assert "libcuda" not in done.stdout


def test_the_cpu_is_the_first_device():
    assert rv.available_devices()[0] == "cpu"


def test_other_kinds_of_device_are_refused():
    with pytest.raises(ValueError, match=r"input is neither on the CPU nor on a CUDA GPU.* is 10"):
        rv.relu(Elsewhere(ROCM))


def test_an_unknown_librarys_array_is_refused():
    with pytest.raises(TypeError, match="relu: input is on cuda:0, where arrays must be PyTorch's"):
        rv.relu(Elsewhere())


def test_mixed_devices_are_refused(pretended):
    host = np.ones((3, 3), np.float32)
    for call, message in [
        (lambda: rv.linear(pretended(), host), "weight is on cpu, but input is on cuda:0"),
        (lambda: rv.add(host, pretended()), "other is on cuda:0, but input is on cpu"),
        (lambda: rv.add(pretended(), pretended(index=1)), "other is on cuda:1, but input is on"),
        (lambda: rv.softmax(host, 0, out=pretended()), "out is on cuda:0"),
        (lambda: rv.Linear(host, pretended()), "bias is on cuda:0, but weight is on cpu"),
        (lambda: rv.RNN([pretended()] * 2, bias=False), "params is on cuda:0, but this runs only"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@without_gpu
def test_a_missing_gpu_is_a_runtime_error(pretended):
    x = pretended()
    for call in (rv.relu, rv.reorder, rv.Linear):
        with pytest.raises(RuntimeError, match="CUDA"):
            call(x)
    assert x.streams == [-1] * 3


def test_tf32_changes_nothing_on_the_cpu():
    x = np.random.default_rng(0).standard_normal((2, 8, 8, 8), np.float32)
    for function, layer, weight in [
        (rv.linear, rv.Linear, x[0, 0]),
        (rv.conv2d, rv.Conv2d, x),
        (rv.conv_transpose1d, rv.ConvTranspose1d, x[0]),
    ]:
        input = x[0] if weight.ndim == 3 else x
        assert (function(input, weight, precision="tf32") == function(input, weight)).all()
        assert (layer(weight, precision="tf32")(input) == layer(weight)(input)).all()
        with pytest.raises(ValueError, match=r"precision.*full, tf32"):
            function(input, weight, precision="half")
