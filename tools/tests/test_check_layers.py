import pytest

from check_layers import check

HEADERS = {
    "include/ranvier/plan.h": "",
    "src/core/sizes.h": "",
    "src/kernels/tile.h": "",
    "src/kernels/tile-inl.h": "#include <hwy/highway.h>",
    "src/dispatch/table.h": "",
}


def check_with(root, path, text):
    for name, content in (HEADERS | {path: text}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    return check(root)


@pytest.mark.parametrize(
    ("path", "header"),
    [
        ("src/ops/conv/direct.cc", "core/sizes.h"),
        ("src/loops/product.cc", "kernels/tile.h"),
        ("src/kernels/tile.cc", "tile-inl.h"),
        ("bench/main.cc", "ranvier/plan.h"),
    ],
)
def test_allowed(tmp_path, path, header):
    assert check_with(tmp_path, path, f'#include "{header}"') == []


@pytest.mark.parametrize(
    ("path", "header", "message"),
    [
        ("src/core/sizes.cc", "dispatch/table.h", "may not include"),
        ("include/ranvier/layer.h", "core/sizes.h", "may not include"),
        ("python/src/module.cc", "../../src/core/sizes.h", "may not include"),
        ("src/loops/product.cc", "immintrin.h", "SIMD"),
        ("src/loops/product.cc", "kernels/tile-inl.h", "SIMD"),
        ("src/backends/cuda/kernels/rows.cu", "dispatch/table.h", "may not include"),
        ("src/backends/cuda/kernels/warp.cuh", "kernels/tile-inl.h", "SIMD"),
        ("src/stray/file.cc", "vector", "no layer"),
    ],
)
def test_refused(tmp_path, path, header, message):
    (violation,) = check_with(tmp_path, path, f'#include "{header}"')
    assert violation.startswith(path)
    assert message in violation
