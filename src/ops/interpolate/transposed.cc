#include "ops/interpolate/transposed.h"

#include <algorithm>
#include <utility>

#include "ops/interpolate/interpolate.h"
#include "ops/reference.h"

namespace ranvier::ops {
namespace {

Taps taps_from(const Shares& shares, Index sources) {
  Taps taps;
  taps.inputs = sources;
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
  TransposedReference(const Problem& problem, std::vector<Shares> axes)
      : ElementReference(problem, 16), axes_(std::move(axes)) {
    for (const Shares& axis : axes_) {
      for (const auto& own : axis)
        needs_.heap_bytes +=
            static_cast<Index>(sizeof(Shares::value_type) + own.capacity() * sizeof(Share));
    }
  }

 private:
  double element(const Call& call, const Dims& index) const override {
    Dims source = index;
    return sum_from(0, call, index, source);
  }

  double sum_from(int axis, const Call& call, const Dims& index, Dims& source) const {
    if (axis == std::ssize(axes_)) return broadcast_input(call, 0, source);
    const int dim = index.size() - static_cast<int>(axes_.size()) + axis;
    double sum = 0;
    for (const auto [output, weight] : axes_[axis][index[dim]]) {
      source[dim] = output;
      sum += weight * sum_from(axis + 1, call, index, source);
    }
    return sum;
  }

  std::vector<Shares> axes_;
};

}  // namespace

Offer plan_transposed(const Problem& problem, const std::vector<Shares>& axes,
                      const runtime::Cpu& cpu) {
  const TensorDesc& grad_output = problem.inputs[0];
  if (grad_output.element_count() == 0) return refuse("grad_output is empty");
  std::vector<Taps> taps;
  taps.reserve(axes.size());
  for (auto dim = -static_cast<int>(axes.size()); const Shares& shares : axes)
    taps.push_back(taps_from(shares, grad_output.size(dim++)));
  return plan_with_taps(problem, std::move(taps), cpu);
}

Offer plan_transposed_reference(const Problem& problem, std::vector<Shares> axes) {
  return offer<TransposedReference>(problem, std::move(axes));
}

}  // namespace ranvier::ops
