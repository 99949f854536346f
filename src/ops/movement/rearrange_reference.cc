// Each function turns an index of the output into the index of the input that it is taken from.

#include "ops/movement/rearrange_reference.h"

#include <algorithm>
#include <cstdlib>

#include "ops/checks.h"
#include "ops/movement/rearrangement.h"
#include "ops/reference.h"

namespace ranvier::ops {
namespace {

Index modulo(Index value, Index divisor) { return (value % divisor + divisor) % divisor; }

/// False where the output has the constant.
bool unpad(const PadOptions& options, const Dims& shape, Dims& index) {
  for (Index pair = 0; pair < std::ssize(options.pad) / 2; ++pair) {
    const auto dim = static_cast<int>(shape.size() - 1 - pair);
    const Index last = shape[dim] - 1;
    const Index cut_before = std::max<Index>(-options.pad[2 * pair], 0);
    const Index cut_after = std::max<Index>(-options.pad[2 * pair + 1], 0);
    Index& at = index[dim];
    at -= options.pad[2 * pair];
    if (at >= 0 && at <= last) continue;
    switch (options.mode) {
      case PadMode::constant: return false;
      case PadMode::reflect: at = at < 0 ? -at : 2 * last - at; break;
      case PadMode::replicate: at = at < 0 ? 0 : last; break;
      case PadMode::circular:
        at = cut_before + modulo(at - cut_before, shape[dim] - cut_before - cut_after);
        break;
    }
  }
  return true;
}

void unshuffle(Operator op, Index factor, const Dims& shape, Dims& index) {
  if (op == Operator::channel_shuffle) {
    index[1] = index[1] % factor * (shape[1] / factor) + index[1] / factor;
    return;
  }
  Index& channel = index[index.size() - 3];
  Index& row = index[index.size() - 2];
  Index& column = index.back();
  if (op == Operator::pixel_shuffle) {
    channel = (channel * factor + row % factor) * factor + column % factor;
    row /= factor;
    column /= factor;
  } else {
    row = row * factor + channel / factor % factor;
    column = column * factor + channel % factor;
    channel /= factor * factor;
  }
}

void untile(const Dims& shape, Dims& index) {
  index = Dims(index.end() - shape.size(), index.end());
  for (int dim = 0; dim < shape.size(); ++dim) index[dim] %= shape[dim];
}

void unroll(const RollOptions& options, const Dims& shape, Dims& index) {
  const auto back = [](Index at, Index shift, Index size) {
    return modulo(at - shift % size, size);
  };
  if (options.dims.values.empty() || shape.empty()) {
    Index flat = 0;
    for (int dim = 0; dim < shape.size(); ++dim) flat = flat * shape[dim] + index[dim];
    flat = back(flat, options.shifts.values[0], product(shape));
    for (int dim = shape.size() - 1; dim >= 0; flat /= shape[dim--]) index[dim] = flat % shape[dim];
    return;
  }
  for (int i = 0; i < options.dims.values.size(); ++i) {
    const auto dim = static_cast<int>(modulo(options.dims.values[i], shape.size()));
    index[dim] = back(index[dim], options.shifts.values[i], shape[dim]);
  }
}

class Reference final : public Computation {
 public:
  explicit Reference(const Problem& problem) : problem_(problem) {}

  void run(const Call& call) const override {
    const TensorDesc& input = problem_.inputs[0];
    const TensorDesc& output = problem_.outputs[0];
    for_each_index(output.shape(), [&](Dims index) {
      const Index place = output.offset(index);
      if (trace_back(index)) {
        move_element(call.input(0), input.type(), input.offset(index), call.output(), output.type(),
                     place);
        return;
      }
      alignas(Index) std::byte constant[sizeof(Index)];
      store_element(constant, input.type(), 0, options_of<PadOptions>(problem_).value);
      move_element(constant, input.type(), 0, call.output(), output.type(), place);
    });
  }

 private:
  bool trace_back(Dims& index) const {
    const Dims& shape = problem_.inputs[0].shape();
    switch (problem_.op) {
      case Operator::pad: return unpad(options_of<PadOptions>(problem_), shape, index);
      case Operator::tile: untile(shape, index); break;
      case Operator::roll: unroll(options_of<RollOptions>(problem_), shape, index); break;
      default: unshuffle(problem_.op, options_of<ShuffleOptions>(problem_).factor, shape, index);
    }
    return true;
  }

  const Problem& problem_;
};

}  // namespace

Offer plan_rearrange_reference(const Problem& problem, const runtime::Cpu& /*cpu*/) {
  return offer<Reference>(problem);
}

}  // namespace ranvier::ops
