#include "ops/pool/geometry.h"

#include <algorithm>

#include "ops/checks.h"

namespace ranvier::ops::pool {
namespace {

using kernels::PoolReduction;

PoolReduction reduction_of(Operator op, bool return_indices) {
  if (name(op).find("max") != std::string_view::npos) {
    return return_indices ? PoolReduction::max_with_index : PoolReduction::max;
  }
  if (return_indices) fail("return_indices is true, but an average has no indices");
  return PoolReduction::average;
}

void resolve_adaptive(const AdaptivePoolOptions& options, Geometry& geometry) {
  check_per_axis("output_size", options.output_size, geometry.rank, 0);
  for (int index = 0; index < geometry.rank; ++index) {
    PoolWindow& axis = geometry.axes[geometry.first_axis() + index];
    axis.output = options.output_size[index];
    axis.adaptive = axis.output == 0 || axis.input % axis.output != 0;
    if (!axis.adaptive) axis.stride = axis.kernel = axis.input / axis.output;
  }
}

PoolWindow sliding_window(const PoolOptions& options, int index, Index input, Index stride) {
  // Ceil mode lets the last window overhang by less than a stride. "Same" padding leaves no need.
  const bool given = options.padding.mode == PaddingMode::given;
  const Index overhang = options.ceil_mode && given ? stride - 1 : 0;
  Padding padding = options.padding;
  padding.after = padding.after[index] + overhang;
  PoolWindow window{loops::make_window(index, input, options.kernel_size[index], stride,
                                       options.dilation[index], padding)};
  window.after -= overhang;

  if (window.before + window.after > window.span() ||
      std::max(window.before, window.after) >= window.span()) {
    fail("padding is ", window.before, " before and ", window.after, " after spatial dimension ",
         index, ", but a kernel that spans ", window.span(),
         " allows that much in all, and less on one side");
  }
  // No window starts after the input.
  window.output = std::min(window.output, ceil_div(input + window.before, window.stride));
  return window;
}

void resolve_sliding(const PoolOptions& options, Geometry& geometry) {
  const PerAxis& stride = options.stride.values.empty() ? options.kernel_size : options.stride;
  check_per_axis("kernel_size", options.kernel_size, geometry.rank, 1);
  check_per_axis("stride", stride, geometry.rank, 1);
  check_per_axis("dilation", options.dilation, geometry.rank, 1);
  check_per_axis("padding", options.padding.before, geometry.rank, 0);
  check_per_axis("padding", options.padding.after, geometry.rank, 0);
  for (int index = 0; index < geometry.rank; ++index) {
    PoolWindow& axis = geometry.axes[geometry.first_axis() + index];
    axis = sliding_window(options, index, axis.input, stride[index]);
  }
  geometry.counts_padding = options.count_include_pad;
  geometry.divisor = options.divisor_override;
}

}  // namespace

Geometry::Geometry(const Problem& problem)
    : rank(spatial_rank(problem.op)), channel_dim(ops::channel_dim(problem.inputs[0], rank)) {
  const TensorDesc& input = problem.inputs[0];
  for (int axis = first_axis(); axis < 3; ++axis) {
    axes[axis].input = input.size(dim(axis));
    if (axes[axis].input == 0) {
      fail("input has the shape ", input.shape(), ", but no spatial dimension may be empty");
    }
  }
  if (name(problem.op).starts_with("adaptive")) {
    const auto& options = options_of<AdaptivePoolOptions>(problem);
    reduction = reduction_of(problem.op, options.return_indices);
    resolve_adaptive(options, *this);
  } else {
    const auto& options = options_of<PoolOptions>(problem);
    reduction = reduction_of(problem.op, options.return_indices);
    if (reduction != PoolReduction::average && options.divisor_override != 0) {
      fail("divisor_override is ", options.divisor_override, ", but only an average has a divisor");
    }
    resolve_sliding(options, *this);
  }
}

double Geometry::window_size() const {
  double size = 1;
  for (const PoolWindow& axis : axes) {
    size *= static_cast<double>(axis.adaptive ? axis.input / axis.output + 1
                                              : std::min(axis.kernel, axis.input));
  }
  return size;
}

}  // namespace ranvier::ops::pool
