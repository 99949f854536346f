#include "loops/finisher.h"

#include <algorithm>
#include <array>

#include "core/steps.h"
#include "loops/copy.h"
#include "loops/foresee.h"

namespace ranvier::loops {
namespace {

constexpr int bias_input = 2;

/// Calls `visit` on planes whose destination has a column stride of 1. A box that is one column
/// wide has lost that stride, so each of its elements becomes a row.
template <class Visit>
void with_unit_columns(const kernels::Plane& plane, Index source_bytes, const Visit& visit) {
  if (plane.destination_column_stride == 1) return visit(plane);
  for (Index row = 0; row < plane.rows; ++row) {
    visit(
        {plane.columns, 1,
         static_cast<const std::byte*>(plane.source) + row * plane.source_row_stride * source_bytes,
         plane.source_column_stride, 1,
         static_cast<float*>(plane.destination) + row * plane.destination_row_stride,
         plane.destination_column_stride, 1});
  }
}

bool is_plain_sum(const Step& step) {
  const bool sums = step.kind == StepKind::add || step.kind == StepKind::accumulate;
  return sums && step.scale == 1 && !step.quantization.present();
}

void convert(kernels::QuantizeKernels::Convert kernel, const kernels::Plane& plane,
             const Quantization& by) {
  const auto zero_point = static_cast<float>(by.zero_point);
  kernel(plane, {by.dtype, &by.scale, &zero_point});
}

}  // namespace

std::optional<kernels::Finish> as_clamp(const Step& step) {
  if (step.kind != StepKind::activation) return std::nullopt;
  const ActivationFn& activation = step.activation;
  if (activation.kind == Activation::relu) return kernels::Finish{.clamps = true, .lower = 0};
  if (activation.kind == Activation::clip && activation.alpha <= activation.beta)
    return kernels::Finish{.clamps = true, .lower = activation.alpha, .upper = activation.beta};
  return std::nullopt;
}

bool lie_alike(const Layout& a, const Layout& b, const Dims& shape) {
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] > 1 && a.strides[dim] != b.strides[dim]) return false;
  }
  return !a.blocked() && !b.blocked();
}

kernels::Plane in_destination(kernels::Plane plane) {
  plane.source = plane.destination;
  plane.source_row_stride = plane.destination_row_stride;
  plane.source_column_stride = plane.destination_column_stride;
  return plane;
}

Finisher::Finisher(const Problem& problem, Isa isa, const Frame& frame)
    : isa_(isa),
      bytes_(&kernels::quantize_kernels(isa)),
      column_dim_(frame.column_dim),
      output_(Layout(problem.outputs[0]).select(frame.dims)) {
  const TensorDesc& output = problem.outputs[0];
  const Dims shape = select(output.shape(), frame.dims);
  if (shape[column_dim_] == 1) output_.strides[column_dim_] = 1;
  if (output_.type == DataType::int32) output_.type = DataType::float32;
  const bool in_rows = !output_.blocked() && output_.strides[column_dim_] == 1;
  buffered_ = output_.type != DataType::float32 || !in_rows;

  const Steps steps(problem.options);
  quantizes_rows_ = in_rows && steps.output_quantization().present();
  const auto plan_steps = [&] {
    const auto add = [&](const Pass& pass) { append(pass, shape, frame.kernel_finishes); };
    if (frame.bias.type != DataType::none) add({Step::add(), bias_input, frame.bias});
    steps.for_each(steps.first_operand(problem.inputs), [&](const Step& step, int input) {
      if (step.takes_operand()) {
        add({step, input,
             Layout::broadcast(problem.inputs[input], output.rank()).select(frame.dims)});
      } else if (step.kind == StepKind::accumulate) {
        add({step, own_output, output_});
      } else {
        add({step});
      }
    });
  };
  plan_steps();

  // A pass comes after the values are written, so they cannot go over an operand that it reads.
  // Any operand that lies as the output does may turn out to be the output.
  const auto may_be_output = [&](const Pass& pass) {
    const bool own_input = pass.input == bias_input && frame.bias.type != DataType::none;
    return pass.has_operand() && !own_input && lies_as_output(pass.operand, shape);
  };
  if (!buffered_ && std::ranges::any_of(passes_, may_be_output)) {
    buffered_ = true;
    bias_input_ = addend_input_ = nothing;
    clamp_ = {};
    passes_.clear();
    plan_steps();
  }
  if (frame.kernel_finishes) ending_ = find_ending(shape);
}

void Finisher::append(Pass pass, const Dims& shape, bool kernel_finishes) {
  const StepKind kind = pass.step.kind;
  if (kind == StepKind::activation) {
    if (pass.step.activation.kind == Activation::none) return;
    pass.activation = kernels::activation_kernel(isa_, pass.step.activation);
  } else if (pass.has_operand()) {
    pass.combine = kernels::combine_kernel(isa_, kind);
    if (kind != StepKind::accumulate) pass.step.scale = 1;
  } else if (kind == StepKind::dequantize && !passes_.empty() &&
             passes_.back().step.kind == StepKind::quantize && !passes_.back().back.present()) {
    passes_.back().back = pass.step.quantization;
    return;
  }
  if (!kernel_finishes || !passes_.empty() || !fuse(pass, shape)) passes_.push_back(pass);
}

std::optional<Finisher::Ending> Finisher::find_ending(const Dims& shape) const {
  if (size_of(output_.type) != 2 || output_.blocked() || output_.strides[column_dim_] != 1)
    return std::nullopt;
  if (passes_.empty()) return Ending{};
  const Pass& residual = passes_.front();
  const auto clamp = passes_.size() == 1 ? kernels::Finish{} : as_clamp(passes_.back().step);
  if (passes_.size() > 2 || !clamp || clamp_.clamps || !is_plain_sum(residual.step) ||
      !lies_as_output(residual.operand, shape)) {
    return std::nullopt;
  }
  return Ending{residual.input, *clamp};
}

bool Finisher::lies_as_output(const Layout& operand, const Dims& shape) const {
  return operand.type == output_.type && lie_alike(operand, output_, shape);
}

bool Finisher::fuse(const Pass& pass, const Dims& shape) {
  if (clamp_.clamps) return false;
  if (const auto clamp = as_clamp(pass.step)) {
    clamp_ = *clamp;
    return true;
  }
  if (!is_plain_sum(pass.step) || addend_input_ != nothing) return false;

  bool per_column = pass.operand.type == DataType::float32 && !pass.operand.blocked();
  for (int dim = 0; dim < shape.size(); ++dim) {
    per_column &= shape[dim] == 1 || pass.operand.strides[dim] == (dim == column_dim_ ? 1 : 0);
  }
  const bool as_output = lies_as_output(pass.operand, shape);
  // A bias is read when the sum is done, by which time the output holds part of that sum.
  const bool may_be_output = as_output && pass.input != bias_input;
  if (per_column && bias_input_ == nothing && !may_be_output) {
    bias_input_ = pass.input;
    return true;
  }
  if (as_output && !buffered_) addend_input_ = pass.input;
  return addend_input_ != nothing;
}

double Finisher::cycles(double elements) const {
  const double per_pass = 4 * elements / kernels::copy_lanes(isa_);
  const bool copies = buffered_ && !quantizes_rows_;
  return per_pass * passes() + (copies ? copy_cycles(isa_, elements, output_, column_dim_) : 0);
}

Layout Finisher::values_layout(const Dims& largest) const {
  return buffered_ ? Layout::dense(DataType::float32, largest, column_dim_) : output_;
}

Finisher::Target Finisher::target(const runtime::Call& call, const Dims& origin,
                                  float* buffer) const {
  const Index column = origin[column_dim_];
  if (buffered_) return {buffer, fused(call).moved(0, column)};
  return Target{call.output<float>(), fused(call)}.moved(output_.offset(origin) - column, column);
}

void Finisher::foresee(kernels::Lookahead& lookahead, const runtime::Call& call,
                       const Box& box) const {
  const int addend = ending_ ? ending_->addend_input : addend_input_;
  if (addend >= 0) loops::foresee(lookahead, box.extent, {call.input(addend), output_, box.origin});
  loops::foresee(lookahead, box.extent, {call.output(), output_, box.origin});
}

void Finisher::finish(const runtime::Call& call, const Box& box, const Source& source,
                      float* values, const Layout& layout) const {
  // A leading pass with no operand reads the source itself, which saves a copy.
  const DataType type = source.layout->type;
  const Pass* const first = passes_.empty() || passes_[0].has_operand() ? nullptr : passes_.data();
  const bool from_bytes =
      first != nullptr && first->step.kind == StepKind::dequantize && size_of(type) == 1;
  const bool direct = from_bytes || (first != nullptr && type == DataType::float32);
  if (direct && passes_.size() == 1 && store_bytes(call, box, source)) return;
  const kernels::CopyKernel copy_plane = kernels::copy_kernel(isa_, type, DataType::float32);
  for_each_plane(box.extent, source, {values, layout}, [&](kernels::Plane plane) {
    if (from_bytes && plane.source_column_stride == 1 && plane.destination_column_stride == 1) {
      convert(bytes_->dequantize, plane, first->step.quantization);
      return;
    }
    if (!direct || from_bytes || plane.source_column_stride != 1) {
      copy_plane({plane});
      plane = in_destination(plane);
    }
    if (direct) transform(*first, plane);
  });
  finish_from(direct ? 1 : 0, call, box, values, layout);
}

void Finisher::finish_from(std::size_t first_pass, const runtime::Call& call, const Box& box,
                           float* values, const Layout& layout) const {
  for (const Pass& pass : std::span(passes_).subspan(first_pass)) {
    if (&pass == &passes_.back() && store_bytes(call, box, {values, layout})) return;
    if (pass.has_operand()) {
      const void* const operand = pass.input == own_output ? call.output() : call.input(pass.input);
      for_each_plane(box.extent, {operand, pass.operand, box.origin}, {values, layout},
                     [&](const kernels::Plane& plane) { combine(pass, plane); });
    } else {
      for_each_plane(box.extent, {values, layout}, {values, layout},
                     [&](const kernels::Plane& plane) { transform(pass, plane); });
    }
  }
  if (buffered_) copy(isa_, box.extent, {values, layout}, {call.output(), output_, box.origin});
}

bool Finisher::store_bytes(const runtime::Call& call, const Box& box, const Source& floats) const {
  if (!quantizes_rows_ || box.extent[column_dim_] == 1 || floats.layout->blocked() ||
      floats.layout->strides[column_dim_] != 1) {
    return false;
  }
  for_each_plane(box.extent, floats, {call.output(), output_, box.origin},
                 [&](const kernels::Plane& plane) {
                   convert(bytes_->quantize, plane, passes_.back().step.quantization);
                 });
  return true;
}

void Finisher::transform(const Pass& pass, const kernels::Plane& whole) const {
  const Step& step = pass.step;
  with_unit_columns(whole, sizeof(float), [&](const kernels::Plane& plane) {
    if (step.kind == StepKind::quantize) {
      bytes_->round(plane, step.quantization, pass.back);
    } else if (step.kind == StepKind::dequantize) {
      convert(bytes_->dequantize_floats, plane, step.quantization);
    } else {
      pass.activation(plane, step.activation.alpha, step.activation.beta);
    }
  });
}

void Finisher::combine(const Pass& pass, const kernels::Plane& whole) const {
  const Index source_bytes = size_of(pass.operand.type);
  with_unit_columns(whole, source_bytes, [&](const kernels::Plane& plane) {
    const bool plain = plane.source_column_stride == 0 || plane.source_column_stride == 1;
    if (plain && pass.operand.type == DataType::float32) {
      pass.combine(plane, pass.step.scale);
      return;
    }
    const Quantization& quantization = pass.step.quantization;
    if (quantization.present() && plane.source_column_stride == 1) {
      (pass.step.kind == StepKind::mul ? bytes_->multiply : bytes_->add)(plane, quantization);
      return;
    }

    // Any other operand is first gathered, a piece at a time.
    constexpr Index piece_rows = 16;
    constexpr Index piece_columns = 128;
    alignas(64) std::array<float, piece_rows * piece_columns> piece;  // NOLINT(*-member-init)
    const kernels::CopyKernel gather =
        kernels::copy_kernel(isa_, pass.operand.type, DataType::float32);
    for (Index row = 0; row < plane.rows; row += piece_rows) {
      for (Index column = 0; column < plane.columns; column += piece_columns) {
        const Index rows = std::min(piece_rows, plane.rows - row);
        const Index columns = std::min(piece_columns, plane.columns - column);
        const Index offset = row * plane.source_row_stride + column * plane.source_column_stride;
        const kernels::Plane part{
            rows,
            columns,
            static_cast<const std::byte*>(plane.source) + offset * source_bytes,
            plane.source_row_stride,
            plane.source_column_stride,
            piece.data(),
            piece_columns,
            1};
        gather({part});
        if (quantization.present())
          convert(bytes_->dequantize_floats, in_destination(part), quantization);
        pass.combine(
            {rows, columns, piece.data(), piece_columns, 1,
             static_cast<float*>(plane.destination) + row * plane.destination_row_stride + column,
             plane.destination_row_stride, 1},
            pass.step.scale);
      }
    }
  });
}

}  // namespace ranvier::loops
