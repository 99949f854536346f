// A product of bytes on operands as they lie, for a few rows or a few columns. The sums that zero
// points need come from the same kernels: one more row of ones sums each column as it streams past.

#include "kernels/byte_dots.h"

#include <algorithm>

#include "loops/copy.h"
#include "ops/matmul/geometry.h"
#include "ops/matmul/matmul.h"
#include "ops/requantizer.h"
#include "runtime/scratch.h"

namespace ranvier::ops::matmul {
namespace {

using kernels::ByteDotArguments;

class ByteDots final : public Computation {
 public:
  ByteDots(const Problem& problem, const runtime::Cpu& cpu, const Geometry& geometry,
           bool scales_rows)
      : g_(geometry),
        scales_rows_(scales_rows),
        kernels_(kernels::byte_dots_kernels(cpu.isa)),
        panel_(Index{4} * kernels_.lanes),
        finisher_(problem, cpu.isa, g_.frame()),
        requantizer_(problem, cpu.isa, g_.frame(), DataType::uint8) {
    Dims block = loops::trailing_block(
        g_.row_extent(g_.shape),
        scales_rows ? 8 : std::clamp<Index>(cpu.l1_bytes / std::max<Index>(g_.depth, 1), 8, 64));
    const Index rows = product(block);
    block.back() = round_up(cpu.l1_bytes / 6 / (rows + 1), panel_);
    Dims granule = Dims::filled(block.size(), 1);
    // Short pieces of a row would not stream.
    granule.back() = scales_rows ? 4 * panel_ : panel_;
    grid_ = loops::Grid(g_.shape, block, granule);
    Dims largest = grid_.largest();
    sums_stride_ = round_up(largest.back(), panel_);
    largest.back() = std::min(largest.back(), panel_);
    values_ = requantizer_.stores_output() ? finisher_.output() : finisher_.values_layout(largest);

    runtime::ScratchLayout scratch;
    a_rows_ = scratch.reserve<const std::uint8_t*>(rows + 1);
    offsets_ = scratch.reserve<Index>(rows);
    ones_ = scratch.reserve<std::uint8_t>(g_.depth);
    sums_ = scratch.reserve<std::int32_t>((rows + 1) * sums_stride_);
    row_sums_ = scratch.reserve<std::int32_t>(rows);
    column_offsets_ = scratch.reserve<std::int32_t>(panel_);
    row_terms_ = scratch.reserve<std::byte>(requantizer_.row_bytes(rows));
    if (finisher_.buffered()) buffer_ = scratch.reserve<float>(product(largest));
    needs_ = {.cycles = estimate_cycles(static_cast<double>(rows)),
              .worker_bytes = scratch.bytes(),
              .heap_bytes = finisher_.heap_bytes(),
              .shared_bytes = requantizer_.shared_bytes()};
  }

  void run(const Call& call) const override {
    requantizer_.prepare(call);
    const loops::Grid grid =
        grid_.refined(scales_rows_ ? call.team.size() : call.team.wanted_tasks(), g_.column_dim());
    call.team.for_each(grid.count(), [&](Index task, runtime::Worker& worker) {
      const loops::Box box = grid.box(task);
      multiply(call, box, worker.scratch);
      end(call, box, worker.scratch);
    });
  }

 private:
  double estimate_cycles(double rows) const {
    const auto columns = static_cast<double>(g_.columns());
    const double passes = static_cast<double>(product(g_.shape)) / columns / rows;
    const double summed_rows = rows + (requantizer_.shifts_input() ? 1 : 0);
    const double per_product = kernels_.parts == 1 ? 0.7 : 2;
    // A step of scaled rows has a cost of its own, which only many columns repay.
    const double per_step = 15 + 7 * summed_rows +
                            static_cast<double>(ceil_div(g_.columns(), panel_)) *
                                (8 + summed_rows * (1 + 4 * per_product));
    const double products =
        scales_rows_ ? static_cast<double>(ceil_div(g_.depth, 4)) * per_step
                     : static_cast<double>(round_up(g_.columns(), 4)) * summed_rows *
                           (per_product * static_cast<double>(ceil_div(g_.depth, panel_)) + 3);
    const double traffic = loops::traffic_cycles(columns * static_cast<double>(g_.depth));
    const double finishing = requantizer_.stores_output() ? 0 : finisher_.cycles(rows * columns);
    return 300 * static_cast<double>(grid_.count()) +
           passes * (std::max(products, traffic) + finishing);
  }

  void multiply(const Call& call, const loops::Box& box, std::byte* scratch) const {
    const Dims extent = g_.row_extent(box.extent);
    const Index rows = product(extent);
    Dims a_origin = box.origin;
    Dims b_origin = box.origin;
    a_origin[g_.column_dim()] = b_origin[g_.row_dim()] = 0;
    Index* const offsets = offsets_.in(scratch);
    loops::list_offsets(extent, g_.a.strides, 1, g_.a.offset(a_origin), offsets);
    const std::uint8_t** const a_rows = a_rows_.in(scratch);
    for (Index row = 0; row < rows; ++row) a_rows[row] = call.input<std::uint8_t>(0) + offsets[row];

    ByteDotArguments arguments{a_rows,
                               rows,
                               flip(g_.a.type, DataType::uint8),
                               call.input<std::uint8_t>(weights_input) + g_.b.offset(b_origin),
                               g_.b.strides[scales_rows_ ? g_.row_dim() : g_.column_dim()],
                               box.extent.back(),
                               flip(g_.b.type, DataType::int8),
                               g_.depth,
                               sums_.in(scratch),
                               sums_stride_};
    const kernels::IntegerEnding ending = requantizer_.at(call, box, row_terms_.in(scratch));
    if (ending.weight_zeros != nullptr) sum_rows(arguments, scratch);
    if (sums_columns(ending)) a_rows[arguments.rows++] = ones(arguments.a_flip, scratch);
    (scales_rows_ ? kernels_.scaled_rows : kernels_.dots)(arguments);
  }

  static std::uint8_t flip(DataType given, DataType wanted) { return given == wanted ? 0 : 0x80; }
  static bool sums_columns(const kernels::IntegerEnding& ending) {
    return ending.input_zero != 0 || ending.row_zeros != nullptr;
  }

  const std::uint8_t* ones(std::uint8_t flip, std::byte* scratch) const {
    std::fill_n(ones_.in(scratch), g_.depth, 1 ^ flip);
    return ones_.in(scratch);
  }

  void sum_rows(ByteDotArguments arguments, std::byte* scratch) const {
    arguments.b = ones(arguments.b_flip, scratch);
    arguments.b_stride = 0;
    arguments.columns = 1;
    kernels_.dots(arguments);
    for (Index row = 0; row < arguments.rows; ++row)
      row_sums_.in(scratch)[row] = arguments.sums[row * sums_stride_];
  }

  /// Takes the sums of `whole` to the output, a panel at a time.
  void end(const Call& call, const loops::Box& whole, std::byte* scratch) const {
    const Dims extent = g_.row_extent(whole.extent);
    const Index rows = product(extent);
    loops::list_offsets(extent, values_.strides, 1, 0, offsets_.in(scratch));
    std::int32_t* const offsets = column_offsets_.in(scratch);
    std::fill_n(offsets, panel_, 0);
    loops::Box box = whole;
    for (Index first = 0; first < whole.extent.back(); first += panel_) {
      box.origin.back() = whole.origin.back() + first;
      const Index columns = box.extent.back() = std::min(panel_, whole.extent.back() - first);
      std::int32_t* const sums = sums_.in(scratch) + first;
      kernels::IntegerEnding ending = requantizer_.at(call, box, row_terms_.in(scratch));
      std::int32_t* const column_sums = sums + rows * sums_stride_;
      for (Index column = 0; sums_columns(ending) && column < columns; ++column) {
        if (ending.weight_zeros != nullptr)
          column_sums[column] -= static_cast<std::int32_t>(g_.depth) * ending.weight_zeros[column];
        offsets[column] =
            static_cast<std::int32_t>(-Index{ending.input_zero} * column_sums[column]);
      }
      ending.offsets = offsets;
      ending.column_sums = column_sums;
      if (ending.weight_zeros != nullptr) ending.row_sums = row_sums_.in(scratch);
      const auto [values, finish] = finisher_.target(call, box.origin, buffer_.in(scratch));
      ending.requantize(sums, sums_stride_,
                        {.c = values,
                         .c_rows = offsets_.in(scratch),
                         .rows = rows,
                         .columns = columns,
                         .finish = finish,
                         .integers = &ending});
      if (!requantizer_.stores_output()) finisher_.finish(call, box, values, values_);
    }
  }

  Geometry g_;
  bool scales_rows_;
  kernels::ByteDots kernels_;
  Index panel_;  // The columns that are ended at once, and the bytes of a vector.
  loops::Finisher finisher_;
  Requantizer requantizer_;
  loops::Grid grid_;
  Index sums_stride_ = 0;
  Layout values_;
  runtime::Slot<const std::uint8_t*> a_rows_;
  runtime::Slot<Index> offsets_;
  runtime::Slot<std::uint8_t> ones_;
  runtime::Slot<std::int32_t> sums_;
  runtime::Slot<std::int32_t> row_sums_;
  runtime::Slot<std::int32_t> column_offsets_;
  runtime::Slot<std::byte> row_terms_;
  runtime::Slot<float> buffer_;
};

Offer offer_byte_dots(const Problem& problem, const runtime::Cpu& cpu, bool scales_rows) {
  const Geometry g(problem);
  if (g.a.blocked() || g.b.blocked() || g.a.strides[g.column_dim()] != 1)
    return refuse("an operand has blocks, or the first is not row-major");
  if (g.b.strides[scales_rows ? g.column_dim() : g.row_dim()] != 1)
    return refuse("the second operand is not contiguous the way that it would be read");
  return offer<ByteDots>(problem, cpu, g, scales_rows);
}

}  // namespace

Offer plan_byte_dots(const Problem& problem, const runtime::Cpu& cpu) {
  return offer_byte_dots(problem, cpu, false);
}

Offer plan_scaled_byte_rows(const Problem& problem, const runtime::Cpu& cpu) {
  return offer_byte_dots(problem, cpu, true);
}

}  // namespace ranvier::ops::matmul
