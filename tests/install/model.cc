// A user's program: a convolution, a model, and an error that crosses the library's boundary.

#include <ranvier/ranvier.h>
#include <algorithm>
#include <array>
#include <cstdio>
#include <span>
#include <vector>

namespace {

using ranvier::Operator;
using ranvier::Value;

constexpr std::array<float, 6> pixels{0, 1, 4, 9, 7, 2};
constexpr std::array<float, 2> taps{-1, 1};

ranvier::ConstView image() { return {pixels.data(), {1, 1, 1, 6}}; }
ranvier::ConstView weight() { return {taps.data(), {1, 1, 1, 2}}; }

bool convolution_is_right() {
  const ranvier::Tensor differences = ranvier::conv2d(image(), weight());
  return std::ranges::equal(differences.values(), std::array<float, 5>{1, 3, 5, -2, -5});
}

bool model_is_right() {
  const ranvier::Constant difference(weight());
  const ranvier::Graph model([&](ranvier::GraphBuilder& b, std::span<const Value> inputs) {
    Value y = b.call(Operator::conv2d, ranvier::ConvOptions{}, {inputs[0], b.constant(difference)});
    y = b.call(Operator::elementwise,
               ranvier::ElementwiseOptions{.activation = ranvier::Activation::relu}, {y});
    y = b.call(Operator::conv2d, ranvier::ConvOptions{}, {y, b.constant(difference)});
    return std::vector{y};
  });
  const std::vector<ranvier::Tensor> results = model.apply({image()});
  return std::ranges::equal(results[0].values(), std::array<float, 4>{2, 2, -5, 0});
}

bool error_is_caught() {
  try {
    ranvier::conv2d(image(), {taps.data(), {1, 2, 1, 1}});
  } catch (const ranvier::Error&) {
    return true;
  }
  return false;
}

bool report(const char* name, bool passed) {
  if (!passed) std::fprintf(stderr, "%s failed\n", name);
  return passed;
}

}  // namespace

int main() {
  const bool passed = report("The convolution", convolution_is_right()) &&
                      report("The model", model_is_right()) &&
                      report("Catching an error", error_is_caught());
  return passed ? 0 : 1;
}
