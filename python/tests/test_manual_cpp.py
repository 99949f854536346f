"""Compiles the manual's C++ examples as a user would, and runs each."""

import re
import subprocess
from pathlib import Path

import pytest
from manual import ROOT, blocks

import ranvier as rv

BLOCKS = list(blocks("cpp"))
BUILD = Path(rv._core.__file__).parents[2]

HEADER = """
#include <ranvier/ranvier.h>
#include <algorithm>
#include <iostream>

template <class T = float>
ranvier::Tensor filled(const ranvier::Dims& shape, T value = 1) {
  ranvier::Tensor tensor({ranvier::data_type_of<T>, shape});
  std::ranges::fill(tensor.values<T>(), value);
  return tensor;
}

struct OneByOne : ranvier::ThreadPool {
  int size() const override { return 2; }
  void run(int count, Task task, void* context) override {
    for (int index = 0; index < count; ++index) task(context, index);
  }
};
"""

CONVOLUTION = """
using namespace ranvier;
Tensor x = filled({1, 16, 8, 8}), w = filled({16, 16, 3, 3}), b = filled({16});
"""

# The names that each page's examples use without defining them.
ASSUMED = {
    "cpp.md": CONVOLUTION
    + "Tensor y = filled(x.shape()), residual = filled(x.shape()); OneByOne pool;",
    "onednn.md": CONVOLUTION
    + "Tensor y = filled(x.shape()); void *src_handle = x.data(), *dst_handle = y.data();",
    "graph.md": CONVOLUTION
    + """Tensor m = filled({16}), v = filled({16}), y = filled({1, 16 * 8 * 8});
    Tensor cache = filled({1, 2, 9, 4}), keys = filled({1, 2, 1, 4});
    Tensor positions = filled<std::int64_t>({1}, 7);""",
    "quantization.md": """using namespace ranvier;
    Tensor x = filled<std::uint8_t>({1, 16, 8, 8}), w = filled<std::int8_t>({16, 16, 3, 3});
    Tensor x_scale = filled({1}), x_zero_point = filled<std::uint8_t>({1});
    Tensor w_scales = filled({16}), bias = filled({16});""",
    "cuda.md": """const std::int64_t tokens = 8, bytes = 2 * tokens * 4096;
    const ranvier::Buffer memory(6 * bytes, ranvier::Device::cuda(0));
    std::byte *x = memory.data(), *w = x + bytes, *b = w + bytes, *skip = b + bytes;
    std::byte *y = skip + bytes, *sum = y + bytes;
    const ranvier::Stream stream = nullptr;""",
}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """One program for them all, since the headers take most of the time."""
    if not (BUILD / "CMakeCache.txt").exists():
        pytest.skip("needs the build folder, and this package is an installed one")
    cases = [
        f'case {place}: {{{ASSUMED.get(each.page.name, "")} {{\n#line {each.line} "{each.page}"\n'
        f"{each.code}}}}} return 0;\n"
        for place, each in enumerate(BLOCKS)
    ]
    path = tmp_path_factory.mktemp("manual") / "examples"
    path.with_suffix(".cc").write_text(
        f"{HEADER}int main(int, char** arguments) {{ switch (std::stoi(arguments[1])) {{\n"
        f"{''.join(cases)}}} return 1; }}\n"
    )
    compiler = re.search(
        r"^CMAKE_CXX_COMPILER:\w+=(.+)", (BUILD / "CMakeCache.txt").read_text(), re.M
    )
    library = [f"-L{BUILD}/src", f"-Wl,-rpath,{BUILD}/src", "-lranvier"]
    source = [f"-I{ROOT}/include", path.with_suffix(".cc")]
    subprocess.run([compiler[1], "-std=c++20", *source, *library, "-o", path], check=True)
    return path


@pytest.mark.parametrize("block", BLOCKS, ids=str)
def test_example(block, program):
    if "Device::cuda" in block.code and "cuda:0" not in rv.available_devices():
        pytest.skip("it compiles, but needs a GPU to run")
    done = subprocess.run([program, str(BLOCKS.index(block))], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
