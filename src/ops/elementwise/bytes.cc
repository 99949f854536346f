// Steps from 8 bits to 8 bits that need no float32 buffer.

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <utility>

#include "core/steps.h"
#include "kernels/byte_table.h"
#include "kernels/quantize.h"
#include "loops/copy.h"
#include "loops/finisher.h"
#include "ops/checks.h"
#include "ops/elementwise/elementwise.h"
#include "ops/map/space.h"

namespace ranvier::ops {
namespace {

constexpr Index table_size = std::tuple_size_v<kernels::ByteTable>;

/// The same steps, on every value of the input's type. Each operand is a number, or those values.
Problem on_every_byte(Problem problem) {
  for (TensorDesc& input : problem.inputs)
    input = {input.type(), {input.element_count() == 1 ? 1 : table_size}};
  problem.outputs[0] = {problem.outputs[0].type(), {table_size}};
  return problem;
}

/// Whether an operand is the input, as in x * sigmoid(x), shows only when it runs. So does a
/// number's value, and the table takes too little time to be worth keeping.
class Table final : public Computation {
 public:
  /// `otherwise` runs if an operand that lies as the input does is another tensor.
  Table(const Problem& problem, const runtime::Cpu& cpu, Offer otherwise)
      : problem_(problem),
        isa_(cpu.isa),
        input_(problem.inputs[0]),
        output_(problem.outputs[0]),
        grid_(loops::streaming_grid(problem.inputs[0].shape(), input_, output_, cpu.l2_bytes / 8)),
        finisher_(on_every_byte(problem), cpu.isa,
                  {.dims = {0}, .column_dim = 0, .kernel_finishes = false}),
        otherwise_(std::move(otherwise.computation)) {
    const auto elements = static_cast<double>(problem.inputs[0].element_count());
    if (otherwise_) needs_ = otherwise_->needs();
    const double own = finisher_.cycles(table_size) + elements / kernels::copy_lanes(isa_);
    // It may have to do either.
    needs_.cycles = otherwise_ ? (own + needs_.cycles) / 2 : own;
    needs_.heap_bytes += finisher_.heap_bytes() + static_cast<Index>(otherwise.object_bytes);
  }

  void run(const Call& call) const override {
    kernels::ByteTable table;  // NOLINT(*-member-init)
    if (!tabulate(call, table)) {
      otherwise_->run(call);
      return;
    }
    const kernels::ByteTableKernel look_up = kernels::byte_table_kernel(isa_);
    const kernels::CopyKernel copy = kernels::copy_kernel(isa_, input_.type, input_.type);
    const loops::Grid grid = grid_.refined(call.team.size());
    call.team.for_each(grid.count(), [&](Index task, runtime::Worker&) {
      const loops::Box box = grid.box(task);
      loops::for_each_plane(box.extent, {call.input(0), input_, box.origin},
                            {call.output(), output_, box.origin}, [&](kernels::Plane plane) {
                              if (plane.source_column_stride != 1) {
                                copy({plane});
                                plane = loops::in_destination(plane);
                              }
                              look_up(plane, table);
                            });
    });
  }

 private:
  /// False if the result depends on more than one byte.
  bool tabulate(const Call& call, kernels::ByteTable& table) const {
    kernels::ByteTable bytes;  // NOLINT(*-member-init)
    std::iota(bytes.begin(), bytes.end(), std::uint8_t{0});
    std::array<const void*, 1 + max_epilogue_steps> inputs{};
    for (int i = 0; i < std::ssize(problem_.inputs); ++i) {
      const bool is_number = problem_.inputs[i].element_count() == 1;
      if (!is_number && call.input(i) != call.input(0)) return false;
      inputs[i] = is_number ? call.inputs[i] : bytes.data();
    }
    const std::array<void*, 1> outputs{table.data()};
    Call on_bytes = call;
    on_bytes.inputs = runtime::Pointers<const void>(inputs.data());
    on_bytes.outputs = runtime::Pointers<void>(outputs.data());
    std::array<float, table_size> values;  // NOLINT(*-member-init)
    finisher_.finish(on_bytes, {{0}, {table_size}}, {bytes.data(), Layout(input_.type, {1})},
                     values.data(), Layout(DataType::float32, {1}));
    return true;
  }

  const Problem& problem_;
  Isa isa_;
  Layout input_;
  Layout output_;
  loops::Grid grid_;
  loops::Finisher finisher_;
  std::unique_ptr<const Computation> otherwise_;
};

/// The steps, if they are dequantize, an 8-bit add or mul, perhaps a clamp, and quantize.
std::optional<kernels::ByteArithmetic> as_arithmetic(const Problem& problem) {
  const Epilogue& steps = *Steps(problem.options).epilogue;
  if (steps.size() != 3 && steps.size() != 4) return std::nullopt;
  const Step& binary = steps[1];
  const auto clamp = steps.size() == 3 ? kernels::Finish{} : loops::as_clamp(steps[2]);
  if (!binary.takes_operand() || !binary.quantization.present() || !clamp) return std::nullopt;
  // Two infinities could give a NaN, which passes through a clamp.
  if (std::max(steps[0].quantization.scale, binary.quantization.scale) > 0x1p119F)
    return std::nullopt;
  return kernels::ByteArithmetic{
      steps[0].quantization,        binary.quantization, steps.back().quantization,
      binary.kind == StepKind::mul, clamp->lower,        clamp->upper};
}

class Arithmetic final : public Computation {
 public:
  Arithmetic(map::Space space, const kernels::ByteArithmetic& how, const runtime::Cpu& cpu)
      : space_(std::move(space)),
        how_(how),
        kernel_(kernels::quantize_kernels(cpu.isa).arithmetic),
        grid_(loops::streaming_grid(space_.shape, space_.layouts[0], space_.layouts[2],
                                    cpu.l2_bytes / 8)) {
    const Index columns = space_.shape.back();
    const Index vectors =
        product(space_.shape) / columns * ceil_div(columns, kernels::copy_lanes(cpu.isa));
    needs_ = {.cycles = 4 * static_cast<double>(vectors),
              .heap_bytes = static_cast<Index>(space_.layouts.capacity() * sizeof(Layout))};
  }

  void run(const Call& call) const override {
    const Layout& input = space_.layouts[0];
    const Layout& operand = space_.layouts[1];
    const Layout& output = space_.layouts[2];
    const int row_dim = space_.shape.size() - 2;
    const loops::Grid grid = grid_.refined(call.team.size());
    call.team.for_each(grid.count(), [&](Index task, runtime::Worker&) {
      const loops::Box box = grid.box(task);
      for_each_index({box.extent.begin(), box.extent.begin() + row_dim}, [&](const Dims& index) {
        const auto first = [&](const Layout& of) {
          return of.offset(box.origin) + of.offset(index);
        };
        kernel_(
            {box.extent[row_dim], box.extent.back(), call.input(0) + first(input),
             input.strides[row_dim], 1, call.output() + first(output), output.strides[row_dim], 1},
            {call.input(1) + first(operand), operand.strides[row_dim], operand.strides.back()},
            how_);
      });
    });
  }

 private:
  map::Space space_;
  kernels::ByteArithmetic how_;
  decltype(kernels::QuantizeKernels::arithmetic) kernel_;
  loops::Grid grid_;
};

bool is_bytes_to_bytes(const Problem& problem) {
  return is_8_bit(problem.inputs[0].type()) && is_8_bit(problem.outputs[0].type());
}

constexpr std::string_view not_bytes = "the input and the output must have 8 bits";

}  // namespace

Offer plan_byte_table(const Problem& problem, const runtime::Cpu& cpu) {
  if (!is_bytes_to_bytes(problem)) return refuse(not_bytes);
  bool only_numbers = true;
  for (const TensorDesc& operand : std::span(problem.inputs).subspan(1)) {
    if (operand.element_count() == 1) continue;
    if (operand != problem.inputs[0])
      return refuse("an operand has several elements, and cannot be the input");
    only_numbers = false;
  }
  return offer<Table>(problem, cpu, only_numbers ? Offer() : plan_step_passes(problem, cpu));
}

Offer plan_byte_arithmetic(const Problem& problem, const runtime::Cpu& cpu) {
  if (!is_bytes_to_bytes(problem)) return refuse(not_bytes);
  const auto how = as_arithmetic(problem);
  if (!how) return refuse("the steps are not one 8-bit add or mul, with or without a clamp");
  map::Space space(problem.outputs[0], problem.inputs);
  const auto step = [&](int tensor) { return space.layouts[tensor].strides.back(); };
  if (std::ranges::any_of(space.layouts, [](const Layout& each) { return each.blocked(); }) ||
      step(0) != 1 || step(2) != 1 || (step(1) != 0 && step(1) != 1)) {
    return refuse("the tensors' rows are not contiguous");
  }
  return offer<Arithmetic>(std::move(space), *how, cpu);
}

}  // namespace ranvier::ops
