#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/integer.h"

namespace ranvier::kernels {

/// Memory that will be needed soon. Tiles fetch a few lines of it each, so that it arrives while
/// they multiply; fetching it all at once would stall as long as using it does.
class Lookahead {  // NOLINT(*-member-init): the areas are written before they are read.
 public:
  static constexpr Index line_bytes = 64;

  /// Adds `rows` runs of `bytes`, `stride` apart. What does not fit the list is not fetched.
  void add(const void* first, Index bytes, Index rows, Index stride) {
    if (current_ == count_) current_ = count_ = 0;
    if (count_ == std::ssize(areas_)) return;
    const auto address = static_cast<Index>(reinterpret_cast<std::uintptr_t>(first));
    const Index lines = ceil_div(bytes + address % line_bytes, line_bytes);
    areas_[count_++] = {address, lines, rows, stride};
    lines_ += lines * rows;
  }

  /// Spreads what is left over this many tiles.
  void pace(Index tiles) { lines_per_tile_ = std::min<Index>(ceil_div(lines_, tiles), 96); }
  bool empty() const { return count_ == 0; }

  void fetch_some();

 private:
  struct Area {
    Index address;
    Index lines;
    Index rows;
    Index stride;
  };

  std::array<Area, 32> areas_;
  Index count_ = 0;
  Index current_ = 0;
  Index line_ = 0;
  Index lines_ = 0;
  Index lines_per_tile_ = 0;
};

}  // namespace ranvier::kernels
