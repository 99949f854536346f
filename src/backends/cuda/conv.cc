// Convolution and transposed convolution on cuDNN. What it cannot read or fuse goes through the map
// kernel.

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "backends/cuda/builders.h"
#include "backends/cuda/cudnn.h"
#include "backends/cuda/map.h"
#include "core/overlap.h"
#include "ops/checks.h"
#include "ops/conv_transpose/conv_transpose.h"

namespace ranvier::backends::cuda {
namespace {

/// One spatial axis, with the padding that cuDNN takes and the rest that it cannot.
struct ConvAxis {
  Index stride = 1;
  Index dilation = 1;
  Index padding = 0;
  /// Zeros around the input, or for a transposed one around the result. A negative number cuts.
  Index before = 0;
  Index after = 0;
};

ConvAxis axis_of(const loops::Window& window) {
  ConvAxis axis{window.stride, window.dilation};
  const Index padded = window.input + 2 * window.before;
  if (padded >= window.span() && (padded - window.span()) / window.stride + 1 == window.output) {
    axis.padding = window.before;
  } else {
    axis.before = window.before;
    axis.after = window.after;
  }
  return axis;
}

ConvAxis axis_of(const ops::conv::TransposedAxis& given) {
  ConvAxis axis{given.stride, given.dilation};
  const Index full = (given.input - 1) * given.stride + (given.kernel - 1) * given.dilation + 1;
  // cuDNN takes the output for the input of the convolution whose gradient this is.
  const Index excess = given.output + 2 * given.before - full;
  if (excess >= 0 && excess < given.stride) {
    axis.padding = given.before;
  } else {
    axis.before = -given.before;
    axis.after = given.output + given.before - full;
  }
  return axis;
}

class ConvBuilder {
 public:
  explicit ConvBuilder(Pipeline& pipeline) : pipeline_(pipeline) {
    const Problem& problem = pipeline.problem();
    const int rank = ops::spatial_rank(problem.op);
    // cuDNN takes two or three spatial dimensions.
    const int first_axis = rank == 3 ? 0 : 1;
    const auto dims_of = [&](const TensorDesc& desc) {
      const Dims all = loops::image_dims(desc.rank(), rank);
      return rank == 3 ? all : Dims{all[0], all[1], all[3], all[4]};
    };
    dims_ = dims_of(problem.inputs[0]);
    input_ = pipeline.input(0).select(dims_);
    weights_ = pipeline.input(1).select(dims_of(problem.inputs[1]));
    output_ = pipeline.output().select(dims_);
    Dims channels = Dims::filled(dims_.size(), -1);
    channels[1] = 0;
    bias_ = pipeline.input(2).select(channels);
    channels_last_ = std::abs(output_.desc.stride(1)) == 1 && output_.desc.size(1) > 1;

    const auto set_axes = [&](const auto& each) {
      for (int axis = first_axis; axis < 3; ++axis) axes_.push_back(axis_of(each[axis]));
    };
    if (const auto* options = std::get_if<ConvTransposeOptions>(&problem.options)) {
      convolution_.transposed = true;
      convolution_.precision = options->precision;
      set_axes(ops::conv_transpose::make_axes(problem));
    } else {
      convolution_.precision = ops::options_of<ConvOptions>(problem).precision;
      set_axes(ops::conv::Geometry(problem).windows);
    }
    for (const ConvAxis& axis : axes_) {
      convolution_.stride.push_back(axis.stride);
      convolution_.dilation.push_back(axis.dilation);
      convolution_.padding.push_back(axis.padding);
    }
  }

  Refusal build() {
    if (input_.desc.element_count() == 0) return finish(zeros(pipeline_, {DataType::float32, {}}));
    if (!has_modest_options()) return "the padding, stride and dilation may not dwarf the tensors";
    convolution_.input = packed(convolution_.transposed ? input_ : framed(input_), input_.type());
    convolution_.weights = packed(weights_, weights_.type());
    if (add_fused()) return {};

    Dims shape = output_.shape();
    for (int axis = 0; convolution_.transposed && axis < axes_.size(); ++axis)
      shape[2 + axis] -= axes_[axis].before + axes_[axis].after;
    convolution_.output = pipeline_.temporary(layout(DataType::float32, shape));
    if (!convolution_.add_to(pipeline_) && !add_widened())
      return "cuDNN has no engine for this convolution";
    return finish(convolution_.transposed ? framed(convolution_.output) : convolution_.output);
  }

 private:
  TensorDesc layout(DataType type, const Dims& shape) const {
    return channels_last_ ? TensorDesc::channels_last(type, shape) : TensorDesc(type, shape);
  }

  /// With the strides that cuDNN expects also of dimensions of size 1.
  std::optional<Operand> as_packed(const Operand& operand, DataType type) {
    const TensorDesc wanted = layout(type, operand.shape());
    if (!same_arrangement(operand.desc, wanted) || !pipeline_.lends(operand)) return std::nullopt;
    return Operand{operand.place, wanted};
  }

  Operand packed(const Operand& operand, DataType type) {
    if (const std::optional<Operand> same = as_packed(operand, type)) return *same;
    return Map(operand).store(pipeline_, layout(type, operand.shape()));
  }

  /// cuDNN counts in 32 bits, and a frame is written out in full.
  bool has_modest_options() const {
    for (int dim = 2; const ConvAxis& axis : axes_) {
      const Index sizes = input_.desc.size(dim) + weights_.desc.size(dim) + output_.desc.size(dim);
      ++dim;
      if (std::max({axis.stride, axis.dilation, axis.padding}) >= Index{1} << 30 ||
          std::abs(axis.before) + std::abs(axis.after) > 4 * sizes + 4096)
        return false;
    }
    return true;
  }

  bool has_frame() const {
    return std::ranges::any_of(
        axes_, [](const ConvAxis& axis) { return axis.before != 0 || axis.after != 0; });
  }

  /// With the zeros added and the edges cut that cuDNN leaves to us.
  Operand framed(const Operand& image) {
    if (!has_frame()) return image;
    Dims shape = image.shape();
    Dims kept = image.shape();
    Dims from = Dims::filled(shape.size(), 0);
    Dims to = from;
    for (int dim = 2; dim < shape.size(); ++dim) {
      const ConvAxis& axis = axes_[dim - 2];
      shape[dim] += axis.before + axis.after;
      from[dim] = std::max<Index>(-axis.before, 0);
      to[dim] = std::max<Index>(axis.before, 0);
      kept[dim] = std::max<Index>(std::min(kept[dim] - from[dim], shape[dim] - to[dim]), 0);
    }
    const Operand inside = image.seen_as(kept, image.desc.strides(), image.desc.offset(from));
    if (kept == shape) return inside;
    const Operand result = zeros(pipeline_, layout(image.type(), shape));
    Map(inside).store(pipeline_,
                      result.seen_as(kept, result.desc.strides(), result.desc.offset(to)));
    return result;
  }

  /// Tries to leave nothing for the map kernel.
  bool add_fused() {
    const std::optional<Fusion> fusion = Fusion::of(pipeline_);
    if (!fusion || (fusion->residual.present() && !pipeline_.lends(fusion->residual))) return false;
    if (convolution_.transposed && has_frame()) return false;
    const std::optional<Operand> output = as_packed(output_, output_.type());
    if (!output) return false;
    Convolution fused = convolution_;
    fused.output = *output;
    fused.fusion = *fusion;
    if (bias_.present()) fused.bias = packed(bias_, bias_.type());
    if (fused.add_to(pipeline_)) return true;
    if (!std::exchange(fused.fusion.relu, false) || !fused.add_to(pipeline_)) return false;
    add_relu_in_place(pipeline_, *output);
    return true;
  }

  /// For 16-bit operands that no engine sums into float32. TF32 holds them exactly.
  bool add_widened() {
    if (input_.type() == DataType::float32) return false;
    convolution_.input = packed(convolution_.input, DataType::float32);
    convolution_.weights = packed(convolution_.weights, DataType::float32);
    convolution_.precision = Precision::tf32;
    return convolution_.add_to(pipeline_);
  }

  Refusal finish(const Operand& sums) {
    Map(sums).add(bias_).apply_steps(pipeline_, dims_).store(pipeline_, output_);
    return {};
  }

  Pipeline& pipeline_;
  Dims dims_;  // The images' dimensions among the problem's.
  Operand input_;
  Operand weights_;
  Operand bias_;
  Operand output_;
  bool channels_last_;
  InlineVector<ConvAxis, 3> axes_;
  Convolution convolution_{};
};

}  // namespace

Refusal build_conv(Pipeline& pipeline) { return ConvBuilder(pipeline).build(); }

}  // namespace ranvier::backends::cuda
