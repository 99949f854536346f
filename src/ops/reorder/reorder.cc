#include "ops/reorder/reorder.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "loops/copy.h"
#include "loops/grid.h"
#include "ops/checks.h"
#include "ops/reference.h"

namespace ranvier::ops {
namespace {

constexpr std::string_view input_names[] = {"input"};

std::vector<TensorDesc> infer_outputs(const Problem& problem) {
  const TensorDesc& input = problem.inputs[0];
  const bool given = !problem.outputs.empty() && problem.outputs[0].present();
  if (problem.op == Operator::reorder)
    return {TensorDesc(given ? problem.outputs[0].type() : input.type(), input.shape())};

  const DataType type = options_of<CastOptions>(problem).dtype;
  if (!is_known(type) || type == DataType::none)
    fail_type("dtype is ", static_cast<int>(type), ", which is no element type");
  return {with_type(dense_like(input), type)};
}

class Blocked final : public Computation {
 public:
  Blocked(const Dims& shape, const Layout& source, const Layout& destination,
          const runtime::Cpu& cpu)
      : isa_(cpu.isa),
        source_(source),
        destination_(destination),
        grid_(loops::streaming_grid(shape, source_, destination_, cpu.l2_bytes / 4)) {
    const auto elements = static_cast<double>(product(shape));
    needs_.cycles = loops::traffic_cycles(
        elements * static_cast<double>(size_of(source_.type) + size_of(destination_.type)));
  }

  void run(const Call& call) const override {
    const loops::Grid grid = grid_.refined(call.team.size());
    call.team.for_each(grid.count(), [&](Index task, runtime::Worker&) {
      const loops::Box box = grid.box(task);
      loops::copy(isa_, box.extent, {call.input(0), source_, box.origin},
                  {call.output(), destination_, box.origin});
    });
  }

 private:
  Isa isa_;
  Layout source_;
  Layout destination_;
  loops::Grid grid_;
};

Index saturated(double value) {
  if (std::isnan(value)) return 0;
  if (value >= 0x1p63) return std::numeric_limits<Index>::max();
  return static_cast<Index>(std::max(value, -0x1p63));
}

class Reference final : public Computation {
 public:
  explicit Reference(const Problem& problem) : from_(problem.inputs[0]), to_(problem.outputs[0]) {}

  void run(const Call& call) const override {
    for_each_index(from_.shape(), [&](const Dims& index) {
      const Index from = from_.offset(index);
      const Index to = to_.offset(index);
      // A double would round a large integer, and float32 would then round it again.
      const bool integer = from_.type() == DataType::int64;
      const double value = integer ? static_cast<float>(call.input<Index>(0)[from])
                                   : load_element(call.input(0), from_.type(), from);
      if (to_.type() == DataType::int64) {
        call.output<Index>()[to] = integer ? call.input<Index>(0)[from] : saturated(value);
      } else if (integer && is_8_bit(to_.type())) {
        call.output<std::uint8_t>()[to] = static_cast<std::uint8_t>(call.input<Index>(0)[from]);
      } else if (to_.type() == DataType::int32) {
        using Limits = std::numeric_limits<std::int32_t>;
        call.output<std::int32_t>()[to] = static_cast<std::int32_t>(
            integer ? call.input<Index>(0)[from]
                    : std::clamp<Index>(saturated(value), Limits::min(), Limits::max()));
      } else {
        store_element(call.output(), to_.type(), to, value);
      }
    });
  }

 private:
  const TensorDesc& from_;
  const TensorDesc& to_;
};

Offer plan_blocked(const Problem& problem, const runtime::Cpu& cpu) {
  return offer_copy(problem.inputs[0].shape(), Layout(problem.inputs[0]),
                    Layout(problem.outputs[0]), cpu);
}

Offer plan_reference(const Problem& problem, const runtime::Cpu& /*cpu*/) {
  return offer<Reference>(problem);
}

constexpr Candidate candidates[] = {{"blocked", plan_blocked}};

}  // namespace

Offer offer_copy(const Dims& shape, const Layout& source, const Layout& destination,
                 const runtime::Cpu& cpu) {
  return offer<Blocked>(shape, source, destination, cpu);
}

constexpr Family reorder_family{.input_names = input_names,
                                .in_place = over_first_input,
                                .converts_output = false,
                                .takes_8_bits = true,
                                .infer_outputs = infer_outputs,
                                .candidates = candidates,
                                .reference = plan_reference};

}  // namespace ranvier::ops
