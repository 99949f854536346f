import mxnet as mx
import numpy as np
import pytest

import ranvier as rv
import time_mxnet


@pytest.fixture(autouse=True)
def seed():
    mx.random.seed(0)


def randn(*shape):
    return mx.nd.random.normal(shape=shape)


def convolve(x, w, groups=1):
    sizes = {"kernel": w.shape[2:], "num_filter": w.shape[0], "num_group": groups}
    return mx.nd.Convolution(x, w, no_bias=True, pad=(1, 1), **sizes)


def assert_close(actual, expected):
    assert type(actual) is type(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(actual.asnumpy(), expected.asnumpy(), rtol=1e-5, atol=2e-4)


def test_operators_match_mxnet():
    x, w = randn(2, 8, 9, 9), randn(6, 8, 3, 3)
    assert_close(rv.conv2d(x, w, padding=1, activation="relu"), convolve(x, w).relu())
    assert_close(rv.Conv2d(w, padding=1)(x), convolve(x, w))
    assert_close(rv.matmul(x, x), mx.nd.linalg.gemm2(x, x))
    assert_close(rv.softmax(x, 1), x.softmax(axis=1))
    assert_close(rv.max_pool2d(x, 2), mx.nd.Pooling(x, kernel=(2, 2), stride=(2, 2)))


def test_two_groups_equal_their_halves():
    x, w = randn(1, 32, 12, 12), randn(32, 16, 3, 3)
    halves = [rv.conv2d(x[:, i : i + 16], w[i : i + 16], padding=1) for i in (0, 16)]
    whole = rv.conv2d(x, w, padding=1, groups=2)
    assert_close(mx.nd.concat(*halves, dim=1), whole)
    assert_close(whole, convolve(x, w, groups=2))


def test_exported_two_groups_equal_their_halves(tmp_path, check_export):
    class Halves(mx.gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.first, self.second = (mx.gluon.nn.Conv2D(16, 3, padding=1) for _ in range(2))

        def hybrid_forward(self, ops, x):
            left, right = ops.split(x, num_outputs=2, axis=1)
            return ops.concat(self.first(left), self.second(right), dim=1)

    x, halves, whole = randn(2, 32, 12, 12), Halves(), mx.gluon.nn.Conv2D(32, 3, 1, 1, groups=2)
    for model in (halves, whole):
        model.initialize()
        model(x)
    whole.weight.set_data(
        mx.nd.concat(halves.first.weight.data(), halves.second.weight.data(), dim=0)
    )
    expected = whole(x).asnumpy()
    for model in (halves, whole):
        check_export(
            time_mxnet.mend(time_mxnet.export(model, tmp_path, x.shape)), x.asnumpy(), expected
        )


def test_memory_is_shared():
    x = mx.nd.array([[-1, 2], [3, -4]])
    row = x[1]
    assert rv.relu(row, out=row) is row
    assert x.asnumpy().tolist() == [[-1, 2], [3, 0]]
    # If reading had made a copy, the two would not be seen to overlap.
    with pytest.raises(ValueError, match="overlap"):
        rv.matmul(x, x, out=x)


def test_pending_work_is_waited_for():
    x = mx.nd.ones((512, 512))
    for _ in range(8):
        x = mx.nd.dot(x, mx.nd.ones_like(x) / 256)
    assert (rv.relu(x).asnumpy() == 256).all()

    slow = x
    for _ in range(8):
        slow = mx.nd.dot(slow, mx.nd.ones_like(x) / 512)
    reader = slow + x
    rv.neg(x, out=x)
    assert (reader.asnumpy() == 512).all()


def test_arrays_that_onednn_has_packed():
    for _ in range(20):
        x, w = randn(1, 64, 14, 14), randn(64, 64, 3, 3)
        plain = w.copy()
        # This is still pending, and would repack w in place.
        y = convolve(x, w)
        assert_close(rv.relu(w), plain.relu())
        assert_close(rv.relu(y), y.relu())
    convolve(x, w)
    mx.nd.waitall()
    assert_close(rv.relu(w), plain.relu())
    with pytest.raises(ValueError, match="relu: out is in a layout that only MXNet knows"):
        rv.relu(plain, out=w)


def test_results_are_row_major():
    x = randn(2, 3, 4, 5)
    assert_close(rv.reorder(x, "nhwc") + 0, x)
    assert_close(rv.reorder(rv.reorder(x, "nChw8c"), "nchw"), x)


def test_other_types_and_shapes():
    x = randn(3, 4).as_np_ndarray()
    with mx.np_shape():
        assert_close(rv.relu(x), mx.np.maximum(x, 0))
        assert_close(rv.gt(x, 0), x > 0)
        assert_close(rv.where(x > 0, x, -x), mx.np.abs(x))
        assert_close(rv.cast(x * 9, np.int64), (x * 9).astype(np.int64))
        assert_close(rv.sum(x), x.sum())
        assert rv.relu(mx.np.zeros((0, 3))).shape == (0, 3)
    old_style = x.as_nd_ndarray()
    assert_close(rv.sum(old_style), old_style.sum())


def test_gradients_are_never_dropped_silently():
    x = randn(3)
    x.attach_grad()
    with mx.autograd.record():
        with pytest.raises(ValueError, match=r"relu: input is used while autograd.*pause"):
            rv.relu(x)
        with mx.autograd.pause():
            assert_close(rv.relu(x), x.relu())


def test_sparse_arrays_are_refused():
    with pytest.raises(TypeError, match="relu: input must be an array that holds its elements"):
        rv.relu(mx.nd.eye(3).tostype("csr"))


def test_the_old_numpy_that_mxnet_needs():
    x = np.array([[-1, 2], [3, -4]], np.float32)
    assert rv.relu(x.T).tolist() == [[0, 3], [2, 0]]
    assert rv.where(x > 0, x, 0).tolist() == [[0, 2], [3, 0]]
    assert rv.gt(x, 0).dtype == bool
    frozen = np.broadcast_to(x, (2, 2, 2))
    assert rv.relu(frozen)[1].tolist() == [[0, 2], [3, 0]]
    with pytest.raises(ValueError, match="read-only"):
        rv.relu(x, out=frozen[0])


@pytest.mark.parametrize("name", ["resnet18_v1", "resnet18_v2", "mobilenet1.0", "mobilenetv2_1.0"])
def test_exported_model(name, tmp_path, check_export):
    model, x = time_mxnet.load(name), randn(2, 3, 224, 224)
    expected = model(x).asnumpy()
    path = time_mxnet.export(model, tmp_path, x.shape)
    check_export(path, x.asnumpy(), expected)
    check_export(time_mxnet.mend(path), x.asnumpy(), expected)
