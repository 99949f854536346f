#include "ops/interpolate/transposed.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "ops/interpolate/interpolate.h"
#include "ops/reference.h"

namespace ranvier::ops {
namespace {

/// The weight of an input in one output of the forward pass.
struct Share {
  Index output;
  double weight;
};

/// For each input along an axis, its shares by rising output.
std::vector<std::vector<Share>> list_shares(const Blend& blend) {
  std::vector<std::vector<Share>> shares(blend.inputs);
  for (Index output = 0; output < blend.outputs; ++output) {
    blend.for_each_tap(output, [&](Index input, double weight) {
      std::vector<Share>& own = shares[input];
      if (!own.empty() && own.back().output == output) {
        own.back().weight += weight;
      } else {
        own.push_back({output, weight});
      }
    });
  }
  return shares;
}

bool fits_transposed(const Blend& blend) {
  const double taps = static_cast<double>(blend.outputs) * blend.most_taps();
  return std::max(taps, static_cast<double>(blend.inputs)) <= max_table_taps;
}

Taps transposed_taps(const Blend& blend) {
  const std::vector<std::vector<Share>> shares = list_shares(blend);
  Taps taps;
  taps.inputs = blend.outputs;
  taps.outputs = std::ssize(shares);
  for (const auto& own : shares) taps.count = std::max(taps.count, std::ssize(own));
  for (Index position = 0; const auto& own : shares) {
    if (own.empty()) {
      const Index previous = taps.indices.empty() ? 0 : taps.indices.back();
      taps.indices.insert(taps.indices.end(), taps.count, previous);
      taps.weights.insert(taps.weights.end(), taps.count, 0);
      taps.unreached.push_back(position);
    }
    const Index last = std::ssize(own) - 1;
    for (Index tap = 0; !own.empty() && tap < taps.count; ++tap) {
      // Spare taps share the last one's weight. With none, they would turn an infinity into NaN.
      const auto [output, weight] = own[std::min(tap, last)];
      taps.indices.push_back(output);
      taps.weights.push_back(tap < last ? weight : weight / static_cast<double>(taps.count - last));
    }
    ++position;
  }
  return taps;
}

class TransposedReference final : public ElementReference {
 public:
  TransposedReference(const Problem& problem, Blends axes)
      : ElementReference(problem, 16), axes_(std::move(axes)) {}

 private:
  double element(const Call& call, const Dims& index) const override {
    Dims source = index;
    return sum_from(0, call, index, source);
  }

  double sum_from(int axis, const Call& call, const Dims& index, Dims& source) const {
    if (axis == std::ssize(axes_)) return broadcast_input(call, 0, source);
    const int dim = index.size() - static_cast<int>(axes_.size()) + axis;
    double sum = 0;
    const Blend& blend = *axes_[axis];
    const auto outputs = std::views::iota(Index{0}, blend.outputs);
    const auto first = std::ranges::partition_point(
        outputs, [&](Index output) { return blend.reach(output).end() <= index[dim]; });
    for (const Index output : std::ranges::subrange(first, outputs.end())) {
      if (blend.reach(output).first > index[dim]) break;
      source[dim] = output;
      if (const std::optional<double> weight = blend.share(output, index[dim]))
        sum += *weight * sum_from(axis + 1, call, index, source);
    }
    return sum;
  }

  Blends axes_;
};

}  // namespace

Offer plan_transposed(const Problem& problem, const Blends& axes, const runtime::Cpu& cpu) {
  const TensorDesc& grad_output = problem.inputs[0];
  if (grad_output.element_count() == 0) return refuse("grad_output is empty");
  if (!std::ranges::all_of(axes, [](const auto& blend) { return fits_transposed(*blend); }))
    return refuse(table_too_large);
  std::vector<Taps> taps;
  taps.reserve(axes.size());
  for (const auto& blend : axes) taps.push_back(transposed_taps(*blend));
  return plan_with_taps(problem, std::move(taps), cpu);
}

Offer plan_transposed_reference(const Problem& problem, Blends axes) {
  return offer<TransposedReference>(problem, std::move(axes));
}

}  // namespace ranvier::ops
