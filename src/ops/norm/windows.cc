#include "ops/norm/windows.h"

#include <algorithm>

#include "ops/checks.h"

namespace ranvier::ops::norm {

Windows::Windows(const Problem& problem, const Frame& frame, const runtime::Cpu& cpu)
    : channels_are_rows(frame.lines_are_rows),
      channels(frame.lines().size()),
      positions(frame.along_lines().size()) {
  constexpr Index widest_vector = 64;
  const auto& options = options_of<LocalResponseNormOptions>(problem);
  const Index before = std::min(options.size / 2, channels - 1);
  const Index after = std::min((options.size - 1) / 2, channels - 1);
  // Rows of an image are read in long runs, at the price of a tile that only fits in L2.
  const Index elements = channels_are_rows ? cpu.l2_bytes / 16 : cpu.l1_bytes / 16;
  tile_positions = std::min(positions, round_up(ceil_div(elements, channels), 16));
  stride = channels_are_rows ? odd_lines(tile_positions) : round_up(channels + before, 16);
  response = {.before = before,
              .size = before + 1 + after,
              .step = channels_are_rows ? stride : 1,
              .factor = options.alpha / static_cast<double>(options.size),
              .beta = options.beta,
              .k = options.k};
  // A margin is as wide as a window's longer side, and leaves room to read a vector more.
  margin = round_up(before * response.step, 16) + widest_vector;
  padded_size = 2 * margin + checked_product(channels_are_rows ? channels : tile_positions, stride);
  grid = loops::Grid({frame.stack.size(), positions}, {1, tile_positions}, {1, 16});
}

}  // namespace ranvier::ops::norm
