// A product as dot products of rows that lie contiguous in both operands. The longer side becomes
// the columns, which stream past a few rows that stay in cache. If the second operand is contiguous
// the other way, the same loops add up its rows, each scaled by an element of the first.

#include <algorithm>

#include "kernels/dot.h"
#include "loops/copy.h"
#include "ops/matmul/geometry.h"
#include "ops/matmul/matmul.h"
#include "runtime/scratch.h"

namespace ranvier::ops::matmul {
namespace {

enum class Method : std::uint8_t { dot_products, scaled_rows };

constexpr std::string_view two_types = "the operands have different types";

class Dots final : public Computation {
 public:
  Dots(const Problem& problem, const runtime::Cpu& cpu, const Geometry& geometry, Method method)
      : g_(geometry),
        scales_rows_(method == Method::scaled_rows),
        dot_(scales_rows_ ? kernels::scaled_rows_kernel(cpu.isa, g_.a.type)
                          : kernels::dot_kernel(cpu.isa, g_.a.type)),
        finisher_(problem, cpu.isa, {g_.output_dims, g_.column_dim(), g_.bias, false}) {
    const Index row_bytes = std::max<Index>(g_.depth * size_of(g_.a.type), 64);
    Dims block = loops::trailing_block(g_.row_extent(g_.shape),
                                       std::clamp<Index>(cpu.l2_bytes / 4 / row_bytes, 8, 64));
    const Index rows = product(block);
    block.back() = std::max<Index>(cpu.l1_bytes / 4 / rows, 64);
    Dims granule = Dims::filled(block.size(), 1);
    // Short pieces of a row would not stream.
    granule.back() = scales_rows_ ? 128 : 16;
    grid_ = loops::Grid(g_.shape, block, granule);
    values_ = finisher_.values_layout(grid_.largest());

    runtime::ScratchLayout scratch;
    a_rows_ = scratch.reserve<Index>(rows);
    c_rows_ = scratch.reserve<Index>(rows);
    if (finisher_.buffered()) buffer_ = scratch.reserve<float>(product(grid_.largest()));
    needs_ = {.cycles = estimate_cycles(static_cast<double>(rows), cpu),
              .worker_bytes = scratch.bytes(),
              .heap_bytes = finisher_.heap_bytes()};
  }

  void run(const Call& call) const override {
    const loops::Grid grid =
        grid_.refined(scales_rows_ ? call.team.size() : call.team.wanted_tasks(), g_.column_dim());
    const Index bytes = size_of(g_.a.type);
    call.team.for_each(grid.count(), [&](Index task, runtime::Worker& worker) {
      const loops::Box box = grid.box(task);
      const Dims rows = g_.row_extent(box.extent);
      loops::list_offsets(rows, g_.a.strides, 1, 0, a_rows_.in(worker.scratch));
      loops::list_offsets(rows, values_.strides, 1, 0, c_rows_.in(worker.scratch));
      Dims a_origin = box.origin;
      Dims b_origin = box.origin;
      a_origin[g_.column_dim()] = b_origin[g_.row_dim()] = 0;
      float* const values = finisher_.target(call, box.origin, buffer_.in(worker.scratch)).values;
      dot_.run({call.input(g_.a_input) + g_.a.offset(a_origin) * bytes, a_rows_.in(worker.scratch),
                product(rows), call.input(g_.b_input) + g_.b.offset(b_origin) * bytes,
                g_.b.strides[scales_rows_ ? g_.row_dim() : g_.column_dim()], box.extent.back(),
                g_.depth, values, c_rows_.in(worker.scratch)});
      finisher_.finish(call, box, values, values_);
    });
  }

 private:
  double estimate_cycles(double rows, const runtime::Cpu& cpu) const {
    const auto outputs = static_cast<double>(product(g_.shape));
    const auto vectors = static_cast<double>(ceil_div(g_.depth, dot_.lanes));
    const auto row_bytes = static_cast<double>(g_.depth * size_of(g_.a.type));
    // One row leaves the sums waiting on each other; rows that overflow L1 wait on L2.
    const double per_vector =
        rows < 2 ? 1
        : (rows + dot_.max_columns) * row_bytes > static_cast<double>(cpu.l1_bytes) ||
                dot_.max_rows < 4
            ? 0.65
            : 0.55;
    const double products = outputs * (scales_rows_ ? vectors + 1 : per_vector * vectors + 4);
    // Whole rows arrive faster than the strips of them that a tile would read.
    const double traffic =
        loops::traffic_cycles(outputs / rows * row_bytes) * (scales_rows_ ? 0.8 : 1);
    return 150 * static_cast<double>(grid_.count()) + std::max(products, traffic) +
           finisher_.cycles(outputs);
  }

  Geometry g_;
  bool scales_rows_;
  kernels::Dot dot_;
  loops::Finisher finisher_;
  loops::Grid grid_;
  Layout values_;
  runtime::Slot<Index> a_rows_;
  runtime::Slot<Index> c_rows_;
  runtime::Slot<float> buffer_;
};

}  // namespace

Offer offer_dots(const Problem& problem, const runtime::Cpu& cpu, const Geometry& geometry) {
  const Geometry& g = geometry;
  if (g.a.type != g.b.type) return refuse(two_types);
  const bool contiguous =
      g.depth <= 1 || (g.a.strides[g.column_dim()] == 1 && g.b.strides[g.row_dim()] == 1);
  if (g.a.blocked() || g.b.blocked() || !contiguous)
    return refuse("an operand is not contiguous along the summed dimension");
  return offer<Dots>(problem, cpu, g.columns() < std::min<Index>(g.rows(), 8) ? g.swapped() : g,
                     Method::dot_products);
}

Offer plan_dots(const Problem& problem, const runtime::Cpu& cpu) {
  return offer_dots(problem, cpu, Geometry(problem));
}

Offer plan_scaled_rows(const Problem& problem, const runtime::Cpu& cpu) {
  const Geometry g(problem);
  if (g.a.type != g.b.type) return refuse(two_types);
  if (g.a.blocked() || g.b.blocked() || g.a.strides[g.column_dim()] != 1 || g.b.strides.back() != 1)
    return refuse("the operands are not both row-major");
  if (product(g.row_extent(g.shape)) != 1) return refuse("the first operand is not a vector");
  if (g.depth == 0 || g.depth > kernels::max_scaled_rows_depth)
    return refuse("the summed dimension is empty or too long");
  return offer<Dots>(problem, cpu, g, Method::scaled_rows);
}

}  // namespace ranvier::ops::matmul
