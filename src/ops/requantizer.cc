#include "ops/requantizer.h"

#include <algorithm>
#include <limits>
#include <span>

#include "core/steps.h"
#include "loops/copy.h"
#include "ops/checks.h"
#include "ops/quantized.h"

namespace ranvier::ops {
namespace {

/// The kernel reads a panel's terms to the end of its last vector.
constexpr Index spare_columns = 16;

/// Reads a list of steps from its start.
class StepReader {
 public:
  explicit StepReader(const Problem& problem) {
    Steps(problem.options).for_each(0, [&](const Step& step, int) { steps_.push_back(step); });
  }

  bool done() const { return next_ == steps_.size(); }

  /// The next step's quantization if it is of this kind, and else none.
  Quantization take(StepKind kind) {
    if (done() || steps_[next_].kind != kind || !steps_[next_].quantization.present()) return {};
    return steps_[next_++].quantization;
  }

  struct Bounds {
    float lower = -std::numeric_limits<float>::infinity();
    float upper = std::numeric_limits<float>::infinity();

    /// In steps of `to` from its zero point, and within its type.
    Bounds in_units(const Quantization& to) const {
      const auto level = [&](float bound) {
        return std::clamp(bound / to.scale, static_cast<float>(lowest_of(to.dtype) - to.zero_point),
                          static_cast<float>(highest_of(to.dtype) - to.zero_point));
      };
      return {level(lower), level(upper)};
    }
  };
  Bounds take_clamp() {
    const auto clamp = done() ? std::nullopt : loops::as_clamp(steps_[next_]);
    if (!clamp) return {};
    ++next_;
    return {clamp->lower, clamp->upper};
  }

 private:
  InlineVector<Step, max_epilogue_steps> steps_;
  int next_ = 0;
};

}  // namespace

Requantizer::Requantizer(const Problem& problem, Isa isa, const loops::Finisher::Frame& frame,
                         DataType input_type)
    : problem_(&problem),
      isa_(isa),
      column_dim_(frame.column_dim),
      columns_(select(problem.outputs[0].shape(), frame.dims)[frame.column_dim]),
      output_(Layout(problem.outputs[0]).select(frame.dims)),
      input_shift_(
          static_cast<std::int32_t>(lowest_of(input_type) - lowest_of(problem.inputs[0].type()))),
      kernel_(kernels::requantize_kernel(isa)) {
  stores_output_ = plan_steps(frame);
  runtime::ScratchLayout shared;
  zeros_ = shared.reserve<Zeros>(1);
  multipliers_ = shared.reserve<float>(columns_ + spare_columns);
  biases_ = shared.reserve<float>(columns_ + spare_columns);
  weight_zeros_ = shared.reserve<std::int32_t>(columns_ + spare_columns);
  shared_bytes_ = shared.bytes();
}

/// Matches `clamp? quantize`, or `clamp? (quantize dequantize)? add? clamp? quantize`.
bool Requantizer::plan_steps(const loops::Finisher::Frame& frame) {
  const Quantization last = Steps(problem_->options).output_quantization();
  if (!last.present() || output_.blocked() || (columns_ > 1 && output_.strides[column_dim_] != 1))
    return false;
  StepReader reader(*problem_);
  StepReader::Bounds bounds = reader.take_clamp();
  const Quantization first = reader.take(StepKind::quantize);
  if (first.present()) bounds = bounds.in_units(first);
  const float scale = first.present() ? first.scale : 1;
  steps_ = {.lower = bounds.lower,
            .upper = bounds.upper,
            .continues = !reader.done(),
            .rounds_first = first.present(),
            .rescale = scale / last.scale,
            .zero_point = static_cast<std::uint8_t>(last.zero_point)};
  if (steps_.continues) {
    if (reader.take(StepKind::dequantize) != first) return false;
    const Quantization addend = reader.take(StepKind::add);
    const StepReader::Bounds second = reader.take_clamp().in_units(last);
    if (!reader.take(StepKind::quantize).present() || !reader.done()) return false;
    steps_.second_lower = second.lower;
    steps_.second_upper = second.upper;
    if (addend.present()) {
      const TensorDesc& output = problem_->outputs[0];
      const Layout layout =
          Layout::broadcast(problem_->inputs.back(), output.rank()).select(frame.dims);
      if (!loops::lie_alike(layout, output_, select(output.shape(), frame.dims))) return false;
      addend_input_ = static_cast<int>(problem_->inputs.size()) - 1;
      steps_.addend_scale = addend.scale / last.scale;
      steps_.addend_flip = addend.dtype == DataType::int8 ? 0x80 : 0;
      steps_.shift =
          static_cast<float>(lowest_of(addend.dtype) - addend.zero_point) * steps_.addend_scale;
    }
  }
  output_scale_ = scale;
  return true;
}

bool Requantizer::shifts_input() const {
  return *this && (input_shift_ != 0 || problem_->inputs[input_zero_point_input].present());
}

Index Requantizer::row_bytes(Index rows) const {
  if (!*this || (!per_row(input_scale_input) && !per_row(input_zero_point_input))) return 0;
  return rows * static_cast<Index>(sizeof(float) + sizeof(std::int32_t));
}

/// `count` values of an input that has that many, or one, or none.
template <class T>
void Requantizer::read(const Call& call, int input, Index count, T* values, T otherwise) const {
  const TensorDesc& desc = problem_->inputs[input];
  if (!desc.present()) {
    std::fill_n(values, count, otherwise);
    return;
  }
  const Layout given =
      desc.element_count() == 1 ? Layout(desc.type(), {0}) : Layout(desc).select({desc.rank() - 1});
  loops::copy(isa_, {count}, {call.input(input), given}, {values, Layout(data_type_of<T>, {1})});
}

void Requantizer::prepare(const Call& call) const {
  if (!*this) return;
  const auto terms = [&](auto slot) {
    std::fill_n(slot.in(call.shared) + columns_, spare_columns, 0);
    return std::span(slot.in(call.shared), static_cast<std::size_t>(columns_));
  };
  Zeros& zeros = *zeros_.in(call.shared) = {};
  if (!per_row(input_zero_point_input)) read(call, input_zero_point_input, 1, &zeros.input, 0);
  zeros.input += input_shift_;

  const DataType weights = problem_->inputs[weights_input].type();
  if (weights == DataType::uint8 || problem_->inputs[weight_zero_point_input].present()) {
    const std::span weight_zeros = terms(weight_zeros_);
    read(call, weight_zero_point_input, columns_, weight_zeros.data(), 0);
    const std::int32_t shift = weights == DataType::uint8 ? 128 : 0;
    std::int32_t any = 0;
    for (std::int32_t& zero : weight_zeros) any |= zero -= shift;
    zeros.any_weight = any != 0;
  }
  if (!problem_->inputs[input_scale_input].present()) return;

  float input_scale = 1;
  if (!per_row(input_scale_input)) read(call, input_scale_input, 1, &input_scale, 1.0F);
  const std::span multipliers = terms(multipliers_);
  const std::span biases = terms(biases_);
  read(call, weight_scale_input, columns_, multipliers.data(), 1.0F);
  read(call, product_bias_input, columns_, biases.data(), 0.0F);
  const float factor = input_scale / output_scale_;
  for (float& multiplier : multipliers) multiplier *= factor;
  if (problem_->inputs[product_bias_input].type() == DataType::int32) {
    std::ranges::transform(biases, multipliers, biases.begin(), std::multiplies());
  } else {
    const float inverse = 1 / output_scale_;
    for (float& bias : biases) bias *= inverse;
  }
}

kernels::IntegerEnding Requantizer::at(const Call& call, const loops::Box& box,
                                       std::byte* row_scratch) const {
  if (!*this) return {};
  const Index column = box.origin[column_dim_];
  const Zeros& zeros = *zeros_.in(call.shared);
  kernels::IntegerEnding ending{.steps = steps_, .requantize = kernel_, .input_zero = zeros.input};
  if (zeros.any_weight) ending.weight_zeros = weight_zeros_.in(call.shared) + column;
  if (problem_->inputs[input_scale_input].present()) {
    ending.multipliers = multipliers_.in(call.shared) + column;
    ending.biases = biases_.in(call.shared) + column;
  }
  if (stores_output_) {
    const Index offset = output_.offset(box.origin);
    ending.bytes = call.output<std::uint8_t>() + offset;
    if (addend_input_ >= 0) ending.addend = call.input<std::uint8_t>(addend_input_) + offset;
  }

  Dims rows = box.extent;
  rows[column_dim_] = 1;
  const auto list = [&]<class T>(int input, const T*& values) {
    if (!per_row(input)) return;
    const Layout layout = Layout::broadcast(problem_->inputs[input], rows.size());
    loops::copy(isa_, rows, {call.input(input), layout, box.origin},
                {row_scratch, Layout::dense(data_type_of<T>, rows, column_dim_)});
    values = reinterpret_cast<const T*>(row_scratch);
    row_scratch += product(rows) * Index{sizeof(T)};
  };
  list(input_scale_input, ending.row_scales);
  list(input_zero_point_input, ending.row_zeros);
  return ending;
}

}  // namespace ranvier::ops
