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
    double padding_taps = 0;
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
    visit(call, index, geometry_.first_axis(), tap, 0, true, window);

    if (geometry_.reduction == PoolReduction::max_with_index) {
      call.output<Index>(1)[problem_.outputs[1].offset(index)] = window.max_position;
    }
    if (geometry_.reduction != PoolReduction::average) return window.max;
    if (window.taps == 0) return 0;
    if (geometry_.divisor != 0) return window.sum / static_cast<double>(geometry_.divisor);
    return window.sum / (window.taps + (geometry_.counts_padding ? window.padding_taps : 0));
  }

  /// Adds to `window` the taps of `output` that agree with `tap` on the axes before `axis`.
  void visit(const Call& call, const Dims& output, int axis, Dims& tap, Index position, bool inside,
             Window& window) const {
    if (axis < 3) {
      const PoolWindow& along = geometry_.axes[axis];
      const int dim = geometry_.dim(axis);
      const loops::Range range = along.adaptive
                                     ? along.adaptive_inputs(output[dim])
                                     : loops::Range{along.start(output[dim]), along.span()};
      // Ceil mode may put taps beyond the padding, and those count for nothing.
      const Index end = std::min(range.end(), along.input + along.after);
      for (Index at = range.first; at < end; at += along.dilation) {
        tap[dim] = at;
        const bool still_inside = inside && at >= 0 && at < along.input;
        visit(call, output, axis + 1, tap, still_inside ? position * along.input + at : 0,
              still_inside, window);
      }
    } else if (inside) {
      const TensorDesc& input = problem_.inputs[0];
      const double value = load_element(call.input(0), input.type(), input.offset(tap));
      if (window.taps == 0 || value > window.max || std::isnan(value)) {
        window.max = value;
        window.max_position = position;
      }
      window.sum += value;
      ++window.taps;
    } else {
      ++window.padding_taps;
    }
  }

  Geometry geometry_;
};

}  // namespace

Offer plan_reference(const Problem& problem, const runtime::Cpu& /*cpu*/) {
  return offer<Reference>(problem, Geometry(problem));
}

}  // namespace ranvier::ops::pool
