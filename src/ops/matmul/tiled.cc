// The blocked product. A task takes a box of rows, which stays in L2, through a range of panels.

#include <algorithm>
#include <utility>
#include <vector>

#include "kernels/quads.h"
#include "loops/copy.h"
#include "loops/panels.h"
#include "loops/product.h"
#include "loops/rounding.h"
#include "loops/tasks.h"
#include "ops/matmul/geometry.h"
#include "ops/matmul/matmul.h"
#include "ops/precision.h"
#include "ops/product_ending.h"
#include "runtime/scratch.h"

namespace ranvier::ops::matmul {
namespace {

using loops::Box;

/// Fewer rows in a box would stream B too often; more would push A and C out of L2.
Index most_box_rows(const kernels::Tile& tile, const Geometry& g, const runtime::Cpu& cpu) {
  const Index steps = ceil_div(g.depth, tile.step_elements());
  const Index row_bytes = (steps + loops::panel_width(tile, g.columns())) * kernels::step_bytes;
  return std::clamp<Index>(cpu.l2_bytes / 2 / row_bytes, 16 * tile.max_rows, 384);
}

/// For products in float32. A 16-bit B is widened: into a panel if a box has enough rows to repay
/// that, and otherwise in registers.
kernels::Tile float_tile(const Geometry& g, const runtime::Cpu& cpu) {
  const kernels::Tile tile = kernels::broadcast_tile(cpu.isa, DataType::float32);
  const Index rows = std::min(product(g.row_extent(g.shape)), most_box_rows(tile, g, cpu));
  if (tile.b_type == g.b.type || rows > 40 * tile.max_rows) return tile;
  return kernels::widening_tile(cpu.isa, g.b.type).value_or(tile);
}

class Tiled final : public Computation {
 public:
  Tiled(const Problem& problem, const runtime::Cpu& cpu, const Geometry& geometry,
        const kernels::Tile& tile)
      : g_(geometry),
        isa_(cpu.isa),
        tile_(tile),
        ending_(problem, cpu.isa, geometry.frame(), tile),
        panels_(tile_, cpu.isa, b_operand(problem, geometry, ending_.requantizer.shifts_input())),
        steps_(ceil_div(geometry.depth, tile_.step_elements())) {
    const int columns = g_.column_dim();
    stages_a_ = g_.a.type != tile_.type || g_.a.blocked() ||
                g_.depth % tile_.step_elements() != 0 ||
                (g_.depth > 1 && g_.a.strides[columns] != 1);

    const Dims row_shape = g_.row_extent(g_.shape);
    Dims all_rows = g_.shape;
    all_rows[columns] = 1;
    const Index matrices = product(all_rows) / product(row_shape);

    Dims block = loops::trailing_block(row_shape, most_box_rows(tile_, g_, cpu));
    const Dims largest = loops::Grid(row_shape, block).largest();
    const Index boxes = loops::Grid(row_shape, block).count();
    // A layer would keep what is packed ahead, and in float32 that is twice its weights.
    const bool enlarges = problem.constant_weights && size_of(tile_.b_type) > size_of(g_.b.type);
    const bool can_pack_ahead = matrices == 1 && g_.b_input == weights_input && !enlarges;
    panels_.choose_use(product(row_shape), boxes, can_pack_ahead);

    // Small matrices go many to a task.
    const double box_cycles =
        cycles_for(product(largest), panels_.use() == loops::Panels::Use::packed_by_task);
    const Dims stack =
        loops::trailing_block(g_.matrix_extent(all_rows), static_cast<Index>(20'000 / box_cycles));
    for (int dim = 0; dim < columns; ++dim)
      block[dim] = g_.selects_matrix(dim) ? stack[dim] : block[dim];
    grid_ = loops::row_grid(tile_, all_rows, block);
    lay_out_scratch(largest);
    if (tile_.generated != nullptr) rehearse();

    const bool packs_first = panels_.packed_bytes() > 0 && !problem.constant_weights;
    needs_.cycles = box_cycles * static_cast<double>(boxes * matrices) +
                    (packs_first ? panels_.pack_cycles() : 0);
    needs_.packed_bytes = panels_.packed_bytes();
    needs_.packed_form = panels_.form();
    needs_.heap_bytes = ending_.finisher.heap_bytes();
    needs_.shared_bytes = ending_.requantizer.shared_bytes();
  }

  void pack(const std::byte* weights, std::byte* packed, const runtime::Team& team) const override {
    panels_.pack_ahead(weights, packed, team);
  }

  void run(const Call& call) const override {
    ending_.requantizer.prepare(call);
    const loops::ProductTasks tasks(grid_, product(g_.shape) / g_.columns(), 16 * tile_.max_rows,
                                    panels_.count(), call.team);
    call.team.for_each(tasks.count(), [&](Index task, runtime::Worker& worker) {
      const Box box = tasks.box(task);
      const Dims stack = g_.matrix_extent(box.extent);
      Box rows{box.origin, g_.row_extent(box.extent)};
      const bool prepared = worker.scratch_holds == tasks.box_index(task);
      worker.scratch_holds = tasks.box_index(task);
      if (!prepared) {
        list_a_rows(rows.extent, a_rows_.in(worker.scratch));
        loops::list_offsets(rows.extent, values_.strides, 1, 0, c_rows_.in(worker.scratch));
      }
      const bool staged = prepared && product(stack) == 1;
      for_each_index(stack, [&](const Dims& matrix) {
        for (int dim = 0; dim < stack.size(); ++dim)
          rows.origin[dim] = box.origin[dim] + matrix[dim];
        run_rows(call, rows, tasks.panels(task), staged, worker.scratch);
      });
    });
  }

 private:
  static loops::Panels::Operand b_operand(const Problem& problem, const Geometry& g, bool summed) {
    Dims extent = Dims::filled(g.shape.size(), 1);
    extent[g.row_dim()] = g.depth;
    extent[g.column_dim()] = g.columns();
    return {g.b,         extent, g.column_dim(),
            g.row_dim(), 1,      problem.constant_weights && g.b_input == weights_input,
            summed};
  }

  void lay_out_scratch(Dims largest) {
    const Index rows = product(largest);
    runtime::ScratchLayout scratch;
    a_rows_ = scratch.reserve<Index>(rows);
    c_rows_ = scratch.reserve<Index>(rows);
    panel_ = scratch.reserve<std::byte>(panels_.buffer_bytes());
    largest[g_.column_dim()] = panels_.width();
    row_terms_ = scratch.reserve<std::byte>(ending_.requantizer.row_bytes(rows));
    values_ = ending_.rows_layout(largest);
    if (ending_.buffered())
      buffer_ = scratch.reserve<float>(rows * loops::Rounding::stride(panels_.width()));
    if (stages_a_) {
      largest[g_.column_dim()] = odd_lines(steps_) * tile_.step_elements();
      staged_ = Layout::dense(tile_.type, largest, g_.column_dim());
      stage_ = scratch.reserve<std::byte>(
          checked_product(rows, largest[g_.column_dim()] * size_of(tile_.type)));
    }
    needs_.worker_bytes = scratch.bytes();
  }

  void list_a_rows(const Dims& extent, Index* offsets) const {
    loops::list_offsets(extent, (stages_a_ ? staged_ : g_.a).strides, size_of(tile_.type), 0,
                        offsets);
  }

  void rehearse() const {
    const auto all_alike = [](int /*dim*/, loops::Range /*rows*/) {
      return std::optional<Index>(0);
    };
    loops::for_each_kind_of_box(
        g_.row_extent(g_.shape), grid_.largest(), all_alike, [&](const Box& box) {
          std::vector<Index> rows(static_cast<std::size_t>(product(box.extent)));
          list_a_rows(box.extent, rows.data());
          panels_.rehearse([&](kernels::TileArguments& arguments) {
            arguments.a_rows = rows.data();
            arguments.rows = std::ssize(rows);
            loops::multiply(tile_, {.run_steps = steps_}, arguments);
          });
        });
  }

  double cycles_for(Index row_count, bool packs) const {
    const auto rows = static_cast<double>(row_count);
    const auto steps = static_cast<double>(steps_);
    const auto columns = static_cast<double>(g_.columns());
    const Index last_width = panels_.columns(panels_.count() - 1).count;
    const double products = static_cast<double>(panels_.count() - 1) *
                                loops::multiply_cycles(tile_, rows, panels_.width(), steps) +
                            loops::multiply_cycles(tile_, rows, last_width, steps);
    const double staging =
        stages_a_
            ? loops::copy_cycles(isa_, rows * static_cast<double>(g_.depth), g_.a, g_.column_dim())
            : 0;
    const double traffic = loops::traffic_cycles(
        (rows + columns) * static_cast<double>(g_.depth * size_of(g_.b.type)));
    const double finishing = ending_.cycles(rows * columns);
    return 100 + std::max(products, traffic) + staging + finishing +
           (packs ? panels_.pack_cycles() : 0);
  }

  const std::byte* a_for(const Call& call, const Box& rows, bool staged, std::byte* scratch) const {
    const std::byte* const a = call.input(g_.a_input);
    if (!stages_a_) return a + g_.a.offset(rows.origin) * size_of(g_.a.type);
    std::byte* const stage = stage_.in(scratch);
    if (staged) return stage;
    const bool flips = tile_.multiplies_bytes() && g_.a.type != tile_.type;
    if (g_.depth % tile_.step_elements() != 0) {
      const Index last_step = (steps_ - 1) * kernels::step_bytes;
      for (const Index row : std::span(a_rows_.in(scratch), product(rows.extent))) {
        std::fill_n(stage + row + last_step, kernels::step_bytes,
                    flips ? kernels::sign_bit : std::byte{0});
      }
    }
    Dims extent = rows.extent;
    extent[g_.column_dim()] = g_.depth;
    loops::copy(isa_, extent, {a, g_.a, rows.origin}, {stage, staged_});
    if (flips) {
      const Index last_row = a_rows_.in(scratch)[product(rows.extent) - 1];
      kernels::flip_signs_kernel(isa_)(stage, last_row + steps_ * kernels::step_bytes);
    }
    return stage;
  }

  void run_rows(const Call& call, Box box, loops::Range panels, bool staged,
                std::byte* scratch) const {
    kernels::TileArguments arguments;
    arguments.a = a_for(call, box, staged, scratch);
    arguments.a_rows = a_rows_.in(scratch);
    arguments.c_rows = c_rows_.in(scratch);
    arguments.rows = product(box.extent);
    Index b_offset = 0;
    for (int dim = 0; dim < g_.row_dim(); ++dim) b_offset += g_.b.offset(dim, box.origin[dim]);
    const loops::Panels::Memory b{call.input(g_.b_input) + b_offset * size_of(g_.b.type),
                                  call.packed, panel_.in(scratch)};

    for (Index panel = panels.first; panel < panels.end(); ++panel) {
      box.origin[g_.column_dim()] = panels_.columns(panel).first;
      box.extent[g_.column_dim()] = panels_.columns(panel).count;
      kernels::IntegerEnding integers = ending_.requantizer.at(call, box, row_terms_.in(scratch));
      panels_.select(panel, b, arguments, &integers);
      const auto [values, finish] = ending_.finisher.target(call, box.origin, buffer_.in(scratch));
      arguments.c = values;
      arguments.finish = finish;
      kernels::Lookahead lookahead;
      panels_.foresee_after(panel, lookahead, b.source);
      arguments.lookahead = loops::paced(lookahead, tile_, arguments.rows, steps_);
      if (ending_.rounding) {
        ending_.rounding.at(call, values_, box.origin)
            .multiply(tile_, {.run_steps = steps_}, arguments);
      } else {
        loops::multiply(tile_, {.run_steps = steps_}, arguments);
        ending_.finish(call, box, values, values_);
      }
    }
  }

  Geometry g_;
  Isa isa_;
  kernels::Tile tile_;
  ProductEnding ending_;
  loops::Panels panels_;
  Index steps_;
  bool stages_a_ = false;
  loops::Grid grid_;
  Layout staged_;
  Layout values_;
  runtime::Slot<Index> a_rows_;
  runtime::Slot<Index> c_rows_;
  runtime::Slot<std::byte> panel_;
  runtime::Slot<std::byte> stage_;
  runtime::Slot<std::byte> row_terms_;
  runtime::Slot<float> buffer_;
};

}  // namespace

Offer offer_tiled(const Problem& problem, const runtime::Cpu& cpu, const Geometry& geometry) {
  const kernels::Tile fastest = fastest_tile(problem, cpu.isa, problem.inputs[0].type());
  const auto in_float32 = [&] {
    return offer<Tiled>(problem, cpu, geometry, float_tile(geometry, cpu));
  };
  if (fastest.type == DataType::float32) return in_float32();
  Offer native = offer<Tiled>(problem, cpu, geometry, fastest);
  if (size_of(problem.inputs[weights_input].type()) == size_of(fastest.type)) return native;
  // Rounding both operands may cost more than it saves.
  Offer full = in_float32();
  return std::move(full.computation->needs().cycles <= native.computation->needs().cycles ? full
                                                                                          : native);
}

Offer offer_tiled_on(const kernels::Tile& tile, const Problem& problem, const runtime::Cpu& cpu) {
  return offer<Tiled>(problem, cpu, Geometry(problem), tile);
}

Offer plan_tiled(const Problem& problem, const runtime::Cpu& cpu) {
  return offer_tiled(problem, cpu, Geometry(problem));
}

Offer plan_tiled_swapped(const Problem& problem, const runtime::Cpu& cpu) {
  if (problem.inputs[weights_input].blocked())
    return refuse("the second operand is in panels already");
  return offer_tiled(problem, cpu, Geometry(problem).swapped());
}

}  // namespace ranvier::ops::matmul
