#include "ops/norm/frame.h"

#include <utility>

namespace ranvier::ops::norm {
namespace {

/// Rows shorter than this would leave most of a vector idle, and are worth transposing.
constexpr Index fewest_columns = 6;

bool runs_along_lines(const Norm& norm, Index dim) {
  return norm.over == Norm::Over::last_dims
             ? dim >= norm.first_normalized && dim <= norm.last_normalized
             : dim > 1;
}

/// The dimensions that are longer than 1, outermost first.
Dims moving_dims(const TensorDesc& input) {
  Dims order;
  for (const Index dim : storage_order(input)) {
    if (input.size(static_cast<int>(dim)) > 1) order.push_back(dim);
  }
  return order;
}

}  // namespace

std::optional<Index> Axis::stride(const Layout& layout, Index idle) const {
  if (dims.empty()) return idle;
  const Index innermost = layout.strides[static_cast<int>(dims.back())];
  Layout merged = layout;
  lay_out(merged, innermost);
  return merged == layout ? std::optional(innermost) : std::nullopt;
}

void Axis::lay_out(Layout& layout, Index stride) const {
  for (int i = dims.size() - 1; i >= 0; --i) {
    layout.strides[static_cast<int>(dims[i])] = stride;
    // Past the limit it matches no tensor's stride.
    if (__builtin_mul_overflow(stride, sizes[i], &stride)) stride = 2 * max_size;
  }
}

Frame::Frame(const TensorDesc& input, const Norm& norm) {
  const Dims order = moving_dims(input);
  Index innermost = order.empty() ? 0 : order.back();
  if (input.blocked()) innermost = input.blocks().back().dim;
  lines_are_rows = runs_along_lines(norm, innermost);
  arrange(input, norm, order, false);

  if (columns.size() < fewest_columns && rows.size() > 4 * columns.size()) {
    Frame transposed = *this;
    transposed.lines_are_rows = !lines_are_rows;
    transposed.arrange(input, norm, order, true);
    if (transposed.columns.size() > columns.size()) *this = transposed;
  }
}

Frame Frame::of_rows(const TensorDesc& input, const Norm& norm) {
  Frame frame;
  frame.arrange(input, norm, moving_dims(input), false);
  return frame;
}

void Frame::arrange(const TensorDesc& input, const Norm& norm, const Dims& order, bool transposes) {
  const bool by_last_dims = norm.over == Norm::Over::last_dims;
  // Where lines are columns, images that share their statistics are just more rows.
  const bool joins_images =
      !lines_are_rows && (norm.over != Norm::Over::group || !norm.computes_statistics);
  // A layer norm's lines may lie on both sides of its normalized dimensions.
  const bool stacks_lines = by_last_dims && !lines_are_rows && !transposes;
  stack = rows = columns = {};
  Axis& across = lines_are_rows ? rows : columns;
  Axis& along = lines_are_rows ? columns : rows;
  for (const Index dim : order) {
    Axis* axis = runs_along_lines(norm, dim) ? &along : &across;
    if (!by_last_dims && dim == 0) axis = joins_images ? &along : &stack;
    if (stacks_lines && axis == &along && along.dims.empty()) stack = std::exchange(across, {});
    axis->dims.push_back(dim);
    axis->sizes.push_back(input.size(static_cast<int>(dim)));
  }
}

}  // namespace ranvier::ops::norm
