#include "support/norm_scales.h"

#include <algorithm>
#include <cmath>

#include "core/integer.h"

namespace ranvier::test {

std::array<std::vector<double>, 3> norm_gradient_scales(const Case& given) {
  enum Input : std::uint8_t { grad_output, input, weight, skip };
  const auto& options = std::get<NormBackwardOptions>(given.options);
  const bool centered = given.op == Operator::layer_norm_backward;
  const Dims& sizes = options.normalized_shape.values;
  const Index length = sizes.empty() ? given.inputs[input].shape().back() : product(sizes);
  const auto values_or = [&](std::size_t index, Index count, double otherwise) {
    const bool present = index < given.inputs.size() && given.inputs[index].desc().present();
    return present ? given.inputs[index].values() : std::vector(count, otherwise);
  };
  const std::vector<double> dy = given.inputs[grad_output].values();
  const std::vector<double> w = values_or(weight, length, 1);
  std::vector<double> x = given.inputs[input].values();
  std::ranges::transform(x, values_or(skip, std::ssize(x), 0), x.begin(), std::plus());

  std::array scales{dy, std::vector(length, 0.0), std::vector(length, 0.0)};
  for (Index first = 0; first < std::ssize(x); first += length) {
    const auto mean = [&](const auto& term) {
      double sum = 0;
      for (Index i = 0; i < length; ++i) sum += term(i);
      return sum / static_cast<double>(length);
    };
    const double centre = centered ? mean([&](Index i) { return x[first + i]; }) : 0;
    const double variance = mean([&](Index i) { return std::pow(x[first + i] - centre, 2); });
    const double deviation = std::sqrt(variance + options.eps.value_or(centered ? 1e-5 : 0x1p-23));
    const auto size = [&](Index i) { return 1 + std::abs(x[first + i] - centre) / deviation; };
    const auto g = [&](Index i) { return std::abs(dy[first + i] * w[i]); };
    const double typical = mean([&](Index i) { return g(i) * size(i); });
    for (Index i = 0; i < length; ++i) {
      scales[0][first + i] = (g(i) + size(i) * typical) / deviation;
      scales[1][i] += std::abs(dy[first + i]) * size(i);
      scales[2][i] += std::abs(dy[first + i]);
    }
  }
  return scales;
}

}  // namespace ranvier::test
