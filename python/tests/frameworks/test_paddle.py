import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

import ranvier as rv
import time_paddle


@pytest.fixture(autouse=True)
def seed():
    paddle.seed(0)


def assert_close(actual, expected):
    assert type(actual) is paddle.Tensor
    assert actual.dtype == expected.dtype
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual.numpy(), expected.numpy(), rtol=1e-5, atol=1e-4)


def test_operators_match_paddle():
    x, w, b = paddle.randn([2, 8, 9, 9]), paddle.randn([6, 4, 3, 3]), paddle.randn([6])
    expected = F.relu(F.conv2d(x, w, b, padding=1, groups=2))
    assert_close(rv.conv2d(x, w, b, padding=1, groups=2, activation="relu"), expected)
    assert_close(rv.Conv2d(w, b, padding=1, groups=2, activation="relu")(x), expected)
    assert_close(rv.matmul(x, x), paddle.matmul(x, x))
    assert_close(rv.softmax(x, 1), F.softmax(x, 1))
    assert_close(rv.max_pool2d(x, 2), F.max_pool2d(x, 2))


def test_memory_is_shared():
    x = paddle.to_tensor([[-1.0, 2.0], [3.0, -4.0]])
    column = x[:, 1]
    assert rv.relu(column, out=column) is column
    assert x.tolist() == [[-1, 2], [3, 0]]
    # If reading had made a copy, the two would not be seen to overlap.
    with pytest.raises(ValueError, match="overlap"):
        rv.matmul(x, x, out=x)


def test_paddle_computes_with_channels_last_results():
    x, w = paddle.randn([2, 6, 5, 8]).transpose([0, 3, 1, 2]), paddle.randn([4, 8, 1, 1])
    y, expected = rv.conv2d(x, w), F.conv2d(x, w)
    assert y.strides[1] == 1
    assert_close(F.avg_pool2d(y, 2), F.avg_pool2d(expected, 2))
    assert_close(y.reshape([-1]) + 1, expected.reshape([-1]) + 1)


def test_other_types_and_shapes():
    x = paddle.randn([3, 4])
    assert_close(rv.gt(x, 0), x > 0)
    assert_close(rv.where(x > 0, x, -x), x.abs())
    assert_close(rv.cast(x * 9, paddle.int64), (x * 9).astype("int64"))
    assert_close(rv.sum(x), x.sum())
    assert_close(rv.relu(x.sum()), F.relu(x.sum()))
    assert rv.relu(paddle.zeros([0, 3])).shape == [0, 3]
    narrow = rv.reorder(x, dtype=paddle.bfloat16)
    assert narrow.dtype == paddle.bfloat16
    assert_close(rv.reorder(narrow, dtype=paddle.float32), narrow.astype("float32"))


def test_gradients_are_never_dropped_silently():
    layer, x = paddle.nn.Conv2D(2, 3, 1), paddle.randn([1, 2, 4, 4])
    with pytest.raises(ValueError, match=r"conv2d: weight needs a gradient.*paddle\.no_grad"):
        rv.conv2d(x, layer.weight)
    with pytest.raises(ValueError, match="relu: input needs a gradient"):
        rv.relu(layer(x))
    with paddle.no_grad():
        assert_close(rv.conv2d(x, layer.weight, layer.bias), layer(x))
    assert_close(rv.Conv2d(layer.weight, layer.bias)(x), layer(x))


def test_autograd_notices_a_write():
    x, saved = paddle.randn([3]), paddle.randn([3])
    x.stop_gradient = False
    y = (x * saved).sum()
    rv.relu(saved, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


def test_sparse_tensors_are_refused():
    with pytest.raises(ValueError, match="relu: input is sparse"):
        rv.relu(paddle.eye(3).to_sparse_coo(2))


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v2", "mobilenet_v3_small"])
def test_exported_model(name, tmp_path, check_export):
    model, x = time_paddle.load(name), paddle.randn([3, 3, 224, 224])
    expected = model(x).numpy()
    check_export(time_paddle.export(model, tmp_path), x.numpy(), expected)
