#include "ops/norm/frame.h"

#include <utility>

namespace ranvier::ops::norm {
namespace {

/// Rows shorter than this would leave most of a vector idle, and are worth transposing.
constexpr Index fewest_columns = 6;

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
  const bool by_last_dims = norm.over == Norm::Over::last_dims;
  const auto runs_along_lines = [&](Index dim) {
    return by_last_dims ? dim >= norm.first_normalized : dim > 1;
  };
  Dims order;
  for (const Index dim : storage_order(input)) {
    if (input.size(static_cast<int>(dim)) > 1) order.push_back(dim);
  }
  Index innermost = order.empty() ? 0 : order.back();
  if (input.blocked()) innermost = input.blocks().back().dim;
  lines_are_rows = runs_along_lines(innermost);

  // Where lines are columns, a batch norm's images and a window's are just more rows.
  const bool joins_images = norm.over == Norm::Over::batch || norm.over == Norm::Over::window ||
                            !norm.computes_statistics;
  const auto arrange = [&](bool transposed) {
    stack = rows = columns = {};
    Axis& lines = lines_are_rows ? rows : columns;
    Axis& along = lines_are_rows ? columns : rows;
    for (const Index dim : order) {
      Axis* axis = runs_along_lines(dim) ? &along : &lines;
      if (!by_last_dims && dim == 0) axis = joins_images && !lines_are_rows ? &along : &stack;
      // A layer norm's lines that lie on both sides of its normalized dimensions.
      if (by_last_dims && !lines_are_rows && !transposed && axis == &along && along.dims.empty())
        stack = std::exchange(lines, {});
      axis->dims.push_back(dim);
      axis->sizes.push_back(input.size(static_cast<int>(dim)));
    }
  };
  arrange(false);
  if (columns.size() < fewest_columns && rows.size() > 4 * columns.size()) {
    const Frame first = *this;
    lines_are_rows = !lines_are_rows;
    arrange(true);
    if (columns.size() <= first.columns.size()) *this = first;
  }
}

}  // namespace ranvier::ops::norm
