#include "kernels/lookahead.h"

namespace ranvier::kernels {

void Lookahead::fetch_some() {
  for (Index left = lines_per_tile_; left > 0 && current_ < count_;) {
    Area& area = areas_[current_];
    const Index end = std::min(area.lines, line_ + left);
    for (Index line = line_; line < end; ++line) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      __builtin_prefetch(reinterpret_cast<const void*>(area.address + line * line_bytes), 0, 2);
    }
    left -= end - line_;
    lines_ -= end - line_;
    line_ = end;
    if (end < area.lines) return;
    line_ = 0;
    area.address += area.stride;
    if (--area.rows == 0) ++current_;
  }
}

}  // namespace ranvier::kernels
