"""Use an installed package, and run the given model with it."""

import platform
import sys
from pathlib import Path

import numpy as np
import onnxruntime

import ranvier as rv

MODEL = sys.argv[1]
PACKAGE = Path(rv.__file__).resolve().parent
RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.standard_normal((2, 8, 20, 20), dtype=np.float32)


def check_files():
    assert "site-packages" in PACKAGE.parts, PACKAGE
    for name in ("py.typed", "_core.pyi"):
        assert (PACKAGE / name).is_file(), name


def check_convolution():
    weight = RANDOM.standard_normal((16, 8, 3, 3), dtype=np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(IMAGES.astype(np.float64), (3, 3), (2, 3))
    expected = np.einsum("nchwij,ocij->nohw", windows, weight)
    for isa in rv.supported_isas():
        rv.set_max_isa(isa)
        actual = rv.conv2d(IMAGES, weight)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


def check_model():
    inputs = {"images": IMAGES}
    explanation = rv.onnx.explain(MODEL, inputs)
    assert len(explanation.partitions) == 1, str(explanation)
    assert not explanation.left, str(explanation)
    (actual,) = rv.onnx.session(MODEL).run(None, inputs)
    (expected,) = onnxruntime.InferenceSession(MODEL).run(None, inputs)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


def check_errors_of_the_library_reach_its_clients():
    with np.testing.assert_raises_regex(ValueError, "conv2d"):
        rv.conv2d(IMAGES, np.ones((1, 3, 3, 3), np.float32))
    quiet = onnxruntime.RunOptions()
    quiet.log_severity_level = 4
    with np.testing.assert_raises_regex(Exception, "conv2d"):
        rv.onnx.session(MODEL).run(None, {"images": IMAGES[:, :, :1, :1].copy()}, quiet)


def check_the_provider_shares_the_settings():
    def kernel():
        return rv.onnx.explain(MODEL, {"images": IMAGES}).nodes[0].kernel

    maps = Path("/proc/self/maps").read_text().splitlines()
    loaded = {line.split()[-1] for line in maps if "/libranvier.so" in line}
    assert [Path(each).parent for each in loaded] == [PACKAGE], loaded
    assert kernel() != "reference"
    rv.set_backend("reference")
    assert kernel() == "reference"


check_files()
check_convolution()
check_model()
check_errors_of_the_library_reach_its_clients()
check_the_provider_shares_the_settings()
print("ranvier", rv.__version__, "runs on", platform.machine(), "with", *rv.supported_isas())
