"""A bad argument raises an error that names it, and nothing is written."""

import numpy as np
import pytest
import torch

import ranvier as rv

X, W = torch.ones(1, 4, 5, 5), torch.ones(2, 4, 3, 3)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"stride": 0}, ValueError, "stride.*0"),
        ({"stride": (1, 1, 1)}, ValueError, "stride"),
        ({"stride": ()}, ValueError, "stride"),
        ({"stride": 1.0}, TypeError, "stride must be an integer, not 1.0"),
        ({"stride": None}, TypeError, "stride must be an integer, not None"),
        ({"stride": 2**64}, ValueError, "stride does not fit"),
        ({"stride": [1] * 13}, ValueError, "stride has too many"),
        ({"dilation": 2**62}, ValueError, ""),
        ({"padding": -1}, ValueError, "padding.*-1"),
        ({"padding": ()}, ValueError, "padding"),
        ({"padding": "full"}, ValueError, "padding is 'full'.*valid, same"),
        ({"padding": [(1, 2, 3), 0]}, ValueError, r"padding needs \(before, after\)"),
        ({"groups": 3}, ValueError, "groups"),
        ({"bias": torch.ones(3)}, ValueError, "bias"),
        ({"bias": torch.ones(2).double()}, TypeError, "bias.*float64"),
        ({"activation": "rleu"}, ValueError, "activation.*rleu.*relu"),
        ({"activation": torch.relu}, TypeError, "activation must be a name or an Activation"),
        ({"algorithm": "fft"}, ValueError, "algorithm.*fft.*winograd"),
        ({"residual": torch.ones(7)}, ValueError, "7"),
        ({"epilogue": "relu"}, TypeError, "epilogue must be a tuple or a list"),
        ({"epilogue": ["sub"]}, ValueError, "epilogue step.*sub"),
        ({"epilogue": ["add"]}, ValueError, "input|operand"),
        ({"epilogue": ["relu"] * 33}, ValueError, "33"),
        ({"operands": [X]}, ValueError, "input|operand"),
        ({"operands": X}, TypeError, "operands must be a tuple or a list"),
        ({"candidate": "magic"}, ValueError, "magic.*reference"),
        ({"strides": 1}, TypeError, "strides is not a parameter"),
        ({"weight": W}, TypeError, "weight is given twice"),
    ],
)
def test_bad_convolutions(arguments, error, message):
    out = torch.full((1, 2, 3, 3), 7.0)
    with pytest.raises(error, match=f"(?s)^conv2d: .*({message})"):
        rv.conv2d(X, W, out=out, **arguments)
    assert (out == 7).all()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: rv.conv2d(X), TypeError, "weight is missing"),
        (lambda: rv.conv2d(X, W[:, :3]), ValueError, "channels"),
        (lambda: rv.conv2d(X, W, out=torch.ones(1, 2, 3, 4)), ValueError, "out"),
        (lambda: rv.conv2d(X, W, out=torch.ones(1).expand(1, 2, 3, 3)), ValueError, "share"),
        (lambda: rv.conv2d(X, W, epilogue=["accumulate"]), ValueError, "accumulate"),
        (
            lambda: rv.conv2d(X, W, epilogue=["accumulate"], candidate="reference"),
            ValueError,
            "accumulate",
        ),
        (lambda: rv.Conv2d(W, epilogue=["accumulate"])(X), ValueError, "accumulate"),
        (
            lambda: rv.Conv2d(W, epilogue=["accumulate"], residual=True)(X, residual=X[0, 0, 0, 0]),
            ValueError,
            "accumulate",
        ),
        (lambda: rv.Conv2d(W, stride=-1), ValueError, "stride"),
        (lambda: rv.Conv2d(W, residual=X), TypeError, "residual must be True or False"),
        (lambda: rv.Conv2d(W)(X, residual=X), TypeError, "residual=True"),
        (lambda: rv.Conv2d(W, residual=True)(X), TypeError, "residual=True"),
        (lambda: rv.Conv2d(W)(X, out=(X, X)), TypeError, "out must be one array"),
        (lambda: rv.matmul(torch.ones(2, 3), torch.ones(4, 5)), ValueError, "matmul.*3.*4"),
        (lambda: rv.max_pool2d(X, 6), ValueError, "max_pool2d"),
        (
            lambda: rv.max_pool2d(X, 2, return_indices=True, out=X[..., :2, :2].clone()),
            ValueError,
            "out",
        ),
        (lambda: rv.avg_pool2d(X, 2, divisor_override=0), ValueError, "divisor_override"),
        (lambda: rv.adaptive_avg_pool2d(X, [None] * 5), ValueError, "output_size"),
        (lambda: rv.relu(X, False, X), TypeError, "3 positional arguments"),
        (lambda: rv.relu(X, True, out=X), ValueError, "inplace=True and out"),
        (lambda: rv.relu(X, out=()), ValueError, "empty tuple"),
        (lambda: rv.gelu(X, "erf"), ValueError, "approximate is 'erf'"),
        (lambda: rv.elu(X, torch.ones(1)), TypeError, "alpha must be a number"),
        (lambda: rv.Activation("clip", "0"), TypeError, "alpha must be a number"),
        (lambda: rv.reorder(X, "nchw?"), ValueError, r"nchw\?"),
        (lambda: rv.reorder(X, dtype=torch.float64), ValueError, "dtype.*float64"),
        (lambda: rv.reorder(X.numpy(), dtype="bfloat16"), TypeError, "NumPy lacks"),
        (lambda: rv.reorder(X, "nhwc", out=X.clone()), ValueError, "out sets the layout"),
        (lambda: rv.candidates(len, X), TypeError, "one of Ranvier's operators"),
        (lambda: rv.relu(torch.ones(1).expand(2**25, 2**25)), MemoryError, None),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_an_output_that_overlaps_an_input_is_refused():
    a = torch.ones(8, 8)
    with pytest.raises(ValueError, match="overlap"):
        rv.matmul(a, a, out=a)
    assert (a == 1).all()


def test_numpy_scalars_and_built_keywords_are_good_arguments():
    keyword = "".join(["negative", "_slope"])
    assert rv.leaky_relu(-X, **{keyword: np.float32(0.5)}).unique().tolist() == [-0.5]
    assert rv.max_pool2d(X, np.int64(2), ceil_mode=True).shape == (1, 4, 3, 3)
