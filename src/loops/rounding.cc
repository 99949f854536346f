#include "loops/rounding.h"

#include <algorithm>
#include <array>
#include <utility>

namespace ranvier::loops {

Rounding::Rounding(const Finisher& finisher, Isa isa) : type_(finisher.output().type) {
  if (const auto ending = finisher.ending()) {
    kernel_ = kernels::round_rows_kernel(isa, type_);
    ending_ = *ending;
  }
}

void Rounding::multiply(const kernels::Tile& tile, const Depth& depth,
                        kernels::TileArguments arguments) const {
  const bool deep = depth.steps() > max_chain_steps;
  const bool by_tile = in_registers(tile);
  if (by_tile) {
    arguments.rounded = {output_.values, output_.addend, arguments.c_rows};
    if (ending_.clamp.clamps) {
      const float* const bias = arguments.finish.bias;
      arguments.finish = ending_.clamp;
      arguments.finish.bias = bias;
    }
    if (!deep) {
      loops::multiply(tile, depth, arguments);
      return;
    }
  }

  // Tiles of every height divide this. A deep sum takes more rows, to stream its panel less often.
  constexpr Index granule = 24;
  constexpr Index floats_in_l1 = 6144;
  const Index fitting =
      std::clamp(floats_in_l1 / stride(arguments.columns) / granule * granule, granule, max_rows);
  const Index rows = arguments.rows;
  const Index parts = ceil_div(rows, deep ? max_rows : fitting);
  const Index part = std::min(rows, round_up(ceil_div(rows, parts), granule));
  std::array<Index, max_rows> sum_rows;  // NOLINT(*-member-init)
  for (Index row = 0; row < part; ++row) sum_rows[row] = row * stride(arguments.columns);
  const Index* const a_rows = arguments.a_rows;
  const Index* const output_rows = std::exchange(arguments.c_rows, sum_rows.data());
  for (Index first = 0; first < rows; first += part) {
    arguments.a_rows = a_rows + first;
    arguments.rounded.rows = output_rows + first;
    arguments.rows = std::min(part, rows - first);
    loops::multiply(tile, depth, arguments);
    if (!by_tile) store(arguments.c, arguments.columns, output_rows + first, arguments.rows);
    arguments.next_b = 0;
  }
}

}  // namespace ranvier::loops
