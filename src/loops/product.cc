#include "loops/product.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "loops/byte_product.h"
#include "loops/chains.h"

namespace ranvier::loops {
namespace {

using kernels::Tile;
using kernels::TileArguments;

void run_tile(const Tile& tile, const TileArguments& arguments) {
  if (tile.generated == nullptr) {
    tile.run(arguments);
  } else if (arguments.rehearsal) {
    tile.generated->prepare(arguments);
  } else {
    tile.generated->run(arguments);
  }
}

/// Sums the next chains, up to the most that float32 allows, in C itself.
void sum_chains(const Tile& tile, Chains& chains, TileArguments& arguments) {
  const kernels::Finish finish = arguments.finish;
  std::uint16_t* const rounded = arguments.rounded.values;
  const float* addend = finish.addend;
  for (Index chain = 1;; ++chain) {
    chains.next(arguments);
    const bool last = chains.done() || chain == max_float_chains;
    arguments.finish = last ? finish : kernels::Finish{};
    arguments.finish.addend = addend;
    arguments.rounded.values = last ? rounded : nullptr;
    run_tile(tile, arguments);
    if (last) break;
    addend = arguments.c;
  }
  arguments.finish = finish;
}

/// For a depth with too many chains: sums them in batches, a few rows at a time, and the batches in
/// float64.
[[gnu::noinline]] void sum_in_float64(const Tile& tile, const Depth& depth,
                                      const TileArguments& whole) {
  constexpr Index capacity = 3072;
  constexpr Index max_rows = 96;
  std::array<float, capacity> batch;       // NOLINT(*-member-init)
  std::array<double, capacity> totals;     // NOLINT(*-member-init)
  std::array<Index, max_rows> batch_rows;  // NOLINT(*-member-init)
  const Index columns = whole.columns;
  for (Index row = 0; row < max_rows; ++row) batch_rows[row] = row * columns;

  const Index parts = ceil_div(whole.rows, std::min(max_rows, capacity / columns));
  for (Index index = 0; index < parts; ++index) {
    const Range rows = even_part(whole.rows, parts, index);
    TileArguments part = whole;
    part.a_rows += rows.first;
    part.rows = rows.count;
    part.c = batch.data();
    part.c_rows = batch_rows.data();
    part.finish = {};
    part.rounded = {};
    const Index count = rows.count * columns;
    std::fill_n(totals.begin(), count, 0.0);
    for (Chains chains(tile, depth, whole); !chains.done();) {
      sum_chains(tile, chains, part);
      if (whole.rehearsal) continue;
      for (Index i = 0; i < count; ++i) totals[i] += batch[i];
    }
    if (whole.rehearsal) continue;
    for (Index row = 0; row < rows.count; ++row) {
      const Index offset = whole.c_rows[rows.first + row];
      for (Index column = 0; column < columns; ++column) {
        const double addend =
            whole.finish.addend == nullptr ? 0 : whole.finish.addend[offset + column];
        whole.c[offset + column] = static_cast<float>(totals[row * columns + column] + addend);
      }
    }
  }
  // With no depth, the tile just finishes what is in C.
  TileArguments finishing = whole;
  finishing.segment_count = 0;
  finishing.finish.addend = whole.c;
  run_tile(tile, finishing);
}

}  // namespace

void multiply(const Tile& tile, Depth depth, TileArguments& arguments) {
  if (tile.multiplies_bytes()) {
    multiply_bytes(tile, depth, arguments);
    return;
  }
  // Joined runs make the rows of A overlap, which generated kernels do not allow.
  if (!tile.lanewise && tile.generated == nullptr)
    join_runs(depth, a_stride_of(tile, arguments), arguments.b_stride);
  Chains chains(tile, depth, arguments);
  if (chains.too_many_for_float()) {
    sum_in_float64(tile, depth, arguments);
  } else {
    sum_chains(tile, chains, arguments);
  }
}

Grid row_grid(const Tile& tile, const Dims& shape, const Dims& block) {
  const Grid grid(shape, block);
  return tile.generated == nullptr ? grid : Grid(shape, grid.largest(), grid.largest());
}

void for_each_kind_of_box(const Dims& shape, const Dims& block,
                          FunctionRef<std::optional<Index>(int, Range)> kind,
                          FunctionRef<void(const Box&)> visit) {
  std::vector<std::vector<Range>> ranges(static_cast<std::size_t>(shape.size()));
  Dims counts = shape;
  for (int dim = 0; dim < shape.size(); ++dim) {
    std::optional<Index> previous;
    for (Index first = 0; first < shape[dim]; first += block[dim]) {
      const Range range{first, std::min(block[dim], shape[dim] - first)};
      const std::optional<Index> current = kind(dim, range);
      if (!current || current != previous || range.count != block[dim])
        ranges[dim].push_back(range);
      previous = current;
    }
    counts[dim] = std::ssize(ranges[dim]);
  }
  for_each_index(counts, [&](const Dims& index) {
    Box box{shape, shape};
    for (int dim = 0; dim < shape.size(); ++dim) {
      box.origin[dim] = ranges[dim][index[dim]].first;
      box.extent[dim] = ranges[dim][index[dim]].count;
    }
    visit(box);
  });
}

double multiply_cycles(const Tile& tile, double rows, Index columns, double steps) {
  if (kernels::runs_on_amx(tile) && steps >= kernels::amx_side) {
    // An instruction takes 16 cycles by Intel's figures. Half as many again allow for its loads.
    const double blocks = std::ceil(rows / kernels::amx_side) *
                          static_cast<double>(ceil_div(columns, kernels::amx_side));
    return 24 * blocks * std::ceil(steps / kernels::amx_side) +
           (200 + 60 * blocks) * std::ceil(steps / max_chain_steps);
  }
  // A core starts two multiplications and two loads a cycle, a sum waits four cycles (six for
  // pairs), and B comes from L2.
  const bool pairs = tile.type == DataType::bfloat16;
  const auto vectors = static_cast<double>(ceil_div(columns, tile.lanes));
  const double tiles = std::ceil(rows / (columns == tile.max_columns() || tile.lanewise
                                             ? static_cast<double>(tile.max_rows)
                                         : pairs && vectors == 1 ? 12
                                                                 : 8));
  const double loads = rows * std::ceil(vectors / tile.vectors_per_load) + tiles * vectors;
  // Each step of a lanewise tile also finds its rows anew.
  const double per_step = (tile.lanewise && tile.words == 1 && !pairs ? 2 * tiles : 0) +
                          std::max({rows * vectors / 2, loads * 0.65,
                                    std::max(pairs ? 6.0 : 4.0, 1.5 * vectors) * tiles});
  const double per_chain = 40 + 15 * tiles + rows * (tile.words > 1 ? 4 : vectors);
  return steps * per_step + std::ceil(std::max(steps, 1.0) / max_chain_steps) * per_chain;
}

}  // namespace ranvier::loops
