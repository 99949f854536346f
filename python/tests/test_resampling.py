import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper
from onnx.reference import ReferenceEvaluator
from support import arrays, assert_within, float64, per_axis

import ranvier as rv

LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}


@st.composite
def resizings(draw, rank):
    """An input, and a size or factors for it."""
    largest = {1: 150, 2: 40, 3: 9}[rank]
    channels = draw(st.sampled_from([1, 3, 5, 21, 70]))
    x = draw(arrays((draw(st.integers(1, 2)), channels, *draw(per_axis(rank, 1, largest)))))
    if draw(st.booleans()):
        return x, {"size": draw(per_axis(rank, 1, largest))}
    factors = st.sampled_from([2, 0.5, 1, 1.75, 0.3125, 2.0625, 3])
    return x, {
        "scale_factor": [draw(factors.filter(lambda f, n=n: f * n >= 1)) for n in x.shape[2:]]
    }


@pytest.mark.parametrize("rank", [1, 2, 3])
@given(data=st.data())
def test_against_pytorch(rank, data):
    x, options = data.draw(resizings(rank))
    modes = ["nearest", "nearest-exact", "area", LINEAR[rank]] + ["bicubic", "bilinear"] * (
        rank == 2
    )
    mode = options["mode"] = data.draw(st.sampled_from(modes))
    if mode not in modes[:3]:
        options["align_corners"] = data.draw(st.booleans())
        options["antialias"] = rank == 2 and data.draw(st.booleans())
    if "scale_factor" in options:
        options["recompute_scale_factor"] = data.draw(st.booleans())
    # Which neighbour is the nearest depends on float32's rounding.
    nearest = mode.startswith("nearest")
    expected = F.interpolate(float64(x).float() if nearest else float64(x), **options).double()
    if options.get("antialias") and expected.shape[-1] == 1:
        # PyTorch gets a single column wrong, and a single row right.
        swapped = {key: options[key][::-1] for key in ("size", "scale_factor") if key in options}
        expected = F.interpolate(float64(x).mT.contiguous(), **options | swapped).mT
    for isa in rv.supported_isas():
        rv.set_max_isa(isa)
        assert_within(rv.interpolate(x, **options), expected, 0 if nearest else 1e-5)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_neighbours_on_borders(mode):
    for inputs in range(1, 50):
        row = torch.arange(float(inputs))
        for x in (row.view(1, 1, -1), row.view(1, 1, 1, -1)):
            for outputs in range(inputs % 3 + 1, 200, 3):
                size = (*x.shape[2:-1], outputs)
                expected = F.interpolate(x, size, mode=mode)
                assert rv.interpolate(x, size, mode=mode).equal(expected), (x.shape, outputs)


@given(st.data())
def test_against_onnx(data):
    rank = data.draw(st.integers(1, 2))
    x = data.draw(arrays((1, 2, *data.draw(per_axis(rank, 4, 9)))))
    factors = data.draw(st.tuples(*[st.sampled_from([0.25, 0.5, 0.625, 1.375, 2, 4])] * rank))
    mode = data.draw(st.sampled_from(["nearest", "linear", "cubic"]))
    rules = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"]
    coordinates = data.draw(st.sampled_from([*rules, "asymmetric"]))
    if coordinates == "half_pixel_symmetric":
        # The reference takes the wrong pixels where it rounds to just past a whole or a half one.
        x = x[(..., *[slice(size // 2 * 2) for size in x.shape[2:]])]
        factors = [factor * 1.013 for factor in factors]
        mode = mode.replace("nearest", "linear")
    roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
    options = {
        "nearest_mode": data.draw(st.sampled_from(roundings)),
        "cubic_coeff_a": data.draw(st.sampled_from([-0.75, -0.5])),
        "exclude_outside": mode != "nearest" and data.draw(st.booleans()),
        "antialias": mode != "nearest" and data.draw(st.booleans()),
    }
    attributes = options | {"mode": mode, "coordinate_transformation_mode": coordinates}
    node = helper.make_node("Resize", ["x", "", "scales"], ["y"], **attributes)
    feeds = {"x": float64(x).numpy(), "scales": np.array([1.0, 1, *factors])}
    (expected,) = ReferenceEvaluator(node).run(None, feeds)
    mode = mode.replace("cubic", "bicubic")
    result = rv.interpolate(x, None, factors, mode, coordinates=coordinates, **options)
    assert_within(result, float64(expected), 1e-5)


@pytest.mark.parametrize("mode", ["nearest", "area", "bilinear", "bicubic", "antialias"])
@pytest.mark.parametrize("size", [(7, 9), (31, 50)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_what_is_not_finite_stays_near(isa, mode, size, layout):
    x = torch.randn(1, 3, 17, 23).contiguous(memory_format=layout)
    x[0, 0, 8, 11] = x[0, 0, 16, 22] = torch.inf
    x[0, 1, 1, 1] = torch.nan
    options = {"mode": "bilinear", "antialias": True} if mode == "antialias" else {"mode": mode}
    result = rv.interpolate(x, size, **options)
    assert result.is_contiguous(memory_format=layout)
    assert_within(result, F.interpolate(x.double(), size, **options), 1e-5)


def test_a_pyramid_step_in_place():
    coarse, lateral = torch.randn(1, 8, 5, 9), torch.randn(1, 8, 10, 18)
    expected = (F.interpolate(coarse, scale_factor=2) + lateral).relu()
    rv.interpolate(coarse, scale_factor=2, residual=lateral, activation="relu", out=lateral)
    assert lateral.equal(expected)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({}, "one of size and scale_factor must be given, but neither is"),
        ({"size": 2, "scale_factor": 2}, "both are"),
        ({"size": (2, 0)}, "size is .*, but must be at least 1"),
        ({"scale_factor": (1, 2, 3)}, "scale_factor has 3 values"),
        ({"scale_factor": 0.1}, "scale_factor is 0.1, which turns the size 3 into 0"),
        ({"scale_factor": float("nan")}, "scale_factor is nan"),
        ({"size": 2, "mode": "linear"}, "the mode linear needs 3 dimensions"),
        ({"size": 2, "align_corners": True}, "align_corners is true, but the mode nearest"),
        ({"size": 2, "nearest_mode": "ceil"}, "nearest_mode is ceil, which needs ONNX's"),
        ({"size": 2, "mode": "area", "coordinates": "asymmetric"}, "mode is area"),
    ],
)
def test_errors(options, text):
    with pytest.raises(ValueError, match=f"interpolate: .*{text}"):
        rv.interpolate(torch.ones(1, 2, 3, 4), **options)
