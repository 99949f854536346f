#include "ops/reference.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/checks.h"
#include "ops/pool/geometry.h"
#include "ops/pool/pool.h"

namespace ranvier::ops::pool {
namespace {

using kernels::PoolReduction;

class Reference final : public ElementReference {
 public:
  Reference(const Problem& problem, const Geometry& geometry)
      : ElementReference(problem, geometry.window_size()), geometry_(geometry) {}

 private:
  struct Window {
    double sum = 0;
    double taps = 0;
    double max = -std::numeric_limits<double>::infinity();
    Index max_position = -1;
  };

  double element(const Call& call, const Dims& index) const override {
    const DataType type = problem_.outputs[0].type();
    const double value = pooled(call, index);
    return is_8_bit(type) ? quantized(value, 0, type) : value;
  }

  double pooled(const Call& call, const Dims& index) const {
    Window window;
    Dims tap = index;
    visit(call, index, geometry_.first_axis(), tap, 0, window);

    if (geometry_.reduction == PoolReduction::max_with_index) {
      call.output<Index>(1)[problem_.outputs[1].offset(index)] = window.max_position;
    }
    if (geometry_.reduction != PoolReduction::average) return window.max;
    if (window.taps == 0) return 0;
    if (geometry_.divisor != 0) return window.sum / static_cast<double>(geometry_.divisor);
    if (!geometry_.counts_padding) return window.sum / window.taps;
    double counted = 1;
    for (int axis = geometry_.first_axis(); axis < 3; ++axis) {
      const loops::Range range = padded_window(index, axis);
      counted *= static_cast<double>(ceil_div(range.count, geometry_.axes[axis].dilation));
    }
    return window.sum / counted;
  }

  /// From an output's first tap to its last. Ceil mode may put more beyond the padding, and those
  /// count for nothing.
  loops::Range padded_window(const Dims& output, int axis) const {
    const PoolWindow& along = geometry_.axes[axis];
    const Index position = output[geometry_.dim(axis)];
    if (along.adaptive) return along.adaptive_inputs(position);
    const Index start = along.start(position);
    return {start, std::min(along.span(), along.input + along.after - start)};
  }

  /// Adds to `window` the taps of `output` that agree with `tap` on the axes before `axis`.
  void visit(const Call& call, const Dims& output, int axis, Dims& tap, Index position,
             Window& window) const {
    if (axis < 3) {
      const PoolWindow& along = geometry_.axes[axis];
      const loops::Range range = padded_window(output, axis);
      const Index first = range.first + round_up(std::max<Index>(-range.first, 0), along.dilation);
      for (Index at = first; at < std::min(range.end(), along.input); at += along.dilation) {
        tap[geometry_.dim(axis)] = at;
        visit(call, output, axis + 1, tap, position * along.input + at, window);
      }
    } else {
      const TensorDesc& input = problem_.inputs[0];
      const double value = load_element(call.input(0), input.type(), input.offset(tap));
      if (window.taps == 0 || value > window.max || std::isnan(value)) {
        window.max = value;
        window.max_position = position;
      }
      window.sum += value;
      ++window.taps;
    }
  }

  Geometry geometry_;
};

}  // namespace

Offer plan_reference(const Problem& problem, const runtime::Cpu& /*cpu*/) {
  return offer<Reference>(problem, Geometry(problem));
}

}  // namespace ranvier::ops::pool
