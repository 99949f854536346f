#include "ops/index_check.h"

#include <atomic>

#include "core/message.h"
#include "loops/strided.h"

namespace ranvier::ops {

void check_each_index(std::string_view argument, const TensorDesc& indices, const std::byte* data,
                      Index lowest, Index end) {
  for_each_index(indices.shape(), [&](const Dims& position) {
    const Index index = reinterpret_cast<const Index*>(data)[indices.offset(position)];
    if (index >= lowest && index < end) return;
    if (end == 0)
      fail(argument, " holds ", index, " at ", position, ", but there is nothing to pick");
    fail(argument, " holds ", index, " at ", position, ", but must be from ", lowest, " to ",
         end - 1);
  });
}

IndexCheck::IndexCheck(const TensorDesc& indices, Index lowest, Index end, const runtime::Cpu& cpu)
    : indices_(indices),
      layout_(indices),
      lowest_(lowest),
      end_(end),
      are_within_(kernels::range_kernel(cpu.isa)) {
  if (indices.element_count() == 0) return;
  Dims distinct = indices.shape();
  for (int dim = 0; dim < distinct.size(); ++dim) {
    if (!layout_.varies(dim)) distinct[dim] = 1;
  }
  distinct_ = loops::streaming_grid(distinct, layout_, layout_, cpu.l2_bytes / 32);
}

bool IndexCheck::passes(const std::byte* data, const runtime::Team& team) const {
  if (indices_.element_count() == 0) return true;
  std::atomic<bool> valid = true;
  team.for_each(distinct_.count(), [&](Index task, runtime::Worker&) {
    const loops::Box box = distinct_.box(task);
    // The walk wants a destination, which nothing writes.
    loops::for_each_plane(box.extent, {data, layout_, box.origin},
                          {const_cast<std::byte*>(data), layout_, box.origin},
                          [&](const kernels::Plane& plane) {
                            if (!are_within_(plane, lowest_, end_)) valid = false;
                          });
  });
  return valid;
}

void IndexCheck::enforce(std::string_view argument, const std::byte* data,
                         const runtime::Team& team) const {
  if (!passes(data, team)) check_each_index(argument, indices_, data, lowest_, end_);
}

}  // namespace ranvier::ops
