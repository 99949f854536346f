#include "ops/movement/rearrangement.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "ops/reference.h"

namespace ranvier::ops {
namespace {

/// Whether each span of `outer` is, with the whole of `inner`, one loop.
bool continues(const Axis& outer, const Axis& inner) {
  const auto follows = [&](Index outer_stride, Index inner_stride) {
    return outer_stride == inner_stride * inner.size();
  };
  return inner.whole() && follows(outer.output_stride, inner.output_stride) &&
         std::ranges::all_of(outer.spans, [](const Span& span) { return span.step == 1; }) &&
         std::ranges::equal(outer.strides, inner.strides, follows);
}

void absorb(Axis& inner, std::vector<Span> outer_spans) {
  const Index size = inner.size();
  for (Span& span : outer_spans) {
    span.count *= size;
    span.first *= size;
    span.start *= size;
  }
  inner.spans = std::move(outer_spans);
}

}  // namespace

void simplify(Rearrangement& rearrangement, int source_count) {
  std::vector<Axis>& axes = rearrangement.axes;
  for (Axis& axis : axes) {
    axis.strides.resize(source_count);
    std::erase_if(axis.spans, [](const Span& span) { return span.count == 0; });
    for (Index start = 0; Span& span : axis.spans) {
      span.start = start;
      start += span.count;
      if (span.count == 1) span.step = 1;
    }
  }
  std::erase_if(axes, [](const Axis& axis) { return axis.whole() && axis.size() == 1; });
  // An axis with one position only moves the start, and must not come between others.
  std::ranges::sort(axes, {}, [](const Axis& axis) {
    return axis.size() == 1 ? -max_size : -std::abs(axis.output_stride);
  });
  for (Index outer = std::ssize(axes) - 2; outer >= 0; --outer) {
    if (!continues(axes[outer], axes[outer + 1])) continue;
    absorb(axes[outer + 1], std::move(axes[outer].spans));
    axes.erase(axes.begin() + outer);
  }
  if (axes.empty()) axes.push_back({1, std::vector<Index>(source_count), {{1}}});
}

bool is_channels_last(const TensorDesc& desc) {
  if (desc.rank() < 4 || desc.rank() > 5 || desc.blocked() || desc.element_count() == 0)
    return false;
  const Index channel_stride = std::abs(desc.stride(1));
  Index reach = channel_stride * desc.size(1);
  for (int dim = desc.rank() - 1; dim >= 2; --dim) {
    if (std::abs(desc.stride(dim)) < reach) return false;
    reach = std::abs(desc.stride(dim)) * desc.size(dim);
  }
  // An image of one element is in both layouts, and counts as row-major.
  return channel_stride != 0 && reach != channel_stride && std::abs(desc.stride(0)) >= reach;
}

void move_element(const std::byte* from, DataType from_type, Index from_offset, std::byte* to,
                  DataType to_type, Index to_offset) {
  const Index size = size_of(from_type);
  if (from_type == to_type && from_type != DataType::boolean) {
    std::memmove(to + to_offset * size, from + from_offset * size, size);
  } else if (from_type == DataType::int64) {
    // By way of a double it would round twice.
    const Index value = reinterpret_cast<const Index*>(from)[from_offset];
    store_element(to, to_type, to_offset, static_cast<float>(value));
  } else {
    store_element(to, to_type, to_offset, load_element(from, from_type, from_offset));
  }
}

}  // namespace ranvier::ops
