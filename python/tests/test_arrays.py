"""How arrays get in and out."""

import array
import gc
import mmap
import pickle
import sys
import types

import numpy as np
import pytest
import torch
from support import run_python

import ranvier as rv


class OlderTensor(torch.Tensor):
    """A tensor as PyTorch had them before DLPack's C exchange API."""

    __dlpack_c_exchange_api__ = None


class Foreign:
    """Another library's array, which offers only the standard's protocols."""

    def __init__(self, source):
        self.values = np.from_dlpack(source)

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)

    def __array_namespace__(self):
        return types.SimpleNamespace(from_dlpack=Foreign)


def test_the_result_is_the_kind_of_the_first_input():
    x = np.array([[-1, 2]], np.float32)
    y = rv.linear(x, torch.eye(2))
    assert type(y) is np.ndarray
    assert y.flags.writeable
    assert type(rv.linear(torch.tensor(x), np.eye(2, dtype=np.float32))) is torch.Tensor
    assert rv.relu(Foreign(x)).values.tolist() == [[0, 2]]


def test_buffers():
    values = array.array("f", [-1, 2, -3, 4])
    assert rv.relu(memoryview(values)[::-1]).tolist() == [4, 0, 2, 0]
    rv.relu(values, inplace=True)
    assert values.tolist() == [0, 2, 0, 4]


def test_torch_without_the_exchange_api():
    x = torch.tensor([-1.0, 2.0]).as_subclass(OlderTensor).requires_grad_()
    with torch.no_grad():
        assert torch.equal(rv.relu(x), torch.tensor([0.0, 2.0]))
    assert rv.relu(x).requires_grad


def test_a_result_owns_its_memory():
    results = [rv.abs(make([-i] * 100)) for i in range(50) for make in (np.float32, torch.Tensor)]
    gc.collect()
    assert [y.sum().item() for y in results] == [100 * (i // 2) for i in range(100)]


@pytest.mark.parametrize("x", [np.ones((2, 2), np.float32), torch.ones(2, 2)])
def test_no_reference_leaks(x):
    before = sys.getrefcount(x)
    rv.linear(x, x, epilogue=["mul"], operands=[x], residual=x)
    rv.relu(x, out=x)
    with pytest.raises(ValueError, match="conv2d"):
        rv.conv2d(x, x)
    assert sys.getrefcount(x) == before


def test_read_only_arrays_are_read_but_not_written():
    x = np.broadcast_to(np.float32(-2), (3, 4))
    assert (rv.abs(x) == 2).all()
    with pytest.raises(ValueError, match="out is read-only"):
        rv.abs(x, out=x)
    with pytest.raises(ValueError, match="input is read-only"):
        rv.relu(memoryview(bytes(8)).cast("f"), inplace=True)


def test_a_negated_view():
    x = torch.tensor([1 + 2j, 3 - 4j]).conj().imag
    assert x.is_neg()
    assert rv.relu(x).tolist() == [0, 4]
    with pytest.raises(ValueError, match="out is a negated view"):
        rv.relu(torch.ones(2), out=x)


def test_gradients_are_never_dropped():
    x, module = torch.randn(3, 4), torch.nn.Linear(4, 5)
    assert rv.linear(x, module.weight, module.bias).requires_grad
    layer = rv.Linear(module.weight, module.bias)
    with pytest.raises(ValueError, match="linear: input requires grad"):
        layer(x.clone().requires_grad_())
    torch.testing.assert_close(layer(x), module(x))
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            y = rv.linear(x, module.weight, module.bias, out=torch.empty(3, 5))
            torch.testing.assert_close(y, module(x))


@pytest.mark.parametrize(
    "write",
    [
        lambda x: rv.relu(x, inplace=True),
        lambda x: rv.reorder(torch.ones(3), out=x),
        lambda x: rv.Linear(torch.ones(3, 2))(torch.ones(2), out=x),
    ],
)
def test_autograd_notices_a_write(write):
    x = torch.randn(3)
    loss = (x * torch.ones(3, requires_grad=True)).sum()
    write(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def fake_tensor():
    with torch._subclasses.FakeTensorMode():
        return torch.ones(3)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: np.ones(3), TypeError, "float64"),
        (lambda: torch.ones(3, dtype=torch.uint8), TypeError, "uint8"),
        (lambda: torch.ones(3, dtype=torch.int32), TypeError, "int32"),
        (lambda: torch.ones(3, dtype=torch.complex64), TypeError, "complex64"),
        (lambda: [1.0, 2.0], TypeError, "must be an array"),
        (lambda: None, TypeError, "must be an array"),
        (lambda: np.ones(3, np.dtype("f4").newbyteorder()), TypeError, "byte order"),
        (lambda: memoryview(np.ones(3, ">f4")), TypeError, "byte order"),
        (lambda: np.ones(3, [("a", "f4"), ("b", "u1")])["a"], TypeError, "whole-element"),
        (lambda: np.ma.ones(3, np.float32), TypeError, "must be an array"),
        (lambda: np.zeros(13, np.uint8)[1:].view(np.float32), ValueError, "not aligned"),
        (lambda: np.ones([1] * 13, np.float32), ValueError, "13 dimensions"),
        (lambda: torch.ones(3, device="meta"), ValueError, "not a strided tensor in memory"),
        (lambda: torch.ones(3).to_sparse(), ValueError, "not a strided tensor in memory"),
        (lambda: torch._efficientzerotensor(3), ValueError, "no memory"),
        (fake_tensor, TypeError, "must be an array"),
    ],
)
def test_unusable_arrays(make, error, message):
    with pytest.raises(error, match=f"input.*{message}"):
        rv.relu(make())


def test_a_stride_above_32_bits():
    stride = 2**31 + 16
    no_reserve = 0x4000
    memory = mmap.mmap(-1, 8 * stride + 32, mmap.MAP_PRIVATE | no_reserve)
    x = np.ndarray((3, 8), np.float32, memory, strides=(4 * stride, 4))
    x[...] = np.arange(-12, 12).reshape(3, 8)
    np.testing.assert_array_equal(rv.abs(x), np.abs(x))
    np.testing.assert_array_equal(rv.linear(x, x), x.copy() @ x.copy().T)


def test_functions_pickle_by_name():
    assert pickle.loads(pickle.dumps(rv.conv2d)) is rv.conv2d


def test_torch_is_not_imported():
    done = run_python("import sys; rv.relu(np.ones(1, 'f')); print('torch' in sys.modules)")
    assert done.stdout == "False\n", done.stderr
