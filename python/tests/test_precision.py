"""Float32 products that may round their operands to bfloat16, against PyTorch in float64."""

import pytest
import torch
import torch.nn.functional as F

import ranvier as rv

pytestmark = pytest.mark.usefixtures("isa")

CASES = {
    "linear": (rv.Linear, (200, 256), (128, 256)),
    "conv2d": (rv.Conv2d, (1, 128, 20, 20), (128, 128, 1, 2)),
    "conv_transpose1d": (rv.ConvTranspose1d, (1, 128, 300), (128, 64, 1)),
}


def operands(name):
    torch.manual_seed(0)
    return [torch.randn(shape) for shape in CASES[name][1:]]


def assert_product(actual, name, x, weight, bound):
    function = getattr(F, name)
    x, weight = x.double(), weight.double()
    assert actual.dtype == torch.float32
    assert ((actual - function(x, weight)).abs() <= bound * function(x.abs(), weight.abs())).all()


@pytest.mark.parametrize("name", CASES)
def test_operands_are_rounded_only_for_a_native_product(name):
    x, weight = operands(name)
    native = rv.get_isa() in ("avx512_bf16", "amx")
    layer = CASES[name][0](weight, precision="bfloat16")
    for result in (layer(x), getattr(rv, name)(x, weight, precision="bfloat16")):
        assert_product(result, name, x, weight, 2**-7 + 2**-16 + 1e-5)
        summed = [each.bfloat16() if native else each for each in (x, weight)]
        assert_product(result, name, *summed, 1e-5)
    assert layer.nbytes == weight.nbytes // (2 if native else 1)


@pytest.mark.parametrize("name", CASES)
def test_weights_may_be_rounded_already(name):
    x, weight = (each.bfloat16() for each in operands(name))
    function = getattr(rv, name)
    assert_product(function(x.float(), weight, precision="bfloat16"), name, x, weight, 1e-5)
    with pytest.raises(TypeError, match=r"float32.*bfloat16"):
        function(x.float(), weight)
    with pytest.raises(TypeError, match=r"bfloat16.*float32"):
        CASES[name][0](weight.float(), precision="bfloat16")(x)
