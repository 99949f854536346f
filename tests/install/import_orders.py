"""Import four packages in each order, in a process of its own, and compute with all of them."""

import importlib
import itertools
import subprocess
import sys

import numpy as np

PACKAGES = ("ranvier", "torch", "onnxruntime", "paddle")


def compute(model, order):
    modules = {name: importlib.import_module(name) for name in order}
    rv, torch, onnxruntime, paddle = (modules[name] for name in PACKAGES)
    random = np.random.default_rng(0)
    x = random.standard_normal((2, 8, 64, 64), dtype=np.float32)
    w = random.standard_normal((16, 8, 3, 3), dtype=np.float32)

    expected = torch.nn.functional.conv2d(torch.tensor(x), torch.tensor(w)).numpy()
    for actual in (
        paddle.nn.functional.conv2d(paddle.to_tensor(x), paddle.to_tensor(w)),
        rv.conv2d(x, w),
        rv.conv2d(torch.tensor(x), torch.tensor(w)),
        rv.conv2d(paddle.to_tensor(x), paddle.to_tensor(w)),
    ):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max())

    (expected,) = onnxruntime.InferenceSession(model).run(None, {"images": x})
    (actual,) = rv.onnx.session(model).run(None, {"images": x})
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max())

    # A framework may have put its own C++ runtime where the dynamic linker looks first.
    with np.testing.assert_raises_regex(ValueError, "conv2d"):
        rv.conv2d(x, w[:, :3])


def main(model):
    orders = list(itertools.permutations(PACKAGES))
    failed = 0
    for order in orders:
        command = [sys.executable, "-I", __file__, model, *order]
        result = subprocess.run(command, capture_output=True, text=True, timeout=600)
        if result.returncode:
            failed += 1
            print(*order, f"ended with {result.returncode}:\n{result.stderr}", flush=True)
    print(f"{len(orders) - failed} of {len(orders)} orders work")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(compute(sys.argv[1], sys.argv[2:]) if sys.argv[2:] else main(sys.argv[1]))
