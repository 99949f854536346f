// The gradient of a global average: each channel's one value, divided and repeated over its plane.

#include <algorithm>

#include "loops/copy.h"
#include "loops/grid.h"
#include "ops/pool/backward.h"
#include "ops/pool/geometry.h"

namespace ranvier::ops::pool {
namespace {

class RepeatedMean final : public Computation {
 public:
  RepeatedMean(const Problem& problem, const Geometry& geometry, float divisor, Isa isa)
      : isa_(isa),
        divisor_(divisor),
        first_axis_(geometry.channel_dim + 1),
        grad_output_(problem.inputs[0]),
        grad_input_(problem.outputs[0]) {
    const TensorDesc& output = problem.outputs[0];
    Dims block = output.shape();
    Index& channels = block[geometry.channel_dim];
    channels = std::min(channels, most_values);
    const Index image = product({block.begin() + geometry.channel_dim, block.end()});
    if (geometry.channel_dim == 1)
      block[0] = std::clamp<Index>(task_elements / image, 1, most_values / channels);
    boxes_ = {output.shape(), block};
    needs_.cycles = loops::traffic_cycles(static_cast<double>(output.byte_count()));
  }

  void run(const Call& call) const override {
    const loops::Grid boxes = boxes_.refined(call.team.wanted_tasks());
    call.team.for_each(boxes.count(),
                       [&](Index task, runtime::Worker&) { run_box(call, boxes.box(task)); });
  }

 private:
  static constexpr Index most_values = 2048;
  static constexpr Index task_elements = 1 << 16;

  void run_box(const Call& call, const loops::Box& box) const {
    loops::Box pixel = box;
    std::fill(pixel.origin.begin() + first_axis_, pixel.origin.end(), 0);
    std::fill(pixel.extent.begin() + first_axis_, pixel.extent.end(), 1);
    Layout repeating = Layout::dense(DataType::float32, pixel.extent, first_axis_ - 1);
    std::fill(repeating.strides.begin() + first_axis_, repeating.strides.end(), 0);

    alignas(memory_alignment) float values[most_values];
    loops::copy(isa_, pixel.extent, {call.input(0), grad_output_, pixel.origin},
                {values, repeating});
    for (float& value : std::span(values, product(pixel.extent))) value /= divisor_;
    // Rounded before they are repeated, so that only once.
    alignas(memory_alignment) std::byte results[sizeof(values)];
    const Layout rounded(grad_input_.type, repeating.strides);
    loops::copy(isa_, pixel.extent, {values, repeating}, {results, rounded});
    loops::copy(isa_, box.extent, {results, rounded}, {call.output(), grad_input_, box.origin});
  }

  Isa isa_;
  float divisor_;
  int first_axis_;
  Layout grad_output_;
  Layout grad_input_;
  loops::Grid boxes_;
};

}  // namespace

Offer plan_repeated_mean(const Problem& problem, const runtime::Cpu& cpu) {
  const Geometry geometry(forward_of(problem));
  Index divisor = 1;
  for (const PoolWindow& axis : geometry.axes) {
    if (axis.output != 1) return refuse("there is not just one window");
    const auto [first, count, counted] = axis.reach(0, geometry.counts_padding);
    if (count != axis.input) return refuse("the window leaves out part of the input");
    divisor = checked_product(divisor, counted);
  }
  if (geometry.divisor != 0) divisor = geometry.divisor;
  return offer<RepeatedMean>(problem, geometry, static_cast<float>(divisor), cpu.isa);
}

}  // namespace ranvier::ops::pool
