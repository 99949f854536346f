#pragma once

#include <cstddef>

#include "loops/copy.h"
#include "loops/grid.h"
#include "runtime/scratch.h"

namespace ranvier::loops {

/// Shows the boxes of a tensor to a kernel that needs bytes or float32, contiguous along the last
/// dimension: where they lie if it can, and else in a buffer.
class Stage {
 public:
  Stage(const Layout& layout, const Dims& largest, runtime::ScratchLayout& scratch)
      : layout_(layout), seen_(layout) {
    const DataType type = size_of(layout.type) == 1 ? layout.type : DataType::float32;
    copies_ = layout.type != type || layout.blocked() ||
              (layout.strides.back() != 1 && largest.back() > 1);
    if (!copies_) return;
    seen_ = Layout::dense(type, largest, largest.size() - 1);
    buffer_ = scratch.reserve<std::byte>(product(largest) * size_of(type));
  }

  const Layout& seen() const { return seen_; }
  bool copies() const { return copies_; }

  /// The box's first element.
  const std::byte* read(Isa isa, const std::byte* data, const Box& box, std::byte* scratch) const {
    if (!copies_) return data + offset(box);
    copy(isa, box.extent, {data, layout_, box.origin}, {buffer_.in(scratch), seen_});
    return buffer_.in(scratch);
  }

  /// Calls `fill(the box's first element)` to write it.
  template <class Fill>
  void write(Isa isa, std::byte* data, const Box& box, std::byte* scratch, const Fill& fill) const {
    fill(copies_ ? buffer_.in(scratch) : data + offset(box));
    if (copies_) copy(isa, box.extent, {buffer_.in(scratch), seen_}, {data, layout_, box.origin});
  }

 private:
  Index offset(const Box& box) const { return layout_.offset(box.origin) * size_of(layout_.type); }

  Layout layout_;
  Layout seen_;
  bool copies_;
  runtime::Slot<std::byte> buffer_;
};

}  // namespace ranvier::loops
