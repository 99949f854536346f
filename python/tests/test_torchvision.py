"""Whole image models through torch.compile."""

import pytest
import timm
import torch
import torch.nn.functional as F
from compile_support import assert_same, compiled, fresh_dynamo  # noqa: F401
from torch import nn
from torchvision import models

from ranvier.torch import explain

# The smallest of each classification family, with the side of its input.
QUICK = {"resnet18": 64, "squeezenet1_1": 64}
SLOW = {
    "alexnet": 64, "convnext_tiny": 64, "densenet121": 64, "efficientnet_b0": 64,
    "efficientnet_v2_s": 64, "googlenet": 64, "inception_v3": 96, "maxvit_t": 224, "mnasnet0_5": 64,
    "mobilenet_v2": 64, "mobilenet_v3_small": 64, "regnet_y_400mf": 64, "resnext50_32x4d": 64,
    "shufflenet_v2_x0_5": 64,
    "swin_t": 64, "swin_v2_t": 64, "vgg11_bn": 64, "vit_b_32": 224, "wide_resnet50_2": 64,
}  # fmt: skip


def calibrated(model, x):
    """Random weights with fitting statistics, so that the signal neither dies nor explodes."""
    for module in model.eval().modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1
            # With half of each ReLU off, such a network amplifies rounding until eager itself
            # misses float64 by more than the bound.
            module.bias.fill_(1)
            module.train()
        elif isinstance(module, nn.Linear) and not module.weight.any():
            module.reset_parameters()
    model(torch.cat([x, torch.randn(3, *x.shape[1:])]))
    return model.eval()


def check_both_modes(model, x):
    expected = model(x)
    for freeze in (False, True):
        fast = compiled(model, options={"freeze": freeze})
        assert_same(fast(x), expected)
    report = explain(fast, x)
    assert report.ranvier_share >= 0.95, str(report)
    return report


@pytest.mark.filterwarnings("ignore:The default weight initialization")
@pytest.mark.parametrize(
    "name", [*QUICK, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)]
)
def test_classification_families(name):
    x = torch.randn(1, 3, *[(QUICK | SLOW)[name]] * 2)
    options = (
        {"init_weights": False, "aux_logits": False}
        if name in ("googlenet", "inception_v3")
        else {}
    )
    check_both_modes(calibrated(models.get_model(name, **options), x), x)


@pytest.mark.slow
def test_pretrained_resnet50():
    check_both_modes(
        timm.create_model("resnet50.a1_in1k", pretrained=True).eval(), torch.randn(2, 3, 224, 224)
    )


@pytest.mark.slow
def test_lraspp_is_one_graph():
    x = torch.randn(1, 3, 96, 128)
    model = calibrated(models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None), x)
    report = check_both_modes(model, x)
    assert (report.graphs, report.left) == (1, {})


def test_a_detector_neck_is_one_graph_that_copies_only_its_input():
    convs = nn.ModuleList(
        nn.Conv2d(*each) for each in [(16, 8, 1), (16, 16, 1), (8, 8, 3, 1, 1), (24, 8, 1)]
    )

    def neck(deep, shallow):
        joined = torch.cat([F.interpolate(F.silu(convs[0](deep)), scale_factor=2.0), shallow], 1)
        a, b = F.silu(convs[1](joined)).chunk(2, 1)
        return F.silu(convs[3](torch.cat([a, b, F.silu(convs[2](b))], 1)))

    inputs = torch.randn(1, 16, 5, 6), torch.randn(1, 8, 10, 12)
    report = explain(compiled(neck), *inputs)
    assert_same(report.result, neck(*inputs))
    assert (report.graphs, report.left) == (1, {})
    assert [node.operator for node in report.nodes].count("cast") == 1


def test_pytorchs_choice_of_convolution_kernel_causes_no_compiling():
    model = nn.Conv2d(3, 4, 3)
    fast = compiled(model, dynamic=True)
    fast(torch.randn(2, 3, 9, 10))
    with torch.compiler.set_stance("fail_on_recompile"):
        for shape in [(20, 3, 9, 10), (2, 3, 200, 210)]:
            x = torch.randn(shape)
            assert_same(fast(x), model(x))


@pytest.mark.slow
def test_resnet18_serves_500_sizes_in_ranvier():
    model = models.resnet18().eval()
    fast = compiled(
        model, options={"freeze": True}, fullgraph=True
    )  # Running out of compiles raises.
    generator = torch.Generator().manual_seed(0)
    for call in range(500):
        # Mostly small, to keep it short.
        height, width = (32 * 40 ** torch.rand(2, generator=generator) ** 3).int().tolist()
        batch = max(1, min(1 + call % 32, 60_000 // (height * width)))
        x = torch.randn(batch, 3, height, width)
        result = fast(x)
        if call % 50 == 0:
            assert_same(result, model(x))
            assert explain(fast, x).left == {}
